"""A thread that does one job again and again, for as long as its `with` lasts."""

import threading
from abc import ABC, abstractmethod
from typing import Self

from .kube import Kube


class Repeating(ABC):
    def __init__(self, kube: Kube, every: float) -> None:
        self.kube, self.every = kube, every
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self._run)

    @abstractmethod
    def look(self) -> None: ...

    def _run(self) -> None:
        while not self.stopping.wait(self.every):
            with self.kube.unless_down():
                self.look()

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        self.thread.join()
