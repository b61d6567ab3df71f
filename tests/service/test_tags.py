"""A project of tags, through the loop, audits, plans, sheets and the dashboard."""

import json
import random

import pytest

from rsel_backend.errors import RselError
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.state import sheet_book
from rsel_backend.service.web.sheets import selection
from tests.support.models import InProcess, know_colours
from tests.support.real_studio import config, result, tags_config
from tests.support.tagged import TAGS, TagRig, tags_of


@pytest.fixture
def tagged(rig, monkeypatch):
    monkeypatch.setattr(selection, "HONEYPOT_PROBABILITY", 0)
    tagged = TagRig(rig)
    tagged.label(range(1, 33))
    return tagged


def deal(rig, **options):
    return rig.post("sheets", person=1, reader="tab", **options)


def confirm(rig, sheet, labels):
    rig.post(f"sheets/{sheet['id']}/confirm", labels=labels)
    return after_a_pause(rig)


def after_a_pause(rig):
    rig.settle()
    return rig.settle(after=600)


def test_no_tag_is_an_answer_and_a_skip_is_not(rig, tagged):
    rig.studio.annotate(40, was_cancelled=True, result=[])
    status = rig.settle(Wake.CHANGES)
    assert (status.n_labelled, tagged.prelabels()) == (32, {task: tags_of(task) for task in rig.studio.stream()})
    lines = rig.export()
    assert (lines[8]["label"], lines[7]["label"], 40 in lines) == ("(none)", "blue;green;red", False)
    rig.run("export", 1, "-o", file := rig.folder / "out.jsonl")
    assert [json.loads(line)["tags"] for line in file.read_text().splitlines()[6:8]] == [sorted(TAGS), []]


def test_names_and_regions_prelabel_before_any_label(rig, monkeypatch):
    know_colours(monkeypatch)
    settings = rig.settings.model_copy(update={"view_images": 999, "text_model": "colours", "tune": False})
    rig.encoders, tagged = Encoders(settings, InProcess()), TagRig(rig, 40)
    rig.restart()
    rig.worker.setup(1, None)
    status = rig.studied()
    assert (status.warning, len(tagged.prelabels())) == (None, 40)
    assert all(tagged.prelabels()[task] == tags_of(task) for task in (1, 2, 4))
    tagged.label(range(1, 17))
    assert (rig.studied().warning, tagged.prelabels()) == (None, {task: tags_of(task) for task in range(17, 41)})
    assert "blue" in tags_of(rig.get("search?text=blue")["cards"][0]["task"])


@pytest.mark.slow
@pytest.mark.parametrize("is_running", [True, False])
def test_older_answers_say_nothing_of_a_tag_that_is_added(rig, is_running):
    tagged = TagRig(rig, config=tags_config(TAGS[:2]))
    for task in range(1, 81):
        tagged.answer(task, tags_of(task) - {"blue"})
    rig.settle()
    rig.studio.project["label_config"] = tags_config(TAGS)
    if is_running:
        rig.settle(Wake.EVERYTHING)
    for task in range(84, 104):
        tagged.answer(task)
    rig.restart()
    rig.settle(Wake.EVERYTHING)
    assert tagged.prelabels() == {task: tags_of(task) for task in rig.studio.stream()}
    lines = rig.export()
    assert ({task for task in lines if lines[task]["unknown"]}, rig.certificate["n_incomplete"]) == (
        {*range(1, 81)},
        80,
    )

    while sheet := deal(rig, purpose="ties"):
        confirm(rig, sheet, {each["task"]: each["label"] for each in sheet["tiles"]})
    assert tagged.exported() == {task: tags_of(task) for task in lines}
    assert rig.certificate["n_incomplete"] == 0


def test_a_verdict_on_one_tag_changes_the_prelabel_and_makes_no_annotation(rig):
    tagged = TagRig(rig)
    tagged.label(range(1, 7))
    sheet = deal(rig)
    tag, task = sheet["label"].split()[1], sheet["tiles"][0]["task"]
    before = tagged.prelabels()[task]
    assert confirm(rig, sheet, {task: sheet["opposite"]}).n_labelled == 6
    rig.restart()
    rig.settle()
    assert (tag in tagged.prelabels()[task] ^ before, rig.studio.tasks[task]["annotations"]) == (True, [])
    rig.post(f"sheets/{sheet['id']}/undo")
    after_a_pause(rig)
    assert tagged.prelabels()[task] == before


def test_an_image_comes_again_for_another_tag_and_never_for_the_same(rig, monkeypatch):
    monkeypatch.setattr(sheet_book, "READ_BACK_SECONDS", -1)
    TagRig(rig, 40).label(range(1, 7))
    rig.set_options(batch_size=200, budget=1)  # so that no round comes between the sheets
    asked = []
    while sheet := deal(rig):
        asked += [(each["task"], sheet["label"].split()[1]) for each in sheet["tiles"]]
        rig.post(f"sheets/{sheet['id']}/confirm", labels={each["task"]: each["label"] for each in sheet["tiles"]})
        rig.settle()
        assert len(asked) == len(set(asked))
    assert len(asked) > len(dict(asked))


def test_a_missing_tag_is_suspected_and_mended_on_a_sheet(rig, tagged):
    tagged.answer(39, {"red", "green"})
    tagged.label(range(40, 80))
    assert [(each["task"], each["likelier"]) for each in rig.get("findings")["suspects"]] == [(39, "with blue")]
    rows = rig.get("summary")["class_scores"]
    assert [(each["label"], each["recall"]["value"] > 0.9) for each in rows] == [(tag, True) for tag in TAGS]
    confirm(rig, deal(rig, purpose="suspects"), {39: "with blue"})
    assert (tagged.exported()[39], rig.get("findings")["suspects"]) == (set(TAGS), [])


