import io

import numpy as np
import torch
from PIL import Image

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.media.regions import RegionEncoder, group_patches, unpack_regions
from tests.support.data import photo_crops
from tests.support.models import tiny_siglip


def test_each_region_is_what_the_models_own_head_makes_of_its_patches(tmp_path):
    vision, encoder = tiny_siglip(tmp_path).vision_model, RegionEncoder(str(tmp_path), portable=True)
    pixels = [encoder.prepare(Image.open(io.BytesIO(data))) for _, data in photo_crops(4)]
    with torch.no_grad():
        output = vision(torch.tensor(np.stack(pixels)).permute(0, 3, 1, 2) / 127.5 - 1)
        tokens = output.last_hidden_state[0]
        members = np.random.default_rng(0).random((5, len(tokens))) < 0.4
        theirs = torch.cat([vision.head(tokens[None, each]) for each in members])
    np.testing.assert_allclose(encoder._head(tokens.numpy(), members), theirs, atol=1e-4)
    wholes = unpack_regions(encoder.encode(pixels))[:, 0]
    assert (wholes * normalise(output.pooler_output.numpy())).sum(axis=1).min() > 0.999


def test_a_small_thing_gets_a_region_of_its_own():
    rng = np.random.default_rng(0)
    tokens = rng.standard_normal((3, 32)).repeat([100, 94, 2], axis=0) + 0.2 * rng.standard_normal((196, 32))
    members = group_patches(tokens)
    assert members[0].all()
    assert any(each[194:].any() and not each[:194].any() for each in members)
