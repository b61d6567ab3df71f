"""The graphs of a model, against the code that they follow."""

import json
import re
from itertools import starmap
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from safetensors.numpy import load
from typer.testing import CliRunner

from rsel_backend.cli.main import app
from rsel_backend.core.boxes.calibration import Calibration, Candidates
from rsel_backend.detection import graph, training
from rsel_backend.detection.network import DetectionHead, weights_of
from rsel_backend.encoders.graphs.graph_check import session_for
from rsel_backend.encoders.graphs.onnx_graph import graph_input, op
from rsel_backend.encoders.graphs.onnx_runtime import one_core_session
from rsel_backend.encoders.graphs.resizing import resized
from rsel_backend.encoders.pretrained.frozen_layers import TAG_SHARPNESS, FrozenLayers
from rsel_backend.encoders.pretrained.patch_graph import patch_map
from rsel_backend.encoders.pretrained.patches import PatchEncoder, PatchMap
from rsel_backend.encoders.tag_tuning import TunedTagLayers
from rsel_backend.encoders.tuned_graph import PATCH_SCORES, TunedDinov2
from rsel_backend.formats.layout import Item, Size
from rsel_backend.formats.objects.writing import LAYOUTS
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from tests.support.boxed import painted, scattered
from tests.support.data import scenery
from tests.support.models import small_students, tiny_dinov2

IMAGE = graph_input("image", np.uint8, [1, "height", "width", 3])


def result_of(result, image):
    return session_for(result)([np.asarray(image)])


@pytest.mark.parametrize("size", [(1, 1), (32, 32), (154, 400), (400, 154), (900, 70)])
def test_it_resizes_as_pillow_does(size):
    image = scenery(0, "red").resize(size)
    ours = result_of(resized(IMAGE, [154, 154]).astype(np.float32), image)[0]
    assert np.abs(ours - np.asarray(image.resize((154, 154), Image.Resampling.BICUBIC))).max() <= 1


@pytest.mark.parametrize("n_registers", [0, 3])
def test_the_tuned_layers_are_those_of_torch(n_registers, tmp_path):
    tiny_dinov2(tmp_path, n_registers=n_registers)
    layers, frozen, image = TunedTagLayers(tmp_path), FrozenLayers(str(tmp_path), portable=True), scenery(1, "green")
    layers.set_directions(torch.randn(3, layers.width + 1) / 6, torch.randn(layers.width) / 6)
    with torch.no_grad():
        for parameter in layers.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        tokens = frozen.unpack(frozen.encode([frozen.prepare(image)]))
        wanted = layers.logits(torch.from_numpy(tokens)).cpu().numpy()
    model = TunedDinov2(tmp_path, True, layers.weights())
    from_tokens = result_of(model.of_tokens(graph_input("tokens")[0])[PATCH_SCORES], tokens[0].astype(np.float32))
    assert np.allclose(TAG_SHARPNESS * from_tokens, wanted, atol=0.2)
    assert np.allclose(TAG_SHARPNESS * result_of(model.of_image(IMAGE)[PATCH_SCORES], image), wanted, atol=0.2)


@pytest.mark.parametrize("size", [(64, 64), (5, 3), (300, 100), (90, 420), (230, 190), (2000, 30)])
def test_patches_are_tiled_and_blended_as_the_encoder_does(size, tmp_path):
    tiny_dinov2(tmp_path, patch_size=4, n_registers=3 * (size == (300, 100)))
    encoder, image = PatchEncoder(str(tmp_path), portable=True), scenery(2, "blue").resize(size)
    ours, wanted = result_of(patch_map(IMAGE, encoder, 2048), image), encoder.encode(image, 2048)
    assert ours.shape == wanted.codes.shape and np.abs(ours - wanted.features).mean() < 0.02


def test_a_head_in_the_graph_is_the_head_that_was_trained():
    torch.manual_seed(0)
    head, features = DetectionHead(6, 3), torch.randn(1, 16, 21, 6)
    pixels = torch.randn(1, 128, 168, 3)
    head(features, pixels)  # This moves the norms' statistics.
    with torch.no_grad():
        centres, distances, classes = head.eval()(features, pixels)
    maps = graph.head_maps(graph_input("features")[0], op("Identity", pixels.numpy()), load(weights_of([head])), 0)
    for ours, wanted in zip(maps, (centres.sigmoid(), distances, classes.softmax(dim=1)), strict=True):
        np.testing.assert_allclose(result_of(ours, features[0]), wanted, atol=1e-5)


