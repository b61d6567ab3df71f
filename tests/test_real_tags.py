"""Tags in a real Label Studio, and in its editor."""

import csv
import json
import re
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect

from rsel_backend.errors import InputError
from rsel_backend.kinds.registry import left_alone, read_kind
from rsel_backend.studio.marked import MarkedLabels
from tests.support.browser import needs_chromium, open_editor, submit
from tests.support.data import photo_crops
from tests.support.processes import backend, project_status, rsel, wait_for, wait_for_round
from tests.support.real_forms import answers, mirrored, prelabelled
from tests.support.real_studio import result, tags_config, true_class

pytestmark = pytest.mark.studio

ROOT = Path(__file__).parents[1]
TAGS = {"pagoda": ["pagoda", "China"], "lake": ["China", "water;wet"], "flower": []}
MIXED = (ROOT / "label_studio_config/class-tags-rating.xml").read_text().replace("$image", "$photo")
TAXONOMY = """<View><Image name="shot" value="$photo"/><Taxonomy name="scene" toName="shot" maxUsages="3">
<Choice value="animal"><Choice value="cat"/><Choice value="dog"/></Choice><Choice value="plant"/></Taxonomy></View>"""


@pytest.mark.slow
@needs_chromium
def test_two_rounds_an_audit_and_an_export(studio, served, page, monkeypatch, tmp_path):
    arguments, url = served
    monkeypatch.setenv("RSEL_BATCH_SIZE", "9")
    project = studio.create_project(tags_config(["pagoda", "China", "water;wet"]))
    studio.upload(project, {f"{number}.{name}.jpg": data for number, (name, data) in enumerate(photo_crops(90))})

    def label(count):
        for _ in range(count):
            studio.submit_result(task := studio.next_task(project), result(*TAGS[true_class(task)]))
            yield task

    with backend(*arguments):
        rsel("connect", project, "--backend-url", url, "--no-merge-copies")
        for number in (1, 2):
            picks = wait_for_round(project, number)["batch"]
            assert [task["id"] for task in label(9)] == picks
        wait_for_round(project, 3)
        assert "scene has 3 tags" in rsel("doctor", project, check=False).stdout
        open_editor(studio, page, project)
        wanted = TAGS[true_class({"data": page.evaluate("() => Htx.task.dataObj")})]
        for tag in ("pagoda", "China", "water;wet"):
            expect(page.locator(f'input[name="{tag}"]')).to_be_checked(checked=tag in wanted)
        submit(page)
        page.goto("about:blank")
        wait_for(lambda: project_status(project)["n_labelled"] == 19)

        rsel("audit", project, "--size", 26, *studio.as_reviewer)
        list(label(27))  # the editor had locked one more
        assert "whole set of tags" in rsel("accept", project, "--precision", 0.7, "--yes").stdout
        wait_for(lambda: project_status(project)["n_accepted"] == 44)

    rsel("export", project, "-o", tmp_path / "out.jsonl")
    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [each["tags"] for each in lines] == [sorted(TAGS[each["image"].split(".")[-2]]) for each in lines]
    rsel("export", project, "-o", tmp_path / "out.csv")
    cells = [each["label"] for each in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())]
    assert (len(cells), set(cells)) == (90, {"China;pagoda", "China;water\\;wet", "(none)"})
    assert "fits in no class folder" in rsel("export", project, "-o", tmp_path / "out", check=False).stderr
    assert "Removed 44" in rsel("accept", project, "--undo", "--yes").stdout


@pytest.mark.slow
@needs_chromium
def test_the_editor_shows_several_controls_and_drops_a_hidden_one(studio, page):
    project = prelabelled(studio, MIXED, "place: outdoors;weather: snow;weather: rain;quality: 2", 1)
    open_editor(studio, page, project)
    for name in ("outdoors", "snow", "rain"):
        expect(page.locator(f'input[name="{name}"]')).to_be_checked()
    page.locator('input[name="indoors"]').click()
    expect(page.locator('input[name="snow"]')).to_be_hidden()
    submit(page)
    assert answers(studio, project, MIXED) == ["place: indoors;quality: 2"]


@pytest.mark.slow
@needs_chromium
@pytest.mark.parametrize(
    ("xml", "label"),
    [(TAXONOMY, "animal > cat;plant"), (TAXONOMY, "(none)"), (tags_config("ab"), "(none)")],
    ids=["paths", "no path", "no choice"],
)
def test_a_prelabel_that_is_submitted_untouched_comes_back(studio, page, xml, label):
    open_editor(studio, page, project := prelabelled(studio, xml, label, 1))
    submit(page)
    assert answers(studio, project, xml) == [label]


@pytest.mark.parametrize(
    ("xml", "label"),
    [(MIXED, "place: outdoors;quality: 3;weather: rain"), (TAXONOMY, "(none)"), (tags_config("ab"), "(none)")],
    ids=["several controls", "no path", "no choice"],
)
def test_an_accepted_label_is_known_as_ours(studio, xml, label):
    kind, project = read_kind(xml), prelabelled(studio, xml, label, 1)
    (task,) = studio.tasks(project)
    MarkedLabels(studio.client, project, kind.form).write(
        {task: kind.form.answer.from_text(label)}, "rsel-accepted-1", again=False
    )
    found = mirrored(studio, project, xml)[task]
    assert (found.votes, found.accepted.text) == ((), label)


def test_the_docs_say_which_templates_are_served_and_each_other_one_gets_a_reason():
    import label_studio

    folder = Path(label_studio.__file__).with_name("annotation_templates")
    page = (ROOT / "docs/reference/label-studio.md").read_text()
    section = page.split("### Label Studio's templates")[1].split("\n#")[0]
    rows = [line.split("|")[1:3] for line in section.splitlines() if "|" in line]
    said, found = {title.strip(): verdict.strip() for title, verdict in rows[2:]}, {}
    for file in [*folder.glob("computer-vision/*/config.yml"), *folder.glob("videos/*/config.yml")]:
        template = yaml.safe_load(file.read_text())
        try:
            reasons = left_alone(template["config"], read_kind(template["config"]))
            found[template["title"]] = "In part" if reasons else "Yes"
        except InputError as error:
            reasons, found[template["title"]] = [str(error)], "No"
        assert all(re.search("since it|labels |--kind boxes|lists no classes", each) for each in reasons)
    assert said == found
