"""ONNX Runtime, with its telemetry off."""

import os
from pathlib import Path
from typing import Any

# It calls its maker as it is imported, which is too soon for `disable_telemetry_events`.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

onnxruntime.disable_telemetry_events()

RUNTIME_VERSION: str = onnxruntime.__version__


def one_core_session(graph: bytes | Path) -> Any:
    """Several threads may run it at once."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
