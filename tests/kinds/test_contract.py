"""What the rest of the product relies on, for every kind."""

import pytest

from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.embedding import Embedder, ImageRequest
from rsel_backend.errors import InputError
from rsel_backend.jobs.job import JobInput
from rsel_backend.kinds.kind import Use
from rsel_backend.kinds.learner import Method
from rsel_backend.kinds.registry import KINDS, read_kind
from rsel_backend.labels.answer import Answer
from rsel_backend.service.loop.sync import Wake
from rsel_backend.studio.form import NoLabel
from tests.support.boxed import see_colours
from tests.support.data import COLOURS, PixelEncoder
from tests.support.kinds import SAMPLES, examples_registered

AWKWARD = ["<img src=x onerror=alert(1)>", "=1+1", 'a"b&c', "猫", "a > b", "[1]", "null", "a;b\\", "?", "(none)"]
NAMES = list(COLOURS)
# A segmenter takes much longer to train than the other models.
TRAINED = pytest.mark.parametrize(
    "sample", [pytest.param(each, id=key, marks=[pytest.mark.slow] * (key == "masks")) for key, each in SAMPLES.items()]
)


@pytest.fixture(autouse=True)
def examples():
    with examples_registered():
        yield


@pytest.fixture(params=SAMPLES.values(), ids=SAMPLES)
def sample(request):
    return request.param


@pytest.fixture
def kind(sample):
    return sample.served(NAMES)


@pytest.fixture
def encoders(kind, own_environment, monkeypatch):
    for name, value in {"LEAST_STEPS": 100, "MOST_STEPS": 100, "DROPPED_FEATURES": 0}.items():
        monkeypatch.setattr(f"rsel_backend.segmentation.training.{name}", value)
    return see_colours(monkeypatch) if kind.learner_type.needs_job else None


def test_every_kind_has_a_sample_and_a_name_of_its_own():
    assert {sample.kind for sample in SAMPLES.values()} == set(KINDS)
    assert len({kind.name for kind in KINDS}) == len(KINDS)


def test_a_kind_is_a_value_made_from_its_config(sample, kind):
    assert (type(kind), list(kind.classes)) == (sample.kind, sample.classes(NAMES))
    assert kind == sample.served(NAMES) != read_kind(sample.config(NAMES).replace("$photo", "$url"), wanted=kind.name)
    assert (kind == sample.served(NAMES[:2])) == bool(sample.fixed_classes)
    assert kind == read_kind(sample.config(NAMES), usual=kind.name)
    assert all(kind != other.served(NAMES) for other in SAMPLES.values() if other != sample)


@pytest.mark.parametrize(
    ("sample", "name"),
    [pytest.param(each, name, id=f"{key}-{name}") for key, each in SAMPLES.items() for name in each.classes(AWKWARD)],
)
def test_an_answer_comes_back_from_label_studio_and_from_text(sample, name):
    kind = sample.served(AWKWARD)
    answer = kind.form.read(sample.result(name))
    assert isinstance(answer, Answer)
    assert (kind.form.write(answer), answer.classes, kind.form.no_label(answer)) == (sample.result(name), {name}, None)
    assert {kind.form.answer.from_text(answer.text)} == {answer}


@pytest.mark.parametrize(
    "junk", [None, [], "x", [None], [{"from_name": "scene", "value": 3}], [{"from_name": "scene", "value": {}}]]
)
def test_what_holds_nothing_reads_as_no_answer_or_as_one_with_no_class(sample, kind, junk):
    for result in (junk, [item | {"from_name": "another"} for item in sample.result_for("red")]):
        answer = kind.form.read(result)
        assert (answer is not None) == bool(kind.aspects and isinstance(result, list))
        assert answer is None or not (answer.classes or kind.form.no_label(answer))


def test_a_class_that_is_gone_is_no_label_until_it_is_renamed(sample, kind):
    answer, pink, red = kind.form.read(sample.result_for("pink")), sample.class_of("pink"), sample.class_of("red")
    assert (kind.form.no_label(answer), answer.classes, kind.form.write(answer)) == (NoLabel.UNLISTED, {pink}, [])
    assert kind.form.answer.from_text(answer.text) == answer.renamed({"other": red}) == answer
    assert answer.renamed({pink: red}) == kind.form.read(sample.result_for("red"))


def test_another_kinds_text_is_no_label_or_the_same(sample, kind):
    for other in SAMPLES.values():
        theirs = other.served(NAMES)
        answer = kind.form.answer.from_text(theirs.form.read(other.result_for("red")).text)
        assert kind.form.no_label(answer) or answer == kind.form.read(sample.result(other.class_of("red")))


def test_an_empty_text_is_none_of_these_where_a_sheet_gives_one_class(kind):
    answer = kind.form.answer.from_text("")
    assert answer.classes.isdisjoint(kind.classes)
    assert kind.aspects or Use.REVIEW in kind.refusals or kind.form.no_label(answer) is NoLabel.NONE_FITS


def test_a_majority_wins_and_only_like_answers_agree(sample, kind):
    red, green = (kind.form.read(sample.result_for(name)) for name in NAMES[:2])
    assert (kind.form.merge([red]), kind.form.merge([red, red]), kind.form.merge([green, red, red])) == (red, red, red)
    tied = kind.form.merge([red, green])
    settled = [None, red, *(kind.form.read(sample.result(name)) for name in sample.ties)]
    both = set(map(sample.class_of, NAMES[:2]))
    assert tied in settled or (tied.classes, set(kind.form.unknown_in(tied))) == (set(), both)
    assert (kind.agrees(red, red), kind.agrees(red, green)) == (True, False)


