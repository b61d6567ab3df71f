import csv
import json

import pytest

from rsel_backend.errors import InputError
from rsel_backend.service.loop.sync import Wake
from tests.support.data import COLOURS


@pytest.fixture
def accepted(started):
    started.agree(started.audit(80))
    started.run("accept", 1, "--yes")
    started.settle()
    return started


@pytest.mark.parametrize("how", ["--write", "--no-write"])
def test_a_label_does_not_follow_a_replaced_image(started, how):
    rig = started
    rig.agree(rig.audit(80))
    rig.run("accept", 1, "--yes", how)
    task = min(before := rig.accepted())

    rig.studio.replace_image(task)

    assert rig.accepted().keys() == before.keys() - {task}
    assert "dropped 1 accepted label, whose task's image was replaced" in rig.said
    assert (rig.certificate["n_accepted_dropped"], rig.certificate["certificates"][0]["n_exported"]) == (1, 115)
    status = rig.settle(Wake.CHANGES)
    assert (status.n_accepted, [n for reason, n in status.left_out.items() if "replaced" in reason]) == (115, [1])
    assert rig.get(f"tasks/{task}")["origin"] != "accepted"
    assert "Dropped 1 accepted label" in rig.run("accept", 1, "--yes").stdout
    assert (rig.studio.tasks[task]["annotations"], rig.settle(Wake.EVERYTHING, after=31).n_prelabelled) == ([], 1)


def test_a_class_that_is_gone_is_named_and_a_rename_is_carried_over(accepted):
    rig = accepted
    before = rig.export()
    n_accepted, n_people = (
        sum((line["label"], line["origin"]) == ("red", origin) for line in before.values())
        for origin in ("accepted", "person")
    )
    rig.studio.set_classes(["a=b", *list(COLOURS)[1:]])

    assert len(rig.export()) == 200 - n_people
    assert f"'red': {n_accepted} labels exported under that name, and {n_people} labels by people left out" in rig.said
    assert rig.certificate["unlisted_classes"] == {"red": n_accepted}

    after = rig.export("--rename", "red=a=b")
    assert after == {task: line | {"label": line["label"].replace("red", "a=b")} for task, line in before.items()}
    assert ("Warning" in rig.said, rig.certificate["renamed_classes"]) == (False, {"red": "a=b"})
    assert rig.certificate["certificates"][0]["n_exported"] == 116
    for wrong in ("green=blue", "red=pink", "red"):
        with pytest.raises(InputError, match=r"cannot rename .* does not list \(red\)"):
            rig.export("--rename", wrong)


def test_corrected_audit_answers_are_reported_against_the_certificate(accepted):
    for task in list(accepted.audits()[0].sample)[:3]:
        accepted.studio.edit(task, accepted.studio.truth(task + 1))
        for person in (3, 4):  # An edit is not a look, so it takes two more to settle the correction.
            accepted.studio.annotate(task, accepted.studio.truth(task + 1), completed_by=person, updated_by=person)
    accepted.export()
    assert "3 more wrong pre-labels in audit 1" in accepted.said
    assert accepted.certificate["certificates"][0]["n_overturned"] == 3


def test_an_export_that_is_fed_back_keeps_its_origins_and_trains_only_on_peoples_labels(
    accepted, monkeypatch, tmp_path
):
    monkeypatch.setattr("rsel_backend.encoders.embedding.Encoder", type(accepted.encoder))
    accepted.run("export", 1, "-o", tmp_path / "out")
    labels = tmp_path / "out" / "labels.csv"
    exported = list(csv.DictReader(labels.open()))
    # If these trained the model, it would give their class to the images that have no label.
    kept = [line | {"label": "poison"} if line["origin"] == "accepted" else line for line in exported[20:]]
    with labels.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(kept[0]))
        writer.writeheader()
        writer.writerows(kept)

    def printed(*arguments):
        output = accepted.run(*arguments, tmp_path / "out", "--labels", labels).stdout
        return {line["path"]: line for line in csv.DictReader(output.splitlines())}

    found = printed("prelabel")
    for line in kept:
        assert [found[line["file"]][name] for name in ("label", "origin", "confidence")] == [
            line[name] for name in ("label", "origin", "confidence")
        ]
    assert [found[line["file"]]["label"] for line in exported[:20]] == [line["label"] for line in exported[:20]]
    assert printed("select", "--budget", 99).keys() == {line["file"] for line in exported[:20]}
    assert {path: line["origin"] for path, line in printed("reduce", "--fraction", 1).items()} == {
        line["file"]: line["origin"] for line in kept
    }


def test_awkward_class_names_lose_no_image(started, tmp_path):
    rig, run = started, started.run
    names = ["../x", "=1+1", "CON", "cat", "Cat", "labels.csv", ".hidden", "猫" * 200]
    rig.studio.set_classes(names)
    tasks = [task for task, data in rig.studio.tasks.items() if not data["annotations"]][: len(names)]
    for task, name in zip(tasks, names, strict=True):
        rig.studio.annotate(task, name)

    run("export", 1, "-o", tmp_path / "out")
    run("export", 1, "-o", tmp_path / "out.jsonl")

    rows = list(csv.DictReader((tmp_path / "out" / "labels.csv").open(encoding="utf-8")))
    assert [row["label"] for row in rows] == ["../x", "'=1+1", *names[2:]]
    assert [json.loads(line)["label"] for line in (tmp_path / "out.jsonl").open()] == names
    assert len({row["file"].split("/")[0].casefold() for row in rows}) == len(list(tmp_path.glob("out/*/*.png"))) == 8
    assert all((tmp_path / "out" / row["file"]).read_bytes() == rig.studio.files[row["image"]] for row in rows)
    assert [row["file"].split("/")[0] for row in rows[:5]] == [
        "class .._x",
        "class _1+1",
        "class CON",
        "cat (2)",
        "Cat",
    ]
    with pytest.raises(InputError, match="is in the way"):
        run("export", 1, "-o", tmp_path / "out")
