"""A cluster with the real scheduler and controllers, whose Nodes are the instances of a `FleetAws`."""

import time
from pathlib import Path

from . import objects
from .autoscaler import Kubelets
from .fleet_aws import FleetAws
from .kube import Kube
from .market import TYPES, node_of
from .process import NOWHERE, Json
from .provider import Provider
from .proxy import proxy
from .roll_stage import NEVER_JOINS
from .scheduled_stage import ScheduledStage
from .versioned_aws import DISCOVERY, PENDING_SECONDS, Instance
from .workloads import Workloads, workload

# The mock has no Pricing API, so the config file gives these.
PRICES = {name: each.price(is_spot=False) for name, each in TYPES.items()}
SETTLE = "3s"


class Apps(Workloads):
    """Leaves out the pods of Helm releases."""

    def read(self) -> tuple[list[Json], list[Json]]:
        return self.kube.items("namespaces/default/pods"), self.kube.items("nodes")

    def _start_node(self, node: Json) -> None:
        """These Nodes are Ready when they register."""


class FleetStage(ScheduledStage[Apps]):
    def __init__(self, kube: Kube, aws: FleetAws) -> None:
        super().__init__(kube, Apps)
        self.aws = aws

    def start_nodes(self) -> None:
        self.endpoint = self.stack.enter_context(proxy(NOWHERE, self.aws.handle))
        self.stack.enter_context(Kubelets(self.kube, self._nodes))

    def deploy_web(self, replicas: int) -> None:
        """An m5.large holds one of its pods, and an m5.xlarge three."""
        self.workloads.deploy(workload("Deployment", "web", "1200m", replicas), objects.budget("web", maxUnavailable=1))
        self.workloads.begin()

    def start_provider(self, config: Path, *flags: str) -> Provider:
        """With the rights that our chart gives for a policy."""
        self.kube.grant_documented_rbac("config.defaults.replace.cheaper=true")
        flags += DISCOVERY, f"--kubeconfig={self.kube.provider_config}", f"--config={config}"
        provider = Provider(self.kube.directory, *flags, "--aws-use-static-instance-list", endpoint=self.endpoint)
        # Asked to stop, it would stay for many seconds to see its last write through.
        self.stack.callback(provider.kill)
        return provider

    def fleet(self) -> list[tuple[str, str]]:
        """Each instance's group and image."""
        return sorted((group, self.aws.image_of(instance)) for group, instance in self.aws.members())

    def _nodes(self) -> list[Json]:
        with self.aws.lock:
            joined = [node_of(self.aws, *member) for member in self.aws.members() if self._has_joined(member[1])]
            waiting = self.aws.departures.waiting()
        # A Node outlasts its place in the group, for as long as its instance waits in a hook.
        return joined + [node for name, node in self.workloads.nodes.items() if name in waiting]

    def _has_joined(self, instance: Instance) -> bool:
        return time.monotonic() >= instance.launched + PENDING_SECONDS and self.aws.image_of(instance) != NEVER_JOINS
