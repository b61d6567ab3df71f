import csv
import io

import pytest
from typer.testing import CliRunner

from rsel_backend.cli.main import app
from rsel_backend.errors import RselError
from tests.support.data import COLOURS, photo_crops, swatch
from tests.support.models import InProcess, know_colours, tiny_dinov2, tiny_siglip
from tests.support.processes import rsel


@pytest.fixture
def run(tmp_path, monkeypatch):
    know_colours(monkeypatch)
    monkeypatch.setattr("rsel_backend.cli.folder_campaign.WorkerProcess", InProcess)
    monkeypatch.setenv("RSEL_VIEW_IMAGES", "100")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pool").mkdir()
    for number, colour in enumerate([*COLOURS] * 5):
        (tmp_path / f"pool/{colour}.{number}.png").write_bytes(swatch(colour, number % 16))

    def run(*arguments):
        done = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
        return list(csv.DictReader(io.StringIO(done.stdout)))

    return run


def test_names_and_descriptions_prelabel_alone_or_beside_labels(run, tmp_path):
    lines = run("prelabel", "pool", "--classes", "Red,green,blue,type A", "--describe", "type A=grey")
    called = {"red": "Red", "grey": "type A"}
    assert [each["label"] for each in lines] == [called.get(name := each["path"].split(".")[0], name) for each in lines]
    assert {each["origin"] for each in lines} == {"pre-label"}

    (tmp_path / "labels.csv").write_text("path,label\nred.0.png,red\n")
    lines = run("prelabel", "pool", "--labels", "labels.csv", "--classes", "green,blue,grey")
    assert [each["label"] for each in lines] == [each["path"].split(".")[0] for each in lines]
    picks = run("select", "pool", "--budget", "4", "--classes", ",".join(COLOURS))
    assert sorted(each["prelabel"] for each in picks) == sorted(COLOURS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pool"], "give --labels, or name the classes"),
        (["pool", "--classes", "red blue"], "put commas"),
        (["pool", "--classes", "00014,type B,red"], "two classes whose names say"),
        (["pool", "--classes", "red,blue", "--describe", "pink=pale"], "names no class"),
        (["pool", "--classes", "Red,blue", "--labels", "labels.csv"], "spell them alike"),
        (["features.npz", "--classes", "red,blue"], "need the images"),
    ],
)
def test_flags_that_cannot_work_are_refused(run, tmp_path, arguments, message):
    (tmp_path / "labels.csv").write_text("path,label\nred.0.png,red\n")
    run("embed", "pool")
    with pytest.raises(RselError, match=message):
        run("prelabel", *arguments)


@pytest.mark.slow
def test_the_command_with_a_real_worker_process_and_with_a_model_that_cannot_be_had(tmp_path, monkeypatch):
    tiny_siglip(tmp_path / "siglip"), tiny_dinov2(tmp_path / "dinov2"), (tmp_path / "pool").mkdir()
    lines = ["path,label"]
    for number, (name, data) in enumerate(photo_crops(24)):
        (tmp_path / f"pool/{number}.{name}.jpg").write_bytes(data)
        lines += [f"{number}.{name}.jpg,{name}"] * (number < 12)
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    for name, value in (("VIEW_IMAGES", 99), ("TEXT_MODEL", tmp_path / "siglip"), ("TUNED_MODEL", tmp_path / "dinov2")):
        monkeypatch.setenv(f"RSEL_{name}", str(value))
    command = "prelabel", tmp_path / "pool", "--labels", tmp_path / "labels.csv"

    first, again = rsel(*command, "--tune"), rsel(*command, "--tune")

    assert ("Tuning the encoder" in first.stderr, "Tuning the encoder" in again.stderr) == (True, False)
    assert (again.stdout, "tuned encoder" in again.stderr) == (first.stdout, True)
    monkeypatch.setenv("RSEL_TEXT_MODEL", "nobody/nothing")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    without = rsel(*command)
    assert "cannot get the model 'nobody/nothing'" in without.stderr
    assert all(each["label"] in each["path"] for each in csv.DictReader(io.StringIO(without.stdout)))
