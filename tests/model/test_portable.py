"""An exported model has only standard operators, and gives the same answers in another runtime."""

import json
import os
import subprocess
import sys
from itertools import starmap
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel
from typer.testing import CliRunner

from rsel_backend.cli.main import app
from rsel_backend.detection import training as box_training
from rsel_backend.encoders.graphs.graph_check import session_for
from rsel_backend.encoders.graphs.onnx_graph import Output, for_each, graph_input, serialise
from rsel_backend.encoders.graphs.onnx_runtime import one_core_session
from rsel_backend.encoders.graphs.portable import portable
from rsel_backend.encoders.graphs.transformer import Transformer
from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Item, Size
from rsel_backend.formats.objects.writing import LAYOUTS
from rsel_backend.kinds.objects.files import MaskFiles
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.model import student
from rsel_backend.model.classifier import TUNED
from rsel_backend.model.folder import ENCODER, FILES, copy_model, replacing
from rsel_backend.segmentation import training as mask_training
from tests.segmentation.test_learning import answer, scene
from tests.support.boxed import painted, scattered
from tests.support.data import scenery
from tests.support.models import small_students, tiny_siglip

# Each program runs the model on the saved images, and saves its outputs.
IN_OPENCV = """
import cv2, numpy
net = cv2.dnn.readNetFromONNX("model/model.onnx")
names = net.getUnconnectedOutLayersNames()
for number, image in enumerate(numpy.load("images.npz").values()):
    net.setInput(image[None])
    numpy.savez(f"found-{number}.npz", **dict(zip(names, net.forward(names))))
"""
IN_OPENVINO = """
import numpy, openvino
net = openvino.compile_model("model/model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
for number, image in enumerate(numpy.load("images.npz").values()):
    found = net(image[None])
    numpy.savez(f"found-{number}.npz", **{name: found[each] for each in net.outputs for name in each.names})
"""


