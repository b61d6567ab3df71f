"""Run the routes and the worker together."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn

from rsel_backend.encoders.embedding import Embedder
from rsel_backend.errors import RselError
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.worker import WorkerProcess
from rsel_backend.prompting.prompter import Prompter
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.settings import Settings
from rsel_backend.service.state.records import Address
from rsel_backend.service.state.store import Store
from rsel_backend.service.web.routes import create_app

STOP_SECONDS = 5


@contextmanager
def running(settings: Settings, store: Store, embedder: Embedder, listener: socket.socket) -> Iterator[Worker]:
    """Serve on `listener` until the block ends. The caller has claimed the store."""
    host, port = listener.getsockname()[:2]
    shown = {"0.0.0.0": "localhost", "::": "localhost"}.get(host, f"[{host}]" if ":" in host else host)
    store.save_address(Address(url=f"http://{shown}:{port}"))
    with (
        closing(settings.client()) as client,
        closing(settings.fetcher(client)) as fetcher,
        closing(WorkerProcess()) as executor,
    ):
        encoders = Encoders(settings, executor, embedder.cluster)
        prompter = Prompter(settings) if settings.takes_prompts else None
        worker = Worker(Resources(settings, store, client, embedder, fetcher, encoders=encoders, prompter=prompter))
        app = create_app(worker, local=settings.is_local(host))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off"))
        thread = threading.Thread(target=server.run, args=([listener],), name="rsel-routes", daemon=True)
        thread.start()
        while not server.started:
            if not thread.is_alive():
                raise RselError("the web server did not start; the log above gives the reason")
            time.sleep(0.02)
        worker.start()
        try:
            yield worker
        finally:
            worker.stop(STOP_SECONDS)
            server.should_exit = True
            thread.join(STOP_SECONDS)
