"""A proxy on loopback that notes what an agent asks and what the server answers."""

import contextlib
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@dataclass
class Exchange:
    path: str
    request: dict
    status: int = 0
    response: str = ""

    @property
    def cached_tokens(self):
        return self._last("cached_tokens|cache_read_input_tokens")

    @property
    def prompt_tokens(self):
        """In any of the three protocols. Only Anthropic's counts the cached tokens apart."""
        return self._last("prompt_tokens|input_tokens") + self._last("cache_read_input_tokens")

    def _last(self, names):
        return int([0, *re.findall(rf'"(?:{names})": ?(\d+)', self.response)][-1])


@contextlib.contextmanager
def recording(url):
    """Yields the proxy's address, and the list that it fills."""
    exchanges = []

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            exchanges.append(exchange := Exchange(self.path, json.loads(body or "{}")))
            options = {"headers": self.headers.items(), "timeout": None, "trust_env": False}
            received = b""
            with (
                contextlib.suppress(ConnectionError),
                httpx.stream(self.command, url + self.path, content=body, **options) as answer,
            ):
                exchange.status = answer.status_code
                self.send_response(answer.status_code)
                self.send_header("content-type", answer.headers.get("content-type", ""))
                self.end_headers()
                for piece in answer.iter_bytes():
                    received += piece
                    exchange.response = received.decode(errors="replace")
                    self.wfile.write(piece)

        do_GET = do_HEAD = do_POST = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}", exchanges
        finally:
            proxy.shutdown()
