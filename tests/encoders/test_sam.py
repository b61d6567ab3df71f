"""Our ways of running SAM 2 against the stock model, with small random weights."""

from pathlib import Path

import numpy as np
import pytest
import torch

from rsel_backend.encoders.checkpoints.torch_model import load_stock
from rsel_backend.encoders.graphs.graph_check import session_for
from rsel_backend.encoders.graphs.hiera_graph import Hiera
from rsel_backend.encoders.graphs.onnx_graph import graph_input
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD
from rsel_backend.encoders.pretrained.patches import PatchMap
from rsel_backend.encoders.pretrained.sam import BOTTOM_RIGHT, CELLS, NEGATIVE, POSITIVE, TOP_LEFT, SamModel
from rsel_backend.encoders.pretrained.torch_sam import TorchSam


def noise(side):
    return np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)


def test_the_graph_gives_the_stock_encoders_features(sam_folder):
    graph = session_for(Hiera(Path(sam_folder), False).features(graph_input("image", np.uint8, [1, 448, 448, 3]), 448))
    wanted = TorchSam(Path(sam_folder), "cpu").encode([noise(448)])
    np.testing.assert_allclose(graph([noise(448)]), wanted, atol=1e-3)


def test_the_two_halves_give_the_stock_models_answers(sam_folder):
    stock, pixels = load_stock("Sam2Model", Path(sam_folder)), noise(128)
    stock.backbone_feature_sizes = [(32, 32), (16, 16), (8, 8)]
    stock.prompt_encoder.image_embedding_size = (8, 8)
    image = torch.from_numpy((pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD).float().permute(2, 0, 1)[None]
    features = TorchSam(Path(sam_folder), "cpu").encode([pixels])[0]
    unrounded = PatchMap(features, np.zeros(1), np.ones(1), np.array([128, 128]))

    def at(*fractions):
        return torch.tensor([[fractions]]) * 1024 - 0.5

    prompts = [
        ([(0.3, 0.6, POSITIVE)], {"input_points": at((0.3, 0.6))}),
        ([(0.1, 0.2, TOP_LEFT), (0.5, 0.9, BOTTOM_RIGHT)], {"input_boxes": at(0.1, 0.2, 0.5, 0.9)}),
        (
            [(0.3, 0.6, POSITIVE), (0.8, 0.1, NEGATIVE)],
            {"input_points": at((0.3, 0.6), (0.8, 0.1)), "input_labels": torch.tensor([[[1, 0]]])},
        ),
    ]
    found = list(SamModel(sam_folder, [128]).decode(unrounded, [tokens for tokens, _ in prompts]))
    assert len(found) == len(prompts)
    for place, logits, ious in found:
        with torch.no_grad():
            wanted = stock(pixel_values=image, multimask_output=place == 0, **prompts[place][1])
        np.testing.assert_allclose(logits, wanted.pred_masks[0, 0], atol=1e-3)
        np.testing.assert_allclose(ious, wanted.iou_scores[0, 0], atol=1e-4)


@pytest.mark.parametrize("corner", [(0, 0), (20, 7), (27, 27)])
def test_a_small_box_is_decoded_from_the_patches_around_it(sam_folder, corner):
    model, (column, row) = SamModel(sam_folder, [448]), corner
    patches = PatchMap.of(np.random.default_rng(0).normal(size=(28, 28, 64)), (448, 448))
    box = [((column + 0.1) / 28, (row + 0.1) / 28, TOP_LEFT), ((column + 0.9) / 28, (row + 0.9) / 28, BOTTOM_RIGHT)]
    [(_, before, _)] = model.decode(patches, [box])
    patches.codes[(row + 14) % 28] = 0
    assert np.array_equal(next(model.decode(patches, [box]))[1], before)
    patches.codes[row, column] *= -1
    changes = np.abs(next(model.decode(patches, [box]))[1] - before)[0]
    assert np.divmod(changes.argmax(), 28 * CELLS) // np.array(CELLS) == pytest.approx((row, column))
