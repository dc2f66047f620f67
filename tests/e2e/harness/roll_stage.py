"""A cluster whose nodes get a new image: from our provider beside an eager autoscaler, or from Karpenter."""

import json
import time
from abc import abstractmethod
from collections import Counter

from . import objects
from .autoscaler import Autoscaler, Kubelets
from .aws import TEMPLATE_TAG
from .kube import Kube
from .process import NOWHERE, Json, eventually, free_port
from .provider import Provider
from .proxy import proxy
from .scheduled_stage import ScheduledStage
from .versioned_aws import DISCOVERY, Instance, VersionedAws
from .workloads import (
    GROUP_LABEL,
    IMAGE_LABEL,
    REGISTERS_AFTER,
    ZONE_LABEL,
    Workloads,
    booting_node,
    database,
    one_on_each_node,
    workload,
)

NEVER_JOINS = "ami-never-joins"
BUDGET = 3
THIRTY_NODES = {"web": 10, "api": 10, "batch": 10}


def is_closed_or_replaced(node: Json) -> bool:
    record = json.loads(node["metadata"].get("annotations", {}).get("asg-provider/drain", "{}"))
    return bool(node["spec"].get("unschedulable") or record.get("replacedBy"))


class RollStage(ScheduledStage[Workloads]):
    def __init__(self, kube: Kube, groups: dict[str, int]) -> None:
        super().__init__(kube, Workloads)
        self.groups = groups

    @abstractmethod
    def publish(self, image: str) -> None: ...

    def start_rolling(self) -> None:  # noqa: B027
        """Once the pods are there."""

    def take_a_sample(self) -> None:  # noqa: B027
        """Every second, while `await_only` waits."""

    def deploy_the_fleet(self) -> None:
        """Each node has a pod of its group's Deployment. All have a disruption budget, but for `batch`."""
        apps = [one_on_each_node(group, nodes) for group, nodes in self.groups.items()]
        budgets = [objects.budget(app, maxUnavailable=1) for app in (*self.groups, "db") if app != "batch"]
        self.workloads.deploy(workload("DaemonSet", "agent", "50m", None), *apps, *budgets)
        self.workloads.deploy(database(self.kube, min(9, sum(self.groups.values()))))
        self.start_rolling()
        self.workloads.begin()

    def images(self) -> Counter[str]:
        return Counter(node["metadata"]["labels"][IMAGE_LABEL] for node in self.workloads.nodes.values())

    def await_only(self, image: str, limit: float) -> None:
        """Until every Node has that image and no taint of a drain, and as many pods are ready as at first."""
        wanted = sum(self.groups.values()) + min(9, sum(self.groups.values()))

        def is_done() -> bool:
            self.take_a_sample()
            return set(self.images()) == {image} and not self.marked()

        eventually(is_done, limit, every=1)
        eventually(lambda: self.workloads.ready.total() >= wanted, every=0.5)

    def marked(self) -> list[str]:
        def is_marked(node: Json) -> bool:
            marks = json.dumps([node["spec"].get("taints"), node["metadata"].get("annotations")])
            return node["spec"].get("unschedulable") or "asg-provider" in marks or "karpenter.sh/disrupted" in marks

        return [name for name, node in self.workloads.nodes.items() if is_marked(node)]


class OurStage(RollStage):
    def __init__(self, kube: Kube, groups: dict[str, int], joins_within: str = "") -> None:
        super().__init__(kube, groups)
        self.aws, self.listen = VersionedAws(), f"127.0.0.1:{free_port()}"
        self.policy = {"outdated": True, "budget": BUDGET, "settle": "10s", "singleReplica": "restart"}
        patience = {f"{TEMPLATE_TAG}autoscaling-options/maxnodeprovisiontime": joins_within} if joins_within else {}
        for name, size in groups.items():
            self.aws.add_group(name, size, {f"{TEMPLATE_TAG}label/{GROUP_LABEL}": name, **patience})
        # The most of one group's first nodes that were cordoned, or had their replacement, at once.
        self.most_replaced = 0

    def start_nodes(self) -> None:
        self.endpoint = self.stack.enter_context(proxy(NOWHERE, self.aws.handle))
        self.kube.grant_documented_rbac("config.defaults.replace.singleReplica=restart")
        self.stack.enter_context(Kubelets(self.kube, self._nodes, every=0.5))

    def start_rolling(self) -> None:
        self.start_provider()
        self.autoscaler = self.stack.enter_context(Autoscaler(self.kube, self.listen))
        eventually(lambda: self.provider.log("holds the Lease"))

    def start_provider(self) -> None:
        config = self.kube.directory / "config.yaml"
        config.write_text(json.dumps({"defaults": {"replace": self.policy}}))
        flags = DISCOVERY, f"--kubeconfig={self.kube.provider_config}", f"--config={config}"
        options = {"endpoint": self.endpoint, "listen": self.listen}
        provider = Provider(self.kube.directory, *flags, "--aws-use-static-instance-list", impatient=False, **options)
        self.provider = self.stack.enter_context(provider)

    def publish(self, image: str) -> None:
        self.aws.images.append(image)

    def take_a_sample(self) -> None:
        """A Node outlasts its instance for a moment, so this goes by the instances."""
        marked = {name for name, node in self.workloads.nodes.items() if is_closed_or_replaced(node)}
        groups = [group for group, instance in self.aws.members() if instance.version == 1 and instance.name in marked]
        self.most_replaced = max([self.most_replaced, *map(groups.count, groups)])

    def sizes(self) -> list[tuple[str, int]]:
        """Of each group's zones, in order of size: a node with no volume may change its zone, if that is as even."""
        by_zone = Counter((group, instance.zone) for group, instance in self.aws.members())
        return sorted((group, size) for (group, _), size in by_zone.items())

    def _nodes(self) -> list[Json]:
        def node(group: str, instance: Instance) -> Json:
            labels = {GROUP_LABEL: group, ZONE_LABEL: instance.zone, IMAGE_LABEL: self.aws.image_of(instance)}
            return booting_node(objects.node(instance.name, f"aws:///{instance.zone}/{instance.name}", labels))

        booted = (each for each in self.aws.members() if time.monotonic() >= each[1].launched + REGISTERS_AFTER)
        return [node(group, instance) for group, instance in booted if self.aws.image_of(instance) != NEVER_JOINS]
