"""A proxy on loopback that gives LocalStack the latency of the real AWS."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


class Server(ThreadingHTTPServer):
    # With the default of 5, a burst of connections would wait a second to be tried again.
    request_queue_size = 128


@contextmanager
def slow_proxy(endpoint: str, seconds: float) -> Iterator[str]:
    """Yields an endpoint at which each call takes `seconds` longer."""
    # Calls wait side by side, but moto is not thread-safe.
    one_at_a_time = threading.Lock()
    session = requests.Session()
    session.trust_env = False

    class Handler(BaseHTTPRequestHandler):
        def forward(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
            time.sleep(seconds)
            with one_at_a_time:
                answer = session.request(self.command, endpoint + self.path, headers=headers, data=body, timeout=60)
            self.send_response(answer.status_code)
            for name, value in answer.headers.items():
                if name.lower() == "content-type" or name.lower().startswith("x-amz"):
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(answer.content)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = forward

        def log_message(self, format: str, *args: object) -> None:
            pass

    with session, Server(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
