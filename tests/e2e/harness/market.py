"""Four instance types in both markets, and an AWS with a group for each whose spot can run out."""

import time
from dataclasses import dataclass
from functools import cache
from urllib.parse import parse_qsl

from . import objects
from .aws import TEMPLATE_TAG
from .departures import ec2_list, element
from .process import Json
from .proxy import Answer, Forward
from .shortage import FAILS_AFTER, Resize, failed_launch, success
from .versioned_aws import TEMPLATE, ZONES, Instance, VersionedAws
from .workloads import IMAGE_LABEL, ZONE_LABEL

VCPU_HOUR, SPOT_SHARE = 0.048, 0.35
MARKET_LABEL = "example.com/market"
TYPE_LABEL = "node.kubernetes.io/instance-type"
DAEMON_MILLICORES = 100
# How often AWS tries again to fill a group.
RETRY_EVERY = 30


@dataclass(frozen=True)
class InstanceType:
    name: str
    vcpus: int
    millicores: int
    memory_mib: int
    pods: int

    def price(self, is_spot: bool) -> float:
        return self.vcpus * VCPU_HOUR * (SPOT_SHARE if is_spot else 1)

    def sizes(self, more_millicores: int = 0) -> dict[str, str]:
        cpu = f"{self.millicores + more_millicores}m"
        return {"cpu": cpu, "memory": f"{self.memory_mib}Mi", "pods": str(self.pods), "ephemeral-storage": "17Gi"}


# With what EKS leaves allocatable.
TYPES = {
    each.name: each
    for each in (
        InstanceType("m5.large", 2, 1930, 7100, 29),
        InstanceType("m5.xlarge", 4, 3920, 14600, 58),
        InstanceType("m5.2xlarge", 8, 7910, 30300, 58),
        InstanceType("m5.4xlarge", 16, 15890, 59500, 234),
    )
}


def type_of(group: str) -> InstanceType:
    """A group is named as `xlarge` or `xlarge-spot`."""
    return TYPES[f"m5.{group.removesuffix('-spot')}"]


def is_spot(group: str) -> bool:
    return group.endswith("-spot")


def node_of(aws: VersionedAws, group: str, instance: Instance) -> Json:
    kind = TYPES[aws.type_name_of(group)]
    labels = {
        ZONE_LABEL: instance.zone,
        IMAGE_LABEL: aws.image_of(instance),
        MARKET_LABEL: "spot" if is_spot(group) else "on-demand",
        TYPE_LABEL: kind.name,
    }
    return objects.node(instance.name, f"aws:///{instance.zone}/{instance.name}", labels, sizes=kind.sizes())


@cache
def least_vcpus(counts: tuple[int, int, int], sizes: tuple[int, int, int]) -> int:
    """The fewest that hold so many pods of each size in millicores, by trying every way to fill a node."""
    if not any(counts):
        return 0
    choices = []
    for each in TYPES.values():
        for big in range(counts[0] + 1):
            for medium in range(counts[1] + 1):
                free = each.millicores - DAEMON_MILLICORES - big * sizes[0] - medium * sizes[1]
                small = min(counts[2], free // sizes[2], each.pods - 1 - big - medium)
                if free >= 0 and big + medium + small > 0:
                    rest = counts[0] - big, counts[1] - medium, counts[2] - small
                    choices.append(each.vcpus + least_vcpus(rest, sizes))
    return min(choices)


class MarketAws(VersionedAws):
    def __init__(self, groups: dict[str, int]) -> None:
        super().__init__()
        self.zones, self.has_spot = ZONES[:1], True
        self.desired: dict[str, int] = {}
        self.failed: list[Resize] = []
        for name, size in groups.items():
            market = "spot" if is_spot(name) else "on-demand"
            self.add_group(name, size, {f"{TEMPLATE_TAG}label/{MARKET_LABEL}": market})

    def resize(self, name: str, size: int) -> None:
        self.desired[name] = size
        if is_spot(name) and not self.has_spot and size > len(self.groups[name].instances):
            self.failed.append(Resize(time.time(), name, size))
        else:
            super().resize(name, size)

    def handle(self, body: bytes, forward: Forward) -> Answer:
        request = dict(parse_qsl(body.decode()))
        with self.lock:
            self._retry()
            match action := request.get("Action"):
                case "DescribeScalingActivities":
                    own = (each for each in reversed(self.failed) if each.group == request["AutoScalingGroupName"])
                    ended = [failed_launch(each) for each in own if each.at + FAILS_AFTER <= time.time()]
                    return success(action, f"<Activities>{''.join(ended[:20])}</Activities>")
                case "DescribeSpotPriceHistory":
                    price = TYPES[request["InstanceType.1"]].price(is_spot=True)
                    offer = element("item", availabilityZone=self.zones[0], spotPrice=price)
                    return ec2_list(action, "spotPriceHistorySet", [offer])
            return super().handle(body, forward)

    def _retry(self) -> None:
        for name, last in {each.group: each for each in self.failed}.items():
            if self.desired[name] > len(self.groups[name].instances) and time.time() >= last.at + RETRY_EVERY:
                self.resize(name, self.desired[name])

    def desired_of(self, name: str) -> int:
        return self.desired[name]

    def type_name_of(self, name: str) -> str:
        return type_of(name).name

    def launch_of(self, name: str) -> dict[str, str]:
        template = element("LaunchTemplateSpecification", LaunchTemplateId=TEMPLATE, Version=1)
        override = element("member", InstanceType=type_of(name).name)
        markets = element("InstancesDistribution", OnDemandPercentageAboveBaseCapacity=0 if is_spot(name) else 100)
        launch = f"<LaunchTemplate>{template}<Overrides>{override}</Overrides></LaunchTemplate>"
        return {"MixedInstancesPolicy": launch + markets}
