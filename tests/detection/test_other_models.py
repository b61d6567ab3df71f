"""Boxes from a pretrained detector and from a team's own models, and how labels weigh them."""

from itertools import starmap

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from rsel_backend.detection.detections import checksum
from rsel_backend.detection.job import DetectionJob
from rsel_backend.detection.other_models import PRETRAINED, OtherModels
from rsel_backend.detection.proposer import Proposer
from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.pretrained.detr import DetrModel
from rsel_backend.encoders.pretrained.image_text import RegionEncoder, pack_regions, patches_within
from rsel_backend.encoders.pretrained.own_detector import OwnDetector
from rsel_backend.encoders.pretrained.proposals import Proposals
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.prompts import words_for
from rsel_backend.labels.answer import f1_counts
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from tests.support.boxed import fixed_yolo, painted, scattered, see_colours
from tests.support.data import COLOURS, encoded
from tests.support.models import InProcess, know_colours

FILES = [encoded(painted(scattered(seed), seed)) for seed in range(30)]
TRUTH = {digest(data): Objects.of(starmap(boxed, scattered(seed))) for seed, data in enumerate(FILES)}
FIRST, REST = list(TRUTH)[:15], list(TRUTH)[15:]


def squares(pixels):
    """What a detector that has learnt red and green squares proposes."""
    parts = ndimage.find_objects(ndimage.label(pixels.max(axis=2) > 100)[0])
    rects = np.reshape([(x.start, y.start, x.stop, y.stop) for y, x in parts], (-1, 4)) / len(pixels)
    classes, sure = np.array([pixels[part].mean(axis=(0, 1)).argmax() for part in parts]), np.full(len(parts), 0.999)
    return Proposals.of(rects, classes, sure, sure).pack()


@pytest.fixture(autouse=True)
def seen(own_environment, monkeypatch):
    """The images that the pretrained detector has been run on."""
    seen = []
    monkeypatch.delenv("RSEL_PROPOSAL_MODEL")
    for name, value in {"folder": None, "side": 64, "classes": {0: "cherry", 1: "lime"}}.items():
        monkeypatch.setattr(DetrModel, name, value)
    monkeypatch.setattr(DetrModel, "encode", lambda _, prepared: seen.extend(prepared) or list(map(squares, prepared)))
    return seen


def job_input(names, labelled=(), **more):
    """`names` has the project's name for each colour."""
    files = {digest(data): lambda data=data: data for data in FILES}
    labels, words = (
        {each: TRUTH[each].renamed(names) for each in labelled},
        {each: words_for(each) for each in names.values()},
    )
    return JobInput("", "", files, {}, labels, words, standard={"iou": 0.5}, **more)


def others(given, **settings):
    warnings = []
    made = OtherModels(
        Encoders(MediaSettings(**({"text_model": "none"} | settings)), InProcess()), given, print, warnings
    )
    made.learn(given.labels, with_pretrained=made.is_pretrained_useful({}))
    return made, warnings


def f1(drawn, names):
    n_right, n_all = np.sum([f1_counts(drawn[each], TRUTH[each].renamed(names)) for each in drawn], axis=0)
    return 2 * n_right / n_all


def sure_boxes(made, contents):
    given = made.given(contents)
    found = {each: given[each].suggested or Objects() for each in contents}
    return {each: Objects.scored(box for box in own.with_scores if box[1] > 0.5) for each, own in found.items()}


def test_classes_that_it_has_learnt_are_drawn_before_any_label(monkeypatch):
    see_colours(monkeypatch)
    names, encoders = {"red": "Cherry", "green": "limes"}, Encoders(MediaSettings(), InProcess())
    *_, result = DetectionJob(encoders, job_input(names), print).run()
    codes = {checksum(name): name for name in names.values()}
    assert f1({each: result.detections[each].objects(codes) for each in TRUTH}, names) == 1
    assert result.used == ["regions", PRETRAINED] and "encode_boxes" not in encoders.executor.calls


def test_plurals_and_other_spellings_are_its_own_classes(monkeypatch):
    own = ["person", "bus", "bench", "knife", "wine glass", "skis", "horse", "car", "traffic light"]
    given = ["People", "buses", "benches", "knives", "wine_glasses", "skis", "horses", "car", "TrafficLights"]
    monkeypatch.setattr(DetrModel, "classes", dict(enumerate(own)))
    names = {each: each for each in [*given, "care", "carrot"]}
    proposer = Proposer(Encoders(MediaSettings(), InProcess()), DetrModel("any"), job_input(names), describes=False)
    assert proposer.shared == {name: number for number, name in enumerate(given)}


def test_the_image_text_encoder_names_classes_that_it_has_not_learnt(monkeypatch):
    def colours(_, prepared, rects):
        middles = [((each[:, :2] + each[:, 2:]) * 32).astype(int) for each in rects]
        found = [pixels[at[:, 1], at[:, 0]] / 128 - 1 for pixels, at in zip(prepared, middles, strict=True)]
        return [pack_regions(np.pad(each, ((0, 0), (0, 1)), constant_values=0.5)[None])[0] for each in found]

    know_colours(monkeypatch)
    monkeypatch.setattr(RegionEncoder, "side", 64)
    monkeypatch.setattr(RegionEncoder, "encode_boxes", colours)
    names = {name: f"{name} tile" for name in COLOURS}
    assert f1(sure_boxes(others(job_input(names), text_model="any")[0], REST), names) == 1


