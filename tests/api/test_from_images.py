"""`Campaign.from_images`, with encoders that know colours."""

import csv
import io
import shutil

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from rsel_backend import BoxCampaign, Campaign, TagCampaign, embed_images
from rsel_backend.cli.main import app
from rsel_backend.errors import InputError
from tests.support.boxed import MIDDLE, one_square, see_colours
from tests.support.data import COLOURS, PixelEncoder, blobs, swatch
from tests.support.models import InProcess, know_colours

NAMES = list(COLOURS)
TRUTH = np.array(NAMES * 12, object)


@pytest.fixture
def paths(tmp_path, monkeypatch):
    know_colours(monkeypatch)
    monkeypatch.setenv("RSEL_VIEW_IMAGES", "100")
    (tmp_path / "pool").mkdir()
    for row, colour in enumerate(TRUTH):
        (tmp_path / f"pool/{row:02}.png").write_bytes(swatch(colour, row))
    return sorted(tmp_path.glob("pool/*"))


def answers(kind, rows):
    return TRUTH[rows] if kind == "classes" else TRUTH[rows, None]


def reloaded(campaign, cls=Campaign, **options):
    campaign.save(file := io.BytesIO())
    file.seek(0)
    return cls.load(file, **options)


def test_the_names_prelabel_before_any_label(paths):
    described = {"red": "", "green": "", "blue": "", "type A": "grey"}
    labels = Campaign.from_images(paths, classes=described).prelabel().labels
    assert labels.tolist() == [{"grey": "type A"}.get(name, name) for name in TRUTH]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classes", "tags"])
def test_it_gives_what_the_commands_give(paths, kind, tmp_path, monkeypatch):
    monkeypatch.setattr("rsel_backend.cli.folder_campaign.WorkerProcess", InProcess)
    (file := tmp_path / "labels.csv").write_text("path,label\n00.png,red\n01.png,green\n")
    flags = [str(paths[0].parent), "--labels", str(file), "--classes", ",".join(NAMES), "--kind", kind]
    campaign = Campaign.from_images(paths, kind, sorted(NAMES))
    campaign.label([0, 1], answers(kind, [0, 1]))

    def printed(*arguments):
        return list(csv.DictReader(io.StringIO(CliRunner().invoke(app, [*arguments, *flags]).stdout)))

    assert [line["path"] for line in printed("select", "--budget", "3")] == [
        paths[row].name for row in campaign.propose(3)
    ]
    assert [float(line["confidence"]) for line in printed("prelabel")] == campaign.prelabel().confidence.round(
        4
    ).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classes", "tags"])
def test_a_plan_goes_on_after_loading_as_if_it_had_never_stopped(paths, kind):
    campaign = Campaign.from_images(paths, kind, NAMES, merge_copies=False)
    plan = campaign.finish(0.8)
    while not plan.proven:
        twin, rows = reloaded(campaign), plan.next(10)
        assert (twin.finish(0.8).next(10).tolist(), twin.labels) == (rows.tolist(), campaign.labels)
        assert len(rows) and set(rows) <= set(reloaded(campaign).finish(0.8).next(10))
        campaign.label(rows, answers(kind, rows))
    assert reloaded(campaign).finish(0.8).proven
    assert [label if kind == "classes" else min(label) for label in plan.labels] == TRUTH.tolist()


def test_copies_share_one_pick_and_one_label_and_do_not_hold_up_the_plan(paths):
    campaign = Campaign.from_images(paths[:4] * 10)
    picks = campaign.propose(20)
    assert sorted(TRUTH[picks]) == sorted(NAMES)
    assert sorted(np.bincount(campaign.assign(picks))[picks]) == [10] * 4
    campaign.label([4, 5, 6, 7], NAMES)
    assert campaign.prelabel().labels.tolist() == NAMES * 10
    plan = campaign.finish(0.8)
    while len(rows := plan.next(10)):
        campaign.label(rows, TRUTH[rows])
    assert (plan.proven, plan.labels.tolist()) == (True, NAMES * 10)


@pytest.mark.slow
def test_images_come_and_go(paths):
    campaign = Campaign.from_images(paths[:20], classes=NAMES)
    campaign.label([0, 1], TRUTH[:2])
    campaign.prelabel()
    assert campaign.add([np.asarray(Image.open(path)) for path in paths[20:24]]).tolist() == [20, 21, 22, 23]
    campaign.drop([1, 2])
    wanted = ["red", None, None, *TRUTH[3:24]]
    assert campaign.prelabel().labels.tolist() == reloaded(campaign).prelabel().labels.tolist() == wanted
    with pytest.raises(InputError, match=r"cannot read .*gone\.png: no such file"):
        campaign.add([paths[30], paths[0].with_name("gone.png")])
    assert len(campaign) == 24


@pytest.mark.slow
def test_files_may_move_but_not_change(paths, tmp_path):
    campaign = Campaign.from_images(paths)
    campaign.label([0, 1], TRUTH[:2])
    moved = shutil.move(paths[0].parent, tmp_path / "moved")
    with pytest.raises(InputError, match="give their new `folder`"):
        reloaded(campaign)
    assert reloaded(campaign, folder=moved).labels == campaign.labels
    (moved / "00.png").write_bytes(swatch("blue", 0))
    with pytest.raises(InputError, match=r"00\.png is not the image that was saved"):
        reloaded(campaign, folder=moved)


