"""Run Label Studio until standard input closes, so that it ends with its parent however that ends."""

import os
import sys
import threading
from importlib import import_module
from typing import Any

LOCK_SECONDS = 30


def _exit_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os._exit(0)


def _wait_for_other_writers(connection: Any, **_: object) -> None:
    """SQLite fails a transaction at once if it has read, and then wants to write while another does.

    Label Studio then repeats the request a second later, and an annotator gets an error if that fails too.
    A transaction that takes the lock as it begins waits its turn instead.
    """
    connection.transaction_mode = "IMMEDIATE"
    connection.connection.execute(f"PRAGMA busy_timeout = {1000 * LOCK_SECONDS}")


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    import_module("django.db.backends.signals").connection_created.connect(_wait_for_other_writers)
    import_module("label_studio.server").main()
