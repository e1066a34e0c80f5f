"""How a request leaves this machine: through which proxy, and trusting whom."""

import ipaddress
import ssl
import urllib.request

import httpcore
import httpx

from patcher.errors import BadInput
from patcher.image.registry.trust import tls_context

# httpcore's own 64 KiB would take twice the CPU time for a layer, and has no option.
httpcore.HTTP11Connection.READ_NUM_BYTES = 1 << 20


class ProxyTransport(httpx.BaseTransport):
    """Chooses the proxy for each request, as Docker does: loopback is reached directly."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._routes: dict[tuple[str, str | None], httpx.HTTPTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url, proxies = request.url, urllib.request.getproxies()
        is_direct = is_loopback(url.host) or urllib.request.proxy_bypass(url.netloc.decode())
        route = url.scheme, None if is_direct else proxies.get(url.scheme) or proxies.get("all")
        if route not in self._routes:
            self._routes[route] = self._open(*route)
        return self._routes[route].handle_request(request)

    def close(self) -> None:
        for route in self._routes.values():
            route.close()

    def _open(self, scheme: str, proxy: str | None) -> httpx.HTTPTransport:
        # Plain HTTP skips the CA certificates, which take as long to load as a cached build.
        tls = (
            tls_context(self._host)
            if scheme == "https"
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )
        try:
            address = proxy if proxy is None or "://" in proxy else f"http://{proxy}"
            return httpx.HTTPTransport(verify=tls, proxy=address)
        except (ValueError, ImportError, httpx.InvalidURL):  # The error may quote a password.
            raise BadInput(
                f"{scheme.upper()}_PROXY or ALL_PROXY is not like http://HOST:PORT",
                "For a SOCKS proxy, install httpx[socks] beside patcher.",
            ) from None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
