import csv
import re

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from rsel_backend.cli.main import app
from rsel_backend.errors import InputError
from rsel_backend.formats.folder_classes import read_layout
from tests.support.data import blobs


def simulate(*arguments):
    return CliRunner().invoke(app, ["simulate", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.slow
def test_it_prints_rounds_and_writes_a_table_and_a_plot(tmp_path):
    features, truth = blobs(12, 20)
    np.savez(tmp_path / "$a^$.npz", features=features, labels=truth)

    done = simulate(tmp_path / "$a^$.npz", "--batch-size", 6, "--rounds", 3, "--seeds", 2, "-o", tmp_path / "out.png")

    assert "rsel reached 100.0% with 12 labels" in done.stdout
    assert done.stdout.count("labels saved") == 2
    # Each drawn label takes two looks.
    assert 80 < int(re.search(r"takes (\d+) decisions; labelling all by hand takes 240", done.stdout)[1]) < 200
    rows = list(csv.DictReader((tmp_path / "out.csv").open()))
    ours = [(row["seed"], row["labels"], row["classes_found"]) for row in rows if row["method"] == "rsel"]
    assert ours == [(seed, *step) for seed in "01" for step in (("6", "6"), ("12", "12"), ("18", "12"))]
    assert Image.open(tmp_path / "out.png").size == (1920, 1080)


@pytest.fixture
def finished_by(tmp_path):
    features, truth = blobs(3, 40)
    np.savez(tmp_path / "in.npz", features=features, labels=np.char.replace(truth, "class 0", "a/b"))
    flags = tmp_path / "in.npz", "--rounds", 1, "--seeds", 1, "-o", tmp_path, "--team"
    return lambda team: simulate(*flags, team).stdout


def test_a_team_finishes_the_set(finished_by):
    said = finished_by("2%, 0.05:a/b/class 1:0.1,.02")
    assert "Proven 95% right in 1 of 1 run." in said
    assert float(re.search(r"it was ([\d.]+)% right", said)[1]) >= 95


@pytest.mark.slow
def test_slips_cost_decisions_and_too_many_leave_the_set_unproven(finished_by):
    perfect, careless, random = map(finished_by, ("0,0", "0.1,0.1", "0.7,0.7"))
    n_perfect, n_careless = (int(re.search(r"takes (\d+) decisions", each)[1]) for each in (perfect, careless))
    assert n_perfect < n_careless and "it was 100.0% right" in perfect
    assert "Proven 95% right in 0 of 1 run." in random
    assert float(re.search(r"stopped after [\d,]+ decisions, ([\d.]+)% right", random)[1]) < 80


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--team", "2,8"], "has '2': give each annotator's rate"),
        (["--team", ""], "give each annotator's rate"),
        (["--team", "0.1:a/x"], "give two of these classes, as A/B: a, b"),
        (["--team", "0.1", "--no-finish"], "leave out --team"),
        (["--arrivals", "1", "--no-finish"], "leave out --arrivals"),
        (["--arrivals", "1"], "too few of the 3 images"),
    ],
)
def test_a_team_that_cannot_be_read(tmp_path, flags, message):
    np.savez(tmp_path / "in.npz", features=np.eye(3), labels=["a", "b", "b"])
    with pytest.raises(InputError, match=message):
        simulate(tmp_path / "in.npz", "-o", tmp_path, *flags)


def test_arrivals_cost_less_than_proving_the_set_anew(tmp_path):
    labels = np.arange(500) % 3
    features = np.eye(3)[labels] + np.random.default_rng(0).normal(0, 0.1, (500, 3))
    np.savez(tmp_path / "in.npz", features=features, labels=labels)
    flags = "--rounds", 1, "--seeds", 1, "--accuracy", 0.9, "--arrivals", 2, "--arrival-size", 50
    said = simulate(tmp_path / "in.npz", "-o", tmp_path, *flags).stdout
    assert re.findall(r"^ +\d +(\d+) .* 1 of 1$", said, re.MULTILINE) == ["400", "450", "500"]
    extended, anew = map(int, re.search(r"arrivals take (\d+) .* takes (\d+)", said).groups())
    assert 0 < extended < 0.6 * anew


def test_class_folders_and_a_pool_too_small_for_every_round(swatch_folder, tmp_path):
    done = simulate(swatch_folder, "--batch-size", 8, "--seeds", 1, "-o", tmp_path)
    assert "24 images in 4 classes" in done.stdout
    assert "Left out 1 image with no label" in done.stderr
    assert "Running 2 rounds" in done.stderr


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "has no labels"),
        ({"labels": ["a", "a", ""]}, "only the class 'a'"),
        ({"labels": [1.0, np.nan, 1.0]}, "only the class '1'"),
        ({"labels": [0.5, 1, 2]}, "are fractions"),
        ({"labels": np.eye(3)}, "labels of the shape"),
        ({"labels": [0, 1, 1]}, "--batch-size of at most 2"),
    ],
)
def test_input_that_cannot_be_simulated(tmp_path, arrays, message):
    np.savez(tmp_path / "in.npz", features=np.eye(3), **arrays)
    with pytest.raises(InputError, match=message):
        simulate(tmp_path / "in.npz", "-o", tmp_path)


def test_another_table_is_not_written_over(swatch_folder, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\n")
    with pytest.raises(InputError, match="will not write over"):
        simulate(swatch_folder, "-o", tmp_path / "labels")


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        (["cat/1.jpg", "dog/day 2/1.jpg", "loose.jpg"], {0: "cat", 1: "dog"}),
        (["pets/Train/cat/1.jpg", "pets/val/dog/1.jpg", "pets/test/1.jpg"], {0: "cat", 1: "dog"}),
        (["bus/1.jpg", "train/1.jpg"], {0: "bus", 1: "train"}),
        (["cat\\1.jpg", "cat\\2.jpg"], {0: "cat", 1: "cat"}),
        (["0", "1"], {}),
    ],
)
def test_labels_from_paths(paths, labels):
    assert read_layout(paths).labels == labels
