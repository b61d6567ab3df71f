"""An HTTP transport that reaches only the servers that a `HostPolicy` allows."""

from contextlib import suppress
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpcore
import httpx

from rsel_backend.studio.hosts import HostPolicy

_DEFAULT_PORTS = {"http": 80, "https": 443}


def server_of(url: httpx.URL) -> tuple[str, int]:
    return url.raw_host.decode(), url.port or _DEFAULT_PORTS[url.scheme]


class GuardedTransport(httpx.BaseTransport):
    """It chooses the proxy itself, since what must be checked depends on whether there is one."""

    def __init__(self, hosts: HostPolicy) -> None:
        self._hosts, self._direct = hosts, httpx.HTTPTransport()
        # httpx has no option for the network backend of its pool.
        self._direct._pool._network_backend = _CheckedBackend(hosts)
        self._proxies = {
            scheme: httpx.HTTPTransport(proxy=url if "://" in url else f"http://{url}")
            for scheme, url in getproxies().items()
            if scheme in (*_DEFAULT_PORTS, "all")
        }

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        host, port = server_of(url)
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if proxy is None or proxy_bypass(f"{host}:{port}"):
            return self._direct.handle_request(request)
        self._hosts.check_proxied(host, port, tls=url.scheme == "https")
        return proxy.handle_request(request)

    def close(self) -> None:
        for transport in (self._direct, *self._proxies.values()):
            transport.close()


class _CheckedBackend(httpcore.SyncBackend):
    """Connects to an address that was checked, and never to a name, which DNS rebinding could point elsewhere."""

    def __init__(self, hosts: HostPolicy) -> None:
        self._hosts = hosts

    def connect_tcp(self, host: str, port: int, *args: Any, **options: Any) -> httpcore.NetworkStream:
        *others, last = self._hosts.addresses(host, port)
        for address in others:
            with suppress(httpcore.ConnectError, httpcore.ConnectTimeout):
                return super().connect_tcp(address, port, *args, **options)
        return super().connect_tcp(last, port, *args, **options)
