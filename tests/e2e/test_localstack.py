"""The service and the real SDK against LocalStack."""

import json

from harness.aws import TEMPLATE_TAG
from harness.process import eventually
from harness.provider import command_line

TYPE = "node.kubernetes.io/instance-type"
USER_DATA = """#!/bin/bash
export TOKEN=hunter2
/etc/eks/bootstrap.sh prod --kubelet-extra-args '--node-labels=from=user-data --max-pods=42'
"""


def test_a_group_grows_and_loses_exactly_the_named_instance(aws, serve):
    aws.group("web", 2)
    provider = serve()
    provider.call("NodeGroupIncreaseSize", id="web", delta=1)
    assert (provider.target("web"), aws.desired("web")) == (3, 3)
    eventually(lambda: set(provider.instances("web")) == set(aws.provider_ids("web")))

    victim, *survivors = aws.provider_ids("web")
    assert provider.call("NodeGroupForNode", node={"providerID": victim}).nodeGroup.id == "web"
    for _ in range(2):
        provider.call("NodeGroupDeleteNodes", id="web", nodes=[{"providerID": victim}])
    assert (provider.target("web"), aws.desired("web"), aws.provider_ids("web")) == (2, 2, survivors)
    # It guards its last write for as long as a pod may take to stop.
    assert provider.stop(patience=30) == 0


def test_templates_come_from_every_kind_of_launch_source(aws, serve):
    volume = {"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 100}}
    template = aws.launch_template("m7g.large", USER_DATA, BlockDeviceMappings=[volume])
    aws.group("template", launch={"LaunchTemplate": template})
    aws.group("configuration", launch=aws.launch_configuration("g4dn.xlarge"))
    aws.group("mixed", launch=aws.mixed("c5.xlarge", "c5.large"))
    taints = [{"key": "ci", "effect": "NO_SCHEDULE"}]
    aws.group("managed", tags=aws.nodegroup("ci", labels={"role": "ci"}, taints=taints))
    provider = serve("--log-level=debug")

    node = provider.template("template")
    assert (node["labels"]["kubernetes.io/arch"], node["labels"]["from"], node["sizes"]["pods"]) == (
        "arm64",
        "user-data",
        "42",
    )
    assert node["labels"]["topology.k8s.aws/zone-id"].startswith("use1-az")
    assert provider.template("configuration")["sizes"]["nvidia.com/gpu"] == "1"
    assert provider.template("mixed")["sizes"]["cpu"] == "1930m"
    managed = provider.template("managed")
    assert (managed["labels"]["role"], managed["taints"]) == (
        "ci",
        [{"key": "ci", "value": "", "effect": "NoSchedule"}],
    )
    assert not provider.log("hunter2")


def test_latest_moves_with_no_restart_and_default_and_numbers_stay(aws, serve):
    template = aws.launch_template("m5.large")
    for version in ("$Latest", "$Default", "1"):
        aws.group(version.strip("$"), launch={"LaunchTemplate": template | {"Version": version}})
    provider = serve()
    data = {"ImageId": aws.image, "InstanceType": "c5.large"}
    aws.ec2.create_launch_template_version(LaunchTemplateId=template["LaunchTemplateId"], LaunchTemplateData=data)
    eventually(lambda: provider.template("Latest")["labels"][TYPE] == "c5.large")
    assert [provider.template(group)["labels"][TYPE] for group in ("Default", "1")] == ["m5.large"] * 2


def test_running_members_are_protected_on_request(aws, serve):
    aws.group("web", 2)
    serve("--protect-instances")
    eventually(lambda: all(instance["ProtectedFromScaleIn"] for instance in aws.describe("web")["Instances"]))


def test_a_recording_answers_as_aws_did_and_keeps_no_secret(aws, tmp_path):
    tags = {"owner": "arn:aws:iam::210987654321:role/team", TEMPLATE_TAG + "label/team": "web"}
    aws.group("web", 1, tags, {"LaunchTemplate": aws.launch_template(user_data=USER_DATA)})
    command_line("record", f"--out={tmp_path}/recording", aws.discovery, endpoint=aws.endpoint)
    recorded = (tmp_path / "recording/fleet.json").read_text()
    assert "hunter2" not in recorded and "210987654321" not in recorded

    for question in (["template", "web"], ["groups"]):
        live = command_line(*question, "--output=json", aws.discovery, endpoint=aws.endpoint)
        replayed = command_line(*question, "--output=json", f"--simulate={tmp_path}/recording")
        assert json.loads(replayed) == json.loads(live)
