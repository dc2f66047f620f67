"""The Kubernetes side against the real API server, under the chart's RBAC and no more."""

import json
import threading
import time

import pytest

from harness import objects
from harness.aws import TEMPLATE_TAG
from harness.kube import NAMESPACE
from harness.objects import STARTUP_TAINT
from harness.process import eventually, free_port
from harness.provider import command_line, member_id, members, simulated

ROLE = "node-role.kubernetes.io/web"
LABEL_TAGS = {TEMPLATE_TAG + "label/" + ROLE: "", TEMPLATE_TAG + "label/team": "web"}
CONFIG_MAP = f"namespaces/{NAMESPACE}/configmaps/asg-provider-learned"
M5_LARGE_TEMPLATE = objects.M5_LARGE | {"hugepages-1Gi": "0", "hugepages-2Mi": "0"}


@pytest.fixture
def watch(kube, serve):
    kube.grant_documented_rbac("initializeNodes=true")
    return lambda *args: serve(f"--kubeconfig={kube.provider_config}", "--initialize-nodes", *args)


def web(count):
    return {"name": "web", "tags": dict(LABEL_TAGS), **members(count)}


def tainted(name, provider_id, **fields):
    return objects.node(name, provider_id, taints=[STARTUP_TAINT], **fields)


def is_initialized(kube, name):
    return STARTUP_TAINT not in kube.node(name)["spec"].get("taints", [])


def labels(kube, name):
    return kube.node(name)["metadata"]["labels"]


def refreshes(provider, count):
    """Waits for that many more reads of AWS."""
    listed = '{endpoint="DescribeAutoScalingGroupsPages",status="success"}'
    series = "cluster_autoscaler_aws_request_duration_seconds_count" + listed
    goal = provider.metrics()[series] + count
    eventually(lambda: provider.metrics()[series] >= goal)


def test_a_new_node_gets_its_labels_and_loses_the_taint_in_one_patch(aws, kube, watch, tmp_path):
    zone_tag = {TEMPLATE_TAG + "label/topology.kubernetes.io/zone": "promised"}
    aws.group("web", 1, LABEL_TAGS | zone_tag | aws.nodegroup("web", labels={"from": "eks"}))
    aws.group("capi", 1, LABEL_TAGS | {"sigs.k8s.io/cluster-api-provider-aws/cluster/prod": "owned"})
    (tmp_path / "config.yaml").write_text("defaults: {labels: {also: config}}")
    provider = watch(f"--config={tmp_path}/config.yaml")
    kube.add_node(tainted("foreign", "aws:///us-east-1a/i-0c0ffee0c0ffee001"))
    kube.add_node(tainted("capi", aws.provider_ids("capi")[0]))
    untouched = [kube.node(name) for name in ("foreign", "capi")]

    other_taint = {"key": "other", "effect": "NoExecute"}
    node = objects.node("ours", aws.provider_ids("web")[0], {"team": "theirs"}, [other_taint, STARTUP_TAINT])
    kube.add_node(node)
    began = time.monotonic()
    eventually(lambda: is_initialized(kube, "ours"))
    print(f"initialized after {time.monotonic() - began:.3f} s")

    assert labels(kube, "ours") == node["metadata"]["labels"] | {ROLE: "", "from": "eks", "also": "config"}
    assert kube.node("ours")["spec"]["taints"] == [other_taint]
    refreshes(provider, 2)
    assert [kube.node(name) for name in ("foreign", "capi")] == untouched
    assert (len(provider.log("patched the Node")), provider.log("WARN")) == (1, [])


