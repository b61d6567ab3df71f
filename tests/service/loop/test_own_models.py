"""A team's own embeddings, model and predictions join ours if held-out labels say that they help."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image

from rsel_backend.encoders.pretrained.own_model import OwnModel
from rsel_backend.errors import InputError
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.service.loop.sync import Wake
from tests.support.boxed import fixed_yolo
from tests.support.data import COLOURS
from tests.support.models import InProcess
from tests.support.tagged import TagRig

# No pixel shows these classes, so only what the team brings can know them.
HIDDEN = np.random.default_rng(0).integers(4, size=201)
NAMES = np.array(list(COLOURS))


def bring(rig, **own):
    settings = rig.settings.model_copy(update={"view_images": 999, "text_model": "none", "tune": False} | own)
    rig.encoders = Encoders(settings, InProcess())
    rig.restart()
    rig.worker.setup(1, None)
    return rig.studied(Wake.EVERYTHING)


def embeddings(folder, features):
    np.savez(folder / "own.npz", paths=[f"{task}.png" for task in range(1, len(features))], features=features[1:])
    return folder / "own.npz"


def mean_colour(file, shape=(1, 3, 8, 8), number_type=TensorProto.FLOAT):
    """A model whose output is its input, which `OwnModel` averages over the image."""
    ends = [[helper.make_tensor_value_info(name, number_type, shape)] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "same", *ends)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), file)
    return file


@pytest.fixture
def hidden(rig):
    rig.studio.add_tasks(160)
    for task in range(1, 101):
        rig.studio.annotate(task, NAMES[HIDDEN[task]])
    return rig


def n_right(rig):
    return sum(label == NAMES[HIDDEN[task]] for task, label in rig.studio.prelabels().items() if task > 100)


def note(job_runner, name, value, outputs):
    vars(job_runner)[name] = value
    outputs += [value] * (name == "output")


def test_embeddings_that_know_more_join_and_stay(hidden, tmp_path, monkeypatch):
    features = np.eye(4, 40)[HIDDEN] + np.random.default_rng(1).normal(0, 0.05, (201, 40))
    assert "your embeddings" in bring(hidden, own_embeddings=embeddings(tmp_path, features)).views
    assert n_right(hidden) >= 95

    # A later job must start from the same choice, or each change of it would start another round and another job.
    job_runner, outputs = hidden.worker.loop(1).job_runner, []
    monkeypatch.setattr(type(job_runner), "__setattr__", lambda self, name, value: note(self, name, value, outputs))
    hidden.studied(Wake.ROUND)
    assert outputs and all(each and "your embeddings" in each.result.used for each in outputs)


def test_noise_stays_out_and_a_lost_file_is_reported(rig, tmp_path):
    rig.studio.add_tasks(160)
    for task in range(1, 101):
        rig.studio.annotate(task)
    status = bring(rig, own_embeddings=embeddings(tmp_path, np.random.default_rng(1).normal(size=(201, 40))))
    assert (status.views, status.warning) == ([], None)
    assert "cannot use your embeddings" in bring(rig, own_embeddings=tmp_path / "gone.npz").warning


def test_predictions_join_and_can_be_taken_back(hidden, tmp_path):
    rig, file = hidden, tmp_path / "predicted.csv"
    file.write_text("path,label\n" + "".join(f"{task}.png,{NAMES[HIDDEN[task]]}\n" for task in range(1, 201)))
    bring(rig)
    assert "held-out labels will weigh" in rig.run("import", 1, file, "--as", "predictions", "--yes").stdout
    assert "your predictions" in rig.studied().views and n_right(rig) >= 90
    assert rig.settle().suggestions is None
    assert "nothing to add" in rig.run("import", 1, file, "--as", "predictions").stdout
    assert "200 predictions" in rig.run("import", 1, "--undo", "--yes").stdout
    assert rig.studied().views == [] and n_right(rig) < 50


def test_a_model_joins_the_stack_of_tags(rig, tmp_path):
    (tagged := TagRig(rig, 60)).label(range(1, 21))
    assert bring(rig, own_model=mean_colour(tmp_path / "own.onnx")).views == ["your model", "first encoder"]
    assert len(tagged.prelabels()) >= 40


@pytest.mark.parametrize(
    ("shape", "number_type", "scale", "expected"),
    [
        ((1, 3, 8, 8), TensorProto.FLOAT, "imagenet", [0.515 / 0.229, -0.456 / 0.224, -0.206 / 0.225]),
        (("n", 3, "height", "width"), TensorProto.FLOAT16, "-1..1", [1, -1, -0.6]),
        (("n", 6, 9, 3), TensorProto.FLOAT, "0..255", [255, 0, 51]),
        ((1, 6, 9, 3), TensorProto.UINT8, "imagenet", [255, 0, 51]),
        ((1, 1, 8, 8), TensorProto.FLOAT, "0..1", [82 / 255]),
    ],
)
def test_a_model_gets_pixels_as_it_wants_them(tmp_path, shape, number_type, scale, expected):
    model = OwnModel.of(mean_colour(tmp_path / "own.onnx", shape, number_type), scale)
    pixels = model.prepare(Image.new("RGB", (30, 20), (255, 0, 51)))
    assert model.encode([pixels, pixels]) == pytest.approx(np.array([expected] * 2), abs=0.01)


def test_rsel_up_refuses_what_cannot_be_used_before_it_starts(rig, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    Image.new("RGB", (8, 8)).save(photos / "1.png")
    (tmp_path / "text.onnx").write_text("not a model")
    for flags, message in [
        (["--model", tmp_path / "text.onnx"], "cannot load it"),
        (["--model", mean_colour(tmp_path / "batch.onnx", (8, 3, 8, 8))], "a batch of one image"),
        (["--model", fixed_yolo(tmp_path / "yolo.onnx", np.zeros((9, 9))), "--kind", "boxes"], "not that of a YOLO"),
    ]:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match=message):
            patch.setenv("RSEL_VIEW_IMAGES", "10")
            rig.run("up", photos, "--labels", "a,b", *flags)
