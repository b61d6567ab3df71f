"""Decode and encode images on a Ray cluster. Fetching and the cache stay here, so no node sees a token."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, TypeVar
from urllib.parse import urlsplit

import numpy as np

from rsel_backend.errors import RselError, UnreadableImage
from rsel_backend.media.decoding import decode_image
from rsel_backend.media.encoder import Encoder

# Enough images on their way that a core never waits for the network.
IMAGES_PER_CORE = 3
MOST_AT_ONCE = 256
MAX_RETRIES = 10
CONNECT_SECONDS = 10

Item = TypeVar("Item")
Result = TypeVar("Result")


class Cluster:
    """Each node needs this package, and the encoder under the same name. It connects on first use."""

    def __init__(self, address: str, encoder_name: str) -> None:
        if find_spec("ray") is None:
            raise RselError('Ray is not installed. In the checkout of rsel-backend, run: pip install ".[ray]"')
        self._address, self._encoder_name = address, encoder_name
        self._lock = threading.Lock()
        self._task: Any = None
        self._owns_connection = False

    @property
    def width(self) -> int:
        """How many images to have under way."""
        ray = self._connected()
        return max(1, min(MOST_AT_ONCE, IMAGES_PER_CORE * int(ray.cluster_resources().get("CPU", 1))))

    def encode(self, data: bytes) -> np.ndarray:
        [outcome] = self.map(partial(_encode_on_node, self._encoder_name), [data])
        if isinstance(outcome, str):
            raise UnreadableImage(outcome)
        return np.array(outcome)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Ray runs an item again on another node if its own dies."""
        ray = self._connected()
        try:
            return ray.get([self._task.remote(work, item) for item in items])
        except (ray.exceptions.RayError, ConnectionError) as error:
            reason = str(getattr(error, "cause", error)).partition("\n")[0]
            raise RselError(
                f"embedding failed on the Ray cluster at {self._address}: {reason} "
                "Check that it is running, and that every node has rsel-backend and the encoder."
            ) from error

    def close(self) -> None:
        if self._owns_connection:
            self._connected().shutdown()
            self._owns_connection, self._task = False, None

    def _connected(self) -> Any:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        with self._lock:
            if not ray.is_initialized():
                try:
                    # Ray itself would go on trying a wrong address for many minutes.
                    if (place := urlsplit("//" + self._address.removeprefix("ray://"))).port:
                        socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
                    ray.init(self._address, log_to_driver=False, logging_level=logging.ERROR)
                except (OSError, RuntimeError, ValueError) as error:
                    raise RselError(
                        f"cannot join a Ray cluster at {self._address} ({error}). "
                        "Give the address that `ray start` printed."
                    ) from error
                self._owns_connection = True
            self._task = self._task or ray.remote(num_cpus=1, max_retries=MAX_RETRIES)(_run_on_node)
        return ray


def _run_on_node(work: Callable[[Item], Result], item: Item) -> Result:
    return work(item)


def _encode_on_node(encoder_name: str, data: bytes) -> np.ndarray | str:
    encoder = _node_encoder(encoder_name)
    try:
        return encoder.encode([encoder.prepare(decode_image(data, encoder.side))])[0]
    except UnreadableImage as error:
        return str(error)


@cache
def _node_encoder(name: str) -> Encoder:
    return Encoder(name, portable=True)
