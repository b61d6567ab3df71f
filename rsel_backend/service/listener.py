"""Take a port before anything slow starts."""

import socket
from ipaddress import ip_address

from rsel_backend.errors import RselError

DEFAULT_BACKEND_URL = "http://127.0.0.1:9090"


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def listen(host: str, port: int, *, or_any: bool = False) -> socket.socket:
    """With `or_any`, a free port is used if the one asked for is taken."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if or_any:
            return listen(host, 0)
        raise RselError(f"cannot listen on {host}:{port} ({error.strerror}): choose another port") from error
