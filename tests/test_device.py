"""A GPU that fails. The tests need none, so its errors are torch's own, raised by hand."""

import numpy as np
import pytest
import torch

from rsel_backend import device
from rsel_backend.core.pool import neighbours
from rsel_backend.encoders.checkpoints import torch_model
from rsel_backend.encoders.encoder import Encoder
from rsel_backend.encoders.pretrained.frozen_layers import FrozenLayers
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.objective import class_tuner
from rsel_backend.jobs.student import Student
from tests.support.data import scenery
from tests.support.models import InProcess, tiny_dinov2, tiny_siglip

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


def test_the_students_first_layers_go_on_under_the_same_key_with_the_same_tokens(monkeypatch, tmp_path):
    tiny_dinov2(tmp_path)
    loads, load = [], torch_model.shared_dinov2

    def model(folder, where, number_format):
        loads.append((where, number_format))
        return load(folder, where, number_format) if where == "cpu" else raising(FULL)()

    monkeypatch.setattr(torch_model, "shared_dinov2", model)
    both = on_gpu, portable = FrozenLayers(str(tmp_path)), FrozenLayers(str(tmp_path), portable=True)
    key, pixels = on_gpu.key, [on_gpu.prepare(scenery(0, "red"))]
    np.testing.assert_allclose(*(each.unpack(each.encode(pixels)) for each in both), atol=0.02)
    assert loads == [("cuda", "float16"), ("cpu", "float32")]
    assert FrozenLayers(str(tmp_path)).key == key != portable.key


@pytest.mark.parametrize(
    ("where", "cluster", "for_export", "uses_gpu"),
    [("cuda", None, False, True), ("cpu", None, False, False), ("cuda", 1, False, False), ("cuda", None, True, False)],
)
def test_a_student_uses_the_gpu_unless_another_machine_must_give_its_tokens(
    where, cluster, for_export, uses_gpu, monkeypatch, tmp_path
):
    monkeypatch.setenv("RSEL_DEVICE", where)
    tiny_dinov2(tmp_path)
    encoders = Encoders(MediaSettings(tuned_model=str(tmp_path)), InProcess(), cluster)
    student = Student(encoders, class_tuner, {}, print, portable=for_export).at(196)
    assert student.backbone.frozen(crop=1).key.endswith("196px stem crop 1" + " float16" * uses_gpu)


def test_a_model_that_overflows_half_precision_goes_on_in_float32(tmp_path):
    for name, make, bias in (
        ("dinov2", tiny_dinov2, "encoder.layer.0.mlp.fc1.bias"),
        ("siglip", tiny_siglip, "vision_model.encoder.layers.0.mlp.fc1.bias"),
    ):
        model = make(tmp_path / name)
        model.get_parameter(bias).data[:] = 6e4
        model.get_parameter(bias.replace("fc1.bias", "fc2.weight")).data[0] = 1
        model.save_pretrained(tmp_path / name)
    dinov2, other = (torch_model.TorchDinov2(tmp_path / "dinov2", "cpu", "float16") for _ in range(2))
    (siglip := torch_model.TorchSiglip(tmp_path / "siglip", "cpu", pooled=True))._model.half()
    pixels = np.asarray(scenery(0, "red").resize((154, 154)))
    frozen = FrozenLayers(str(tmp_path / "dinov2"), portable=True)
    cached = frozen.unpack(frozen.encode([pixels]))
    for found in dinov2([pixels]), other.tokens([pixels], 2), siglip([pixels[:32, :32]]), cached:
        assert np.isfinite(found).all()
    assert {each._model.dtype for each in (dinov2, other, siglip)} == {torch.float32}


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