@pytest.mark.parametrize(("seed", "bias"), [(0, -1), (1, 0), (2, 1), (3, -20)])
def test_an_exported_detector_calibrates_as_the_service_does(seed, bias, monkeypatch):
    torch.manual_seed(seed)
    heads, rng = [DetectionHead(6, 3) for _ in range(2)], np.random.default_rng(seed)
    patches = PatchMap.of(4 * rng.standard_normal((16, 21, 6)).astype(np.float32), (210, 160))
    for head in heads:
        head(torch.from_numpy(patches.features)[None], torch.randn(1, 128, 168, 3))  # which moves the norms' statistics
        head.last.bias.data[0] = bias
        head.last.weight.data *= 20
        head.directions.normal_(), head.offsets.normal_()
    calibration = Calibration.fit([], [], 3, 0.5)
    calibration = calibration._replace(
        weights=calibration.weights + rng.normal(0, 0.3, 12), usual_context=np.array([3.0, 0.2, 0.4][: 3 * (seed > 0)])
    )._replace(thresholds=np.array([0.1, 0.2, 0.3]))
    weights = weights_of(heads)
    given = {"features": patches.features, "pixels": np.zeros((128, 168, 3), np.uint8)}
    rects, classes, scores = one_core_session(graph.service_graph(weights)).run(None, given)
    kept, chances, drawn = calibration.decide(Candidates.of(rects, classes, scores))
    monkeypatch.setattr(graph, "patch_map", lambda *_: op("Identity", patches.features))
    session = one_core_session(graph.detector_graph(None, 0, weights, calibration, [2, 0, 1]))
    boxes, classes, ours, sure, _ = (each[0] for each in session.run(None, {"image": np.zeros((1, 160, 210, 3), "u1")}))
    order = np.argsort(-ours, kind="stable")
    assert drawn.any() == (bias > -20) and np.allclose(ours[order], chances[drawn], atol=1e-3)
    assert np.allclose(boxes[order], kept.rects[drawn] * (210, 160, 210, 160), atol=0.05)
    assert classes[order].tolist() == np.array([2, 0, 1])[kept.classes[drawn]].tolist()
    assert sure == pytest.approx(calibration.confidence(chances, drawn), abs=1e-3)


def test_a_model_of_boxes(monkeypatch, tmp_path):
    small_students(monkeypatch, tmp_path, patch_size=4)
    for name, value in {"MOST_STEPS": 120, "PATCHES_PER_STEP": 600, "DROPPED_FEATURES": 0}.items():
        monkeypatch.setattr(training, name, value)
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    items = [
        Item(n, f"{n}.png", Size(64, 64), Objects.of(starmap(boxed, scattered(n))), "person", 1) for n in range(30)
    ]
    for item in items:
        painted(scattered(item.number), item.number).save(f"photos/{item.file}")
    Path("photos/boxes.json").write_bytes(LAYOUTS["coco"].files(items, ["red", "unseen", "green"])["annotations.json"])
    CliRunner().invoke(app, ["train", "photos", "--kind", "boxes"], catch_exceptions=False)
    model = json.loads(Path("model/model.json").read_text())
    assert (model["classes"], model["accuracy"]["right"]["n"]) == (["red", "green"], 4) and "unseen" in model[
        "caveats"
    ][0]
    assert re.search(
        r"the recall is \d+% \(\d+ to \d+\) of \d+ in [1-4] image", Path("model/model-card.md").read_text()
    )
    painted([("green", 0.5, 0.25, 0.7, 0.45)], 99).save("new.png")
    Path("out.json").write_text(CliRunner().invoke(app, ["predict", "model", "new.png"], catch_exceptions=False).stdout)
    [box] = (coco := COCO("out.json")).anns.values()
    assert coco.cats[box["category_id"]]["name"] == "green" and np.allclose(box["bbox"], [32, 16, 13, 13], atol=3)
