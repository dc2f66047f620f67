"""Child processes, each with its log in a file."""

import os
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import requests

type Json = dict[str, Any]

REPO = Path(__file__).resolve().parents[3]
NOWHERE = "http://127.0.0.1:1"
MOST_RESERVED_PORTS = 200

_reservations: deque[socket.socket] = deque()


def free_port() -> int:
    """It stays bound, so that Linux gives it to nobody else. A server that sets SO_REUSEADDR can still listen on it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    _reservations.append(reservation)
    if len(_reservations) > MOST_RESERVED_PORTS:
        _reservations.popleft().close()
    return int(reservation.getsockname()[1])


def eventually[T](check: Callable[[], T], seconds: float = 60, every: float = 0.05) -> T:
    """Returns the first true value. The limit only ends a test that has already failed."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still {value!r} after {seconds} s")
        time.sleep(every)
    return value


def answers(url: str, session: requests.Session | None = None) -> bool:
    try:
        return (session or requests).get(url, timeout=5).ok
    except OSError:
        return False


def read_metrics(url: str) -> dict[str, float]:
    samples = (line.rsplit(" ", 1) for line in requests.get(url, timeout=10).text.splitlines() if line[:1] != "#")
    return {name: float(value) for name, value in samples}


def isolated_env(aws_endpoint: str = NOWHERE) -> dict[str, str]:
    return {
        "PATH": os.environ["PATH"],
        "AWS_ENDPOINT_URL": aws_endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


class Process:
    def __init__(self, directory: Path, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        name = Path(command[0]).name
        self.log_path = directory / f"{name}-{len(list(directory.glob(f'{name}-*.log')))}.log"
        with self.log_path.open("w") as log:
            self.child = subprocess.Popen(
                command, env=env or isolated_env(), cwd=directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def wait_until(self, is_ready: Callable[[], object]) -> None:
        try:
            eventually(lambda: self.child.poll() is not None or is_ready(), 120)
            if self.child.poll() is not None:
                raise RuntimeError(f"{self.child.args!r} exited:\n{self.log_path.read_text()[-3000:]}")
        except BaseException:
            self.kill()
            raise

    def log(self, containing: str = "") -> list[str]:
        return [line for line in self.log_path.read_text().splitlines() if containing in line]

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.child.pid}/stat").read_text().rsplit(") ", 1)[1].split()
        user, system = map(int, fields[11:13])
        return (user + system) / os.sysconf("SC_CLK_TCK")

    def memory_kib(self, field: str) -> int:
        """`VmHWM` is the peak of all resident memory, and `RssAnon` what is not code."""
        return int(Path(f"/proc/{self.child.pid}/status").read_text().split(f"{field}:")[1].split()[0])

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def stop(self, patience: float = 10) -> int:
        self.child.terminate()
        try:
            return self.child.wait(patience)
        except subprocess.TimeoutExpired:
            self.kill()
            return -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