def run(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


def operators(graph):
    bodies = (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
    return {(node.domain, node.op_type) for node in graph.node}.union(*map(operators, bodies))


def outputs_of(model, image):
    session = one_core_session(Path(model, "model.onnx"))
    return dict(
        zip([each.name for each in session.get_outputs()], session.run(None, {"image": image[None]}), strict=True)
    )


def class_folders():
    for seed, colour in enumerate(["red", "green", "grey"] * 6):
        Path("photos", colour).mkdir(parents=True, exist_ok=True)
        scenery(seed, colour).save(f"photos/{colour}/{seed}.png")
    return [], [scenery(50, "red").resize((300, 90)), scenery(51, "green")]


def with_the_image_text_encoder():
    _, images = class_folders()
    return ["--best"], [*images, scenery(52, "red").resize((7, 4))]


def tagged():
    _, images = class_folders()
    rows = (f"{each.relative_to('photos')},any;{each.parent.name}" for each in Path("photos").glob("*/*"))
    Path("tags.csv").write_text("\n".join(["path,label", *rows]))
    return ["--kind", "tags", "--labels", "tags.csv", "--best"], images


def with_objects(kind, layout, images, answers):
    Path("photos").mkdir()
    items = [Item(n, f"{n}.png", Size(64, 64), each, "person", 1) for n, each in enumerate(answers[:-2])]
    for item in items:
        images[item.number].save(f"photos/{item.file}")
    Path("labels.json").write_bytes(layout.files(items, ["red", "green"])["annotations.json"])
    return ["--kind", kind, "--labels", "labels.json"], [
        images[-1],
        images[-2].resize((90, 70)),
        Image.new("RGB", (64, 64)),
    ]


def with_boxes():
    answers = [Objects.of(starmap(boxed, scattered(n))) for n in range(24)]
    return with_objects("boxes", LAYOUTS["coco"], [painted(scattered(n), n) for n in range(24)], answers)


def with_masks():
    images, objects = zip(*map(scene, range(18)), strict=True)
    return with_objects("masks", MaskFiles.layouts["coco"], images, list(map(answer, objects)))


@pytest.fixture(autouse=True)
def in_a_folder(own_environment, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def other_runtimes(tmp_path_factory):
    """They get their own folder, as Label Studio needs OpenCV 4. OpenVINO's telemetry package is left out."""
    folder = tmp_path_factory.mktemp("runtimes")
    install = ["pip", "install", "--quiet", "--no-deps", "--target", folder, "opencv-python-headless>=5.1", "openvino"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    return os.environ | {"PYTHONPATH": str(folder)}


def test_a_product_in_8_bits_becomes_one_of_floats_even_inside_a_loop():
    rng, sizes = np.random.default_rng(0), dict.fromkeys(["hidden_size", "num_attention_heads", "num_hidden_layers"], 1)
    dense, inputs = rng.normal(size=(5, 9)), rng.normal(size=(2, 3, 8)).astype(np.float32)
    product = Transformer({}, sizes | {"patch_size": 1}, [], [], True).linear(graph_input("one"), dense)
    [products] = for_each(graph_input("all", shape=[2, 3, 8]), [Output(product, shape=[3, 5])])
    graph = portable(serialise({"result": Output(products, shape=[2, 3, 5])}))
    onnx.checker.check_model(graph, full_check=True)
    steps = np.abs(dense[:, :-1]).max(axis=1, keepdims=True) / 63
    wanted = inputs @ (np.rint(dense[:, :-1] / steps) * steps).T + dense[:, -1]
    np.testing.assert_allclose(one_core_session(graph).run(None, {"all": inputs})[0], wanted, atol=1e-5)


def test_a_model_is_standard_unless_8_bits_are_asked_for_and_its_encoder_loads_in_transformers(monkeypatch, tmp_path):
    small_students(monkeypatch, tmp_path)
    backbones, checkpoint = [], student.checkpoint
    monkeypatch.setattr(student, "checkpoint", lambda backbone: backbones.append(backbone) or checkpoint(backbone))
    _, (image, _) = class_folders()
    run("train", "photos")
    run("train", "photos", "--int8", "-o", "rounded")
    standard, rounded = (onnx.load(f"{each}/model.onnx") for each in ("model", "rounded"))
    assert [(each.domain, each.version) for each in standard.opset_import] == [("", 20)]
    assert {domain for domain, _ in operators(standard.graph)} == {""}
    assert ("com.microsoft", "DynamicQuantizeMatMul") in operators(rounded.graph)
    assert [json.loads(Path(each, "model.json").read_text())["opset"] for each in ("model", "rounded")] == [20, None]
    ours, theirs = (outputs_of(each, np.asarray(image))["probabilities"] for each in ("model", "rounded"))
    np.testing.assert_allclose(ours, theirs, atol=0.05)

    encoder, loading = AutoModel.from_pretrained(f"model/{ENCODER}", output_loading_info=True)
    assert not any(loading.values())
    with torch.no_grad():
        pixels = AutoImageProcessor.from_pretrained(f"model/{ENCODER}")(image, return_tensors="pt")
        tokens, untuned = (
            each(**pixels).last_hidden_state[0] for each in (encoder, AutoModel.from_pretrained("dinov2"))
        )
    backbones[0].in_8_bits = False
    wanted = session_for(backbones[0].of_image(graph_input("image", np.uint8))[TUNED])([np.asarray(image)])[0]
    np.testing.assert_allclose(torch.cat([tokens[0], tokens[1:].mean(dim=0)]), wanted, atol=0.01)
    assert (tokens - untuned).abs().max() > 0.03

    assert run("predict", "model", "photos", "-o", "found.csv").stdout == ""
    assert Path("found.csv").read_bytes() == run("predict", "model", "photos").stdout_bytes
    with pytest.raises(InputError, match="give a file name"):
        run("predict", "model", "photos", "-o", "photos")
    Path("found.csv").write_text("mine")
    with pytest.raises(InputError, match="will not write over"):
        run("predict", "model", "photos", "-o", "found.csv")
    assert Path("found.csv").read_text() == "mine"
    run("predict", "model", "photos", "-o", "found.csv", "--force")
    assert Path("found.csv").read_text().startswith("path,label")


def test_a_model_with_no_tuned_encoder_leaves_none_behind_from_the_one_that_it_replaces():
    for names in [*FILES, f"{ENCODER}/config.json"], FILES:
        with replacing(Path("model"), force=True) as folder:
            (folder / ENCODER).mkdir()
            for name in names:
                (folder / name).touch()
        assert Path("model", ENCODER).exists() == (names != FILES)
    assert sorted(each.name for each in Path("model").iterdir()) == sorted(FILES)


def test_a_model_that_has_lost_a_file_replaces_nothing():
    for folder, names in ("lost", FILES[1:]), ("model", FILES):
        Path(folder).mkdir()
        for name in names:
            Path(folder, name).write_text(folder)
    with pytest.raises(FileNotFoundError), replacing(Path("model"), force=True) as partial:
        copy_model(Path("lost"), partial)
    assert {each.name: each.read_text() for each in Path("model").iterdir()} == dict.fromkeys(FILES, "model")


def test_a_link_in_the_place_of_the_tuned_encoder_is_refused():
    Path("model").mkdir()
    Path("model", ENCODER).symlink_to(Path.cwd())
    with pytest.raises(InputError, match="in the way"), replacing(Path("model"), force=True):
        pass


@pytest.mark.slow
@pytest.mark.parametrize("write_set", [class_folders, with_the_image_text_encoder, tagged, with_boxes, with_masks])
def test_other_runtimes_give_the_answers_of_onnx_runtime(write_set, other_runtimes, monkeypatch, tmp_path):
    """OpenCV fails on an empty array, and so cannot run a model that finds objects."""
    finds_objects = write_set in (with_boxes, with_masks)
    small_students(monkeypatch, tmp_path, patch_size=4 if finds_objects else 22)
    tiny_siglip(tmp_path / "siglip")
    monkeypatch.setenv("RSEL_TEXT_MODEL", str(tmp_path / "siglip"))
    for module in box_training, mask_training:
        monkeypatch.setattr(module, "MOST_STEPS", 150)
    flags, images = write_set()
    run("train", "photos", *flags)
    np.savez("images.npz", *map(np.asarray, images))
    wanted = [outputs_of("model", np.asarray(image)) for image in images]
    assert any(each["probabilities"].size for each in wanted)
    for program in [IN_OPENVINO] if finds_objects else [IN_OPENVINO, IN_OPENCV]:
        subprocess.run([sys.executable, "-c", program], env=other_runtimes, check=True)
        for number, outputs in enumerate(wanted):
            found = np.load(f"found-{number}.npz")
            for name, values in outputs.items():
                np.testing.assert_allclose(found[name], values, atol=0.002, err_msg=name)
