"""What `label-studio-ml start` runs: the SDK's server, with the backend behind it in the same process."""

import argparse
import logging
import os
import sys
from contextlib import closing
from importlib.metadata import version
from tempfile import TemporaryDirectory
from typing import Any

from flask import request

from rsel_backend.cli.serve import until_stopped
from rsel_backend.encoders.embedding import Embedder
from rsel_backend.errors import RselError
from rsel_backend.service.listener import listen
from rsel_backend.service.server import running
from rsel_backend.service.settings import load_settings
from rsel_backend.service.state.store import Store
from rsel_backend.service.web.guard import MAX_BODY_BYTES, admits


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--host", default="127.0.0.1")
    options.add_argument("-p", "--port", type=int, default=9090, help="the dashboard takes the next, if it is free")
    arguments = options.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("rsel_backend").setLevel(logging.INFO)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    settings = load_settings()
    store = Store(settings.data_dir)
    secret = None if settings.is_local(arguments.host) else settings.read_secret()

    def guard() -> Any:
        if "Origin" in request.headers:
            return {"detail": "a browser may not use this server"}, 403
        if secret and request.path != "/health" and not admits(request.headers.get("Authorization", ""), secret):
            return {"detail": "this needs the secret that `rsel connect` installs"}, 401
        if (request.content_length or 0) > MAX_BODY_BYTES or "Transfer-Encoding" in request.headers:
            return {"detail": f"the request must give its size, and the limit is {MAX_BODY_BYTES // 2**20} MB"}, 413
        return None

    with until_stopped(), closing(settings.client()), store.locks.claimed(), TemporaryDirectory() as jobs:
        os.environ.setdefault("MODEL_DIR", jobs)  # 2.x makes a database there as it is imported
        from label_studio_ml.api import init_app

        from rsel_backend.sdk.model import RselModel

        app = init_app(
            model_class=RselModel, **({"model_dir": jobs} if version("label-studio-ml").startswith("1.") else {})
        )
        app.before_request_funcs[None].insert(0, guard)  # ahead of the SDK's own, which reads the body
        listener = listen(arguments.host, arguments.port + 1, or_any=True)
        with running(settings, store, Embedder.for_settings(settings), listener):
            app.run(arguments.host, arguments.port)


if __name__ == "__main__":
    try:
        main()
    except (RselError, OSError) as error:
        sys.exit(f"Error: {error}")