def test_a_concurrent_writer_loses_nothing(kube, watch, tmp_path):
    watch(simulated(tmp_path, web(20)))

    def add_taints(name):
        for number in range(5):
            while True:
                node = kube.node(name)
                node["spec"].setdefault("taints", []).append({"key": f"t{number}", "effect": "NoSchedule"})
                node["metadata"]["labels"][f"l{number}"] = "theirs"
                if kube.session.put(f"{kube.url}/api/v1/nodes/{name}", json=node).status_code != 409:
                    break

    names, writers = [f"node-{number}" for number in range(20)], []
    for number, name in enumerate(names):
        kube.add_node(tainted(name, member_id(number)))
        writers.append(threading.Thread(target=add_taints, args=[name]))
        writers[-1].start()
    for writer in writers:
        writer.join()
    eventually(lambda: all(is_initialized(kube, name) for name in names))
    for name in names:
        assert [taint["key"] for taint in kube.node(name)["spec"]["taints"]] == [f"t{n}" for n in range(5)]
        assert labels(kube, name).keys() >= {ROLE, "l0", "l4"}


def test_nodes_that_waited_or_whose_facts_come_late_are_caught_up(aws, kube, watch):
    aws.group("web", 3, LABEL_TAGS)
    aws.group("late", 1, LABEL_TAGS)
    aws.untag("late", aws.discovery_tag)
    first, second, third = aws.provider_ids("web")
    kube.add_node(tainted("before-start", first))
    kube.add_node(tainted("no-id-yet", ""))
    kube.add_node(tainted("no-record-yet", aws.provider_ids("late")[0]))
    provider = watch()
    eventually(lambda: is_initialized(kube, "before-start"))
    assert not is_initialized(kube, "no-id-yet") and not is_initialized(kube, "no-record-yet")

    kube.request("PATCH", "nodes/no-id-yet", {"spec": {"providerID": second}})
    aws.tag("late", {aws.discovery_tag: "owned"})
    eventually(lambda: is_initialized(kube, "no-id-yet") and is_initialized(kube, "no-record-yet"))

    assert provider.stop() == 0
    kube.add_node(tainted("during-restart", third))
    watch()
    eventually(lambda: is_initialized(kube, "during-restart"))
    assert labels(kube, "during-restart")["team"] == "web"


def test_two_replicas_sync_labels_without_fighting_and_touch_only_their_own(aws, kube, watch):
    aws.group("web", 1, LABEL_TAGS | {TEMPLATE_TAG + "label/theirs": "1"})
    kube.add_node(tainted("node", aws.provider_ids("web")[0], labels={"theirs": "1"}))
    replicas = [watch("--sync-labels"), watch("--sync-labels")]
    eventually(lambda: is_initialized(kube, "node"))
    replicas[0].call("Refresh")

    aws.tag("web", {TEMPLATE_TAG + "label/team": "data"})
    eventually(lambda: labels(kube, "node")["team"] == "data")
    for key in (ROLE, "theirs"):
        aws.untag("web", TEMPLATE_TAG + "label/" + key)
    eventually(lambda: ROLE not in labels(kube, "node"))
    refreshes(replicas[0], 3)
    assert labels(kube, "node")["theirs"] == "1"
    assert sum(len(replica.log("patched the Node")) for replica in replicas) == 3


def test_a_node_that_cannot_be_patched_is_given_up_once_and_retried_when_it_changes(kube, serve, tmp_path):
    kube.grant_documented_rbac("initializeNodes=false")
    provider = serve(simulated(tmp_path, web(2)), f"--kubeconfig={kube.provider_config}", "--initialize-nodes")
    kube.add_node(tainted("stays", member_id(0)))
    kube.add_node(tainted("goes", member_id(1)))
    eventually(lambda: provider.tracked("queue") == 2)
    kube.request("DELETE", "nodes/goes")

    (event,) = eventually(lambda: kube.events("InitializationFailed"))
    assert (event["involvedObject"]["name"], event["type"]) == ("stays", "Warning") and "forbidden" in event["message"]
    eventually(lambda: (provider.tracked("queue"), provider.tracked("given_up")) == (0, 1))

    kube.grant_documented_rbac("initializeNodes=true")
    kube.request("PATCH", "nodes/stays", {"metadata": {"labels": {"touched": "yes"}}})
    eventually(lambda: is_initialized(kube, "stays"))
    missing_right, given_up = provider.log("WARN")
    assert "cannot label Nodes" in missing_right and "stays" in given_up
    assert provider.log("goes") == []


