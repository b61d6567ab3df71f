import os
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from rsel_backend.errors import RselError
from rsel_backend.views.workshop import Workshop
from tests.support.processes import wait_for


def test_work_runs_apart_at_low_priority_and_a_kill_costs_one_call():
    with closing(Workshop()) as workshop:
        first = workshop.run(os.getpid)
        assert first != os.getpid()
        assert workshop.run(os.nice, 0) == 19
        with pytest.raises(RselError, match="invalid literal"):
            workshop.run(int, "x")
        with pytest.raises(RselError, match="was killed"):
            workshop.run(os.kill, first, signal.SIGKILL)
        assert workshop.run(os.getpid) != first
    with pytest.raises(RselError, match="stopping"):
        workshop.run(os.getpid)


def test_it_does_not_outlive_a_parent_that_is_killed():
    program = "import os; from rsel_backend.views.workshop import Workshop as W; w = W(); "
    program += "print(w.run(os.getpid), flush=True); os.kill(os.getpid(), 9)"
    child = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, timeout=100).stdout
    state = ["ps", "-o", "stat=", "-p", str(int(child))]
    wait_for(lambda: subprocess.run(state, capture_output=True, text=True).stdout[:1] in ("", "Z"))
