"""The real cluster-autoscaler, through the service."""

import pytest
import yaml

from harness import objects
from harness.autoscaler import Autoscaler, Kubelets, nodes_as_promised
from harness.aws import TEMPLATE_TAG
from harness.certificates import Authority
from harness.process import REPO, eventually, read_metrics
from harness.provider import member_id, members, simulated
from harness.slow_proxy import slow_proxy
from harness.version import autoscaler_version

pytestmark = pytest.mark.scaling

NO_CAPACITY = "We currently do not have sufficient m5.large capacity. Launching EC2 instance failed."


@pytest.fixture(autouse=True)
def scheduler(kube, keep):
    keep(kube.start_scheduler())


def role(name):
    return {"tags": {TEMPLATE_TAG + "label/role": name}}


@pytest.mark.parametrize("transport", ["tcp", "unix", "mutual-tls"])
def test_a_group_grows_from_zero_and_shrinks_among_100_unmanaged_nodes(
    transport, aws, kube, serve, keep, tmp_path_factory
):
    aws.group("web")
    args, listen, client = [], "", {}
    if transport == "unix":
        listen = f"unix://{tmp_path_factory.mktemp('run')}/provider.sock"
    if transport == "mutual-tls":
        authority = Authority(kube.directory / "ca")
        (cert, key), (client_cert, client_key) = authority.issue("server"), authority.issue("client")
        args = [f"--tls-cert={cert}", f"--tls-key={key}", f"--tls-client-ca={authority.certificate}"]
        client = {"cert": str(client_cert), "key": str(client_key), "cacert": str(authority.certificate)}
    provider = serve(*args, listen=listen)
    for number in range(100):
        kube.add_node(objects.foreign_node(number))
    keep(Kubelets(kube, lambda: [objects.node("web-node", provider_id) for provider_id in aws.provider_ids("web")]))
    autoscaler = keep(Autoscaler(kube, provider.address, **client))

    kube.add_pod(objects.pod("app"))
    assert (kube.scheduled("app"), aws.desired("web")) == ("web-node", 1)
    kube.delete_pod("app")
    eventually(lambda: not aws.provider_ids("web"))
    autoscaler.run_loops(3)
    assert (aws.desired("web"), autoscaler.failed_loops(), len(kube.items("nodes"))) == (0, 0, 100)
    assert (provider.log("WARN"), len(provider.log("wrote"))) == ([], 2)
    unmanaged = provider.metrics()['asg_provider_lookups_total{outcome="unmanaged"}']
    print(f"{autoscaler.loops()} loops, none failed; {unmanaged:.0f} lookups of unmanaged nodes")


def test_30_idle_nodes_leave_one_group_with_no_failed_deletion_when_aws_is_slow(aws, kube, serve, keep):
    aws.group("web", 30)
    aws.group("busy", 1)
    idle, busy = ([provider_id.rsplit("/", 1)[1] for provider_id in aws.provider_ids(name)] for name in aws.groups)
    for number, provider_id in enumerate(aws.provider_ids("web") + aws.provider_ids("busy")):
        kube.add_node(objects.node(f"node-{number}", provider_id))
    kube.add_pod(objects.pod("app", nodeName="node-30"))
    provider = serve(endpoint=keep(slow_proxy(aws.endpoint, 0.3)))
    autoscaler = keep(Autoscaler(kube, provider.address, "--max-scale-down-parallelism=30", grpc_timeout="30s"))

    def deleted():
        metrics = read_metrics(f"http://{autoscaler.http}/metrics")
        return sum(value for name, value in metrics.items() if "scaled_down_nodes_total" in name)

    def failures():
        return autoscaler.log("couldn't delete") + [event["message"] for event in kube.events("ScaleDownFailed")]

    # LocalStack is not polled meanwhile: those calls would not take turns with the provider's.
    eventually(lambda: failures() or deleted() >= 30, 120)
    autoscaler.run_loops(3)
    assert (failures(), deleted(), autoscaler.failed_loops()) == ([], 30, 0)

    provider.stop()
    reservations = aws.ec2.describe_instances(InstanceIds=idle + busy)["Reservations"]
    states = {entry["InstanceId"]: entry["State"]["Name"] for each in reservations for entry in each["Instances"]}
    assert states == dict.fromkeys(idle, "terminated") | dict.fromkeys(busy, "running")
    assert (aws.desired("web"), aws.provider_ids("web"), aws.desired("busy")) == (0, [], 1)


