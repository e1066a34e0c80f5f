"""A gateway before the real registry, to give it the habits and the faults of public ones."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Exchange(BaseHTTPRequestHandler):
    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers))
        self.answer(*(self.server.habit(self) or self.forward()))

    do_GET = do_HEAD = do_POST = do_PATCH = do_PUT = serve

    def forward(self, path=None, body=None, **changes):
        """The registry's status, headers and body. A header that is set to None is left out."""
        body = self.body if body is None else body
        headers = {**self.headers, "Content-Length": str(len(body)), **changes}
        place = urlsplit(path or self.path)._replace(scheme="", netloc="").geturl()
        with contextlib.closing(http.client.HTTPConnection(self.server.registry)) as connection:
            connection.request(self.command, place, body, {k: v for k, v in headers.items() if v})
            response = connection.getresponse()
            return response.status, dict(response.getheaders()), response.read()

    def answer(self, status, headers=(), body=b""):
        if status is not None:  # Or the line goes dead.
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **dict(headers)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def asks(self, method, part):
        return self.command == method and part in self.path

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def gateway(registry, habit=lambda exchange: None):
    """`habit` may answer a request in the registry's place."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Exchange) as server:
        server.registry, server.habit, server.seen = registry, habit, []
        server.host = f"127.0.0.1:{server.server_port}"
        server.handle_error = lambda *arguments: None  # Clients hang up on purpose here.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
