"""Plays the scenes on our provider and on the built-in one, and prints a table for docs/performance.md."""

import argparse
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import scenes
from .aws import localstack
from .kube import Kube
from .stage import Stage

LIMIT = 600
SCENES: dict[str, Callable[[Stage], scenes.Outcome]] = {
    "shortage": partial(scenes.short_siblings, limit=LIMIT),
    "refresh": scenes.instance_refresh,
    "restart": scenes.restart,
}
PROVIDERS = ("asg-provider", "built-in")


def row(scene: str, provider: str, outcome: scenes.Outcome) -> str:
    seconds = f"over {LIMIT}" if outcome.failed_tries else ""
    if outcome.seconds_to_fallback is not None:
        seconds = f"{outcome.seconds_to_fallback:.0f}"
    return f"| {scene} | {provider} | {seconds} | {outcome.failed_tries} | {outcome.bought} | {outcome.nodes} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/e2e/run compare", description=__doc__)
    parser.add_argument("--scene", action="append", choices=SCENES, help="only this one; repeatable")
    parser.add_argument("--provider", action="append", choices=PROVIDERS, help="only this one")
    options = parser.parse_args()
    if not os.environ.get("CLUSTER_AUTOSCALER"):
        parser.error("CLUSTER_AUTOSCALER must name a cluster-autoscaler that has both aws and externalgrpc")

    logs = Path(tempfile.mkdtemp(prefix="compare-"))
    print(f"The logs are in {logs}.\n")
    print("| Scene | Provider | Seconds to the fallback | Failed tries | Nodes bought | Nodes at the end |")
    print("|---|---|---|---|---|---|", flush=True)
    with localstack(logs) as endpoint:
        for scene in options.scene or SCENES:
            for provider in options.provider or PROVIDERS:
                directory = Path(tempfile.mkdtemp(prefix=f"{scene}-{provider}-", dir=logs))
                with Kube(directory) as kube, Stage(kube, endpoint, built_in=provider == "built-in") as stage:
                    print(row(scene, provider, SCENES[scene](stage)), flush=True)


if __name__ == "__main__":
    main()
