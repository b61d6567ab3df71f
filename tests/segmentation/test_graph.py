"""The segmenter's graph, against torch and SciPy."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load
from scipy import ndimage

from rsel_backend.core.boxes.calibration import Calibration, Candidates
from rsel_backend.detection.network import weights_of
from rsel_backend.encoders.graphs.onnx_graph import Output, graph_input, op, serialise
from rsel_backend.encoders.graphs.onnx_runtime import one_core_session
from rsel_backend.encoders.pretrained.patches import PatchMap
from rsel_backend.segmentation import graph
from rsel_backend.segmentation.architecture import Segmenter
from rsel_backend.segmentation.components import connected_components, grown
from rsel_backend.segmentation.network import SegmentationHead


def run(value, **given):
    return one_core_session(serialise({"out": Output(value)})).run(None, given)[0]


def spiral(n=41):
    flags = np.zeros((n, n), bool)
    for at in range(0, n // 2, 2):
        flags[at, max(at - 2, 0) : n - at] = flags[at : n - at, n - 1 - at] = True
        flags[n - 1 - at, at : n - at] = flags[at + 2 : n - at, at] = True
    return flags


@pytest.mark.parametrize("share", [0, 0.1, 0.35, 0.45, 0.6, 1, "spiral"])
def test_the_parts_are_those_of_scipy(share):
    flags = spiral() if share == "spiral" else np.random.default_rng(0).random((50, 70)) < share
    ours = run(connected_components(graph_input("flags", np.bool_)), flags=flags[None, None])[0, 0]
    theirs, n_parts = ndimage.label(flags, np.ones((3, 3)))
    assert np.array_equal(ours > 0, flags) and ours.max() == n_parts
    assert len({*zip(ours[flags], theirs[flags], strict=True)}) == n_parts


def test_seeds_grow_to_meet_halfway_and_do_not_cross_a_gap():
    seeds, within = np.float32([[[[1, 0, 0, 0, 0, 2, 0, 0, 0]]]]), np.array([[[[1, 1, 1, 1, 1, 1, 1, 0, 1]]]], bool)
    found = run(grown(graph_input("seeds"), graph_input("within", np.bool_)), seeds=seeds, within=within)
    assert found.ravel().tolist() == [1, 1, 1, 2, 2, 2, 2, 0, 0]


def random_case(seed, bias=0):
    torch.manual_seed(seed)
    heads, rng = [SegmentationHead(6, 3).eval() for _ in range(2)], np.random.default_rng(seed)
    pixels = rng.integers(0, 256, (5 * 16, 7 * 16, 3), np.uint8)
    patches = PatchMap.of(20 * rng.standard_normal((5, 7, 6)).astype(np.float32), (150, 90))._replace(pixels=pixels)
    for head in heads:
        head.last.bias.data[0] = bias
        head.coarse.weight.data *= 5
    return heads, patches


def test_a_head_in_the_graph_is_the_head_that_was_trained():
    (heads, patches), pixels = random_case(0), np.random.default_rng(0).standard_normal((1, 80, 112, 3), np.float32)
    heads[1].train()(torch.from_numpy(patches.features)[None], torch.from_numpy(pixels))  # moves the norms' statistics
    maps = heads[1].eval()(torch.from_numpy(patches.features)[None], torch.from_numpy(pixels))
    ours = graph.head_maps(graph_input("features"), graph_input("pixels"), load(weights_of(heads)), 1)
    for value, expected in zip(ours, (maps.shapes, maps.classes.softmax(dim=1)), strict=True):
        assert np.allclose(run(value, features=patches.features, pixels=pixels), expected.detach(), atol=1e-3)


@pytest.mark.parametrize(("seed", "bias"), [(0, -2), (1, -4), (2, -200)])
def test_an_exported_segmenter_gives_the_masks_that_the_service_draws(seed, bias, monkeypatch):
    heads, patches = random_case(seed, bias)
    rects, classes, scores, masks = Segmenter().find(weights := weights_of(heads), None, patches)
    assert bool(masks) == (bias > -200) and np.allclose(
        rects, np.reshape([each.bounds for each in masks], (-1, 4)), atol=1e-6
    )
    calibration = Calibration.fit([], [], 3, 0.5)._replace(thresholds=np.array([0.1, 0.2, 0.3]))
    kept, chances, drawn = calibration.decide(Candidates.of(rects, classes, scores, masks=masks))
    monkeypatch.setattr(graph, "patch_map", lambda *_: op("Identity", patches.features))
    monkeypatch.setattr(graph, "resized", lambda *_: op("Identity", patches.pixels[None]))
    session = one_core_session(graph.segmenter_graph(None, 0, weights, calibration, [2, 0, 1]))
    _, classes, ours, _, _, numbers, areas = (
        each[0] for each in session.run(None, {"image": np.zeros((1, 90, 150, 3), "u1")})
    )
    order = np.argsort(-ours, kind="stable")
    assert np.allclose(ours[order], chances[drawn], atol=1e-3) and numbers.max() == len(ours)
    assert classes[order].tolist() == np.array([2, 0, 1])[kept.classes[drawn]].tolist()
    for place, mask in zip(order, kept.masks[drawn], strict=True):
        assert np.array_equal(numbers == place + 1, mask.pixels) and areas[place] == mask.n_pixels