def test_a_group_out_of_capacity_hands_its_pod_on_within_two_loops(kube, serve, keep, tmp_path):
    groups = {"name": "spot", "type": "m5.large"}, {"name": "fallback", "type": "m5.xlarge"}
    provider = serve(simulated(tmp_path, *groups, launchFailures={"spot": NO_CAPACITY}))
    keep(Kubelets(kube, nodes_as_promised(provider)))
    # From 1.35, a scale-up also sets off loops at once, before AWS has tried anything. Only timed ones count here.
    timed_loops = ["--scan-interval=5s"]
    if autoscaler_version() >= (1, 31):
        timed_loops.append("--frequent-loops-enabled=false")
    autoscaler = keep(Autoscaler(kube, provider.address, "--expander=least-waste", *timed_loops))
    kube.add_pod(objects.pod("app"))
    kube.scheduled("app")

    first, second = (autoscaler.loop_of(f"setting group {group} size to 1") for group in ("spot", "fallback"))
    print(f"spot was tried in loop {first}, the fallback in loop {second}")
    assert 0 < second - first <= 2
    assert (provider.target("spot"), provider.target("fallback"), autoscaler.failed_loops()) == (0, 1, 0)


def test_a_group_stuck_under_its_minimum_stops_no_other(kube, serve, keep, tmp_path):
    stuck = {"name": "stuck", **members(1), "min": 3, "desired": 3}
    # Of another type, or the shortage would close it too.
    other = {"name": "other", "type": "m5a.large", **role("other")}
    provider = serve(simulated(tmp_path, stuck, other, launchFailures={"stuck": NO_CAPACITY}))
    kubelets = keep(Kubelets(kube, nodes_as_promised(provider)))
    eventually(lambda: kubelets.registered and provider.log("LaunchFailed"))
    flags = "--enforce-node-group-min-size", "--max-node-provision-time=10s"
    autoscaler = keep(Autoscaler(kube, provider.address, *flags))
    autoscaler.run_loops(3)
    # The loop that deletes the placeholders still holds the old minimum, and 1.31 asks for it once.
    failed_at_first = autoscaler.failed_loops()
    autoscaler.run_loops(22)

    kube.add_pod(objects.pod("app", nodeSelector={"role": "other"}))
    kube.scheduled("app")
    assert (list(provider.instances("stuck")), provider.target("stuck")) == ([member_id(0)], 1)
    assert autoscaler.failed_loops() == failed_at_first <= 1


def test_untagged_empty_groups_wake_for_the_pods_that_fit_them(aws, kube, serve, keep):
    root = aws.ec2.describe_images(ImageIds=[aws.image])["Images"][0]["RootDeviceName"]
    big_disk = aws.launch_template(BlockDeviceMappings=[{"DeviceName": root, "Ebs": {"VolumeSize": 200}}])
    aws.group("plain")
    aws.group("disk", launch={"LaunchTemplate": big_disk})
    aws.group("arm", launch={"LaunchTemplate": aws.launch_template("m7g.large")})
    aws.group("gpu", launch={"LaunchTemplate": aws.launch_template("g4dn.xlarge")})
    aws.group("zone-c", zone="us-east-1c")
    provider = serve()
    autoscaler = keep(Autoscaler(kube, provider.address))

    # It would fit the built-in provider's m5.large, and does not fit the real one.
    kube.add_pod(
        objects.pod(
            "too-big", {"cpu": "2", "memory": "7800Mi"}, nodeSelector={"node.kubernetes.io/instance-type": "m5.large"}
        )
    )
    eventually(lambda: kube.events("NotTriggerScaleUp"))
    assert [aws.desired(group) for group in aws.groups] == [0] * 5

    kube.add_pod(objects.pod("disk", {"ephemeral-storage": "100Gi"}))
    kube.add_pod(objects.pod("arm", nodeSelector={"kubernetes.io/arch": "arm64"}))
    kube.add_pod(objects.pod("gpu", {"nvidia.com/gpu": "1"}))
    kube.add_pod(objects.pod("zone", nodeSelector={"topology.ebs.csi.aws.com/zone": "us-east-1c"}))
    eventually(lambda: [aws.desired(group) for group in aws.groups] == [0, 1, 1, 1, 1], 90)
    assert autoscaler.failed_loops() == 0


