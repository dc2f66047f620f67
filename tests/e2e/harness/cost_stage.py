"""A cluster whose nodes are paid for: from the autoscaler on our provider, or from Karpenter."""

import json
import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

from .autoscaler import Autoscaler, Kubelets
from .karpenter import MARKET, apply_pools, offering, start_karpenter
from .kube import Kube
from .market import DAEMON_MILLICORES, TYPE_LABEL, TYPES, MarketAws, is_spot, node_of, type_of
from .mirror import Mirror
from .process import NOWHERE, Json
from .provider import Provider
from .proxy import proxy
from .scheduled_stage import ScheduledStage
from .versioned_aws import DISCOVERY, ZONES
from .workloads import (
    IMAGE_LABEL,
    REGISTERS_AFTER,
    Workloads,
    booting_node,
    is_a_daemon,
    workload,
)

# Each arm's own time to settle, shortened alike.
SETTLE = "10s"
CHEAPER = {"cheaper": True, "settle": SETTLE}
EVERY_GROUP = {name.removeprefix("m5.") + market: 0 for name in TYPES for market in ("", "-spot")}


class WatchedWorkloads(Workloads):
    """Also counts evictions, and the seconds for which pods have no Node."""

    def __init__(self, kube: Kube) -> None:
        super().__init__(kube)
        self.pod_mirror, self.node_mirror = Mirror(kube, "api/v1/pods", self._note), Mirror(kube, "api/v1/nodes")
        # By uid, each with its time.
        self.evicted: dict[str, float] = {}
        self.pending_seconds, self.last_look = 0.0, time.monotonic()

    def __enter__(self) -> Self:
        self.pod_mirror.__enter__()
        self.node_mirror.__enter__()
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self.pod_mirror.__exit__()
        self.node_mirror.__exit__()

    def read(self) -> tuple[list[Json], list[Json]]:
        pods, now = self.pod_mirror.items(), time.monotonic()
        pending = sum(not pod["spec"].get("nodeName") and not is_a_daemon(pod) for pod in pods)
        self.pending_seconds, self.last_look = self.pending_seconds + pending * (now - self.last_look), now
        return pods, self.node_mirror.items()

    def _note(self, pod: Json) -> None:
        reasons = (condition.get("reason") for condition in pod["status"].get("conditions", []))
        if "EvictionByEvictionAPI" in reasons and not is_a_daemon(pod):
            self.evicted.setdefault(pod["metadata"]["uid"], time.monotonic())


class CostStage(ScheduledStage[WatchedWorkloads]):
    def __init__(self, kube: Kube) -> None:
        super().__init__(kube, WatchedWorkloads)

    def prepare(self) -> None:
        self.workloads.deploy(workload("DaemonSet", "agent", f"{DAEMON_MILLICORES}m", None))

    @abstractmethod
    def set_spot(self, is_there: bool) -> None: ...

    @abstractmethod
    def instances(self) -> dict[str, float]:
        """Each from its launch to its termination, with its price an hour."""

    def most_closed_in_a_group(self) -> int:
        """Of the instances that still run."""
        return 0


class AutoscalerStage(CostStage):
    """`start_scaling` is apart, so that a test can place its pods first."""

    def __init__(self, kube: Kube, groups: dict[str, int], flags: Sequence[str], policy: Json | None) -> None:
        super().__init__(kube)
        self.aws, self.flags, self.policy = MarketAws(groups), flags, policy

    def start_nodes(self) -> None:
        self.endpoint = self.stack.enter_context(proxy(NOWHERE, self.aws.handle))
        self.kube.grant_documented_rbac("config.defaults.replace.cheaper=true")
        self.stack.enter_context(Kubelets(self.kube, self._nodes, every=0.5))

    def start_scaling(self) -> None:
        config, prices = self.kube.directory / "config.yaml", {name: each.price(False) for name, each in TYPES.items()}
        config.write_text(json.dumps({"prices": prices, "defaults": {"replace": self.policy}}))
        flags = DISCOVERY, f"--kubeconfig={self.kube.provider_config}", f"--config={config}", "--shortage-memory=30s"
        provider = Provider(
            self.kube.directory, *flags, "--aws-use-static-instance-list", endpoint=self.endpoint, impatient=False
        )
        self.provider = self.stack.enter_context(provider)
        autoscaler = Autoscaler(self.kube, provider.address, *self.flags, impatient=False, grpc_timeout="30s")
        self.autoscaler = self.stack.enter_context(autoscaler)

    def set_spot(self, is_there: bool) -> None:
        self.aws.has_spot = is_there

    def instances(self) -> dict[str, float]:
        return {instance.name: type_of(group).price(is_spot(group)) for group, instance in self.aws.members()}

    def fleet(self) -> list[str]:
        return sorted(group for group, _ in self.aws.members())

    def most_closed_in_a_group(self) -> int:
        nodes = self.workloads.nodes
        ours = {name for name, node in nodes.items() if "asg-provider-draining" in json.dumps(node["spec"])}
        groups = [group for group, instance in self.aws.members() if instance.name in ours]
        return max(map(groups.count, groups), default=0)

    def _nodes(self) -> list[Json]:
        booted = (each for each in self.aws.members() if time.monotonic() >= each[1].launched + REGISTERS_AFTER)
        return [booting_node(node_of(self.aws, *each)) for each in booted]


class KarpenterStage(CostStage):
    """Its kwok provider knows no shortage, so spot is left out of its NodePool meanwhile."""

    def start_nodes(self) -> None:
        # It keeps 100m of each type back.
        types = [
            {
                "name": name,
                "resources": each.sizes(more_millicores=100),
                "offerings": [offering(ZONES[0], each.price(spot), spot) for spot in (False, True)],
            }
            for name, each in TYPES.items()
        ]
        self.stack.enter_context(start_karpenter(self.kube, types, "--feature-gates=SpotToSpotConsolidation=true"))
        self.claims = self.stack.enter_context(Mirror(self.kube, "apis/karpenter.sh/v1/nodeclaims"))

    def set_spot(self, is_there: bool) -> None:
        markets = {"key": MARKET, "operator": "In", "values": ["on-demand", "spot"] if is_there else ["on-demand"]}
        disruption = {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": SETTLE}
        apply_pools(self.kube, {"default": {IMAGE_LABEL: "ami"}}, [markets], disruption)

    def instances(self) -> dict[str, float]:
        labels = {claim["metadata"]["name"]: claim["metadata"]["labels"] for claim in self.claims.items()}
        launched = ((name, own) for name, own in labels.items() if TYPE_LABEL in own and MARKET in own)
        return {name: TYPES[own[TYPE_LABEL]].price(own[MARKET] == "spot") for name, own in launched}