def test_an_api_server_outage_holds_up_no_rpc_and_loses_no_change(kube, watch, serve, tmp_path):
    fleet = simulated(tmp_path, web(2))
    provider = watch(fleet)
    kube.add_node(objects.node("deleted-meanwhile", member_id(0)))
    eventually(lambda: provider.tracked("nodes") == 1)

    kube.api_server.kill()
    eventually(lambda: provider.log("KubernetesFailing"))
    # It must leave the new Node to the first replica, whose recovery is what that Node shows.
    started_meanwhile = serve(fleet, f"--kubeconfig={kube.provider_config}", "--initialize-nodes=false")
    assert [replica.target("web") for replica in (provider, started_meanwhile)] == [2, 2]
    # A second API server changes the cluster where the watch cannot see it.
    side_door = kube.start_api_server(free_port())
    try:
        kube.request("DELETE", "nodes/deleted-meanwhile")
        kube.add_node(tainted("added-meanwhile", member_id(1)))
    finally:
        side_door.kill()
    kube.api_server = kube.start_api_server(kube.port)

    eventually(lambda: is_initialized(kube, "added-meanwhile"))
    eventually(lambda: [replica.tracked("nodes") for replica in (provider, started_meanwhile)] == [1, 1])
    # An API server that is starting can fail once more. Each start has its end, with nothing in between.
    whole = ["WARN", "INFO"], ["WARN", "INFO"] * 2
    eventually(lambda: [line.split()[1] for line in provider.log("KubernetesFailing")] in whole)


def test_sizes_are_learned_lent_stored_and_only_extended_ones_outlast_their_version(aws, kube, watch):
    template = aws.launch_template()
    aws.group("web", 2, launch={"LaunchTemplate": template})
    aws.group("sibling", zone="us-east-1b")
    aws.group("tagged", tags={TEMPLATE_TAG + "resources/memory": "1Gi"})
    provider = watch()
    estimate = provider.template("web")["sizes"]
    for number, provider_id in enumerate(aws.provider_ids("web")):
        sizes = objects.M5_LARGE | {"memory": f"{7200 - number}Mi", "pods": "110", "nvidia.com/gpu": "8"}
        kube.add_node(objects.node(f"web-{number}", provider_id, sizes=sizes))
    lent = M5_LARGE_TEMPLATE | {"memory": "7199Mi", "pods": "110"}
    learned = lent | {"nvidia.com/gpu": "8"}
    eventually(lambda: [provider.template(group)["sizes"] for group in ("web", "sibling")] == [learned, lent])
    assert provider.template("tagged")["sizes"]["memory"] == "1Gi"
    eventually(lambda: "7199Mi" in json.dumps(kube.items(f"namespaces/{NAMESPACE}/configmaps")))

    provider.stop()
    kube.request("DELETE", "nodes")
    aws.autoscaling.set_desired_capacity(AutoScalingGroupName="web", DesiredCapacity=0)
    provider = watch()
    eventually(lambda: provider.template("web")["sizes"] == learned)
    flags = aws.discovery, "--watch-nodes", f"--kubeconfig={kube.provider_config}", "--output=json"
    shown = json.loads(command_line("template", "web", *flags, endpoint=aws.endpoint))
    assert shown["allocatable"]["pods"] == {"value": "110", "source": "learned"}

    data = {"ImageId": aws.image, "InstanceType": "m5.large"}
    aws.ec2.create_launch_template_version(LaunchTemplateId=template["LaunchTemplateId"], LaunchTemplateData=data)
    eventually(lambda: provider.template("web")["sizes"] == estimate | {"nvidia.com/gpu": "8"})
    eventually(lambda: "7199Mi" not in json.dumps(kube.request("GET", CONFIG_MAP)))


