"""`rsel serve`."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import typer

from rsel_backend.cli.project_flags import ServeFlags
from rsel_backend.encoders.embedding import Embedder
from rsel_backend.errors import RselError
from rsel_backend.service.links import Links
from rsel_backend.service.listener import listen
from rsel_backend.service.settings import load_settings
from rsel_backend.service.state.store import Store

logger = logging.getLogger(__name__)


def serve(flags: ServeFlags) -> None:
    settings = load_settings(data_dir=flags.data_dir, encoder=flags.encoder, ray_address=flags.ray)
    store = Store(settings.data_dir)
    with until_stopped(), closing(settings.client()) as client, store.locks.claimed():
        from rsel_backend.service.server import running  # This is slow, so a second backend is refused first.

        listener = listen(flags.host, flags.port)
        with running(settings, store, Embedder.for_settings(settings), listener):
            port = listener.getsockname()[1]
            logger.info("Listening on http://%s:%d for Label Studio at %s", flags.host, port, client.address)
            # Output that is not a terminal is someone's log, where a token does not belong.
            if sys.stdout.isatty() and (address := store.address()):
                typer.echo(f"The dashboard is at {Links(settings.data_dir).link(f'{address.url}/')}")
            else:
                logger.info("Run `rsel link` for a link that logs in to the dashboard")
            try:
                client.get("api/current-user/whoami")
            except RselError as error:
                logger.warning("%s", error)
            while True:
                time.sleep(60)


@contextmanager
def until_stopped() -> Iterator[None]:
    """End the block quietly on Ctrl-C, or on the signals that service managers and closed terminals send."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # Under nohup, the user has asked us to outlive the terminal.
        if hasattr(signal, name) and not (name == "SIGHUP" and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        logger.info("Stopped")
        if any(thread.name.startswith("rsel-") for thread in threading.enumerate()):
            # A thread that is still inside torch would abort the interpreter's shutdown. Nothing needs saving.
            sys.stdout.flush()
            os._exit(0)
