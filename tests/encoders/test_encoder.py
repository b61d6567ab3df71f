import io

import numpy as np
import pytest
from PIL import Image

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.device import device
from rsel_backend.encoders.checkpoints.download import model_folder
from rsel_backend.encoders.checkpoints.torch_model import TorchDinov2
from rsel_backend.encoders.encoder import Encoder
from rsel_backend.encoders.presets import PRESETS
from tests.support.data import photo_crops


def pixels(encoder, count):
    return [encoder.prepare(Image.open(io.BytesIO(data))) for _, data in photo_crops(count)]


def test_the_8_bit_graph_agrees_with_transformers_whatever_the_batch():
    encoder, preset = Encoder("balanced", portable=True), PRESETS["balanced"]
    batch = pixels(encoder, 4)
    fast = encoder.encode(batch)
    published = TorchDinov2(model_folder(preset.model), "cpu", "float32")(batch)
    assert (normalise(fast) * normalise(published)).sum(axis=1).min() > 0.97
    np.testing.assert_array_equal(encoder.encode(batch[2:3]), fast[2:3])


def test_a_folder_runs_at_its_own_size_and_is_keyed_by_its_files(tmp_path):
    from transformers import ViTConfig, ViTModel

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    ViTModel(ViTConfig(image_size=48, **sizes)).save_pretrained(tmp_path / "model")
    (tmp_path / "model" / "preprocessor_config.json").write_text('{"size": {"height": 48, "width": 48}}')
    encoder = Encoder(str(tmp_path / "model"))
    assert (encoder.encode(pixels(encoder, 2)).shape, key := encoder.key) == ((2, 8), key)
    ViTModel(ViTConfig(image_size=48, **sizes)).save_pretrained(tmp_path / "model")
    assert Encoder(str(tmp_path / "model")).key != key


def test_every_setting_has_a_key_of_its_own(monkeypatch):
    names = [*PRESETS, "facebook/dinov2-small"]
    keys = set()
    monkeypatch.setattr("rsel_backend.device._works", lambda _: True)
    for present in (["cpu"], ["cuda", "cpu"]):
        monkeypatch.setattr("rsel_backend.device._present", present.copy)
        keys |= {Encoder(name).key for name in names}
    assert len(keys) == 2 * len(names)


def test_a_device_that_is_not_there_is_refused(monkeypatch):
    monkeypatch.setenv("RSEL_DEVICE", "abacus")
    with pytest.raises(ValueError, match="RSEL_DEVICE is 'abacus'"):
        device()
