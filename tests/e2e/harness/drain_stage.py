"""A stage with the controller manager, pods that run, and a provider that drains the spot group `web`."""

import json
import os
from typing import Self

import boto3

from . import objects
from .departures import Departures
from .kube import Kube
from .pods import PodRunner
from .process import REPO, Json, eventually
from .stage import Stage, node_name

GROUP = "web"


class DrainStage(Stage):
    def __init__(self, kube: Kube, aws_endpoint: str, nodes: int, hook_timeout: int | None = None) -> None:
        super().__init__(kube, aws_endpoint)
        self.nodes, self.departures = nodes, Departures(hook_timeout)
        self.handler, self.chart_settings = self.departures.handle, ["drainNodes=true"]
        self.provider_flags = ["--drain-nodes"]
        self.session = boto3.Session("test", "test", region_name="us-east-1")

    def __enter__(self) -> Self:
        super().__enter__()
        try:
            self.stack.enter_context(self.kube.start_controllers("deployment", "replicaset", "disruption"))
            self.pods = self.stack.enter_context(PodRunner(self.kube))
            self.aws.group(GROUP, self.nodes, launch=self.aws.mixed("m5.large", spot=True), most=3 * self.nodes)
            self.first = list(map(node_name, self.aws.provider_ids(GROUP)))
            self.await_nodes_and_pods()
        except BaseException:
            self.stack.close()
            raise
        return self

    def deploy(self, app: str, replicas: int, **budget: int) -> list[str]:
        """Each pod fills a node. Returns those nodes."""
        items = [objects.deployment(app, replicas), *([objects.budget(app, **budget)] if budget else [])]
        self.kube.kubectl("apply", "--validate=false", "--filename=-", objects=items)
        eventually(lambda: len(self.pods.ready(app)) == replicas, 120, every=0.5)
        self.pods.fewest_ready[app] = replicas
        return [pod["spec"]["nodeName"] for pod in self.pods.ready(app)]

    def make_the_queue(self) -> None:
        """With the shipped template. The long polls must not wait in the proxy's line."""
        stacks = self.session.client("cloudformation", endpoint_url=self.localstack)
        name, template = self.aws.cluster, (REPO / "deploy/interruptions.yaml").read_text()
        parameters = [{"ParameterKey": "ClusterName", "ParameterValue": name}]
        stacks.create_stack(StackName=name, TemplateBody=template, Parameters=parameters)
        stacks.get_waiter("stack_create_complete").wait(StackName=name, WaiterConfig={"Delay": 1, "MaxAttempts": 120})
        self.queue = stacks.describe_stacks(StackName=name)["Stacks"][0]["Outputs"][0]["OutputValue"]
        config = self.kube.directory / "sqs.conf"
        config.write_text(
            f'[ServiceOverride "sqs"]\nService=sqs\nURL={self.localstack}\nRegion=us-east-1\nSigningRegion=us-east-1\n'
        )
        self.provider_flags += [f"--interruption-queue={self.queue}", f"--cloud-config={config}"]

    def announce_reclaims(self, instances: list[str]) -> None:
        events = self.session.client("events", endpoint_url=self.localstack)
        kind = {"Source": "aws.ec2", "DetailType": "EC2 Spot Instance Interruption Warning"}
        entries = [kind | {"Detail": json.dumps({"instance-id": instance})} for instance in instances]
        for start in range(0, len(entries), 10):
            events.put_events(Entries=entries[start : start + 10])

    def queue_depth(self) -> int:
        sqs = self.session.client("sqs", endpoint_url=self.localstack)
        counts = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        return sum(
            map(int, sqs.get_queue_attributes(QueueUrl=self.queue, AttributeNames=counts)["Attributes"].values())
        )

    def start_draining(self, *flags: str) -> None:
        """With the autoscaler too, where there is one."""
        self.provider_flags += flags
        provider = self.start_provider()
        if os.environ.get("CLUSTER_AUTOSCALER"):
            self.start()
        eventually(lambda: provider.log("holds the Lease, and drains"))

    def terminate(self, instance: str) -> None:
        """As an instance refresh does."""
        self.aws.autoscaling.terminate_instance_in_auto_scaling_group(
            InstanceId=instance, ShouldDecrementDesiredCapacity=False
        )

    def closed(self) -> list[Json]:
        return [node for node in self.kube.items("nodes") if node["spec"].get("unschedulable")]

    def settle(self, nodes: int, limit: float = 120) -> None:
        """Until there are that many Nodes, none is closed, every pod is on one, and the autoscaler has seen that."""
        eventually(lambda: len(self.aws.members()) == nodes and not self.closed(), limit, every=1)
        self.await_nodes_and_pods()
        if os.environ.get("CLUSTER_AUTOSCALER"):
            self.autoscaler.await_quiet_loop()
