"""The real cluster-autoscaler, and what stands in for the kubelets."""

import json
import os
import threading
from collections.abc import Callable, Iterable
from typing import Self

from .kube import Kube
from .process import Json, Process, answers, eventually, free_port, read_metrics

IMPATIENT = (
    "--scan-interval=1s",
    "--scale-down-unneeded-time=3s",
    "--scale-down-delay-after-add=0s",
    "--scale-down-delay-after-delete=0s",
    "--scale-down-delay-after-failure=2s",
    "--unremovable-node-recheck-timeout=1s",
    "--node-delete-delay-after-taint=0s",
    "--kube-client-qps=100",
    "--kube-client-burst=200",
)


class Autoscaler(Process):
    def __init__(self, kube: Kube, address: str, *args: str, **cloud_config: str) -> None:
        config, self.http = kube.directory / "cloud.yaml", f"127.0.0.1:{free_port()}"
        config.write_text(json.dumps({"address": address, **cloud_config}))
        command = [
            os.environ["CLUSTER_AUTOSCALER"],
            "--cloud-provider=externalgrpc",
            f"--cloud-config={config}",
            f"--kubeconfig={kube.admin_config}",
            f"--address={self.http}",
            "--leader-elect=false",
            "--v=4",
        ]
        super().__init__(kube.directory, [*command, *IMPATIENT, *args])
        self.wait_until(lambda: answers(f"http://{self.http}/metrics") and self.loops())

    def loops(self) -> int:
        return len(self.log("Starting main loop"))

    def run_loops(self, count: int) -> None:
        goal = self.loops() + count
        eventually(lambda: self.loops() >= goal, 60 + count)

    def failed_loops(self) -> float:
        metrics = read_metrics(f"http://{self.http}/metrics")
        return sum(value for name, value in metrics.items() if name.startswith("cluster_autoscaler_errors_total"))

    def loop_of(self, text: str) -> int:
        """The number of the loop that first logged `text`."""
        lines = self.log()
        first = next(place for place, line in enumerate(lines) if text in line)
        return sum("Starting main loop" in line for line in lines[:first])


class Kubelets:
    """Keeps a Node registered for each that `wanted` gives, and deletes it when its instance has gone."""

    def __init__(self, kube: Kube, wanted: Callable[[], Iterable[Json]]) -> None:
        self.kube, self.wanted = kube, wanted
        self.registered: set[str] = set()
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self._run)

    def _run(self) -> None:
        while not self.stopping.wait(0.3):
            nodes = {node["metadata"]["name"]: node for node in self.wanted()}
            for name in nodes.keys() - self.registered:
                self.kube.add_node(nodes[name])
            for name in self.registered - nodes.keys():
                self.kube.request("DELETE", f"nodes/{name}")
            self.registered = set(nodes)

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        self.thread.join()
