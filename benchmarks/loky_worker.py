"""Compare our worker process with a loky executor, and the Ray driver's kind of process with one.

Run it once with psutil installed and once without, because loky's guard against memory leaks depends on that.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from multiprocessing.managers import BaseManager
from threading import Event

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.backend import get_context

from rsel_backend.jobs.worker import WorkerProcess

N_CALLS, N_THREADS = 5, 8
_model = []


def load_model():
    """Hold what tuning does: torch, transformers, and some hundreds of megabytes."""
    from transformers import Dinov2Model

    _model.append((Dinov2Model, np.ones(200 * 10**6, np.uint8)))


def step():
    time.sleep(1.1)
    return os.getpid(), time.process_time()


def main():
    print("With psutil:" if find_spec("psutil") else "Without psutil:")
    with closing(WorkerProcess()) as ours, ProcessPoolExecutor(1) as loky:

        def in_loky(work, *arguments):
            return loky.submit(work, *arguments).result()

        for name, run in {"ours": ours.run, "loky": in_loky}.items():
            first = run(os.getpid)
            run(load_model)
            processes, seconds = zip(*(run(step) for _ in range(N_CALLS)), strict=True)
            state = "kept" if set(processes) == {first} else "LOST, because the worker was restarted"
            print(f"{name}: the model was {state}; {1000 * np.median(np.diff(seconds)):.0f} ms of overhead a call")
        BaseManager.register("Event", Event)
        with BaseManager(ctx=get_context("loky")) as manager, ThreadPoolExecutor(N_THREADS) as pool:
            for name, wait in {"a manager": manager.Event().wait, "loky": partial(in_loky, time.sleep)}.items():
                start = time.perf_counter()
                list(pool.map(wait, [1] * N_THREADS))
                print(f"{N_THREADS} threads each wait 1 s in {name}: {time.perf_counter() - start:.1f} s in all")


if __name__ == "__main__":
    import loky_worker  # Workers find the functions by this module's name.

    loky_worker.main()
