"""Tuning's versions. The first encoder here is blind to the classes, so a tuned one is plainly better."""

import errno
from functools import partial

import numpy as np
import pytest

from rsel_backend.encoders import tuning
from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import RselError, UnreadableImage
from rsel_backend.jobs import model_selection, tuning_calls
from rsel_backend.jobs.embedding_job import EmbeddingJob
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.objective import FIRST, IMAGE_TEXT, TUNED, expected_error, surest_prelabels
from rsel_backend.jobs.student import Student
from rsel_backend.jobs.text_search import similarities
from rsel_backend.jobs.tuning_record import TuningFolder, n_unchanged, prune_tuning_folders
from rsel_backend.kinds.tags.objective import TagObjective
from rsel_backend.labels.answer import OneClass
from rsel_backend.labels.tags import TagSet
from tests.support.data import COLOURS, swatch
from tests.support.models import InProcess, know_colours, tiny_dinov2

FILES = {swatch(colour, seed): colour for seed in range(30) for colour in COLOURS}
TRUTH = {digest(data): colour for data, colour in FILES.items()}
TRAINED = next(content for content in TRUTH if content[-1] % model_selection.HELD_OUT_OF)


class Bench:
    def __init__(self, folder, model):
        self.folder, self.model, self.executor, self.stages = folder, model, InProcess(), []
        self.files = {digest(data): partial(bytes, data) for data in FILES}
        self.see(lambda content: np.random.default_rng(content[0] * content[1]).standard_normal(8))

    def see(self, features):
        FeatureCache(self.folder, "first").put({content: features(content) for content in TRUTH}, [])

    def run(self, labels, staged=False, doubts=None, objective=None, given=(), **settings):
        settings = {"view_images": 999, "text_model": "none", "tuned_model": str(self.model)} | settings
        encoders = Encoders(MediaSettings(data_dir=self.folder, **settings), self.executor)
        answer = TagSet if objective else OneClass
        labels = {content: answer.from_text(text) for content, text in labels.items()}
        subject = JobInput("pool", "first", self.files, doubts or {}, labels, {name: name for name in COLOURS})
        subject = subject._replace(objective=objective or subject.objective, **dict(given))
        study = EmbeddingJob(encoders, subject, lambda *_: None)
        self.executor.calls.clear()
        self.stages, self.warnings = list(study.run(staged=staged)), study.warnings
        return self.stages[-1]

    def versions(self):
        return len(list(self.folder.glob("tuned/*/*.safetensors")))


