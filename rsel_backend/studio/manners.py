"""How we ask any server: by our own name, and no faster than it allows."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from importlib.metadata import version

import httpx

logger = logging.getLogger(__name__)

USER_AGENT = {"User-Agent": f"rsel-backend/{version('rsel-backend')}"}
MOST_TRIES = 8
MOST_WAIT_SECONDS = 900


def patiently(send: Callable[[], httpx.Response]) -> httpx.Response:
    """A request that is answered 429 was not carried out, so any kind may be sent again."""
    for n_tries in range(1, MOST_TRIES):
        response = send()
        if response.status_code != 429 or (seconds := _wait(response, 2 ** (n_tries - 1))) > MOST_WAIT_SECONDS:
            return response
        response.close()
        if seconds >= 10:
            logger.info("%s asks us to wait for %d s", response.url.host, seconds)
        time.sleep(seconds)
    return send()


def _wait(response: httpx.Response, otherwise: float) -> float:
    told = response.headers.get("Retry-After", "").strip()
    if told.isdecimal():
        return float(told)
    with suppress(ValueError):
        return max(parsedate_to_datetime(told).timestamp() - time.time(), 1)
    return otherwise
