"""Writes the recordings in fixtures/: a fleet from LocalStack, and the real autoscaler's calls about that fleet."""

import base64
import json
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

from . import objects
from .autoscaler import Autoscaler, Kubelets
from .aws import TEMPLATE_TAG, Aws, localstack
from .kube import Kube
from .process import REPO, Json, eventually
from .provider import RUNNING, WIRE, Provider, command_line

FLEET = REPO / "fixtures/localstack"


def record_fleet(directory: Path) -> None:
    with localstack(directory) as endpoint:
        aws = Aws(endpoint)
        enabled = {"k8s.io/cluster-autoscaler/enabled": "true"}
        aws.group("web", 2, enabled | aws.nodegroup("web", labels={"role": "web"}))
        aws.group("legacy", 2, enabled, aws.launch_configuration("m5.large"))
        aws.group("mixed", 2, enabled, aws.mixed("m5.large", "m5a.large"))
        batch = {TEMPLATE_TAG + "label/role": "batch", TEMPLATE_TAG + "autoscaling-options/scaledownunneededtime": "2s"}
        aws.group("batch", 0, enabled | batch)
        source = "--source=LocalStack 4.14.0 with a moto-backed Auto Scaling plugin, by tests/e2e/run record"
        print(command_line("record", f"--out={FLEET}", source, aws.discovery, endpoint=endpoint), end="")


class Proxy:
    """Passes each call on, and writes it down. A Refresh begins a new loop."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.loops: list[list[tuple[str, bytes, bytes]]] = [[]]
        self.first_encoding: dict[bytes, bytes] = {}
        self.server = grpc.server(ThreadPoolExecutor(1), handlers=[self])
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def service(self, details: Any) -> Any:
        def forward(request: bytes, _context: Any) -> bytes:
            answer = bytes(self.provider.channel.unary_unary(details.method)(request, timeout=30))
            method = details.method.rsplit("/", 1)[1]
            if method == "NodeGroupForNode":
                # Go writes a map in a new order each time. One encoding for each Node is enough.
                content = WIRE.NodeGroupForNodeRequest.FromString(request).SerializeToString(deterministic=True)
                request = self.first_encoding.setdefault(content, request)
            if method == "Refresh":
                self.loops.append([])
            self.loops[-1].append((method, request, answer))
            return answer

        return grpc.unary_unary_rpc_method_handler(forward)


def record_calls(directory: Path) -> None:
    with Kube(directory) as kube, kube.start_scheduler(), Provider(directory, f"--simulate={FLEET}") as provider:

        def nodes() -> list[Json]:
            listed = ((group, entry) for group in provider.groups() for entry in provider.instances(group).items())
            return [
                objects.realistic(objects.node(f"{group}-{provider_id[-6:]}", provider_id, {"role": group}))
                for group, (provider_id, state) in listed
                if state == RUNNING
            ]

        for number in range(len(objects.FOREIGN_IDS)):
            kube.add_node(objects.foreign_node(number))
        for name in (node["metadata"]["name"] for node in nodes()):
            kube.add_pod(objects.pod(name, nodeName=name))
        proxy = Proxy(provider)
        with Kubelets(kube, nodes) as kubelets:
            eventually(lambda: kubelets.registered)
            with Autoscaler(kube, proxy.address) as autoscaler:
                autoscaler.run_loops(4)
                kept = {0, len(proxy.loops) - 2}
                kube.add_pod(objects.pod("job", nodeSelector={"role": "batch"}))
                eventually(lambda: kube.pod("job")["spec"].get("nodeName"))
                kube.delete_pod("job")
                eventually(lambda: provider.target("batch") == 0)
                version = re.findall(r"Cluster Autoscaler (\d+\.\d+\.\d+)", "\n".join(autoscaler.log()))[0]
        proxy.server.stop(None)
    save(version, proxy.loops, kept)


def save(version: str, loops: list[list[tuple[str, bytes, bytes]]], kept: set[int]) -> None:
    """Keeps the start-up, one quiet loop, and each loop that brought a new kind of call."""
    places: dict[bytes, int] = {}
    seen: set[str] = set()
    saved = []
    for number, calls in enumerate(loops):
        methods = {method for method, _, _ in calls}
        if number in kept or (number > max(kept) and methods - seen):
            seen |= methods
            saved.append(
                [[method, *(places.setdefault(part, len(places)) for part in parts)] for method, *parts in calls]
            )
    recording = {
        "version": 1,
        "source": f"cluster-autoscaler {version} on the fleet in fixtures/localstack, by tests/e2e/run record",
        "quietLoop": 1,
        "loops": saved,
        "messages": [base64.b64encode(message).decode() for message in places],
    }
    path = REPO / f"fixtures/autoscaler-{version.rsplit('.', 1)[0]}.json"
    path.write_text("{\n" + ",\n".join(f'"{key}": {json.dumps(value)}' for key, value in recording.items()) + "\n}\n")
    print(f"recorded {sum(map(len, saved))} calls in {path}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if not FLEET.exists():
            record_fleet(Path(scratch))
        record_calls(Path(scratch))
