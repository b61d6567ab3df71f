"""What the detector learns from verdicts on crops, and when it is trained again."""

from dataclasses import replace
from itertools import starmap

import numpy as np
import pytest

from rsel_backend.detection.detections import checksum
from rsel_backend.detection.examples import Example
from rsel_backend.detection.job import DetectionJob
from rsel_backend.detection.network import targets_of
from rsel_backend.detection.trained import TrainedDetector, texts
from rsel_backend.encoders.cache import digest
from rsel_backend.jobs.job import JobInput
from rsel_backend.kinds.learner import Method
from rsel_backend.kinds.objects.claims import all_drawn, object_claim
from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from tests.support.boxed import boxes_config, painted, scattered, see_colours
from tests.support.data import encoded

CAT, NEAR, DOG = boxed("cat", 0.1, 0.1, 0.5, 0.5), boxed("cat", 0.11, 0.1, 0.5, 0.5), boxed("dog", 0.6, 0.6, 0.9, 0.9)


def same(n, *boxes, start=0):
    return {bytes([number]): Objects.of(boxes) for number in range(start, start + n)}


@pytest.mark.parametrize(
    ("labels", "verdicts", "serves"),
    [
        (same(49, CAT), same(10, DOG, start=100), True),
        (same(50, CAT), same(8, DOG, start=100), False),
        (same(40, CAT), same(11, DOG, start=100), False),
        (same(40, NEAR), same(8, DOG, start=100), True),
        (same(40, CAT) | same(1, CAT, DOG), same(8, DOG, start=100), False),
        (same(40, CAT, start=1), same(8, DOG, start=100), False),
        (same(40, CAT), same(7, DOG, start=100), False),
        (same(40, CAT) | same(1, DOG, start=107), same(7, DOG, start=100), True),
    ],
)
def test_a_detector_serves_until_its_labels_grow_by_a_quarter_or_one_is_corrected(labels, verdicts, serves):
    detector = TrainedDetector(setting="a", labels=texts(same(40, CAT)), verdicts=texts(same(8, DOG, start=100)))
    assert detector.serves("a", labels, verdicts, exactly=False) == serves
    assert not detector.serves("a", labels, verdicts, exactly=True)
    assert not detector.serves("b", labels, verdicts, exactly=False)


def test_with_few_labels_each_new_one_counts():
    detector = TrainedDetector(labels=texts(same(20, CAT)))
    assert [detector.serves("", same(n, CAT), {}, exactly=False) for n in (20, 21)] == [True, False]


def test_the_last_verdict_on_a_box_stands():
    learner, nothing = read_kind(boxes_config(["cat", "dog"])).learner(Method()), NEAR._replace(label="")
    claims = [*map(object_claim, (CAT, DOG, nothing)), all_drawn("cat")]
    assert (learner.partial_answer(claims), learner.partial_answer(claims[3:])) == (Objects.of([nothing, DOG]), None)


def test_only_the_judged_spots_of_an_image_are_learnt_from():
    whole = Example(np.array([CAT.shape.bounds]), np.array([0]), np.empty((0, 4)), np.zeros(2), None)
    full, judged = (targets_of(each, 10, 10) for each in (whole, whole._replace(empty=np.array([DOG.shape.bounds]))))
    on_object, expected = full[..., 0] > 0, np.zeros((20, 20), bool)
    expected[12:18, 12:18] = True
    assert np.array_equal(judged[on_object], full[on_object]) and full[..., 2].all()
    assert np.array_equal(judged[..., 2] > 0, expected | on_object)


def test_the_first_labels_do_not_wait_until_the_whole_queue_has_been_searched(monkeypatch):
    monkeypatch.setattr("rsel_backend.detection.patch_source.cpu_count", lambda: 1)
    files = {digest(data := encoded(painted([], seed))): lambda data=data: data for seed in range(12)}
    given = JobInput("", "", files, {}, {}, {"red": None}, standard={"iou": 0.5}, front=list(files))
    job = DetectionJob(see_colours(monkeypatch), given._replace(is_outdated=lambda: True), lambda *_: None)
    *_, result = job.run(staged=True)
    assert 0 < result.n_images < len(files)


@pytest.mark.slow
def test_verdicts_teach_what_no_labelled_image_shows(monkeypatch):
    encoders = see_colours(monkeypatch, n_steps=300)
    drawn = [scattered(seed, ("red", "blue") if seed < 12 else ("green",), (2, 3)) for seed in range(36)]
    data = [encoded(painted(boxes, seed)) for seed, boxes in enumerate(drawn)]
    truth = {digest(each): Objects.of(starmap(boxed, boxes)) for each, boxes in zip(data, drawn, strict=True)}
    contents, codes = list(truth), {checksum(name): name for name in ("red", "blue")}

    def found(name):
        """What is drawn on new green squares, once people have called one in each of some other images that."""
        said = {each: replace(truth[each], instances=truth[each].instances[:1]) for each in contents[12:28]}
        verdicts = {each: own.renamed({"green": name}) for each, own in said.items()}
        files, labels = {digest(each): lambda each=each: each for each in data}, dict(list(truth.items())[:12])
        given = JobInput(
            "", "", files, {}, labels, dict.fromkeys(codes.values()), standard={"iou": 0.5}, verdicts=verdicts
        )
        *_, result = DetectionJob(encoders, given, lambda *_: None).run()
        return [name for each in contents[28:] for name in result.detections[each].objects(codes).labels]

    n_squares = sum(map(len, drawn[28:]))
    assert all(found(name).count(name) > 0.8 * n_squares for name in ("red", "blue"))
    assert found("") == []
