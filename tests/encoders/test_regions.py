import io

import numpy as np
import pytest
import torch
from PIL import Image

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.checkpoints.siglip_config import N_REGIONS
from rsel_backend.encoders.graphs.graph_check import session_for
from rsel_backend.encoders.graphs.onnx_graph import graph_input
from rsel_backend.encoders.graphs.siglip_graph import group_patches, siglip_features
from rsel_backend.encoders.pretrained.image_text import RegionEncoder, unpack_regions
from tests.support.data import photo_crops
from tests.support.models import tiny_siglip


def members_of(tokens):
    return session_for(group_patches(graph_input("tokens")[0]))([tokens.astype(np.float32)]) > 0


def test_each_region_is_what_the_models_own_head_makes_of_its_patches(tmp_path):
    vision, encoder = tiny_siglip(tmp_path).vision_model, RegionEncoder(str(tmp_path), portable=True)
    pixels = [encoder.prepare(Image.open(io.BytesIO(data))) for _, data in photo_crops(4)]
    with torch.no_grad():
        output = vision(torch.tensor(np.stack(pixels)).permute(0, 3, 1, 2) / 127.5 - 1)
        tokens = output.last_hidden_state[0]
        members = members_of(tokens.numpy())
        theirs = torch.cat([vision.head(tokens[None, each]) for each in members])
    np.testing.assert_allclose(encoder._pool(tokens.numpy(), members), theirs, atol=1e-4)
    wholes = unpack_regions(encoder.encode(pixels))[:, 0]
    (boxes,) = encoder.encode_boxes(pixels[:1], [np.array([[0, 0, 1, 1], [0, 0, 1, 0.25]])])
    with torch.no_grad():
        top = normalise(vision.head(tokens[None, :4]).numpy())[0]
    assert (boxes.view("<f2").reshape(2, -1) * [wholes[0], top]).sum(axis=1).min() > 0.99
    assert (wholes * normalise(output.pooler_output.numpy())).sum(axis=1).min() > 0.999


def test_a_small_thing_gets_a_region_of_its_own():
    rng = np.random.default_rng(0)
    tokens = rng.standard_normal((3, 32)).repeat([100, 94, 2], axis=0) + 0.2 * rng.standard_normal((196, 32))
    members = members_of(tokens)
    assert members[0].all()
    assert any(each[194:].any() and not each[:194].any() for each in members)


@pytest.mark.parametrize("n_patches", [196, 9])
def test_each_patch_is_in_one_region_and_no_region_is_empty(n_patches):
    members = members_of(np.random.default_rng(0).standard_normal((n_patches, 32)))
    assert members.shape == (1 + N_REGIONS, n_patches) and members.any(axis=1).all()
    assert (members[~members.all(axis=1)].sum(axis=0) == 1).all()


def test_an_exported_graph_gives_the_regions_that_the_encoder_does(tmp_path):
    tiny_siglip(tmp_path)
    encoder = RegionEncoder(str(tmp_path), portable=True)
    session = session_for(siglip_features(tmp_path, graph_input("image", np.uint8), by_region=True))
    for _, data in photo_crops(4):
        pixels = encoder.prepare(Image.open(io.BytesIO(data)))
        found, [wanted] = session([pixels]), unpack_regions(encoder.encode([pixels]))
        assert (found * wanted).sum(axis=1).min() > 0.999
