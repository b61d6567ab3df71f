import os
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from rsel_backend.errors import RselError
from rsel_backend.jobs.worker import WorkerProcess
from tests.support.processes import wait_for


def test_work_runs_apart_at_low_priority_and_a_kill_costs_one_call():
    with closing(WorkerProcess()) as executor:
        first = executor.run(os.getpid)
        assert first != os.getpid()
        assert executor.run(os.nice, 0) == 19
        with pytest.raises(RselError, match="invalid literal"):
            executor.run(int, "x")
        with pytest.raises(RselError, match="was killed"):
            executor.run(os.kill, first, signal.SIGKILL)
        assert executor.run(os.getpid) != first
    with pytest.raises(RselError, match="stopping"):
        executor.run(os.getpid)


def test_it_does_not_outlive_a_parent_that_is_killed():
    program = "import os; from rsel_backend.jobs.worker import WorkerProcess as W; w = W(); "
    program += "print(w.run(os.getpid), flush=True); os.kill(os.getpid(), 9)"
    child = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, timeout=100).stdout
    state = ["ps", "-o", "stat=", "-p", str(int(child))]
    wait_for(lambda: subprocess.run(state, capture_output=True, text=True).stdout[:1] in ("", "Z"))