def test_a_claim_on_a_sheet_holds_of_the_answer_that_it_settles(sample, kind):
    claims, red = kind.claims, kind.form.read(sample.result_for("red"))
    shown = next(filter(None, (claims.instance(subject, red, True) for subject in claims.options())), None)
    for subject in claims.options(claims.subject(shown)) if Use.REVIEW not in kind.refusals else ():
        claim = claims.about(subject, shown)
        assert claims.holds(claim, claims.applied(claim, red))
        assert (claims.subject(claim), claims.question(claim)) == (subject, claims.question(shown))
    assert bool(kind.faults(*(kind.form.read(sample.result_for(name)) for name in NAMES[:2]))) == bool(kind.aspects)


@TRAINED
def test_a_learner_picks_learns_forgets_and_follows_its_tasks(sample, kind, encoders):
    truth, loaded = {task: NAMES[task % 3] for task in range(10, 34)}, []

    def load(tasks):
        loaded.extend(tasks)
        jobs = [
            ImageRequest(lambda task=task: sample.file(truth[task], task), units=kind.learner_type.units)
            for task in tasks
        ]
        return list(map(kind.learner_type.units.unpack, Embedder(PixelEncoder(), None).embed(jobs)))

    def guessed(learner):
        return {task: each.answer.classes for task, each in learner.estimate().prelabels.items()}

    def train(learner, answers, n_rounds, barred=()):
        learner.follow(dict.fromkeys(truth, "image"), load, answers)
        if answers and learner.needs_job:
            files = {task: sample.file(name, task) for task, name in truth.items()}
            labels = {digest(files[task]): each for task, each in answers.items()}
            fetches = {digest(data): lambda data=data: data for data in files.values()}
            given = JobInput("a test", "", fetches, {}, labels, kind.words, standard=kind.standard)
            *_, result = learner.job(encoders, given, lambda *_: None).run()
            learner.use(result, {task: digest(data) for task, data in files.items()})
        learner.train(barred, n_rounds)

    learner = kind.learner(Method())
    train(learner, {}, 0, [10])
    picks = learner.propose(3).tasks
    assert ({truth[task] for task in picks}, 10 in picks, guessed(learner)) == (set(NAMES[:3]), False, {})
    assert set(learner.propose(999, queued=picks).tasks) == truth.keys() - {10, *picks}

    train(learner, {task: kind.form.read(sample.result_for("grey")) for task in picks}, 1)
    earlier = learner.estimate()
    answers = {task: kind.form.read(sample.result_for(truth[task])) for task in picks}
    train(learner, answers, 1)
    assert guessed(learner) == {task: {sample.class_of(name)} for task, name in truth.items()}
    assert all(
        0 <= each.confidence <= 1 and kind.form.write(each.answer) for each in learner.estimate().prelabels.values()
    )
    assert (learner.estimate().review is None) == (Use.REVIEW in kind.refusals)
    assert {name for each in earlier.prelabels.values() for name in each.answer.classes} == {sample.class_of("grey")}

    del truth[10], loaded[:]
    truth[99] = "red"
    learner = sample.served([*NAMES, "pink"]).learner(Method(), learner)
    train(learner, answers, 2)
    assert (guessed(learner), loaded) == ({task: {sample.class_of(name)} for task, name in truth.items()}, [99])


@TRAINED
def test_it_goes_through_the_whole_product(sample, kind, rig, encoders):
    studio = rig.studio
    studio.project["label_config"] = sample.config(NAMES)
    studio.files = {data["data"]["photo"]: sample.file(studio.truth(task), task) for task, data in studio.tasks.items()}

    def label(tasks):
        for task in tasks:
            studio.annotate(task, result=sample.result_for(studio.truth(task)))
        return rig.studied(Wake.CHANGES)

    def is_right(task, answer):
        truth = kind.form.read(sample.result_for(studio.truth(task)))
        return kind.agrees(answer, truth) if kind.learner_type.needs_job else answer == truth

    options = ({"merge_copies": False} if encoders else {}) | ({"kind": sample.wanted} if sample.wanted else {})
    if options:
        rig.encoders, studio.backends[0]["extra_params"] = encoders, options
        rig.restart()
        rig.worker.setup(1, None)
    status = label(rig.studied().batch)
    assert rig.store.served(rig.project()).kind == kind.name
    rig.restart()
    assert (rig.studied(), status.n_prelabelled) == (status, 36)
    assert all(is_right(task, kind.form.read(studio.shown()[task]["result"])) for task in status.batch)
    assert all(rig.get(path) for path in ("summary", "map", "batch", "findings", f"tasks/{status.batch[0]}"))
    if Use.AUDIT in kind.refusals:
        with pytest.raises(InputError, match=kind.refusals[Use.AUDIT]):
            rig.audit(15)
    else:
        label(rig.audit(15, "--reviewer", "annotator1@example.com"))
        assert "Wrote 21" in rig.run("accept", 1, "--yes", "--precision", 0.7).stdout
    exported = {task: kind.form.answer.from_text(line["label"]) for task, line in rig.export("--prelabels").items()}
    assert all(is_right(task, exported[task]) for task in studio.tasks)
    if Use.CLASS_FOLDERS in kind.refusals:
        with pytest.raises(InputError, match=kind.refusals[Use.CLASS_FOLDERS]):
            rig.run("export", 1, "-o", rig.folder / "folders")
    else:
        rig.run("export", 1, "-o", rig.folder / "folders")
        assert len(list(rig.folder.glob("folders/*/*"))) == 40
