"""Fields of the tasks: where they come from, and how they filter, order, score and divide a project."""

import csv
import json

import pytest

from rsel_backend.errors import InputError
from rsel_backend.service.actions.fields import field_names, grouped, matching
from rsel_backend.service.loop.sync import Wake
from rsel_backend.studio.tasks import Task, fields_of
from tests.support.boxed import boxes_config, boxes_result
from tests.support.folder_studio import serve_folder
from tests.support.releases import next_release
from tests.support.rig import AS_REVIEWER
from tests.support.slices import describe, with_lines

TASKS = {
    1: Task("s3://mill/day/a/1.jpg", False, fields={"Line": "North 1", "heat": 7, "crew": ["x", "y"], "a<b": True}),
    2: Task("s3://mill/day/2.jpg", False, fields={"line": "north1", "heat": "10.0", "on": "2026-03-01 10:00"}),
    3: Task("s3://mill/daylight/3.jpg", False, fields={"line": "South", "heat": "hot", "on": "2026-11-02"}),
    4: Task("s3://mill/night/4.jpg", False, fields={"heat": "8,5", "on": "n/a"}),
}


@pytest.mark.parametrize(
    ("where", "tasks"),
    [
        (["LINE = north 1"], {1, 2}),
        (["line=north1", "line=south"], {1, 2, 3}),
        (["line=north1", "heat=010"], {2}),
        (["line!=south", "line!="], {1, 2}),
        (["line="], {4}),
        (["heat>7"], {2, 4}),
        (["heat>=9,5"], {2}),
        (["heat>=-1.5", "heat<10"], {1, 4}),
        (["on<=2026-03-01"], {2}),
        (["on>2026-03"], {3}),
        (["on>=2026"], {2, 3}),
        (["crew=y"], {1}),
        (["a<b=true"], {1}),
        (["folder=mill/day/"], {1, 2}),
    ],
)
def test_conditions(where, tasks):
    assert matching(TASKS, where) == tasks


def test_fields_and_values_are_listed_in_one_spelling():
    assert field_names(TASKS) == ["a<b", "crew", "folder", "heat", "Line", "on"]
    assert grouped(TASKS, "line") == {"North 1": [1, 2], "South": [3], "": [4]}
    unclear = [(each, "is unclear") for each in ("heat>1,200", "heat>1.200,5", "on<03.04.2026", "on<3 Apr 2026")]
    for where, message in [("line", "FIELD=VALUE"), ("lane=A", "give one of a<b, crew"), *unclear]:
        with pytest.raises(InputError, match=message):
            matching(TASKS, [where])


def test_an_image_and_our_own_keys_are_no_metadata():
    image = "/data/local-files/?d=0123456789ab/images/a%20b.png"
    data = {"image": image, "path": "a b.png", "mask": "data:image/png;base64,AAAA", "note": " ", "x": None, "heat": 0}
    assert fields_of(data, image) == {"heat": 0}


def test_a_table_beside_the_images_reaches_new_and_old_tasks(rig, tmp_path):
    def fields():
        own = (each["data"] for each in rig.studio.tasks.values())
        return {data["path"]: {key: data[key] for key in data.keys() - {"path", "image"}} for data in own}

    folder = serve_folder(rig, tmp_path / "photos", 8)
    (folder / "metadata.csv").write_text("path,line,image\nred 0.tif,A,17\ngreen 1.png,B,\n")
    rig.follow()
    assert (fields()["a/red 0.tif"], fields()["a/green 1.png"]) == ({"line": "A", "image_2": "17"}, {"line": "B"})

    (folder / "metadata.csv").write_text("path,Line\nred 0.tif,\ngreen 1.png,C\n")
    (folder / "a/green 1.png").rename(folder / "b/green 1.png")
    rig.follow()
    assert (fields()["a/red 0.tif"], fields()["b/green 1.png"]) == ({"image_2": "17"}, {"Line": "C"})

    (folder / "metadata.csv").write_text('path,"Line\n')
    before = fields()
    assert rig.follow().n_embedded == 8 and fields() == before


