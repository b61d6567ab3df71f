"""The student's crops, its graph beside torch, and the choice of its resolution."""

from functools import partial

import numpy as np
import pytest
import torch

from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import UnreadableImage
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.objective import class_tuner
from rsel_backend.jobs.student import RESOLUTIONS, Student
from rsel_backend.jobs.tuning_calls import CachedTokens, Crop
from rsel_backend.kinds.tags.objective import tag_tuner
from rsel_backend.labels.answer import OneClass
from tests.support.data import COLOURS, encoded, scenery
from tests.support.models import InProcess, tiny_dinov2

FILES = {digest(data): partial(bytes, data) for data in (encoded(scenery(0, colour)) for colour in COLOURS)}
CONTENTS = list(FILES)


@pytest.fixture
def make(tmp_path):
    tiny_dinov2(tmp_path / "model", patch_size=14)

    def student(factory=class_tuner, files=FILES, **options):
        settings = MediaSettings(data_dir=tmp_path, tuned_model=str(tmp_path / "model"), **options)
        return Student(Encoders(settings, InProcess()), factory, files, lambda *_: None)

    return student


def test_crops_differ_from_each_other_but_not_from_run_to_run_and_a_lost_file_has_none(make):
    def gone():
        raise UnreadableImage("no such file")

    student = make(files=FILES | {CONTENTS[0]: gone})
    crops = student.crops(CONTENTS[:2], 3, "")
    assert crops == [Crop(CONTENTS[1], number) for number in range(3)]
    tokens = CachedTokens(student.backbone, crops)
    before = tokens[np.array([2, 0, 1])]
    assert len(np.unique(before, axis=0)) == 3
    with student._encoders.cache(student.backbone.frozen(2).key) as cache:
        cache.forget()
    student.crops(CONTENTS[:2], 3, "")
    np.testing.assert_array_equal(tokens.all()[[2, 0, 1]], before)


def test_tokens_are_kept_only_within_the_budget_or_if_they_were_there(make, monkeypatch):
    monkeypatch.setattr("rsel_backend.jobs.student.MOST_JUDGED", 0)
    monkeypatch.setattr("rsel_backend.jobs.encoding.FILES_PER_CALL", 3)
    student = make(view_images=2)
    student.crops(CONTENTS[-1:], 1, "")
    assert len(np.unique(student.embed(CONTENTS, None, ""), axis=0)) == len(CONTENTS)
    with student._encoders.cache(student.backbone.frozen().key) as cache:
        assert cache.contents() == {*CONTENTS[:2], CONTENTS[-1]}


def test_two_projects_embed_the_same_images_at_once(make, monkeypatch):
    monkeypatch.setattr("rsel_backend.jobs.student.MOST_JUDGED", 0)
    monkeypatch.setattr("rsel_backend.jobs.encoding.FILES_PER_CALL", 2)
    student, other, steps = make(view_images=1), make(view_images=1), []

    def embed_again(*step):
        with other._cache(None) as cache:
            before = cache.contents()
            steps.append((step, other.embed(CONTENTS, None, "")))
            cache.forget(cache.contents() - before)

    student._report = embed_again
    found = student.embed(CONTENTS, None, "Embedding")
    assert [step for step, _ in steps] == [
        ("Embedding", n, len(CONTENTS)) for n in [*range(0, len(CONTENTS), 2), len(CONTENTS)]
    ]
    for _, features in steps:
        np.testing.assert_allclose(features, found, atol=1e-5)


def test_a_training_that_starts_while_a_pool_is_embedded_keeps_its_tokens(make, monkeypatch):
    monkeypatch.setattr("rsel_backend.jobs.student.MOST_JUDGED", 0)
    student, export, crops = make(view_images=1), make(), []
    student._report = lambda *_: crops or crops.extend(export.crops(CONTENTS, 1, ""))
    found = student.embed(CONTENTS, None, "")
    assert len(CachedTokens(export.backbone, crops).all()) == len(CONTENTS)
    with student._cache(None) as cache:
        cache.forget()
    np.testing.assert_allclose(export.embed(CONTENTS, None, ""), found, atol=1e-5)


@pytest.mark.parametrize(("factory", "resolution"), [(class_tuner, 154), (class_tuner, 196), (tag_tuner, 154)])
def test_the_graph_embeds_as_the_tuned_layers_do_in_torch(factory, resolution, make, tmp_path):
    student = make(factory).at(resolution)
    layers = factory()[0](tmp_path / "model")
    if factory is tag_tuner:
        layers.set_directions(torch.randn(3, layers.width + 1) / 6, torch.randn(layers.width) / 6)
    with torch.no_grad():
        for parameter in layers.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    (file := tmp_path / "version.safetensors").write_bytes(layers.weights())
    found = student.embed(CONTENTS, file, "")
    tokens = CachedTokens(student.backbone, list(map(Crop, CONTENTS))).all()
    assert tokens.shape[1] == 1 + (resolution // 14) ** 2
    np.testing.assert_allclose(found, layers.encode(tokens), atol=0.03 if factory is tag_tuner else 0.1)


@pytest.mark.parametrize(
    ("least_clear", "n_labels", "is_known", "wanted"),
    [
        (154, 120, False, 154),
        (196, 120, False, 196),
        (280, 120, False, 280),
        (280, 60, False, 154),
        (280, 120, True, 154),
    ],
)
def test_the_lowest_resolution_that_shows_the_classes_is_chosen(
    least_clear, n_labels, is_known, wanted, make, monkeypatch
):
    """If the classes are `known` to another encoder, more pixels gain nothing."""
    labels = {digest(bytes([row])): OneClass("abc"[row % 3]) for row in range(n_labels)}
    clear = {content: np.eye(8)["abc".index(label.text)] for content, label in labels.items()}

    def embed(student, contents, *_):
        noise = np.random.default_rng(0).standard_normal((len(contents), 8)) / 9
        return noise + (student.backbone.resolution >= least_clear) * np.array([clear[each] for each in contents])

    monkeypatch.setattr(Student, "embed", embed)
    assert wanted in RESOLUTIONS
    assert make().at_best_resolution(labels, clear if is_known else {}).backbone.resolution == wanted
