"""A preset on a CPU, run by ONNX Runtime."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from joblib import cpu_count
from safetensors.numpy import load_file

from rsel_backend.media.dinov2_graph import build_graph, cut_patches
from rsel_backend.media.presets import IMAGENET_MEAN, IMAGENET_STD, Preset

onnxruntime.disable_telemetry_events()


class OnnxModel:
    """Each core takes an image of its own, which keeps it busier than a share of one would."""

    def __init__(self, preset: Preset, *, download: bool) -> None:
        config_file, weights_file = (
            hf_hub_download(preset.model, name, local_files_only=not download)
            for name in ("config.json", "model.safetensors")
        )
        config = json.loads(Path(config_file).read_bytes())
        self._patch_side = config["patch_size"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        graph = build_graph(config, load_file(weights_file), preset.side)
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._n_cores = cpu_count()  # heeds a container's quota

    def __call__(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        with ThreadPoolExecutor(self._n_cores, "rsel-encode") as pool:
            return np.concatenate(list(pool.map(self._encode, pixels)))

    def _encode(self, pixels: np.ndarray) -> np.ndarray:
        scaled = (pixels / np.float32(255) - np.array(IMAGENET_MEAN, np.float32)) / np.array(IMAGENET_STD, np.float32)
        return self._session.run(None, {"patches": cut_patches(scaled, self._patch_side)})[0]