@pytest.mark.slow
# Somebody who works alone is given other images before their second looks, which here are all that are left.
@pytest.mark.parametrize(("reviewers", "n_labelled"), [([None], 6), ([], 8)])
def test_boxes_are_finished_and_saved(monkeypatch, reviewers, n_labelled):
    see_colours(monkeypatch)
    monkeypatch.setattr("rsel_backend.encoders.embedding.Encoder", PixelEncoder)
    images = [Image.open(io.BytesIO(one_square(NAMES[row % 2], row))) for row in range(8)]
    truth = [[(NAMES[row % 2], *np.multiply(MIDDLE, images[0].size * 2))] for row in range(8)]
    campaign = BoxCampaign(images, NAMES[:2])
    plan = campaign.finish(0.7, reviewers=reviewers)
    while len(rows := plan.next(20)):
        campaign.label(rows, [truth[row] for row in rows])
    assert plan.proven and len(campaign.labels) == n_labelled
    assert [[box.label for box in boxes] for boxes in plan.labels] == [[boxes[0][0]] for boxes in truth]
    twin = reloaded(campaign, BoxCampaign)
    assert (twin.labels, twin.finish(0.7).labels.tolist()) == (campaign.labels, plan.labels.tolist())


def test_tags_on_features_are_saved_with_what_is_unknown():
    campaign = TagCampaign(blobs(3)[0], ["a"])
    campaign.label([0, 1, 2], [["a"], ["b"], []], unknown=["c"])
    campaign.add_tag("d")
    ours, theirs = campaign.prelabel(), reloaded(campaign, TagCampaign).prelabel()
    assert (theirs.tags, theirs.chances.tolist()) == (["a", "b", "d"], ours.chances.tolist())


def test_a_promise_about_each_tag_allows_errors_that_fall_on_different_tags():
    rng, tags = np.random.default_rng(0), np.array(list("abcdef"))
    shown = rng.random((500, 6)) < 0.4
    truth = shown ^ (rng.random(shown.shape) < 0.04)
    campaign = TagCampaign(shown + rng.normal(0, 0.05, shown.shape), tags)
    plan = campaign.finish(0.9, each_class=True, reviewers=[None])
    while len(rows := plan.next(40)):
        campaign.label(rows, [tags[truth[row]] for row in rows])
    right = np.array([[tag in label for tag in tags] for label in plan.labels]) == truth
    assert plan.proven and right.all(axis=1).mean() < 0.9 <= right.mean(axis=0).min()


def test_a_label_is_derived_from_each_annotators_last_vote():
    campaign = Campaign(blobs(3)[0])
    campaign.label([0, 1], ["a", "a"], annotator="first")
    campaign.label([0, 1], ["a", "b"], annotator="second")
    assert (campaign.labels, 1 in campaign.propose(999)) == ({0: "a"}, True)
    campaign.label([1], ["b"], annotator="first")
    campaign.label_none([0], annotator="third")
    twin = reloaded(campaign)
    assert twin.labels == campaign.labels == {0: "a", 1: "b"}
    assert twin.votes == {0: {"first": "a", "second": "a", "third": None}, 1: {"first": "b", "second": "b"}}


def test_a_tie_is_put_to_someone_else():
    campaign = Campaign(np.eye(3))
    campaign.label([0, 1, 2], list("abc"), annotator="first")
    campaign.label([2], ["a"], annotator="second")
    campaign.label([0], ["a"], annotator="third")
    plan = campaign.finish()
    assert [2 in plan.next(5, annotator=name) for name in ("first", "second", "third")] == [False, False, True]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "CMYK", "I;16"])
def test_an_image_in_memory_has_the_features_of_its_file(mode, tmp_path, monkeypatch):
    monkeypatch.setattr("rsel_backend.encoders.embedding.Encoder", PixelEncoder)
    pixels = np.random.default_rng(0).integers(256, size=(40, 30, 3), dtype=np.uint8)
    exif, file = Image.Exif(), tmp_path / ("a.jpg" if mode == "CMYK" else "a.png")
    exif[0x0112] = 6
    Image.fromarray(pixels).convert("L" if mode == "I;16" else mode).convert(mode).save(file, exif=exif)
    Image.fromarray(pixels).save(tmp_path / "b.png")
    found = embed_images([file, Image.open(file), tmp_path / "b.png", pixels])
    assert found.paths == [file, 1, tmp_path / "b.png", 3]
    np.testing.assert_array_equal(found.features[::2], found.features[1::2])


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ("a.png", "not the single path"),
        (np.zeros((8, 8, 3), np.uint8), "put it in a list"),
        (Image.new("RGB", (8, 8)), "put it in a list"),
        ([np.zeros((8, 8, 3))], "image 0 is an array of float64"),
        ([np.zeros((3, 8, 8), np.uint8)], r"shape \(3, 8, 8\)"),
        (["a.png", b"bytes"], "image 1 is a bytes"),
        ([], "images is empty"),
    ],
)
def test_what_is_no_list_of_images_is_refused(images, message):
    with pytest.raises(InputError, match=message):
        Campaign.from_images(images)
