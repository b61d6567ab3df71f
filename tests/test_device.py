"""A GPU that fails. There is none in the tests, so its errors are torch's own, raised by hand."""

import numpy as np
import pytest
import torch

from rsel_backend import device
from rsel_backend.core.pool import neighbours
from rsel_backend.encoders.checkpoints import torch_model
from rsel_backend.encoders.encoder import Encoder

TOO_OLD = RuntimeError("CUDA error: no kernel image is available for execution on the device")
FULL = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")


def raising(error):
    def call(*_, **__):
        raise error

    return call


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    monkeypatch.setattr(device, "_present", lambda: ["cuda", "cpu"])
    monkeypatch.setattr(device, "_failed", set())
    monkeypatch.setattr(device, "_works", lambda _: True)


def test_one_that_is_too_old_is_never_used(monkeypatch, caplog):
    monkeypatch.undo()
    monkeypatch.setattr(device, "_present", lambda: ["cuda", "cpu"])
    monkeypatch.setattr(device, "_failed", set())
    monkeypatch.setattr(device, "_works", device._works.__wrapped__)
    monkeypatch.setattr(torch, "ones", raising(TOO_OLD))
    assert (device.device(), Encoder("fast").key.split()[-1]) == ("cpu", "int8")
    assert caplog.text.count("no kernel image") == 1


@pytest.mark.parametrize("at_load", [True, False])
def test_an_encoder_that_runs_out_of_memory_goes_on_under_the_same_key(monkeypatch, caplog, at_load):
    loads = []

    def model(_, where, number_format):
        loads.append((where, number_format))
        if where == "cpu":
            return lambda pixels: np.ones((len(pixels), 2))
        return raising(FULL)() if at_load else raising(FULL)

    monkeypatch.setattr(torch_model, "TorchDinov2", model)
    monkeypatch.setattr("rsel_backend.encoders.encoder.model_folder", str)
    encoder = Encoder("fast")
    key = encoder.key
    assert [len(encoder.encode([0] * n)) for n in (3, 1)] == [3, 1]
    assert (loads, encoder.key) == ([("cuda", "float16"), ("cpu", "float32")], key)
    assert "Going on with the CPU" in caplog.text


def test_another_error_is_not_taken_for_the_gpus():
    with pytest.raises(RuntimeError, match="shapes"):
        device.or_cpu(raising(RuntimeError("shapes do not match")))
    assert device.device() == "cuda"


@pytest.mark.parametrize(("most", "error"), [(50, AssertionError("too large to search exactly")), (500, FULL)])
def test_a_pool_too_large_for_the_gpu_goes_to_the_index(monkeypatch, most, error):
    for name, value in {"LEAST_DEVICE_PAIRS": 0, "EXACT_QUERIES": 10, "EXACT_DEVICE_QUERIES": most}.items():
        monkeypatch.setattr(neighbours, name, value)
    monkeypatch.setattr(neighbours, "nearest_on_device", raising(error))
    monkeypatch.setattr(neighbours, "nearest", None)
    points = np.linalg.qr(np.random.default_rng(0).standard_normal((100, 100)))[0].astype(np.float32)
    assert neighbours.Neighbours.of(points).rows[:, 0].tolist() == list(range(100))
