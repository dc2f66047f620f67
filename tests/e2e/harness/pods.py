"""What the kubelets do for pods: they start them, and end those that are told to exit."""

import time

from .kube import Kube
from .process import Json
from .repeating import Repeating

START_SECONDS = 2
READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


def is_ready(pod: Json) -> bool:
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


class PodRunner(Repeating):
    def __init__(self, kube: Kube) -> None:
        super().__init__(kube, every=0.5)
        self.bound: dict[str, float] = {}
        # Pods whose Node went before anyone had told them to exit.
        self.killed: set[str] = set()
        # By app. Only this thread makes a pod ready, so it sees every low.
        self.fewest_ready: dict[str, int] = {}

    def ready(self, app: str) -> list[Json]:
        return list(filter(is_ready, self.kube.items(f"pods?labelSelector=app={app}")))

    def look(self) -> None:
        pods = [pod for pod in self.kube.items("pods") if pod["spec"].get("nodeName")]
        nodes = {node["metadata"]["name"] for node in self.kube.items("nodes")}
        for app, fewest in list(self.fewest_ready.items()):
            ready = sum(is_ready(pod) for pod in pods if pod["metadata"]["labels"]["app"] == app)
            self.fewest_ready[app] = min(fewest, ready)
        for pod in pods:
            name, now = pod["metadata"]["name"], time.monotonic()
            if "deletionTimestamp" in pod["metadata"]:
                self.kube.delete_pod(name)
            elif pod["spec"]["nodeName"] not in nodes:
                self.killed.add(name)
                self.kube.delete_pod(name)
            elif not is_ready(pod) and now >= self.bound.setdefault(name, now) + START_SECONDS:
                self.kube.request("PATCH", f"namespaces/default/pods/{name}/status", READY)