@pytest.fixture
def bench(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.setattr(model_selection, "LEAST_LABELS", 40)
    monkeypatch.setattr(tuning, "MOST_SEEN", 96)
    tiny_dinov2(model := tmp_path_factory.mktemp("model"))
    return Bench(tmp_path, model)


def first(n, **renames):
    return {content: renames.get(label, label) for content, label in list(TRUTH.items())[:n]}


def test_a_version_is_made_when_due_and_reused_until_then(bench):
    assert (bench.run(first(39)), bench.executor.calls) == (None, [])
    made = bench.run(first(60))
    assert (TUNED in made.used, bench.stages[0], 36 < made.embeddings.trained.sum() < 58) == (True, None, True)
    for labels in (first(60), first(66), first(60, red="scarlet", blue="red")):
        assert (bench.run(labels).key, bench.executor.calls) == (made.key, [])
    assert bench.run(first(100)) is not None
    assert ("start_training" in bench.executor.calls, bench.stages[0].key, bench.versions()) == (True, made.key, 1)
    prune_tuning_folders(bench.folder, ["pool"])
    assert bench.versions() == 1
    prune_tuning_folders(bench.folder, [])
    assert bench.versions() == 0


def test_a_version_that_is_no_better_is_dropped_unless_it_was_asked_for(bench, monkeypatch):
    bench.see(lambda content: np.array(COLOURS[TRUTH[content]]) + np.random.default_rng(content[0]).random(3))
    monkeypatch.setattr(
        tuning_calls,
        "encode_tuned",
        lambda _, tokens, __: np.random.default_rng(0).random((len(tokens), 32), np.float32),
    )
    assert (bench.run(first(60)), "start_training" in bench.executor.calls, bench.versions()) == (None, True, 0)
    assert (bench.run(first(60)), bench.executor.calls) == (None, [])
    assert TUNED in bench.run(first(12), tune=True).used


def test_a_tuned_encoder_in_use_stays_unless_it_trails_clearly(bench, monkeypatch):
    def run(n_labels, lead):
        """The new version leads the untuned embeddings by so many standard errors."""
        monkeypatch.setattr("rsel_backend.jobs.objective.winner", lambda _, least: int(lead > least))
        made = bench.run(first(n_labels))
        return bool(made and TUNED in made.used)

    assert [run(40, -1), run(62, 1), run(96, -1)] == [False, True, True]
    assert not run(60, -3)


def test_only_a_winner_embeds_the_whole_pool_and_a_loser_waits_for_more_labels(bench, monkeypatch):
    encoded, real = [], tuning_calls.encode_tuned
    monkeypatch.setattr(model_selection, "MOST_COMPARED", 10)
    monkeypatch.setattr(model_selection, "LEAD_TO_TUNE", 1e9)
    monkeypatch.setattr(
        tuning_calls,
        "encode_tuned",
        lambda model, tokens, file: (file and encoded.append(len(tokens))) or real(model, tokens, file),
    )
    assert (bench.run(first(50)), sum(encoded)) == (None, 60)
    assert (bench.run(first(70)), bench.executor.calls) == (None, [])
    monkeypatch.setattr(model_selection, "LEAD_TO_TUNE", 1)
    encoded.clear()
    made = bench.run(first(80))
    assert (TUNED in made.used, made.n_images, sum(encoded)) == (True, len(TRUTH), len(TRUTH))


def test_tags_tune_the_encoder_too_and_a_correction_leaves_no_trace(bench):
    tags = TagObjective(sorted([*COLOURS, "warm", "never seen"]))
    labels = {content: label + ";warm" * (label == "red") for content, label in first(100).items()}
    made = bench.run(labels, objective=tags)
    assert (TUNED in made.used, bench.warnings) == (True, [])
    tuned, red = (
        made.embeddings.features[:, -made.embeddings.widths[-1] :],
        [TRUTH[each] == "red" for each in made.places],
    )
    assert (tuned[red] @ tuned[red].T).mean() > (tuned[red] @ tuned[~np.array(red)].T).mean() + 0.1
    assert (bench.run(labels, objective=tags).key, bench.executor.calls) == (made.key, [])
    assert bench.run(labels | {TRAINED: "(none)"}, objective=tags).key != made.key
    assert (bench.run(labels, objective=tags).key, bench.versions()) == (made.key, 1)


def test_no_tune_neither_trains_nor_forgets(bench):
    made = bench.run(first(60))
    assert (bench.run(first(60), tune=False), bench.executor.calls) == (None, [])
    assert (bench.run(first(60)).key, bench.executor.calls) == (made.key, [])


def test_a_corrected_label_leaves_no_trace(bench, tmp_path_factory):
    clean = Bench(tmp_path_factory.mktemp("clean"), bench.model).run(first(60))
    misled = bench.run(first(60) | {TRAINED: "grey" if TRUTH[TRAINED] == "red" else "red"})
    mended = bench.run(first(60))
    assert misled.key != mended.key == clean.key
    np.testing.assert_allclose(mended.embeddings.features, clean.embeddings.features, atol=1e-5)
    assert (bench.run({}), bench.stages, bench.versions()) == (None, [None, None], 0)


def test_a_few_corrections_among_many_labels_wait_for_the_next_training(bench, monkeypatch):
    monkeypatch.setattr(model_selection, "CHANGED_SHARE", 0.05)
    misled = bench.run(first(60) | {TRAINED: "grey" if TRUTH[TRAINED] == "red" else "red"})
    assert (bench.run(first(60)).key, bench.executor.calls) == (misled.key, [])
    assert bench.run(first(60), given={"is_strict": True}).key != misled.key
    bench.run(first(100))
    assert len(TuningFolder(bench.folder, "pool").read().version.trained_on) > 60


def lessons_of(bench, monkeypatch, labels):
    """Return the crops that the student is given, each with its class's number."""
    lessons = {}

    def spy(_, crops, targets, *rest):
        lessons.update(zip(crops, targets.tolist(), strict=True))
        raise RselError("seen")

    monkeypatch.setattr(Student, "train", spy)
    bench.run(labels)
    return lessons


def test_the_student_learns_crops_of_the_labels_and_the_surest_prelabels_but_no_held_out_label(bench, monkeypatch):
    bench.see(lambda content: np.array(COLOURS[TRUTH[content]]) + 20 * np.random.default_rng(content[0]).random(3))
    labels, lessons = first(60), lessons_of(bench, monkeypatch, first(60))
    held = [content for content in labels if not content[-1] % model_selection.HELD_OUT_OF]
    assert {crop for crop in lessons if crop.content in labels} == {
        (content, number) for content in labels.keys() - held for number in range(4)
    }
    assert 0.5 < sum(crop.content not in labels for crop in lessons) / (len(TRUTH) - 60) < 0.9
    assert len({(TRUTH[crop.content], code) for crop, code in lessons.items()}) == len(COLOURS)
    swapped = labels | dict(zip(held, map(labels.get, [*held[1:], held[0]]), strict=True))
    assert swapped != labels and lessons_of(bench, monkeypatch, swapped) == lessons


def test_the_better_teacher_gives_the_prelabels_and_one_that_only_guesses_gives_few():
    truth, noise = np.arange(400) % 4, np.random.default_rng(0).standard_normal((400, 8))
    labels, clear = {row: OneClass("abcd"[truth[row]]) for row in range(100)}, np.eye(8)[truth] + noise / 9
    found = surest_prelabels(labels, None, [[noise], [clear]])
    assert len(found) == 4 * 53 and all(answer.text == "abcd"[truth[row]] for row, answer in found.items())
    assert len(surest_prelabels(labels, None, [[noise]])) < 30
    assert expected_error(labels, clear) < 0.1 < 0.6 < expected_error(labels, noise)


@pytest.mark.parametrize("fault", ["continue_training", "encode_tuned", "best_combination", "full disk"])
def test_the_last_good_version_serves_through_a_failure(bench, fault, monkeypatch):
    made = bench.run(first(60))

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        bench.executor.fails = {fault}
        if fault == "full disk":
            patched.setattr("rsel_backend.files.os.fsync", full)
        assert bench.run(first(100)).key == made.key
    assert "was not tuned" in bench.warnings[0]
    bench.executor.fails = set()
    assert (TUNED in bench.run(first(100)).used, bench.warnings, bench.versions()) == (True, [], 1)


@pytest.mark.parametrize("damaged", ["record.json", "*.safetensors"])
def test_a_damaged_tuning_folder_is_made_again(bench, damaged):
    made = bench.run(first(60))
    next(bench.folder.glob(f"tuned/*/{damaged}")).write_text("{")
    (bench.folder / "features.sqlite3").rename(bench.folder / "old")
    for each in bench.folder.glob("features.sqlite3-*"):
        each.unlink()
    assert Bench(bench.folder, bench.model).run(first(60)).key == made.key
    assert TuningFolder(bench.folder, "pool").read().version


def test_tuning_goes_on_without_an_image_text_model(bench):
    assert TUNED in bench.run(first(60), text_model=str(bench.model)).used
    assert "only a SigLIP" in bench.warnings[0]


def test_a_budget_goes_to_labelled_and_uncertain_images_in_stages_and_passes_over_lost_files(bench, monkeypatch):
    def gone():
        raise UnreadableImage("no such file")

    know_colours(monkeypatch)
    monkeypatch.setattr("rsel_backend.jobs.embedding_job.STAGES", (20,))
    *_, lost, changed, doubtful = TRUTH
    bench.files |= {lost: gone, changed: partial(swatch, "red", 99)}
    doubts = dict.fromkeys(TRUTH, 0.1) | dict.fromkeys([lost, changed, doubtful], 0.9)
    made = bench.run(first(10), staged=True, doubts=doubts, view_images=50, text_model="colours")
    assert [len(each.places) for each in bench.stages] == [18, 48]
    assert {*first(10), doubtful} <= bench.stages[0].places.keys() <= made.places.keys()
    assert made.used == [FIRST, IMAGE_TEXT, "class names"]


@pytest.fixture
def large(bench, monkeypatch):
    """The pool counts as large, and its sample has 20 images."""
    know_colours(monkeypatch)
    monkeypatch.setattr("rsel_backend.jobs.embedding_job.LEAST_DISTILLED", 50)
    monkeypatch.setattr("rsel_backend.jobs.embedding_job.N_SAMPLED", 20)
    return partial(bench.run, first(10), text_model="colours")


def test_a_large_pool_has_a_sample_embedded_and_then_only_what_its_student_doubts(large):
    sample = large().places.keys()
    assert sample == {*first(10), *sorted(TRUTH)[:20]}
    unseen = sorted(TRUTH.keys() - sample)
    assert large(doubts=dict.fromkeys(unseen, 0.01)).places.keys() == sample
    doubts = dict.fromkeys(unseen, 0.01) | dict.fromkeys(unseen[:8], 0.9) | dict.fromkeys(unseen[:3], 0.99)
    assert large(doubts=doubts, view_images=len(sample) + 3).places.keys() == {*sample, *unseen[:3]}
    assert large(doubts=doubts | {unseen[8]: 0.8}).places.keys() >= {*sample, *unseen[:8]}
    assert len(large(doubts=doubts).places) <= len(sample) + 9


def test_the_sample_is_of_originals_and_grows_with_the_labels_and_loses_no_image(large, monkeypatch):
    copies, originals = sorted(TRUTH)[::2], sorted(TRUTH)[1::2]
    assert large(given={"copies": copies}).places.keys() == {*first(10), *originals[:20]}
    monkeypatch.setattr("rsel_backend.jobs.embedding_job.LABELS_PER_SAMPLE", 10)
    wanted = {*first(10), *originals[:40], copies[-1]}
    assert large(given={"copies": copies, "embedded": copies[-1:]}).places.keys() == wanted


def test_a_running_project_adds_a_tenth_of_the_pool_at_a_time_so_that_tuning_can_start(large):
    sample = large().places.keys()
    doubts = dict.fromkeys(TRUTH.keys() - sample, 0.9)
    assert len(large(staged=True, doubts=doubts).places) == len(sample) + 12
    assert len(large(doubts=doubts).places) > 0.95 * len(TRUTH)


def test_where_much_is_doubted_the_tuned_encoder_sees_all_before_the_slow_one_sees_more(bench, large, monkeypatch):
    """The tuned encoder is of no use beside the slow one here, and is the student all the same."""
    monkeypatch.setattr(model_selection, "LEAD_TO_TUNE", 1e9)
    run = partial(bench.run, text_model="colours")
    sample = run(first(40)).places.keys()
    unseen = sorted(TRUTH.keys() - sample)
    assert run(first(40), doubts=dict.fromkeys(unseen, 0.001)).student is None
    doubts = dict.fromkeys(unseen, 0.5) | dict.fromkeys(unseen[:12], 0.9)
    made = run(first(40), doubts=doubts)
    assert (made.places.keys(), made.student.vectors.keys(), TUNED in made.used) == (sample, TRUTH.keys(), False)
    assert made.key != bench.stages[0].key and TRAINED in made.student.trained
    made = run(first(40), doubts=doubts, staged=True)
    assert (made.places.keys(), len(bench.stages)) == ({*sample, *unseen[:12]}, 1)
    renewed = run(first(70))
    assert bench.stages[0].student.key == made.student.key != renewed.student.key
    assert (renewed.student.vectors.keys(), bench.versions(), bench.warnings) == (TRUTH.keys(), 1, [])
    assert (run({}).student, bench.versions()) == (None, 0)


def test_a_pool_that_has_grown_takes_the_encoder_in_use_as_its_student(bench, large):
    every, bench.files = bench.files, {content: bench.files[content] for content in first(45)}
    run = partial(bench.run, first(40), text_model="colours", tune=True)
    assert run().n_images == 45
    bench.files = every
    made = run(doubts=dict.fromkeys(TRUTH, 0.5))
    assert (made.student.vectors.keys(), "start_training" in bench.executor.calls) == (TRUTH.keys(), False)


def test_with_no_slow_encoder_a_large_pool_is_covered_whole(large):
    assert large(text_model="none", tune=True).n_images == len(TRUTH)


def test_search_finds_images_that_only_the_first_encoder_has_seen(bench, large):
    bench.see(lambda content: np.array(COLOURS[TRUTH[content]]) + 20 * np.random.default_rng(content[0]).random(3))
    result, encoders = large(), Encoders(MediaSettings(data_dir=bench.folder, text_model="colours"), bench.executor)
    scores = similarities(encoders, result, TRUTH.keys(), "blue")
    assert result.n_images < 40 and len(scores) == len(TRUTH)
    assert {TRUTH[each] for each in sorted(scores, key=scores.get)[-30:]} == {"blue"}


def test_held_out_labels_drop_an_embedding_that_harms(bench, monkeypatch):
    know_colours(monkeypatch)
    bench.see(lambda content: np.eye(12)[content[0] % 12] + np.random.default_rng(content[1]).random(12) / 9)
    assert bench.run(first(40), text_model="colours", tune=False).used == [IMAGE_TEXT, "class names"]


def test_the_few_held_out_labels_never_drop_the_image_text_encoder_for_the_tuned_one(bench, monkeypatch):
    know_colours(monkeypatch)
    monkeypatch.setattr("rsel_backend.jobs.objective.winner", lambda table, _: len(table) - 1)
    assert bench.run(first(60), text_model="colours").used == [TUNED, IMAGE_TEXT, "class names"]


def test_labels_stand_through_a_rename_but_not_a_merge_or_a_split():
    earlier = {"a": 0, "b": 0, "c": 1, "d": 2}
    nows = [[2, 2, 0, 1], [0, 0, 0, 1], [0, 3, 1, 2], [0, 0, 1]]
    assert [n_unchanged(earlier, dict(zip("abcd", now, strict=False))) for now in nows] == [4, 3, 3, 3]
