"""Gives LocalStack the latency of the real AWS."""

import time
from contextlib import AbstractContextManager

from .proxy import Answer, Forward, proxy


def slow_proxy(endpoint: str, seconds: float) -> AbstractContextManager[str]:
    """Yields an endpoint at which each call takes `seconds` longer."""

    def delay(_body: bytes, forward: Forward) -> Answer:
        time.sleep(seconds)
        return forward()

    return proxy(endpoint, delay)
