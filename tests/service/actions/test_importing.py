"""Labels from elsewhere: trusted ones, suggestions, and taking either back."""

import copy
import json
from itertools import starmap

import pytest

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Item, Size
from rsel_backend.formats.objects.writing import LAYOUTS
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.state.records import SuggestionAccuracy
from tests.support.boxed import boxes_config, boxes_result, scattered
from tests.support.browser import MARKUP
from tests.support.data import COLOURS
from tests.support.real_studio import result
from tests.support.rig import AS_REVIEWER
from tests.support.tagged import TagRig, tags_of

FLIPPED = set(range(5, 201, 10))


def table(rig, labels):
    (file := rig.folder / "given.csv").write_text(
        "path,label\n" + "".join(f"{n}.png,{each}\n" for n, each in labels.items())
    )
    return file


def bring(rig, source, trust="trusted", *flags):
    done = rig.run("import", 1, source, "--as", trust, "--yes", *flags)
    rig.settle(Wake.CHANGES)
    return done.stdout + done.stderr


def labels(rig, *flags):
    return {task: (line["label"], line["origin"]) for task, line in rig.export(*flags).items()}


def bought(rig):
    rig.studio.add_tasks(160)
    rig.settle()
    return {task: list(COLOURS)[(task + (task in FLIPPED)) % 4] for task in rig.studio.tasks}


def test_trusted_labels_are_shown_first_added_once_and_taken_back(rig):
    studio = rig.studio
    rig.label([1, 2])
    studio.draft(3)
    given = table(rig, {1: studio.truth(1), 2: "red", 3: "red", 4: "RED", 5: "green", 6: MARKUP, 7: "grey", 999: "red"})
    before = copy.deepcopy((studio.tasks, studio.project))
    said = bring(rig, given, "trusted", "--dry-run")
    for words in "4 tasks will get an annotation", "1 task will keep an annotation that says otherwise", "999.png":
        assert words in said
    assert rig.run("import", 1, given, "--as", "trusted", answer="n\n").exit_code == 1
    assert (studio.tasks, studio.project) == before

    bring(rig, given)
    imported = {4: "red", 5: "green", 6: MARKUP, 7: "grey"}
    people = {task: (studio.truth(task), "person") for task in (1, 2)}
    assert labels(rig) == people | {task: (each, "imported") for task, each in imported.items()}
    assert rig.settle().n_labelled == 6 and "nothing to add" in bring(rig, given)

    studio.edit(4, "blue")
    studio.annotate(5, "grey")
    assert labels(rig) | people == labels(rig) | {4: ("blue", "person"), 5: ("grey", "person")}
    rig.run("import", 1, "--undo", "--yes")
    assert (
        labels(rig) == people | {4: ("blue", "person"), 5: ("grey", "person")}
        and len(studio.tasks[5]["annotations"]) == 1
    )
    assert "nothing to take back" in rig.run("import", 1, "--undo").stdout


def test_whoever_gets_there_first_keeps_their_annotation(rig, monkeypatch):
    def meanwhile(*_):
        rig.studio.annotate(1, "grey")
        rig.studio.draft(2)

    monkeypatch.setattr("rsel_backend.cli.importing.confirm", meanwhile)
    assert "Imported 1 label." in bring(rig, table(rig, dict.fromkeys([1, 2, 3], "red")))
    assert labels(rig) == {1: ("grey", "person"), 3: ("red", "imported")}


def test_an_import_is_no_evidence_for_an_audit(started):
    rig = started
    sample = rig.audit(40)
    assert "40 tasks will be left" in bring(
        rig, table(rig, {task: rig.studio.truth(task) for task in rig.studio.tasks})
    )
    assert set(rig.studio.stream()) == set(sample)


@pytest.mark.slow
def test_suggestions_are_corrected_likeliest_first_until_the_set_is_proven(rig):
    given = bought(rig)
    bring(rig, file := table(rig, given), "suggestions", "--accuracy", 0.95)
    assert not any(each["annotations"] for each in rig.studio.tasks.values()) and "nothing to add" in bring(
        rig, file, "suggestions"
    )
    assert (
        rig.settle().suggestions.expected == pytest.approx(0.9, abs=0.04)
        and "guesses" in rig.get("summary")["suggestions"]
    )
    rig.restart()
    rig.run("finish", 1, *AS_REVIEWER)
    status = rig.work()
    low, high = status.suggestions.proven
    assert status.proven == 0.95 and status.n_labelled < 110 and low <= 0.9 <= high < low + 0.11
    lines = rig.export()
    assert {task: line["label"] for task, line in lines.items()} == {task: rig.studio.truth(task) for task in given}
    assert {task: line["suggestion"] for task, line in lines.items()} == given
    assert rig.certificate["suggestions"]["proven"] == [low, high] and "With 95% confidence" in rig.run("status").stdout
    first = rig.get("summary")["rounds"][0]
    assert first["n_labels"] == 0 and first["picks"]["value"] < 1 and "The proof covers" not in rig.run("status").stdout
    rig.studio.add_tasks(7)
    rig.settle(after=600)
    assert f"The proof covers {len(given)} of the {len(given) + 7} tasks" in rig.run("status").stdout
    for task in list(given)[:7]:
        rig.studio.delete_task(task)
    assert rig.settle(after=600).n_unproven == 7