def test_a_tag_is_measured_on_the_labels_that_know_of_it(rig):
    tagged = TagRig(rig, 60)
    tagged.label([*range(8, 60, 8), *range(1, 60, 8), *range(2, 60, 8), 4, 12])
    red, _, blue = rig.get("summary")["class_scores"]
    assert (red["recall"]["value"], red["recall"]["n"], blue["recall"]["n"]) == (1, 8, 2)
    assert red["recall"]["low"] == pytest.approx(0.025 ** (1 / 8)) and blue["recall"]["low"] < 0.16


@pytest.mark.slow
def test_an_audit_judges_whole_sets_or_each_tag(rig):
    tagged = TagRig(rig, 1_000)
    tagged.label(range(1, 33))
    # A fifth of the sets differ from their picture, and so a fifteenth of each tag.
    tagged.odd = {task: {TAGS[task % 3]} for task in range(35, 1_001, 5)}
    rig.agree(rig.audit(150), tagged.answer)
    with pytest.raises(RselError, match="nothing can be accepted"):
        rig.run("accept", 1, "--yes", "--precision", 0.84)
    rig.agree(rig.audit(400, "--each-tag"), tagged.answer)
    with pytest.raises(RselError, match=r"too many were wrong: \d+ about (red|green|blue)"):
        rig.run("accept", 1, "--yes", "--precision", 0.97, "--audit", 2)
    assert "each tag" in rig.run("accept", 1, "--yes", "--precision", 0.84).stdout
    rig.settle(Wake.EVERYTHING)
    given, accepted = tagged.exported(), rig.accepted()
    assert len(accepted) == 1_000 - 32 - 150 - 400
    assert {task: given[task] for task in accepted} == {task: tags_of(task) for task in accepted}
    [certificate] = rig.certificate["certificates"]
    assert "each tag on its own" in certificate["covers"]
    for counts in certificate["classes"]:
        right = certificate["right_by_class"][counts["label"]]
        assert (
            right["low"] < right["value"] == (counts["n_audited"] - counts["n_wrong"]) / right["n"] < right["high"] < 1
        )


def test_good_tags_do_not_make_up_for_a_bad_one(rig):
    """Three in ten of one tag are wrong, which is one in ten of all tags together."""
    tagged = TagRig(rig, 400)
    tagged.label(range(1, 33))
    tagged.odd = {task: {"green"} for task in range(33, 401) if task % 10 < 3}
    rig.agree(rig.audit(200, "--each-tag"), tagged.answer)
    with pytest.raises(RselError, match=r"too many were wrong: \d+ about green\."):
        rig.run("accept", 1, "--yes", "--precision", 0.8)
    assert rig.accepted() == {}


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [[], ["--each-tag"]])
def test_a_plan_ends_in_a_whole_set(rig, tagged, arguments):
    rig.set_options(batch_size=10)
    rig.run("finish", 1, "--accuracy", 0.9, *arguments)
    status = rig.work(answer=tagged.answer, size=10)
    assert (status.plan, status.n_accepted > 60, rig.studio.stream()) == (None, True, [])
    assert tagged.exported() == {task: tags_of(task) for task in range(1, 201)}
    rig.run("accept", 1, "--undo", "--yes")
    assert len(tagged.exported()) == status.n_labelled


@pytest.mark.parametrize("seed", range(4))
def test_in_any_order_no_label_claims_to_know_a_tag_that_nobody_was_asked_about(rig, seed):
    """The model cannot learn "grey", which comes at any moment between an audit's steps."""
    tagged, rng = TagRig(rig, 120), random.Random(seed)
    tagged.label(range(1, 33))
    sample, steps = rig.audit(30), ["answer", "accept"]
    steps.insert(seed % 3, "add")
    for step in steps:
        if step == "add":
            rig.studio.project["label_config"] = tags_config([*TAGS, "grey"])
            tagged.odd = {task: {"grey"} for task in range(1, 121, 2)}
            rig.settle(Wake.EVERYTHING)
        elif step == "answer":
            rig.agree(sample, tagged.answer)
        else:
            try:
                rig.run("accept", 1, "--yes", "--precision", 0.8)
            except RselError as error:
                assert (seed % 3, "nothing can be accepted" in str(error)) == (0, True)
        if rng.random() < 0.5:
            rig.restart()
    rig.settle(Wake.EVERYTHING)
    for task, line in rig.export().items():
        assert line["unknown"] == "grey" or set(line["label"].split(";")) - {"(none)"} == tagged.truth(task)


def test_a_taxonomy_becomes_tags_once_people_tick_several(rig):
    tagged = TagRig(rig, 40, config(TAGS).replace("Choices", "Taxonomy"))
    for tasks, n_labelled in (([1, 2, 4, 3], 3), ([5, 6, 7], 7)):
        for task in tasks:
            paths = [[tag] for tag in tags_of(task)]
            rig.studio.annotate(task, result=[result("x")[0] | {"type": "taxonomy", "value": {"taxonomy": paths}}])
        assert rig.settle(Wake.CHANGES).n_labelled == n_labelled
    assert tagged.exported() == {task: tags_of(task) for task in range(1, 8)}
