"""From labels to a model's folder, with a tiny encoder, and from that to predictions."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from typer.testing import CliRunner

from rsel_backend import predict_images
from rsel_backend.cli.main import app
from rsel_backend.encoders.graphs.onnx_runtime import one_core_session
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder
from rsel_backend.errors import InputError, RselError
from rsel_backend.labels.answer import OneClass
from rsel_backend.model import student
from rsel_backend.model.training_set import TrainingLabel, TrainingSet, hold_out
from tests.support.browser import MARKUP
from tests.support.data import COLOURS, scenery
from tests.support.models import small_students, tiny_siglip

NAMES = {"red": "red", "green": "=1+1|猫", "blue": MARKUP}


def truth(path):
    return NAMES[Path(path).name.split("-")[0]]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def lines_of(*arguments):
    return list(csv.DictReader(io.StringIO(run("predict", *arguments).stdout)))


def write_labels(labels, origin="person"):
    with Path("labels.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label", "origin"), *((*each, origin) for each in labels.items())])


@pytest.fixture(autouse=True)
def photos(own_environment, monkeypatch, tmp_path):
    small_students(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    for folder, seeds in ("pool", range(90)), ("new", range(100, 112)):
        Path(folder).mkdir()
        for seed in seeds:
            colour = list(NAMES)[seed % 3]
            scenery(seed, colour).resize((40 + seed, 90)).save(f"{folder}/{colour}-{seed}.png")
    write_labels({f"{list(NAMES)[seed % 3]}-{seed}.png": list(NAMES.values())[seed % 3] for seed in range(40)})


def test_a_model_of_classes_runs_as_its_card_says():
    before = sorted(Path("pool").iterdir())
    said = run("train", "pool", "--labels", "labels.csv").stderr
    assert sorted(each.name for each in Path("model").iterdir()) == [
        "model-card.md",
        "model.json",
        "model.onnx",
        "rsel_pixels.py",
        "tuned-encoder",
    ]
    assert sorted(Path("pool").iterdir()) == before and "not known to be a random sample" in said
    onnx.checker.check_model("model/model.onnx")
    model, card = json.loads(Path("model/model.json").read_text()), Path("model/model-card.md").read_text()
    assert sorted(model["classes"]) == sorted(NAMES.values()) and "<img" not in card.replace("\\<", "")
    assert (model["trained_on"]["person"], model["accuracy"]["right"]["n"]) == (34, 6)
    assert model["accuracy"]["n_settled"] == 0 and "0 of 6 are known to be settled" in card
    assert 40 < model["trained_on"]["pre-label"] < 50 and str(Path.cwd()) not in card

    Path("new/broken.png").touch()
    scenery(0, "grey").save("new/grey.png")
    *lines, strange = sorted(lines_of("model", "new", "--probabilities"), key=lambda each: each["path"] == "grey.png")
    assert [each["label"].lstrip("'") for each in lines] == [truth(each["path"]) for each in lines]
    assert (len(lines), strange["abstain"]) == (12, "1") and sum(each["abstain"] == "1" for each in lines) <= 2

    session, paths = one_core_session(Path("model/model.onnx")), [f"new/{each['path']}" for each in lines]
    found = predict_images("model", [*paths, "new/broken.png"], progress=False)
    assert found.failures == {"new/broken.png": "the file is empty"}
    for path, line in zip(paths, lines, strict=True):
        [bare] = session.run(["probabilities"], {"image": np.asarray(Image.open(path))[None]})[0]
        assert np.array_equal(bare, found.predictions[path].probabilities)
        assert np.allclose(bare, [float(line[f"p({name})"]) for name in model["classes"]], atol=1e-6)
    batch = np.stack([np.asarray(Image.open(path).resize((31, 300))) for path in paths])
    together, alone = (session.run(["probabilities"], {"image": each})[0] for each in (batch, batch[4:5]))
    assert np.allclose(together[4], alone[0], atol=1e-6) and np.allclose(together.sum(axis=1), 1)
    assert np.isfinite(session.run(["probabilities"], {"image": np.zeros((1, 1, 1, 3), np.uint8)})[0]).all()

    (exif := Image.Exif())[274] = 6
    Image.open(paths[0]).resize((2_600, 1_400)).transpose(Image.ROTATE_90).save("large.jpg", exif=exif)
    whole, shrunk = (
        predict_images("model", ["large.jpg"], **options).predictions["large.jpg"]
        for options in ({"shrink": False}, {})
    )
    assert whole.size == shrunk.size == (2_600, 1_400)
    assert 0 < np.abs(whole.probabilities - shrunk.probabilities).max() < 0.05

    Image.open(paths[0]).save("model/photo.jpg")
    program = card.split("```")[1].removeprefix("python") + (
        "import sys; from rsel_backend.cli.main import app; app(['predict', '.', '../new'], standalone_mode=False)\n"
        "assert found['chosen'].sum() == 1 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd="model", check=True, capture_output=True)


def test_held_out_labels_change_nothing_that_it_answers(monkeypatch):
    """Not even through the pre-labels."""
    taught, answers, split = [], [], student._split

    def spy_on_split(given, *rest):
        answers.append((dict(given.prelabels), dict(given.labels)))
        return split(given, *rest)

    def spy(student, crops, targets, *_):
        taught.append((student.backbone.resolution, crops, targets.tolist()))
        raise RselError("seen")

    run("train", "pool", "--labels", "labels.csv")
    held = json.loads(Path("model/model.json").read_text())["accuracy"]["images"]
    monkeypatch.setattr(student, "_split", spy_on_split)
    monkeypatch.setattr(student.Student, "train", spy)
    with Path("labels.csv").open(encoding="utf-8") as file:
        labels = {each["path"]: each["label"] for each in csv.DictReader(file)}
    for own in labels, labels | dict(zip(held, map(labels.get, [*held[1:], held[0]]), strict=True)):
        write_labels(own)
        with pytest.raises(RselError, match="seen"):
            run("train", "pool", "--labels", "labels.csv", "--force")
    assert taught[0] == taught[1] and answers[0] == answers[1]
    assert json.loads(Path("model/model.json").read_text())["accuracy"]["images"] == held
    assert not list(Path().glob("**/.partial*"))


@pytest.fixture
def tags(monkeypatch, tmp_path):
    tiny_siglip(tmp_path / "siglip")
    monkeypatch.setenv("RSEL_TEXT_MODEL", str(tmp_path / "siglip"))
    tags = {"red": "bright;warm", "green": "bright", "blue": "(none)"}
    write_labels({f"{list(tags)[seed % 3]}-{seed}.png": list(tags.values())[seed % 3] for seed in range(40)})
    return tags


def test_a_model_of_tags_with_the_second_encoder(tags):
    run("train", "pool", "--labels", "labels.csv", "--kind", "tags", "--best", "--random-sample")
    lines, model = lines_of("model", "new"), json.loads(Path("model/model.json").read_text())
    assert [each["label"] for each in lines] == [tags[each["path"].split("-")[0]] for each in lines]
    assert [each["name"] for each in model["encoders"]] == ["dinov2", "siglip"]
    assert model["accuracy"]["sample"] == "random" and len(model["thresholds"]) == 2


@pytest.mark.parametrize(
    ("flags", "settings", "n_validated", "encoders"),
    [
        ([], {}, 7, ["dinov2", "siglip"]),
        pytest.param([], {}, 25, ["dinov2"], marks=pytest.mark.slow),
        pytest.param(["--best"], {}, 25, ["dinov2", "siglip"], marks=pytest.mark.slow),
        pytest.param(["--small"], {}, 7, ["dinov2"], marks=pytest.mark.slow),
        pytest.param([], {"RSEL_VIEW_IMAGES": "0"}, 7, ["dinov2"], marks=pytest.mark.slow),
    ],
)
def test_tags_get_the_second_encoder_unless_shown_or_told_to_do_without(
    flags, settings, n_validated, encoders, tags, monkeypatch
):
    """The small model learns colours perfectly, but seven images are too few to show that."""
    monkeypatch.setattr(student, "VALIDATION_SHARE", n_validated / 84)
    for name, value in ({"RSEL_VIEW_IMAGES": "999", "RSEL_TUNE": "false"} | settings).items():
        monkeypatch.setenv(name, value)
    run("train", "pool", "--labels", "labels.csv", "--kind", "tags", *flags)
    lines, model = lines_of("model", "new"), json.loads(Path("model/model.json").read_text())
    assert [each["label"] for each in lines] == [tags[each["path"].split("-")[0]] for each in lines]
    assert [each["name"] for each in model["encoders"]] == encoders


def test_tags_go_without_a_second_encoder_that_cannot_be_had(tags, monkeypatch):
    def offline(_):
        raise OSError("there is no network")

    monkeypatch.setattr(ImageTextEncoder, "folder", property(offline))
    monkeypatch.setenv("RSEL_VIEW_IMAGES", "999")
    monkeypatch.setenv("RSEL_TUNE", "false")
    said = run("train", "pool", "--labels", "labels.csv", "--kind", "tags").stderr
    assert "goes without the image-text encoder" in said and "there is no network" in said
    assert [each["name"] for each in json.loads(Path("model/model.json").read_text())["encoders"]] == ["dinov2"]


def test_a_folders_own_test_split_is_not_learnt_from():
    for seed, place in enumerate(["train/red", "train/blue"] * 6 + ["test/red", "val/blue", "test/green"]):
        Path("set", place).mkdir(parents=True, exist_ok=True)
        scenery(seed % 12, place.split("/")[1]).save(f"set/{place}/{seed}.png")
    run("train", "set")
    model = json.loads(Path("model/model.json").read_text())
    # Two of those for training are copies of ones to test on.
    assert (model["classes"], model["trained_on"]) == (["blue", "red"], {"person": 10})
    assert (model["accuracy"]["right"]["n"], model["accuracy"]["right"]["value"]) == (3, 0.6667)


def test_class_folders_with_too_few_labels_to_spare():
    for seed, colour in enumerate(["red", "red", "blue"]):
        Path("few", colour).mkdir(parents=True, exist_ok=True)
        scenery(seed, colour).save(f"few/{colour}/{seed}.png")
    assert "Not measured" in run("train", "few").stderr
    assert [each["label"] for each in lines_of("model/model.onnx", "few")] == ["blue", "red", "red"]
    with pytest.raises(InputError, match="--force"):
        run("train", "few")
    Path("model/model.onnx").write_bytes(Path("model/model.onnx").read_bytes()[:999])
    with pytest.raises(InputError, match="cut short"):
        run("predict", "model", "few")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "pool"], "a folder for each of two or more classes"),
        (["train", "labels.csv"], "give a folder of images"),
        (["train", "pool", "--labels", "one.csv"], "only the class 'red'"),
        (["train", "pool", "--labels", "labels.csv", "-o", "labels.csv"], "cannot write"),
        (["train", "7", "--labels", "labels.csv"], "has its own labels"),
        (["predict", "pool", "new"], "give the folder that `rsel train` wrote"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(arguments, message):
    Path("one.csv").write_text("path,label\nred-0.png,red\n")
    with pytest.raises(InputError, match=message):
        run(*arguments)
    assert not Path("model").exists()


@pytest.mark.parametrize("seed", range(20))
def test_what_is_held_out(seed):
    rng, contents = np.random.default_rng(seed), [bytes([each]) for each in range(200)]
    names, origins = rng.choice([*COLOURS, "rare"], 200, p=[0.4, 0.3, 0.2, 0.09, 0.01]), ["person", "accepted"]
    labels = {
        each: TrainingLabel(OneClass(name), rng.choice(origins, p=[0.8, 0.2]))
        for each, name in zip(contents, names, strict=True)
    }
    groups, sampled = (
        [contents[start : start + 3] for start in range(0, 60, 3)],
        set(contents[:: 4 if seed % 2 else 99]),
    )
    found = hold_out(TrainingSet({}, {}, labels, groups, "picks", sampled), 0.15, seed)
    assert 15 < len(found.measured) < 30 and all(labels[each].is_peoples for each in found.measured)
    assert all(found.barred.issuperset(own) or found.barred.isdisjoint(own) for own in groups)
    kept = {label.answer for each, label in labels.items() if each not in found.barred and label.is_peoples}
    assert kept == {label.answer for label in labels.values() if label.is_peoples}
    assert (found.sample, sampled >= set(found.measured)) == (("random", True) if seed % 2 else ("picks", False))