@pytest.mark.slow
def test_suggestions_that_are_all_wrong_alike_are_not_proven_right(rig):
    given = {task: list(COLOURS)[(task + 1) % 4] for task in bought(rig)}
    bring(rig, table(rig, given), "suggestions", "--accuracy", 0.9)
    rig.run("finish", 1, "--accuracy", 0.9, *AS_REVIEWER)
    status = rig.work(size=20)
    assert status.suggestions.proven[0] == 0 and status.suggestions.proven[1] <= 0.1
    assert sum(line["label"] == rig.studio.truth(task) for task, line in rig.export().items()) >= 180


def test_suggestions_prelabel_the_rest_and_go_with_their_image_or_an_undo(rig):
    bring(rig, table(rig, {task: rig.studio.truth(task) for task in range(1, 25)}), "suggestions")
    assert rig.studio.prelabels() == {task: rig.studio.truth(task) for task in rig.studio.tasks}
    rig.studio.replace_image(1)
    assert rig.settle(Wake.CHANGES).suggestions.n == 23
    rig.run("import", 1, "--undo", "--yes")
    assert rig.settle().suggestions is None and not rig.studio.prelabels()


def test_class_folders_are_matched_by_content(rig, tmp_path):
    for task in range(1, 13):
        (folder := tmp_path / "sorted" / rig.studio.truth(task)).mkdir(parents=True, exist_ok=True)
        (folder / f"{task // 4 + 20}.png").write_bytes(rig.studio.files[f"/data/upload/1/{task}.png"])
    bring(rig, tmp_path / "sorted")
    assert labels(rig) == {task: (rig.studio.truth(task), "imported") for task in range(1, 13)}


def test_another_projects_export(rig, tmp_path):
    def task(number, *annotations):
        return {"data": {"img": f"/data/upload/9/0a1b2c3d-{number}.png"}, "annotations": list(annotations)}

    def said(label, **fields):
        return {"result": [item | {"from_name": "other"} for item in result(label)], "lead_time": 1} | fields

    tasks = [task(1, said("red"), said("blue"), said("red")), task(2, said("red"), said("blue")), task(3)]
    tasks += [task(4, said("red", was_cancelled=True)), task(5, said("pink")), task(77, said("red"))]
    (file := tmp_path / "export.json").write_text(json.dumps(tasks), encoding="utf-8-sig")
    assert "1 image with annotators evenly split" in bring(rig, file)
    assert labels(rig) == {1: ("red", "imported"), 5: ("pink", "imported")}
    for text, message in ('[{"annotation_id": 1}]', "JSON-MIN"), ('[{"data": {}, "annotations": 3}]', "no list"):
        file.write_text(text)
        with pytest.raises(InputError, match=message):
            bring(rig, file)


def test_tags_keep_what_they_leave_unknown_and_odd_ones_are_asked_about_first(rig):
    TagRig(rig)
    given = {task: ";".join(sorted(tags_of(task))) or "(none)" for task in rig.studio.tasks}
    odd = {task: given[task + 1] for task in (9, 20)}
    bring(rig, table(rig, given | odd), "suggestions")
    assert set(rig.settle().batch[:2]) == odd.keys()
    bring(rig, table(rig, {1: "red;?blue", 8: "(none)"}))
    lines = rig.export()
    found = [(lines[task]["label"], lines[task]["unknown"]) for task in (1, 8)]
    assert found == [("red", "blue;green"), ("(none)", "green")]


@pytest.mark.parametrize("form", ["coco", "yolo", "yolo with no names", "export"])
@pytest.mark.parametrize("trust", ["trusted", "suggestions"])
def test_boxes(rig, tmp_path, form, trust):
    rig.studio.project["label_config"] = boxes_config(["red", "green"] if "no names" in form else ["red"])
    truth = {task: Objects.of(starmap(boxed, scattered(task))) for task in range(1, 13)}
    items = [Item(task, f"{task}.png", Size(4, 4), each, "person", 1) for task, each in truth.items()]
    if form == "export":
        results = (
            [each | {"from_name": "x" + each["from_name"]} for each in boxes_result(scattered(n), pair=True)]
            for n in truth
        )
        tasks = [
            {"data": {"a": f"{n}.png"}, "annotations": [{"result": own}]} for n, own in zip(truth, results, strict=True)
        ]
        (source := tmp_path / "export.json").write_text(json.dumps(tasks))
    else:
        for name, data in LAYOUTS[form.split()[0]].files(items, ["red", "green"]).items():
            if "no names" in form and not name.startswith("labels/"):
                continue
            (file := (source := tmp_path / form) / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
    bring(rig, source, trust)
    origin = "imported" if trust == "trusted" else "pre-label"
    assert labels(rig, "--prelabels") == {task: (each.text, origin) for task, each in truth.items()}


def test_what_is_refused(rig):
    with pytest.raises(InputError, match="--as trusted"):
        rig.run("import", 1, table(rig, {1: "red"}))
    with pytest.raises(InputError, match="only other images"):
        bring(rig, table(rig, {999: "red"}))
    with pytest.raises(InputError, match="cannot show the class"):
        bring(rig, table(rig, {1: "red", 2: "$price"}))
    assert not rig.studio.tasks[1]["annotations"]


def test_a_guess_about_suggestions_comes_with_what_is_known():
    said = str(SuggestionAccuracy(n=200, n_checked=40, n_wrong=5, n_replaced=0, expected=0.9))
    assert "guesses that 90% of the 200" in said and "only that 17% to 98% were right" in said
