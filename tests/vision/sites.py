"""A web server on loopback, for links to lead to."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visits.append(self.headers["Host"] + self.path)
        _, action, *value = self.path.split("/", 2)
        with contextlib.suppress(ConnectionError):
            getattr(self, action)(*map(unquote, value))

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def file(self):
        self.answer(200, self.server.content)

    def signed(self, _name):
        self.file()

    def missing(self):
        self.answer(404)

    def to(self, link):
        self.answer(302, Location=link)

    def hops(self, count):
        self.to(f"/hops/{int(count) - 1}" if int(count) > 1 else "/file")

    def mebibytes(self, count):
        self.answer(200, bytes(int(count) << 20))

    def promise(self, length):
        self.answer(200, Content_Length=length)
        self.server.closing.wait()

    def drip(self):
        self.answer(200)
        while not self.server.closing.wait(0.02):
            self.wfile.write(b".")

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def site(address, port=0):
    with ThreadingHTTPServer((address, port), _Handler) as server:
        server.visits, server.content, server.closing = [], b"image", threading.Event()
        server.url = f"http://{address}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
