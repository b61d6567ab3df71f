"""Each class's precision and recall in a finished set, in its certificate, its exports and the dashboard."""

import gzip
import json

import pytest
from playwright.sync_api import expect

from rsel_backend.service.loop.sync import Wake
from tests.support.boxed import boxes_config, boxes_result, see_colours
from tests.support.browser import MARKUP, needs_chromium, served
from tests.support.releases import label_and_finish, next_release
from tests.support.rig import AS_REVIEWER
from tests.support.tagged import TAGS, TagRig, tags_of

EXACT = {"value": 1, "low": 1, "high": 1}


def estimates(rig, *arguments):
    rig.export(*arguments)
    return {each["label"]: each for each in rig.certificate["coverage"]["proof"]["class_estimates"]}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--accuracy", 0.94], ["--accuracy", 0.85, "--each-tag"]])
def test_a_proof_that_found_errors_holds_and_the_tag_that_is_missed_has_the_lowest_recall(rig, flags):
    tagged = TagRig(rig, 600)
    tagged.label(range(1, 33))
    tagged.odd = {task: {"green"} for task in range(33, 601) if task % 7 == 0 and "green" not in tags_of(task)}
    rig.set_options(batch_size=20)
    rig.run("finish", 1, *flags, *AS_REVIEWER)
    status = rig.work(answer=tagged.answer, size=20)
    assert status.n_accepted > 200 and status.coverage.is_whole and rig.audits()[-1].acceptance.n_wrong
    given, found = tagged.exported(), estimates(rig)
    assert "first: green 100% (" in rig.said and "no promise" in rig.said
    assert [tag for tag, each in found.items() if each["recall"]["value"] < 1] == ["green"]
    for tag in TAGS:
        n_given = sum(tag in own for own in given.values())
        recall = n_given / sum(tag in tagged.truth(task) for task in given)
        assert (found[tag]["n_given"], found[tag]["precision"]["value"], recall < 1) == (n_given, 1, tag == "green")
        assert 0.5 < found[tag]["recall"]["low"] <= recall <= found[tag]["recall"]["high"]
    assert estimates(rig, "--release", 1) == found and "no promise" in rig.said
    assert rig.get("summary")["coverage"]["class_estimates"] == list(found.values())


def test_settled_labels_are_right_and_an_older_release_has_no_estimates(rig):
    release = next_release(rig, TagRig(rig, 40).answer)
    assert estimates(rig, "--release", 1) == {
        tag: {"label": tag, "n_given": 20, "precision": EXACT, "recall": EXACT} for tag in TAGS
    }
    (file,) = release.folder.glob("*.gz")
    header, *entries = gzip.decompress(file.read_bytes()).splitlines()
    del (older := json.loads(header))["certificate"]["coverage"]["proof"]["class_estimates"]
    file.write_bytes(gzip.compress(b"\n".join([json.dumps(older).encode(), *entries])))
    assert len(rig.export("--release", 1)) == 40 and "Precision" not in rig.said
    assert rig.certificate["coverage"] == older["certificate"]["coverage"]


@pytest.mark.slow
@needs_chromium
def test_the_dashboard_counts_boxes_and_shows_names_as_text(rig, page, monkeypatch):
    rig.studio.project["label_config"] = boxes_config([MARKUP, "unused"])
    see_colours(monkeypatch)
    boxes = boxes_result([(MARKUP, 0.1, 0.1, 0.4, 0.4), (MARKUP, 0.5, 0.5, 0.9, 0.9)])
    label_and_finish(rig, lambda task: rig.studio.annotate(task, result=boxes))
    rig.settle(Wake.EVERYTHING)
    with served(rig, page) as url:
        page.goto(f"{url}/projects/1")
        cells = [MARKUP, "80", "100% (100 to 100)", "100% (100 to 100)", "unused", "0", "\N{EN DASH}", "\N{EN DASH}"]
        expect(page.locator("#class-estimates tbody tr > *")).to_have_text(cells)