@pytest.mark.parametrize("cheaper", ["i3.2xlarge", "r5.2xlarge"])
def test_the_price_expander_picks_the_cheaper_group(cheaper, kube, serve, keep, tmp_path):
    types = ["i3.2xlarge", "r5.2xlarge"]
    prices = [{"product": {"instanceType": name}, "onDemand": 0.5 if name == cheaper else 0.6} for name in types]
    provider = serve(simulated(tmp_path, *({"name": name, "type": name} for name in types), prices=prices))
    keep(Autoscaler(kube, provider.address, "--expander=price"))
    kube.add_pod(objects.pod("app"))
    assert eventually(lambda: [name for name in types if provider.target(name)]) == [cheaper]


@pytest.mark.parametrize("dry_run", [True, False])
def test_an_idle_node_is_drained_unless_it_is_a_dry_run(dry_run, aws, kube, serve, keep):
    aws.group("web", 2)
    for number, provider_id in enumerate(aws.provider_ids("web")):
        # Under this spelling the built-in provider would not know the node.
        kube.add_node(objects.node(f"web-{number}", "aws:////" + provider_id.rsplit("/", 1)[1]))
        kube.add_pod(objects.pod(f"small-{number}", {"cpu": "100m"}, nodeName=f"web-{number}"))
    provider = serve(f"--dry-run={dry_run}")
    autoscaler = keep(Autoscaler(kube, provider.address, "--skip-nodes-with-custom-controller-pods=false"))

    def evicted():
        pods = (pod for pod in kube.items("pods") if pod["metadata"]["name"].startswith("small"))
        return sum("deletionTimestamp" not in pod["metadata"] for pod in pods) < 2

    if dry_run:
        kube.add_pod(objects.pod("pending", {"cpu": "1900m"}, nodeSelector={"kubernetes.io/os": "linux"}))
        eventually(lambda: provider.log("dry run: would write"))
        kube.delete_pod("pending")
        autoscaler.run_loops(15)
        assert (evicted(), aws.desired("web")) == (False, 2)
    else:
        eventually(evicted)


def test_a_trial_takes_its_own_lease_and_status_and_leaves_the_live_autoscalers_marks(aws, kube, serve, keep):
    aws.group("web", 1)
    trial = yaml.safe_load((REPO / "deploy/trial-values.yaml").read_text())["extraArgs"]
    flags = [f"--{key}={str(value).lower()}" for key, value in trial.items()]
    autoscaler = keep(Autoscaler(kube, serve("--dry-run").address, "--leader-elect=true", *flags))
    mark = {"key": "DeletionCandidateOfClusterAutoscaler", "value": "1", "effect": "PreferNoSchedule"}
    kube.add_node(objects.node("unneeded", aws.provider_ids("web")[0], taints=[mark]))
    autoscaler.run_loops(5)

    names = kube.kubectl("get", "leases,configmaps", "--namespace=kube-system", "--output=name").split()
    ours = sorted(name.split("/")[1] for name in names if "cluster-autoscaler" in name)
    assert ours == ["cluster-autoscaler-trial", "cluster-autoscaler-trial-status"]
    assert kube.node("unneeded")["spec"]["taints"] == [mark]
