"""`rsel check`, on a folder with planted faults."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter
from sklearn.datasets import load_sample_image
from typer.testing import CliRunner

from rsel_backend.cli.main import app
from rsel_backend.errors import InputError
from rsel_backend.inspection.quality import flaws, image_stats, outliers
from tests.support.browser import MARKUP, needs_chromium
from tests.support.data import PixelEncoder, blobs, near_copy, scenery

ODD = MARKUP.replace("/", "")
PHOTO = Image.fromarray(load_sample_image("china.jpg"))


def crisp(seed, colour):
    return scenery(seed, colour).resize((12, 12)).resize((120, 120), Image.Resampling.NEAREST)


def check(*flags, folder="set"):
    return CliRunner().invoke(app, ["check", folder, *flags], catch_exceptions=False)


@pytest.fixture(autouse=True)
def messy(own_environment, monkeypatch, tmp_path):
    monkeypatch.setattr("rsel_backend.encoders.embedding.Encoder", PixelEncoder)
    monkeypatch.setattr(PixelEncoder, "encode", lambda _, pixels: np.mean(pixels, axis=(1, 2), dtype=np.float32) / 255)
    monkeypatch.chdir(tmp_path)
    for seed in range(60):
        colour = ["red", "green", "blue"][seed % 3]
        folder = Path("set", "test" if seed >= 48 else "train", ODD if colour == "blue" else colour)
        folder.mkdir(parents=True, exist_ok=True)
        crisp(seed, colour).save(folder / f"{seed}.png")
    Path("set/train/red/=broken.jpg").write_text("no image")
    shutil.copy("set/train/red/0.png", "set/test/red/again.png")
    Path("set/train/green/smaller.jpg").write_bytes(near_copy(crisp(3, "red"), 0))
    crisp(70, "green").save("set/train/red/slip.png")
    Image.new("RGB", (120, 120), "white").save(f"set/train/red/{ODD}.png")
    Image.new("RGB", (120, 120), "white").save("set/train/green/blank.png")
    crisp(71, "red").point(lambda level: level // 8).save("set/train/red/dark.png")
    crisp(72, "red").filter(ImageFilter.GaussianBlur(3)).save("set/train/red/soft.png")
    crisp(73, "red").resize((12, 12)).save("set/train/red/tiny.png")


def test_each_fault_is_found_and_nothing_else():
    before = {each: each.stat().st_mtime_ns for each in Path("set").rglob("*")}
    report = json.loads(check("--json").stdout)
    found = {name: {Path(each["path"]).stem for each in own} for name, own in report["findings"].items() if own}
    assert found == {
        "unreadable": {"=broken"},
        "copies": {"0", "again"},
        "copies_across_splits": {"0", "again"},
        "near_copies": {"3", "smaller"},
        "copies_with_different_labels": {"3", "smaller"},
        "suspect_labels": {"slip", "smaller"},
        "blank": {ODD, "blank"},
        "dark": {"dark"},
        "blurred": {"soft"},
        "tiny": {"tiny"},
    }
    assert report["classes"][ODD] == {
        "label": ODD,
        "n_images": 20,
        "is_rare": False,
        "by_split": {"test": 4, "train": 16},
    }
    assert before == {each: each.stat().st_mtime_ns for each in Path("set").rglob("*")} and not list(
        Path().glob("*.html")
    )


def test_annotators_are_measured_and_their_disagreements_are_listed():
    lines = ["path,annotator,label"]
    for seed in range(48):
        path = next(Path("set").rglob(f"{seed}.png")).relative_to("set")
        true = ["red", "green", "blue"][seed % 3]
        given = {"ann": true, "<b>=cy": "green" if true == "red" and seed < 30 else true, "bo": true}
        lines += ['"{}",{},{}'.format(str(path).replace('"', '""'), *each) for each in given.items()]
    Path("votes.csv").write_text("\n".join(lines))

    done = check("--json", "--labels", "votes.csv", "-o", "page.html")

    report = json.loads(done.stdout)
    worst, *others = report["annotators"]
    assert (worst["name"], worst["n_answers"], worst["accuracy"]) == ("<b>=cy", 48, pytest.approx(38 / 48, abs=0.02))
    assert all(each["interval"][0] > worst["interval"][1] and not each["confusions"] for each in others)
    [confusion] = worst["confusions"]
    assert (confusion["true"], confusion["given"]) == ("red", "green")
    assert set(confusion["paths"]) == {f"train/red/{seed}.png" for seed in range(0, 30, 3)}
    assert {each["path"] for each in report["findings"]["disagreements"]} == set(confusion["paths"])
    assert {each["detail"] for each in report["findings"]["disagreements"]} == {"red (ann, bo) / green (<b>=cy)"}
    assert "took red for green in 10 images" in done.stderr
    assert "<h3>&lt;b&gt;=cy took red for green" in Path("page.html").read_text()


def test_with_no_labels_or_nothing_readable():
    assert "suspect_labels" not in json.loads(check("--json", folder="set/train/red").stdout)["findings"]
    Path("bad").mkdir()
    Path("bad/a.jpg").touch()
    assert "Unreadable files: 1" in check(folder="bad").stderr and Path("bad-check.html").exists()


def test_the_page_is_never_written_into_the_folder(monkeypatch):
    with pytest.raises(InputError, match="never changes"):
        check("-o", "set/train/report.html")
    monkeypatch.chdir("set")
    check(folder=".")
    assert Path("../set-check.html").exists() and not list(Path().glob("*.html"))


@needs_chromium
def test_the_page_needs_no_server_and_keeps_names_as_text(page):
    check()
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(Path("set-check.html").resolve().as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [page.url]
    assert ODD in page.inner_text("#blank") and ODD in page.inner_text("#classes")
    assert page.evaluate("[...document.images].every((each) => each.naturalWidth && each.src.startsWith('data:'))")
    listed = base64.b64decode(page.get_attribute("#unreadable a", "href").partition(",")[2]).decode()
    assert listed.splitlines()[1].startswith("train/red/=broken.jpg,")


@pytest.mark.parametrize("width", [1, 2, 3])
def test_the_width_of_edges_follows_the_blur(width):
    assert image_stats(
        PHOTO.crop((0, 0, 400, 400)).filter(ImageFilter.GaussianBlur(width)), (400, 400)
    ).blur == pytest.approx(width, rel=0.4)


def test_a_set_that_is_dark_small_or_soft_throughout_has_no_flaws():
    for change in (
        (lambda each: each.point(lambda level: level // 6)),
        (lambda each: each.resize((20, 20))),
        (lambda each: each.filter(ImageFilter.GaussianBlur(2))),
    ):
        images = [change(crisp(seed, "red")) for seed in range(9)]
        assert not list(flaws([image_stats(each, each.size) for each in images]))


def test_outliers_are_found_even_a_few_together():
    features, rng = blobs(dimensions=64)[0], np.random.default_rng(1)
    features[:4] = rng.standard_normal((4, 64))
    features[4:6] = features[3] + 0.1 * rng.standard_normal((2, 64))
    assert sorted(outliers(features)) == list(range(6))
