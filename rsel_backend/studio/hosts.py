"""Limit the servers that images are fetched from. Whoever can import tasks chooses their URLs, which invites SSRF."""

import copy
import re
import socket
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any, NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpcore
import httpx

from rsel_backend.errors import InputError, UnreadableImage

PUBLIC = "public"
_DEFAULT_PORTS = {"http": 80, "https": 443}
# These are the link-local ranges, and the other addresses at which clouds hand out credentials.
_METADATA = [
    ip_network(each)
    for each in ("169.254.0.0/16", "100.100.100.200", "168.63.129.16", "192.0.0.0/24", "fe80::/10", "fd00:ec2::/32")
]
_NAT64, _GLOBAL_UNICAST = ip_network("64:ff9b::/96"), ip_network("2000::/3")
_WITH_PORT = re.compile(r"(?:\[(?P<bracketed>.+)\]|(?P<plain>[^:]+))(?::(?P<port>[0-9]{1,5}))?")


class _Rule(NamedTuple):
    name: str
    network: IPv4Network | IPv6Network | None
    port: int | None


class HostPolicy:
    """`rules` lists names (with * for any part), addresses, networks, and the word `public`, which is the default."""

    def __init__(self, rules: str | None = None) -> None:
        self._listed = (rules or "").lower().replace(",", " ").split() or [PUBLIC]
        self._rules = [_parse(rule) for rule in self._listed if rule != PUBLIC]

    def also_allowing(self, host: str, port: int) -> "HostPolicy":
        """Return a policy that also allows this one port of the host, which is meant for Label Studio itself."""
        wider = copy.copy(self)
        wider._rules = [*self._rules, _parse(f"[{host}]:{port}")]
        return wider

    def addresses(self, host: str, port: int) -> list[str]:
        """Return the allowed addresses of `host`. Connect to these, since a second look-up may give others."""
        # Even the look-up of a name tells its owner something, so none is made that cannot succeed.
        if not (PUBLIC in self._listed or self._is_named(host, port) or any(rule.network for rule in self._rules)):
            raise self._refusal(host, port, "is not listed")
        if not (found := _resolve(host)):
            raise UnreadableImage(f"the name {host} cannot be resolved")
        if not (allowed := [address for address in found if self.allows(host, port, address)]):
            raise self._address_refusal(host, port, found[0])
        return allowed

    def check_proxied(self, host: str, port: int, *, tls: bool) -> None:
        """A proxy resolves the name itself. Only a certificate then shows that it reached the right server."""
        found = _resolve(host)
        for address in found:
            if not self.allows(host, port, address):
                raise self._address_refusal(host, port, address)
        if not (self._is_named(host, port) or found == [host] or (found and tls)):
            raise self._refusal(host, port, "is reached through a proxy, which may resolve it to a private address")

    def allows(self, host: str, port: int, address: str) -> bool:
        found = _unwrapped(address)
        networks = [rule.network for rule in self._rules if rule.network and rule.port in (None, port)]
        networks = [network for network in networks if found in network]
        for metadata in _METADATA:
            if found in metadata:  # which no name, and no wide network, should allow by accident
                return any(network.prefixlen >= metadata.prefixlen for network in networks)
        return bool(networks) or self._is_named(host, port) or (PUBLIC in self._listed and _is_public(found))

    def _is_named(self, host: str, port: int) -> bool:
        name = host.lower().rstrip(".")
        return any(fnmatchcase(name, rule.name) and rule.port in (None, port) for rule in self._rules)

    def _address_refusal(self, host: str, port: int, address: str) -> UnreadableImage:
        found = _unwrapped(address)
        if any(found in network for network in _METADATA):
            return self._refusal(str(found), port, f"is a link-local or cloud metadata address, given for {host}")
        return self._refusal(host, port, "is not listed" if _is_public(found) else f"has the private address {found}")

    def _refusal(self, host: str, port: int, reason: str) -> UnreadableImage:
        server = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        # The name comes from a task, and the setting is pasted into a shell.
        if not re.fullmatch(r"[\w.:-]+", host):
            return UnreadableImage(f"{host!r} is not a valid host name")
        wanted = ",".join([*self._listed, server])
        return UnreadableImage(f"{server} {reason}. If you trust it, restart with RSEL_IMAGE_HOSTS='{wanted}'")


def server_of(url: httpx.URL) -> tuple[str, int]:
    return url.raw_host.decode(), url.port or _DEFAULT_PORTS[url.scheme]


class GuardedTransport(httpx.BaseTransport):
    """Enforces a `HostPolicy`. It chooses the proxy itself, since the checks depend on whether there is one."""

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


def _parse(rule: str) -> _Rule:
    parts = _WITH_PORT.fullmatch(rule)
    name, port = (parts["bracketed"] or parts["plain"], parts["port"]) if parts else (rule, None)
    try:
        network = ip_network(name, strict=False)
    except ValueError:
        if any(character in name for character in ":/"):
            raise InputError(
                f"RSEL_IMAGE_HOSTS holds {rule!r}: give a name with no scheme or path, an address, a network, or public"
            ) from None
        network = None
    return _Rule(name.rstrip("."), network, int(port) if port else None)


def _resolve(host: str) -> list[str]:
    try:
        return [str(address[0]) for *_, address in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except OSError:
        return []


def _unwrapped(address: str) -> IPv4Address | IPv6Address:
    """An IPv6 address that leads to an IPv4 one is judged as that."""
    found = ip_address(address)
    if isinstance(found, IPv4Address):
        return found
    return IPv4Address(found.packed[-4:]) if found in _NAT64 else found.ipv4_mapped or found.sixtofour or found


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    # `is_global` also holds for multicast, and for IPv6's site-local and IPv4-compatible ranges.
    return address.is_global and not address.is_multicast and (address.version == 4 or address in _GLOBAL_UNICAST)
