"""A release's model: what it learns from, that it is made once, and when it replaces the one before it."""

import json
from types import SimpleNamespace

import pytest

from rsel_backend.errors import RselError
from rsel_backend.kinds import training
from rsel_backend.model.description import Description
from rsel_backend.model.folder import FILES
from rsel_backend.model.training_set import hold_out
from rsel_backend.service.actions import release_model
from tests.support.data import COLOURS
from tests.support.models import InProcess, small_students
from tests.support.releases import files_in, next_release


@pytest.fixture
def models(rig, monkeypatch):
    """A model here knows the true class of every image but those in `models.wrong` at the time of its training."""
    models = SimpleNamespace(wrong=set(), learnt=[], classes=list(COLOURS))

    def train(kind, data, recipe, settings, executor, output, note):
        barred = hold_out(data, recipe.held_out, recipe.seed).barred
        models.learnt.append({data.names[each] for each in data.labels.keys() - barred})
        description = Description(classes=models.classes, source=data.source)
        for name in FILES:
            (output / name).write_text(
                description.model_dump_json() if name == "model.json" else json.dumps(sorted(models.wrong))
            )
        return description

    def runner(folder, classes):
        wrong, tasks = (
            json.loads((folder / "model.onnx").read_text()),
            {data: int(path[15:-4]) for path, data in rig.studio.files.items()},
        )

        def predict(task):
            return SimpleNamespace(labels=[list(COLOURS)[(task + (task in wrong)) % 4]], abstains=False)

        return SimpleNamespace(run=lambda files: (predict(tasks[fetch()]) for fetch in files))

    monkeypatch.setattr(training, "train", train)
    monkeypatch.setattr(release_model, "Runner", runner)
    monkeypatch.setattr("rsel_backend.cli.train.WorkerProcess", InProcess)
    return models


def train(rig, number):
    said = rig.run("train", 1, "--release", number, "-o", rig.folder / "model", "--force").stderr
    return said, json.loads((rig.folder / "model/model.json").read_text())["source"]


def in_split(release, *parts):
    return [each for each in release.snapshot.entries if each.split in parts]


def test_it_is_trained_once_on_the_train_split_and_a_worse_one_replaces_nothing(rig, models):
    first = next_release(rig)
    assert train(rig, 1)[1] == train(rig, 1)[1] == "Swatches, release 1"
    assert models.learnt == [{each.path for each in in_split(first, "train")}]

    models.wrong = {each.task for each in in_split(next_release(rig), "test")[:2]}
    said, source = train(rig, 2)
    assert "On 8 labels by people that neither was trained on, the new model is right on 75.0%" in said
    assert ("release 1 is right on 100.0%. This release therefore keeps" in said, source) == (
        True,
        "Swatches, release 1",
    )

    # The model in use is still the first, so that is the one to beat, unless it lacks a class.
    next_release(rig)
    models.classes = [*COLOURS, "purple"]
    said, source = train(rig, 3)
    assert ("release 1 is right on 100.0%" in said, "differ: purple" in said, source) == (
        True,
        True,
        "Swatches, release 3",
    )
    listed = json.loads(rig.run("releases", 1, "--json").stdout)["releases"]
    assert [each["model"]["trained_for"] for each in listed] == [1, 1, 3]


def test_images_that_the_earlier_model_was_trained_on_are_not_compared(rig, models):
    held_out = {each.task for each in in_split(next_release(rig), "val", "test")}
    train(rig, 1)
    rig.run("releases", 1, "--split", "40,30,30", "--seed", 1)
    now_held_out = {each.task for each in in_split(next_release(rig), "val", "test")}
    models.wrong = now_held_out - held_out
    said, source = train(rig, 2)
    assert models.wrong and f"On {len(held_out & now_held_out)} labels" in said and source == "Swatches, release 2"


def test_a_training_that_fails_keeps_nothing(rig, models, monkeypatch):
    def half(kind, data, recipe, settings, executor, output, note):
        (output / "model.onnx").touch()
        raise RselError("the process that did the work was killed.")

    before = files_in((release := next_release(rig)).folder)
    with monkeypatch.context() as patched, pytest.raises(RselError, match="killed"):
        patched.setattr(training, "train", half)
        train(rig, 1)
    assert files_in(release.folder) == before and "Not trained yet" in rig.run("releases", 1).stdout
    assert train(rig, 1)[1] == "Swatches, release 1"


@pytest.mark.slow
def test_a_model_that_learnt_wrong_labels_does_not_replace_the_last(rig, monkeypatch, tmp_path):
    small_students(monkeypatch, tmp_path)
    rig.studio.add_tasks(40)
    first = next_release(rig)
    for each in in_split(first, "train"):
        rig.studio.set_annotations(each.task, [])  # An edit is no blind look, so it would not settle the wrong label.
        rig.studio.annotate(each.task, list(COLOURS)[(each.task + 1) % 4])
    next_release(rig)
    rig.studio.down = True

    assert train(rig, 1)[1] == "Swatches, release 1"
    model = files_in(rig.folder / "model")
    described = json.loads(model["model.json"])
    assert described["accuracy"]["images"] == sorted(each.path for each in in_split(first, "val", "test"))
    assert described["accuracy"]["right"]["value"] > 0.9
    assert "This release therefore keeps that model" in train(rig, 2)[0]
    assert files_in(rig.folder / "model") == model