def test_labels_give_meaning_to_names_that_have_none_and_overrule_those_that_mislead(seen):
    numbered, swapped = {"red": "1", "green": "2"}, {"red": "lime", "green": "cherry"}
    assert (others(job_input(numbered))[0].used, seen) == ([], [])
    for names in (numbered, swapped):
        assert f1(sure_boxes(others(job_input(names, FIRST))[0], REST), names) == 1


def test_a_labelled_image_is_named_without_its_own_label():
    given = job_input({"red": "1", "green": "2", "blue": "3"}, FIRST)
    odd = next(each for each in FIRST if len(TRUTH[each].instances) == 3)
    labels = {each: given.labels[each].renamed({"1": "3", "2": "3"} if each == odd else {}) for each in FIRST}
    (drawn,) = others(given._replace(labels=labels))[0].given([odd]).values()
    assert drawn.suggested.labels == given.labels[odd].labels


def test_verdicts_on_crops_teach_the_names():
    names = {"red": "lime", "green": "cherry"}
    given = job_input(names, verdicts={each: TRUTH[each].renamed(names) for each in FIRST})
    assert f1(sure_boxes(others(given)[0], REST), names) == 1


def test_it_is_only_tried_where_it_finds_nothing_or_our_detector_does_better(seen):
    given = job_input({"red": "1", "green": "2"}, TRUTH)
    elsewhere = {each: Objects.of([boxed("1", 0, 0, 1, 1)]) for each in TRUTH}
    assert (others(given._replace(labels=elsewhere))[0].used, len(seen)) == ([], 12)
    halves = {
        each: Objects.of([*own.instances, boxed("1", 0, 0, 1, 1), boxed("2", 0, 0, 1, 0.9)])
        for each, own in given.labels.items()
    }
    made, _ = others(given._replace(labels=halves))
    assert [made.is_pretrained_useful(dict.fromkeys("12", own)) for own in (0.2, 0.9)] == [True, False]


def test_a_detector_that_fails_is_reported_and_left_out(monkeypatch):
    monkeypatch.setattr(DetrModel, "folder", property(lambda _: open("/no/such/model")))  # noqa: PTH123, SIM115
    made, warnings = others(job_input({"red": "cherry"}))
    assert made.used == [] and "cannot get the model 'facebook/detr-resnet-50'" in warnings[0]


# A red box from (16, 24) to (32, 40), a weaker copy of it, and a green one with no score to speak of.
CENTRES = np.array([[24, 32, 16, 16, 0.8, 0.1], [25, 32, 16, 16, 0.6, 0], [50, 30, 8, 8, 0, 0.001]])


@pytest.mark.parametrize(
    ("output", "metadata"),
    [
        (CENTRES.T, {"task": "detect"}),
        (np.insert(CENTRES, 4, 1, axis=1), {"names": "['red', 'green']"}),
        ([[16, 24, 32, 40, 0.8, 0], [0] * 6], {"task": "detect"}),
    ],
)
def test_each_form_of_yolo_is_read_in_the_images_own_coordinates(tmp_path, output, metadata):
    model = OwnDetector.of(fixed_yolo(tmp_path / "own.onnx", output, **metadata), "0..1")
    pixels, *_ = prepared = model.prepare(Image.new("RGB", (200, 100), "white"))
    found = Proposals.unpack(model.encode([prepared])[0])
    assert (pixels[0, [0, 32], 0] * 255).round().tolist() == [114, 255]
    assert np.column_stack(found) == pytest.approx(np.array([[0.25, 0.25, 0.5, 0.75, 0, 0.8, 0.8]]))
    assert model.classes == {0: "red", 1: "green"}


def test_a_teams_detector_gives_candidates_and_its_classifier_does_not(tmp_path):
    given, file = job_input({"red": "Red", "green": "green"}), fixed_yolo(tmp_path / "own.onnx", CENTRES.T)
    made, _ = others(given, own_model=file, proposal_model="none")
    assert made.used == ["your model"]
    assert made.given(FIRST)[FIRST[0]].suggested.with_scores == [(boxed("Red", 0.25, 0.375, 0.5, 0.625), 0.8)]
    assert not OwnDetector.of(fixed_yolo(tmp_path / "other.onnx", [1, 0], task="classify"), "0..1").finds_boxes


def test_a_teams_detector_of_an_unknown_form_is_reported_and_left_out(tmp_path):
    file = fixed_yolo(tmp_path / "own.onnx", np.zeros((9, 9)))
    made, warnings = others(job_input({"red": "red"}), own_model=file, proposal_model="none")
    assert made.used == [] and "not that of a YOLO of 2 classes" in warnings[0]


def test_a_teams_embeddings_tell_which_classes_an_image_holds(tmp_path):
    has = np.array([[name in each.classes for name in ("red", "green")] for each in TRUTH.values()], float)
    np.savez(tmp_path / "own.npz", paths=[f"{number}.png" for number in range(30)], features=has)
    given = job_input({"red": "1", "green": "2"}, FIRST, paths={f"{at}.png": each for at, each in enumerate(TRUTH)})
    made, _ = others(given, own_embeddings=tmp_path / "own.npz", proposal_model="none")
    assert made.used == ["your embeddings"]
    assert [each.presence["1"] > 0 for each in made.given(TRUTH).values()] == has[:, 0].astype(bool).tolist()


def test_a_box_is_pooled_from_the_patches_under_it():
    found = patches_within(np.array([[0.2, 0.45, 0.8, 1], [0.01, 0.51, 0.02, 0.52]]), 4).reshape(2, 4, 4)
    assert [np.argwhere(each).tolist() for each in found] == [[[2, 1], [2, 2], [3, 1], [3, 2]], [[2, 0]]]
