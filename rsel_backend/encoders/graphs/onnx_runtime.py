"""Run ONNX graphs on the CPU, with ONNX Runtime's telemetry off."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count

# ONNX Runtime sends telemetry as it is imported, which is too soon for `disable_telemetry_events`.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

onnxruntime.disable_telemetry_events()

RUNTIME_VERSION: str = onnxruntime.__version__


def one_core_session(graph: bytes | Path) -> Any:
    """Several threads may run the session at once."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class ParallelSession:
    """Runs a graph that takes a batch of one. Each core gets an image, which keeps it busier than a share of one."""

    def __init__(self, graph: bytes | Path) -> None:
        self._session = one_core_session(graph)
        self.inputs = self._session.get_inputs()
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.digest = hashlib.sha256(graph).hexdigest() if isinstance(graph, bytes) else ""  # of a graph that we built
        self._n_cores = cpu_count()  # This heeds a container's quota.

    def __call__(self, batch: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        if len(batch) == 1:
            return self._run(batch[0])
        with ThreadPoolExecutor(self._n_cores, "rsel-encode") as pool:
            return np.concatenate(list(pool.map(self._run, batch)))

    def _run(self, one: np.ndarray) -> np.ndarray:
        return self._session.run(None, {self.inputs[0].name: one[None]})[0]