@pytest.mark.parametrize(("stored", "is_replaced"), [("{damaged", True), ('{"version": 99}', False)])
def test_an_unreadable_config_map_is_ignored_with_a_warning(stored, is_replaced, kube, watch, tmp_path):
    config_map = {"metadata": {"name": "asg-provider-learned"}, "data": {"learned.json": stored}}
    kube.request("POST", f"namespaces/{NAMESPACE}/configmaps", config_map)
    kube.add_node(objects.node("node", member_id(0)))
    provider = watch(simulated(tmp_path, web(1)))
    eventually(lambda: provider.template("web")["sizes"] == M5_LARGE_TEMPLATE)
    eventually(lambda: provider.log("WARN"))
    time.sleep(0 if is_replaced else 3)
    eventually(lambda: (kube.request("GET", CONFIG_MAP)["data"]["learned.json"] != stored) == is_replaced)
    assert len(provider.log("WARN")) == 1 and "LearnedSizesUnreadable" in provider.log("WARN")[0]


def test_an_instance_whose_node_has_no_provider_id_is_shielded(aws, kube, watch):
    aws.group("web", 3)
    shielded, deleted, other = aws.provider_ids("web")
    name = shielded.rsplit("/", 1)[1] + ".ec2.internal"
    kube.add_node(objects.node(name, ""))
    kube.add_node(objects.node("on-premises", ""))
    provider = watch()
    (event,) = eventually(lambda: kube.events("NodeWithoutProviderID"))
    assert event["involvedObject"]["name"] == name
    assert (provider.target("web"), set(provider.instances("web"))) == (2, {deleted, other})

    provider.call("NodeGroupDeleteNodes", id="web", nodes=[{"providerID": shielded}, {"providerID": deleted}])
    assert aws.provider_ids("web") == [shielded, other]
    kube.request("PATCH", f"nodes/{name}", {"spec": {"providerID": shielded}})
    eventually(lambda: shielded in provider.instances("web") and provider.tracked("unidentified") == 0)


def test_problems_and_terminations_are_events_once_with_two_replicas(kube, watch, tmp_path):
    groups = [
        web(2) | {"tags": {TEMPLATE_TAG + "taint/x": "Never"}},
        {"name": "short", "desired": 1},
        {"name": "Broken_Group", "launch": {"configuration": "deleted"}},
    ]
    fleet = simulated(tmp_path, *groups, launchFailures={"short": "InsufficientInstanceCapacity in us-east-1a"})
    leader, _standby = watch(fleet), watch(fleet)
    leader.call("Refresh")
    leader.call("NodeGroupDeleteNodes", id="web", nodes=[{"providerID": member_id(0)}])
    eventually(lambda: kube.events("InstanceTerminated") and kube.events("LaunchFailed"))
    for reason in ("BadTag", "BrokenGroup", "InstanceTerminated"):
        assert len(kube.events(reason)) == 1
    assert "InsufficientInstanceCapacity in us-east-1a" in kube.kubectl("get", "events")


def test_a_dry_run_writes_nothing_to_kubernetes(kube, watch, tmp_path):
    kube.add_node(tainted("node", member_id(0)))
    before = kube.node("node")
    provider = watch(simulated(tmp_path, web(1) | {"tags": {TEMPLATE_TAG + "taint/x": "Never"}}), "--dry-run")
    eventually(lambda: all(provider.log(f"would {verb}") for verb in ("patch", "store", "post")))
    assert (kube.node("node"), kube.items("events?fieldSelector=source=asg-provider")) == (before, [])
    assert kube.session.get(f"{kube.url}/api/v1/{CONFIG_MAP}").status_code == 404


def test_with_the_watch_turned_off_no_cluster_is_contacted(serve, tmp_path):
    unreadable = f"--kubeconfig={tmp_path}/would-be-an-error-if-read"
    provider = serve(simulated(tmp_path, web(1)), unreadable, "--watch-nodes=false")
    assert (provider.target("web"), provider.tracked("nodes")) == (1, None)
