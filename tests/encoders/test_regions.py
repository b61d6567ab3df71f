import io

import numpy as np
import pytest
import torch
from PIL import Image

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.graphs.onnx_graph import Nodes, Port
from rsel_backend.encoders.graphs.onnx_runtime import one_core_session
from rsel_backend.encoders.graphs.region_graph import grouped, siglip_regions
from rsel_backend.encoders.pretrained.regions import RegionEncoder, group_patches, unpack_regions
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


@pytest.mark.parametrize("seed", range(6))
def test_a_graph_groups_patches_the_same(seed):
    """The last has fewer patches than there are regions."""
    rng, graph = np.random.default_rng(seed), Nodes()
    tokens = (rng.standard_normal((8, 32)).repeat(25, axis=0) + rng.standard_normal((200, 32)))[
        : 196 if seed < 5 else 9
    ]
    session = one_core_session(graph.model(Port("tokens"), {"members": Port(grouped(graph, "tokens"))}))
    assert np.array_equal(session.run(None, {"tokens": tokens.astype(np.float32)})[0], group_patches(tokens))


def test_a_graph_gives_the_regions_that_the_encoder_does(tmp_path):
    tiny_siglip(tmp_path)
    encoder, graph = RegionEncoder(str(tmp_path), portable=True), Nodes()
    regions = Port(siglip_regions(tmp_path, graph, "image"))
    session = one_core_session(graph.model(Port("image", np.uint8), {"regions": regions}))
    for _, data in photo_crops(4):
        pixels = encoder.prepare(Image.open(io.BytesIO(data)))
        [found], [wanted] = session.run(None, {"image": pixels[None]}), unpack_regions(encoder.encode([pixels]))
        assert (found * wanted).sum(axis=1).min() > 0.999
