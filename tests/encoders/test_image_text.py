import io

import numpy as np
import pytest
import torch
from PIL import Image

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.graphs.graph_check import session_for
from rsel_backend.encoders.graphs.onnx_graph import graph_input
from rsel_backend.encoders.graphs.siglip_graph import _letterboxed
from rsel_backend.encoders.pretrained.frozen_layers import FrozenLayers
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder, RegionEncoder
from rsel_backend.encoders.tuning import TunedLayers, Tuner
from tests.support.data import photo_crops
from tests.support.models import WORDS, tiny_dinov2, tiny_siglip


def photos(count):
    return [Image.open(io.BytesIO(data)) for _, data in photo_crops(count)]


def cosines(ours, theirs):
    """About their mean, which is most of a random model's features."""
    centre = theirs.mean(axis=0)
    return (normalise(ours - centre) * normalise(theirs - centre)).sum(axis=1)


def test_both_towers_agree_with_transformers(tmp_path):
    model, encoder = tiny_siglip(tmp_path), ImageTextEncoder(str(tmp_path), portable=True)
    pixels = [encoder.prepare(each) for each in photos(6)]
    with torch.no_grad():
        images = model.get_image_features(torch.tensor(np.stack(pixels)).permute(0, 3, 1, 2) / 127.5 - 1).pooler_output
        ids = [WORDS.index(word) for word in ("a", "red", "lake", "<eos>")]
        text = model.get_text_features(torch.tensor([ids + [0] * 60])).pooler_output
    ours = encoder.encode(pixels)
    assert cosines(ours, images.numpy()).min() > 0.99
    np.testing.assert_array_equal(encoder.encode(pixels[2:3]), ours[2:3])
    np.testing.assert_allclose(encoder.encode_texts(["A Red lake", "red " * 500])[:1], text, atol=1e-4)
    assert encoder.sharpness == pytest.approx(model.logit_scale.exp().item())


def test_a_tiny_image_is_enlarged_three_times_on_grey_but_its_regions_fill_the_square(tmp_path):
    tiny_siglip(tmp_path, image_size=32)
    whole, regions = ImageTextEncoder(str(tmp_path)), RegionEncoder(str(tmp_path))
    wanted = np.full((32, 32, 3), 128)
    wanted[:, 8:23] = 255, 0, 0
    np.testing.assert_array_equal(whole.prepare(Image.new("RGB", (5, 40), "red")), wanted)
    assert (regions.prepare(Image.new("RGB", (5, 40), "red")) == (255, 0, 0)).all()
    photo = photos(1)[0].resize((11, 50))
    np.testing.assert_array_equal(whole.prepare(photo), regions.prepare(photo))


@pytest.mark.parametrize("size", [(1, 1), (7, 4), (5, 40), (90, 10), (11, 11), (50, 70)])
def test_an_exported_model_frames_an_image_as_its_training_did(size, tmp_path):
    tiny_siglip(tmp_path, image_size=32)
    image = photos(1)[0].resize(size)
    found = session_for(_letterboxed(graph_input("image", np.uint8), 32))([np.asarray(image)])[0]
    np.testing.assert_allclose(found, ImageTextEncoder(str(tmp_path)).prepare(image), atol=1)


def test_another_kind_of_model_is_refused(tmp_path):
    tiny_dinov2(tmp_path)
    with pytest.raises(ValueError, match="a dinov2, and only a SigLIP"):
        _ = ImageTextEncoder(str(tmp_path)).folder


def test_the_frozen_and_tuned_layers_make_the_whole_model_and_tuning_separates_the_classes(tmp_path):
    model, frozen = tiny_dinov2(tmp_path), FrozenLayers(str(tmp_path), portable=True)
    pixels = [frozen.prepare(each) for each in photos(24)]
    tokens, layers = frozen.unpack(frozen.encode(pixels)), TunedLayers(tmp_path)
    scaled = (torch.tensor(np.stack(pixels)) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    with torch.no_grad():
        whole = model(scaled.permute(0, 3, 1, 2)).pooler_output.numpy()
    assert cosines(layers.encode(tokens), whole).min() > 0.95

    classes = np.arange(24) % 3
    tuner = Tuner(layers, tokens, classes, 8, 1e-4)
    before = tuner.loss(0, torch.arange(24)).item()
    assert list(tuner.steps())[-1] == tuner.n_steps
    assert tuner.loss(0, torch.arange(24)).item() < 0.7 * before
    assert cosines(TunedLayers(tmp_path, layers.weights()).encode(tokens), layers.encode(tokens)).min() > 0.99