def test_exports_have_the_fields_and_can_be_sliced(rig, tmp_path):
    describe(rig, lambda task: {"line": "AB"[task > 10], "label": "=1+1", "heat": task})
    next_release(rig)
    describe(rig, lambda task: {"line": "C"})
    whole, part = rig.export("--release", 1), rig.export("--release", 1, "--where", "line=a", "--where", "heat>4")
    assert part == {task: whole[task] for task in range(5, 11)}
    assert list(part[5].items())[-3:] == [("metadata.heat", "5"), ("metadata.label", "'=1+1"), ("metadata.line", "A")]
    assert (rig.certificate["origins"], rig.certificate["slice"]["n_labels_in_all"]) == ({"person": 6}, 40)
    assert "more than its share" in rig.said

    split = {task: line["split"] for task, line in rig.export("--split", "50,25,25").items() if task > 30}
    assert {
        task: line["split"] for task, line in rig.export("--split", "50,25,25", "--where", "heat>30").items()
    } == split
    assert rig.run("import", 1, rig.folder / "out.csv", "--as", "trusted").stdout.count("keep the same label") == 1
    rig.run("export", 1, "-o", file := tmp_path / "out.jsonl", "--where", "heat=3")
    assert json.loads(file.read_text())["metadata"] == {"line": "C", "label": "=1+1", "heat": 3}
    with pytest.raises(InputError, match="The values of line are C"):
        rig.export("--where", "heat=3", "--where", "line=A")


def test_an_export_has_one_column_for_each_field_that_is_wanted(rig):
    describe(rig, lambda task: {"Line" if task == 1 else "line": task, "operator": "someone"})
    rig.label([1, 2])

    def metadata(*flags):
        return [{key: line[key] for key in line if "metadata" in key} for line in rig.export(*flags).values()]

    assert metadata("--fields", "LINE") == [{"metadata.Line": "1"}, {"metadata.Line": "2"}]
    assert metadata("--fields", "", "--where", "line=2") == [{}]


def test_a_layout_with_no_room_for_fields_gets_a_table_beside_it(rig, tmp_path):
    rig.studio.project["label_config"] = boxes_config(["red"])
    for task in (1, 2):
        rig.studio.annotate(task, result=boxes_result([("red", 0.1, 0.1, 0.4, 0.4)]))
        rig.studio.tasks[task]["data"]["line"] = task
    rig.run("export", 1, "-o", tmp_path / "set", "--format", "yolo")
    with (tmp_path / "set/metadata.csv").open() as lines:
        rows = list(csv.DictReader(lines))
    assert [row["metadata.line"] for row in rows] == ["1", "2"]
    assert all((tmp_path / "set" / row["path"]).is_file() for row in rows)


@pytest.mark.parametrize("selector", ["joint", "paper", "ipm"])
def test_a_slice_is_picked_first_until_it_is_used_up(rig, selector):
    describe(rig, lambda task: {"line": "AB"[task > 6]})
    rig.set_options(selector=selector)
    assert "6 tasks now" in rig.run("slices", 1, "--first", "line=A").stdout
    first = rig.settle().batch
    assert max(first) <= 6
    rig.restart()
    second = rig.label(first).batch
    assert (set(first + second[:2]), len(second)) == (set(range(1, 7)), 4)
    rig.run("slices", 1, "--no-first")
    assert json.loads(rig.run("slices", 1, "--json").stdout)["first"] == []


def test_a_slice_where_people_find_errors_is_pointed_out(started):
    rig = with_lines(started)
    (field,) = json.loads(rig.run("slices", 1, "--json").stdout)["fields"]
    assert field == rig.get("slices")["fields"][0]
    bad, good = field["slices"]
    assert [(each["value"], each["is_weak"]) for each in (bad, good)] == [("B", True), ("A", False)]
    assert bad["checked"]["value"] < 0.8 < good["checked"]["value"]
    assert "worse than the rest" in rig.run("slices", 1, "--by", "LINE").stdout


