"""The connection to Ray. It has a process of its own, because Ray ends any process that loses its head node.

That process serves many threads at once. A loky executor would run their calls one by one, and idle the cluster.
"""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from multiprocessing.managers import BaseManager
from typing import Any
from urllib.parse import urlsplit

from joblib.externals.loky.backend import get_context

from rsel_backend.errors import RselError

MAX_RETRIES = 10
CONNECT_SECONDS = 10


class Driver:
    def __init__(self, address: str) -> None:
        self._address = address

    def join(self) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        try:
            # Ray itself would go on trying a wrong address for many minutes.
            if (place := urlsplit("//" + self._address.removeprefix("ray://"))).port:
                socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
            ray.init(self._address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError) as error:
            raise RselError(
                f"cannot join a Ray cluster at {self._address} ({error}). Give the address that `ray start` printed."
            ) from error

    def n_cores(self) -> int:
        import ray

        return int(self._explaining(ray.cluster_resources).get("CPU", 1))

    def map(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Ray runs an item again on another node if the first node dies."""
        import ray

        return self._explaining(lambda: ray.get([self._task.remote(work, item) for item in items]))

    @cached_property
    def _task(self) -> Any:
        import ray

        return ray.remote(num_cpus=1, max_retries=MAX_RETRIES)(_run_on_node)

    def _explaining(self, call: Callable[[], Any]) -> Any:
        import ray

        try:
            return call()
        except ray.exceptions.RayTaskError as error:
            reason = str(error.cause).partition("\n")[0]
            raise RselError(
                f"embedding failed on the Ray cluster at {self._address}: {reason} "
                "Check that every node has rsel-backend and the encoder."
            ) from error
        except ray.exceptions.RayError as error:
            raise ConnectionError(str(error)) from error


class DriverProcess(BaseManager):
    Driver: Callable[[str], Any]

    @classmethod
    def started(cls) -> "DriverProcess":
        cls.register("Driver", Driver)
        # Unlike `spawn`, loky does not run the calling program's main module again.
        process = cls(ctx=get_context("loky"))
        process.start(_exit_with_parent, (os.getpid(),))
        return process


def _exit_with_parent(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _run_on_node(work: Callable[[Any], Any], item: Any) -> Any:
    return work(item)
