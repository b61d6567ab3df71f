"""Decode and encode images on a Ray cluster. Fetching and the cache stay here, so no node sees a token."""

import logging
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar

import numpy as np

from rsel_backend.encoders.encoder import Encoder, shared_encoder
from rsel_backend.encoders.ray_driver import Driver, DriverProcess
from rsel_backend.errors import RselError, UnreadableImage
from rsel_backend.media.decoding import decode_image

logger = logging.getLogger(__name__)

# With this many images under way for each core, no core waits for the network.
IMAGES_PER_CORE = 3
MOST_AT_ONCE = 256

Item = TypeVar("Item")
Result = TypeVar("Result")


class Cluster:
    """Each node needs this package, and the encoder under the same name. It connects on first use.

    Once the cluster is `lost`, the work is done here, and gives the same features.
    """

    def __init__(self, address: str, encoder_name: str) -> None:
        if find_spec("ray") is None:
            raise RselError('Ray is not installed. In the checkout of rsel-backend, run: pip install ".[ray]"')
        self._address, self._encoder_name = address, encoder_name
        self._lock = threading.Lock()
        self._process: DriverProcess | None = None
        self._driver: Any = None
        self.lost = False

    @property
    def width(self) -> int:
        """The number of images to have under way at once."""
        return max(1, min(MOST_AT_ONCE, IMAGES_PER_CORE * self._call(lambda driver: driver.n_cores(), lambda: 1)))

    def encode(self, data: bytes) -> np.ndarray:
        [outcome] = self.map(partial(_encode_on_node, self._encoder_name), [data])
        if isinstance(outcome, str):
            raise UnreadableImage(outcome)
        return np.array(outcome)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return self._call(lambda driver: driver.map(work, items), lambda: list(map(work, items)))

    def close(self) -> None:
        with self._lock:
            if self._process:
                self._process.shutdown()
            self._process = self._driver = None

    def _call(self, remotely: Callable[[Any], Result], locally: Callable[[], Result]) -> Result:
        if not self.lost:
            driver = self._connected()
            try:
                return remotely(driver)
            except (EOFError, OSError):
                with self._lock:
                    if not self.lost:
                        logger.warning(
                            "The Ray cluster at %s is lost. Going on with this machine's CPU.", self._address
                        )
                    self.lost = True
        return locally()

    def _connected(self) -> Any:
        with self._lock:
            if self._driver is None:
                if "ray" in sys.modules and sys.modules["ray"].is_initialized():  # The calling program has joined.
                    self._driver = Driver(self._address)
                else:
                    self._process = self._process or DriverProcess.started()
                    driver = self._process.Driver(self._address)
                    driver.join()
                    self._driver = driver
            return self._driver


def _encode_on_node(encoder_name: str, data: bytes) -> np.ndarray | str:
    encoder = shared_encoder(Encoder, encoder_name, True)
    try:
        return encoder.encode([encoder.prepare(decode_image(data, encoder.side))])[0]
    except UnreadableImage as error:
        return str(error)