def test_the_dashboard_and_the_sheets_keep_to_a_slice(started):
    rig, where = started, "?where=heat>150"
    describe(rig, lambda task: {"heat": task})
    summary = rig.get(f"summary{where}")
    assert (summary["n_tasks"], summary["slice"]["n_tasks"], sum(summary["slice"]["totals"].values())) == (200, 50, 50)
    assert (found := rig.get(f"map{where}"))["n_all"] == 50 and min(found["tasks"]) == 151
    assert min(each["task"] for each in rig.post("sheets", reader="tab", where=["heat>150"])["tiles"]) > 150
    assert rig.get(f"slices{where}")["chosen"]["n_tasks"] == 50
    assert "give one of heat" in rig.http().get("summary?where=line=A").json()["detail"]


@pytest.mark.slow
def test_a_promise_in_each_slice_outlasts_a_restart_and_takes_in_a_new_slice(started):
    rig, flags = started, ("--accuracy", 0.8, "--each", "Line", "--critical", "RED", "--recall", 0.6, *AS_REVIEWER)
    describe(rig, lambda task: {"line": "AB"[task > 100]})
    rig.set_options(batch_size=10)
    assert "in each slice by line" in rig.run("finish", 1, *flags, "--every", 50).stdout
    rig.work(until=lambda status: bool(rig.audits()), size=10)
    rig.restart()
    proof, accepted = rig.work(size=10).coverage.proof, rig.accepted()
    assert proof.holds and len(accepted) > 30
    assert "in each slice by line. The recall of red in each slice is at least 60%." in str(proof)
    scope = {"field": "line", "critical": ["red"], "recall": 0.6, "by_f1": False}
    assert rig.certificate["certificates"][0]["whole_set"]["scope"] == rig.get("releases")["goal"]["scope"] == scope

    rig.studio.add_tasks(50)
    describe(rig, lambda task: {"LINE": "C"} if task > 200 else {})
    assert rig.work(size=10).coverage.proof.n_labels == 250
    assert rig.accepted().items() >= accepted.items() and rig.certificate["overall_risk"] == pytest.approx(0.05)

    rig.studio.tasks[min(accepted)]["data"]["line"] = "C"
    assert f"since the line of 1 task (#{min(accepted)}) has changed" in str(rig.settle(Wake.EVERYTHING).coverage.proof)
    assert "takes back" not in rig.run("finish", 1, "--accuracy", 0.8).stdout
    assert rig.work(size=10).coverage.proof.holds and len(rig.accepted()) > len(accepted)
    rig.export("--where", "line=C")
    assert "proven in each slice by line" in rig.said
    assert "takes back" in rig.run("finish", 1, "--accuracy", 0.8, "--critical", "").stdout


@pytest.mark.slow
def test_the_standing_mode_starts_no_plan_for_too_many_slices_and_says_why(rig):
    describe(rig, lambda task: {"line": "A"})
    rig.label(list(rig.studio.tasks))
    rig.run("finish", 1, "--accuracy", 0.8, "--each", "line", "--every", 50, *AS_REVIEWER)
    assert rig.settle(Wake.EVERYTHING).coverage.is_whole
    rig.studio.add_tasks(100)
    status = describe(rig, lambda task: {"line": task} if task > 40 else {})
    assert status.plan is None and "cannot start, since there are 101 slices by line" in status.standing
    status = describe(rig, lambda task: {"line": "B"} if task > 40 else {})
    assert status.plan and "cannot start" not in status.standing


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--each", "line"], "no task has the field 'line', or any other"),
        (["--critical", "pink"], "no class 'pink'"),
        (["--recall", 0.9], "give --critical too"),
        (["--critical", "red", "--each-class"], "cannot be joined"),
    ],
)
def test_a_scope_that_makes_no_sense_starts_nothing(rig, flags, message):
    rig.settle()
    with pytest.raises(InputError, match=message):
        rig.run("finish", 1, *flags)
    assert rig.settle().plan is None
