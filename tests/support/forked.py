"""Run `rsel` in a process that is forked from one that has its libraries loaded, which saves seconds each time."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from rsel_backend.cli.main import main

_CONTEXT = multiprocessing.get_context("forkserver")
# Torch loads `_dynamo` when the first optimiser is made.
_CONTEXT.set_forkserver_preload(["rsel_backend.cli.main", "rsel_backend.service.server", "torch._dynamo"])


class ForkedCommand:
    """It has the methods of `subprocess.Popen` that tests use. Its output is appended to the two files.

    Another `entry_point` must be a function of a module in `tests.support`, so that the new process can import it.
    """

    def __init__(self, arguments, stdout, stderr, entry_point=main):
        self.args = ["rsel", *arguments]
        self._process = _CONTEXT.Process(target=_run, args=(entry_point, self.args, dict(os.environ), stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def main_with_pixel_encoder():
    from rsel_backend.encoders import embedding
    from tests.support.data import PixelEncoder

    embedding.Encoder = PixelEncoder
    main()


def _run(entry_point, command, environment, stdout, stderr):
    sys.argv = command
    os.environ.clear()
    os.environ.update(environment)
    for stream, path in ((sys.stdout, stdout), (sys.stderr, stderr)):
        with Path(path).open("a") as file:
            os.dup2(file.fileno(), stream.fileno())
        stream.reconfigure(write_through=True, line_buffering=True)
    entry_point()
