"""What ships under deploy/."""

import os
import subprocess

import pytest
import yaml

from harness.certificates import Authority
from harness.kube import render_chart
from harness.process import REPO, Process, answers, free_port, isolated_env

EVERYTHING = (
    "initializeNodes=true",
    "nodes={0:5:extra}",
    "config.defaults.maxPods=50",
    "extraArgs={--log-format=json}",
)
OVERLAY = REPO / "deploy/sidecar-values.yaml"


def accept_cert_manager_objects(kube):
    """Definitions that take any content: cert-manager itself is not installed."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definitions = [
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{kind.lower()}s.cert-manager.io"},
            "spec": {
                "group": "cert-manager.io",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
            },
        }
        for kind in ("Issuer", "Certificate")
    ]
    kube.kubectl("apply", "--filename=-", objects=definitions)
    kube.kubectl("wait", "--for=condition=Established", "crd", "--all")


def start_as_rendered(container, aws, kube, keep, directory):
    """Only addresses and mount paths are changed: to loopback and to this test's directory."""
    port, args = free_port(), container["args"]
    probe = container.get("startupProbe") or container["readinessProbe"]
    assert f"--http-listen=:{probe['httpGet']['port']}" in args
    for mount in container["volumeMounts"]:
        (directory / mount["name"]).mkdir(exist_ok=True)
        args = [arg.replace(mount["mountPath"], str(directory / mount["name"])) for arg in args]
    args = [arg.replace("=:8087", f"=127.0.0.1:{port}").replace("=:8086", "=127.0.0.1:0") for arg in args]
    command = [os.environ["ASG_PROVIDER"], *args, f"--kubeconfig={kube.provider_config}"]
    process = keep(Process(kube.directory, command, isolated_env(aws.endpoint)))
    process.wait_until(lambda: answers(f"http://127.0.0.1:{port}/readyz"))
    return process


def test_the_chart_lints():
    subprocess.run(
        ["helm", "lint", "--strict", REPO / "deploy/chart", "--set=clusterName=prod,awsRegion=us-east-1"], check=True
    )


def test_the_api_server_accepts_the_chart_and_the_binary_its_arguments(aws, kube, keep, tmp_path):
    accept_cert_manager_objects(kube)
    kube.kubectl("label", "namespace", "kube-system", "pod-security.kubernetes.io/warn=restricted")
    for settings in ((), EVERYTHING):
        kube.kubectl(
            "apply", "--dry-run=server", "--warnings-as-errors", "--filename=-", objects=render_chart(*settings)
        )

    rendered = {item["kind"]: item for item in render_chart(*EVERYTHING) if "client" not in item["metadata"]["name"]}
    authority = Authority(tmp_path / "tls")
    authority.issue("tls")
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text(rendered["ConfigMap"]["data"]["config.yaml"])
    (container,) = rendered["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert start_as_rendered(container, aws, kube, keep, tmp_path).stop() == 0


def test_the_binary_accepts_the_sidecars_arguments(aws, kube, keep, tmp_path_factory):
    (container,) = yaml.safe_load(OVERLAY.read_text())["initContainers"]
    directory = tmp_path_factory.mktemp("pod")
    start_as_rendered(container, aws, kube, keep, directory)
    assert (directory / "asg-provider-socket/provider.sock").is_socket()


@pytest.mark.skipif(not os.environ.get("CLUSTER_AUTOSCALER_CHART"), reason="CLUSTER_AUTOSCALER_CHART is not set")
def test_the_overlay_fits_upstreams_chart_and_keeps_its_service_account(kube):
    def render(*overlay):
        command = [
            "helm",
            "template",
            "ca",
            os.environ["CLUSTER_AUTOSCALER_CHART"],
            "--namespace=kube-system",
            *overlay,
        ]
        rendered = subprocess.check_output([*command, "--set=autoDiscovery.clusterName=prod"], text=True)
        items = [item for item in yaml.safe_load_all(rendered) if item]
        return items, next(item for item in items if item["kind"] == "Deployment")["spec"]

    (_, before), (items, after) = render(), render(f"--values={OVERLAY}")
    pod = after["template"]["spec"]
    assert (after["selector"], pod["serviceAccountName"]) == (
        before["selector"],
        before["template"]["spec"]["serviceAccountName"],
    )
    assert [arg for arg in pod["containers"][0]["command"] if "cloud-provider" in arg][-1].endswith("externalgrpc")

    kube.kubectl("apply", "--filename=-", objects=items)
    user = f"--as=system:serviceaccount:kube-system:{pod['serviceAccountName']}"
    for needed in (
        "patch nodes",
        "watch nodes",
        "create events",
        "create configmaps",
        "update configmaps/asg-provider-learned",
    ):
        assert kube.kubectl("auth", "can-i", *needed.split(), user).strip() == "yes"
