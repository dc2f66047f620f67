"""The status page in a real browser, and what the service needs of a real API server to answer an operator."""

import json
import os
import re
import shutil
import subprocess

import pytest

from harness import objects
from harness.kube import NAMESPACE
from harness.process import REPO, Process, eventually, free_port, isolated_env
from harness.provider import command_line, member_id, members, simulated
from harness.tunnel import tunnel

HOSTILE = '<img src="x" onerror="document.title=1"><script>document.title=1</script>'
NO_CAPACITY = f"We currently do not have sufficient m5.large capacity. {HOSTILE}"
CHROMIUM = shutil.which("chromium")
QUIET = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def in_a_browser(url, directory):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [CHROMIUM, *QUIET, *as_root, f"--user-data-dir={directory / 'browser'}", "--dump-dom", url]
    return subprocess.run(command, check=True, text=True, capture_output=True, timeout=120).stdout


def watching(kube):
    kube.grant_documented_rbac("initializeNodes=true")
    return "--watch-nodes", f"--kubeconfig={kube.provider_config}"


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")
def test_the_page_puts_trouble_first_among_500_groups_and_runs_nothing(kube, serve, tmp_path):
    quiet = ({"name": f"group-{number:03}", "type": "c5.large"} for number in range(498))
    short = {"name": f"z-{HOSTILE}", "desired": 1, "tags": {HOSTILE: HOSTILE}}
    web = {"name": "web", "type": "r5.large", **members(1)}
    fleet = simulated(tmp_path, *quiet, short, web, launchFailures={short["name"]: NO_CAPACITY})
    draining = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
    kube.add_node(objects.node("leaving", member_id(0), taints=[draining]))
    provider = serve(fleet, *watching(kube), impatient=False)
    eventually(lambda: provider.log("Shortage"))

    page = in_a_browser(f"http://{provider.http}/status", tmp_path)
    sections = {part.split("<")[0]: part for part in page.split("<h2>")[1:]}
    assert list(sections) == [
        "Shortages",
        "Written off",
        "Nodes to replace",
        "Savings",
        "Drains under way",
        "Groups",
        "Limits",
        "Timeline",
        "Findings",
    ]
    rows = sections["Groups"].split("<tr>")[2:]
    assert (len(rows), "failing" in rows[0]) == (500, True)
    assert re.search(r">[23]m.*do not have sufficient m5.large capacity. &lt;img", sections["Shortages"])
    assert "leaving" in sections["Drains under way"] and sections["Findings"].count("<tr>") < 10
    assert "<title>asg-provider</title>" in page and not re.search("<script|<img|https?://", page)


def test_explain_finds_a_node_by_its_name_with_or_without_a_server(kube, serve, tmp_path):
    flags = simulated(tmp_path, {"name": "web", **members(1)}), *watching(kube)
    kube.add_node(objects.node("ip-10-0-0-1.ec2.internal", member_id(0)))
    kube.add_node(objects.foreign_node(1))
    for way in ([f"--server={serve(*flags).http}"], flags):
        names = "ip-10-0-0-1.ec2.internal", "foreign-1", "nobody"
        answers = [json.loads(command_line("explain", name, "--output=json", *way)) for name in names]
        assert [(answer["verdict"], answer["group"]) for answer in answers] == [
            ("managed", "web"),
            ("skipped", None),
            ("unknown", None),
        ]
        assert answers[1]["reason"] == "it is a Fargate node"


def test_retry_forgets_only_the_failed_moves_from_or_to_its_group(kube):
    path, stored = f"namespaces/{NAMESPACE}/configmaps", (REPO / "fixtures/moves-v1.json").read_text()
    kube.request("POST", path, {"metadata": {"name": "asg-provider-rolls"}, "data": {"moves.json": stored}})
    retry = "retry", "web-spot", f"--kubeconfig={kube.admin_config}", f"--namespace={NAMESPACE}"
    assert command_line(*retry) == "forgot a failed move of web-spot: its drain took too long\n"
    left = json.loads(kube.request("GET", f"{path}/asg-provider-rolls")["data"]["moves.json"])
    assert left["backOffs"] == json.loads(stored)["backOffs"][2:]
    with pytest.raises(subprocess.CalledProcessError):
        command_line(*retry)


def test_an_agents_own_gate_is_left_on_and_a_flag_names_the_taint_to_remove(kube, serve, tmp_path):
    gate, ours = ({"key": key, "effect": "NoSchedule"} for key in ("node.cilium.io/agent-not-ready", "example.com/new"))
    flags = simulated(tmp_path, {"name": "web", **members(2)}), *watching(kube), "--initialize-nodes"
    for number, (taint, more) in enumerate([(objects.STARTUP_TAINT, []), (ours, [f"--taint-to-remove={ours['key']}"])]):
        kube.add_node(objects.node(f"node-{number}", member_id(number), taints=[gate, taint]))
        provider = serve(*flags, f"--startup-taint={gate['key']}", *more)
        eventually(lambda name=f"node-{number}": kube.node(name)["spec"]["taints"] == [gate])
        provider.stop()


def test_the_api_server_is_reached_through_an_https_proxy(kube, keep, tmp_path):
    asked = []
    env = isolated_env() | {"HTTPS_PROXY": keep(tunnel(kube.port, asked))}
    addresses = f"--listen=127.0.0.1:{free_port()}", f"--http-listen=127.0.0.1:{free_port()}"
    flags = simulated(tmp_path, {"name": "web", **members(1)}), *watching(kube), "--initialize-nodes"
    kube.add_node(objects.node("new", member_id(0), taints=[objects.STARTUP_TAINT]))
    keep(Process(tmp_path, [os.environ["ASG_PROVIDER"], "serve", *addresses, *flags], env))
    eventually(lambda: not kube.node("new")["spec"].get("taints"))
    assert asked[0] == f"CONNECT 127.0.0.1:{kube.port} HTTP/1.1"
