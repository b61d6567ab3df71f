"""Train a model in the worker process, a few seconds at a time, so that other calls get their turn in between."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from rsel_backend.device import device, or_cpu
from rsel_backend.errors import RselError
from rsel_backend.jobs.worker import Executor


class TrainingState(NamedTuple):
    n_done: int
    n_steps: int
    weights: bytes = b""  # in the safetensors format, after the last step


_trainings: dict[str, Callable[[str], Iterator[TrainingState]]] = {}


def run_training(
    executor: Executor, name: str, train: Callable[[], Iterator[TrainingState]], report: Callable[[int, int], None]
) -> bytes:
    """Run `train` to its end, and return the weights. It replaces any unfinished training of the same `name`."""
    executor.run(start_training, name, train)
    while True:
        n_done, n_steps, weights = executor.run(continue_training, name)
        report(n_done, n_steps)
        if weights:
            return weights


def start_training(name: str, train: Callable[[], Iterator[TrainingState]]) -> None:
    # The iterator is cached by device, so the training starts again on the CPU if the GPU fails.
    _trainings[name] = lru_cache(maxsize=1)(lambda _device: train())


def continue_training(name: str) -> TrainingState:
    if name not in _trainings:
        raise RselError("the worker process has stopped.")
    trained = or_cpu(lambda: next(_trainings[name](device())))
    if trained.weights:
        del _trainings[name]
    return trained
