"""Scenes that the tests judge, and that the comparison plays on both providers."""

import contextlib
import math
from dataclasses import dataclass

import yaml

from . import objects
from .kube import NAMESPACE
from .process import eventually
from .stage import Stage, node_name

SIBLINGS, REFRESHED, BOOTING = 6, 5, 3
# Longer than two scan intervals, so that the autoscaler sees each evicted pod wait.
BOOT_SECONDS = 22


@dataclass
class Outcome:
    # Instances launched, apart from those that the scene began with and AWS's replacements for them.
    bought: int
    # At the end.
    nodes: int
    failed_tries: int = 0
    # From the first try to the call for the fallback. None if that did not come in time.
    seconds_to_fallback: float | None = None


def short_siblings(stage: Stage, limit: float = 150) -> Outcome:
    """One pod, six preferred spot groups of the same pools, which are out, and an on-demand group."""
    aws, shortage = stage.aws, stage.shortage
    for number in range(SIBLINGS):
        shortage.short.add(aws.group(f"spot-{number}", launch=aws.mixed("m5.large", "m5a.large", spot=True)))
    aws.group("fallback")
    prefer_spot(stage)
    stage.kube.add_pod(objects.pod("app"))
    stage.start("--expander=priority")

    first, seconds = eventually(lambda: shortage.resizes)[0], None
    with contextlib.suppress(TimeoutError):
        seconds = eventually(lambda: shortage.tries("fallback"), limit)[0].at - first.at
    if seconds is not None:
        settle(stage)
    failed_tries = sum(len(shortage.tries(group)) for group in shortage.short)
    return Outcome(aws.launched(), len(stage.kube.items("nodes")), failed_tries, seconds)


def prefer_spot(stage: Stage) -> None:
    """For the priority expander."""
    priorities = {
        "metadata": {"name": "cluster-autoscaler-priority-expander"},
        "data": {"priorities": yaml.safe_dump({20: ["spot-.*"], 10: ["fallback"]})},
    }
    stage.kube.request("POST", f"namespaces/{NAMESPACE}/configmaps", priorities)


def instance_refresh(stage: Stage) -> Outcome:
    """AWS replaces five nodes, one at a time. Each is full with one pod, which is evicted and made anew."""
    aws, kube = stage.aws, stage.kube
    old = [node_name(provider_id) for provider_id in aws.provider_ids(aws.group("web", REFRESHED))]
    for name in old:
        kube.add_pod(objects.pod(f"on-{name}", nodeName=name))
    stage.await_nodes_and_pods()
    stage.start()
    eventually(stage.autoscaler.quiet_loops)

    stage.boot_seconds = BOOT_SECONDS
    for name in old:
        kube.request("PATCH", f"nodes/{name}", {"spec": {"unschedulable": True}})
        aws.autoscaling.terminate_instance_in_auto_scaling_group(InstanceId=name, ShouldDecrementDesiredCapacity=False)
        kube.delete_pod(f"on-{name}")
        kube.add_pod(objects.pod(f"from-{name}"))
        stage.await_nodes_and_pods()
    settle(stage)
    return Outcome(aws.launched() - 2 * REFRESHED, len(kube.items("nodes")))


def restart(stage: Stage, provider_too: bool = True) -> Outcome:
    """Three pods need a node each, and the autoscaler restarts while those boot."""
    aws, kube = stage.aws, stage.kube
    aws.group("web")
    stage.boot_seconds = math.inf
    for number in range(BOOTING):
        kube.add_pod(objects.pod(f"app-{number}"))
    stage.start()
    eventually(lambda: aws.launched() >= BOOTING, every=1)

    stage.stop(provider_too)
    stage.start()
    # The third loop's start shows that two have ended.
    stage.autoscaler.run_loops(2)
    stage.boot_seconds = 0
    settle(stage)
    return Outcome(aws.launched(), len(kube.items("nodes")))


def settle(stage: Stage) -> None:
    """Ends once the autoscaler has seen that no pod waits, after which it has no reason to buy."""
    stage.await_nodes_and_pods()
    stage.autoscaler.await_quiet_loop()
    stage.await_nodes_and_pods()
