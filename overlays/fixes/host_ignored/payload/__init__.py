"""The server's socket."""

from __future__ import annotations

import socket


def socket_for(host: str | None) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in (host or "") else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return listener
