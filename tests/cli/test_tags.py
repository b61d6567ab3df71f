import csv
import io

import pytest
from typer.testing import CliRunner

from rsel_backend.cli.main import app
from rsel_backend.encoders import embedding
from rsel_backend.errors import InputError
from rsel_backend.labels.tags import TagSet
from rsel_backend.text import unguard
from tests.support.data import PixelEncoder
from tests.support.models import InProcess, know_colours
from tests.support.tagged import TAGS, striped, tags_of

KNOWN = range(24)
TABLES = {
    "joined": ["path,label", *(f"{n}.png,{';'.join(tags_of(n)) or '(none)'}" for n in KNOWN)],
    "joined, with semicolons": ["Path;Tags", *(f'{n}.png;"{"; ".join(tags_of(n)) or "(None)"}"' for n in KNOWN)],
    "long": ["path,tag", *(f"{n}.png,{tag}" for n in KNOWN for tag in tags_of(n) or ["(none)"])],
    "long, with values": ["path,tag,value", *(f"{n}.png,{tag},{tag in tags_of(n)}" for n in KNOWN for tag in TAGS)],
    "wide, with remarks": [
        "path,red,green,blue,Remarks",
        *(",".join([f"{n}.png", *(f"{tag in tags_of(n):.0E}" for tag in TAGS), "seen" * (n % 2)]) for n in KNOWN),
    ],
    "wide": [
        "A title",
        "path\tred\tgreen\tblue",
        *("\t".join([f"{n}.png", *(str(int(tag in tags_of(n))) for tag in TAGS)]) for n in KNOWN),
        "30.png\t\t\t",
    ],
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "Encoder", PixelEncoder)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pool").mkdir()
    for number in range(64):
        (tmp_path / f"pool/{number}.png").write_bytes(striped(number))

    def run(command, lines, *arguments):
        (tmp_path / "labels.csv").write_text("\n".join(lines))
        labels = ["--labels", "labels.csv"] * bool(lines)
        done = CliRunner().invoke(app, [command, "pool", "--kind", "tags", *labels, *arguments], catch_exceptions=False)
        run.printed = done.stdout
        return list(csv.DictReader(io.StringIO(done.stdout)))

    return run


def by_number(lines):
    return {int(each["path"].removesuffix(".png")): TagSet.from_text(unguard(each["label"])).ticked for each in lines}


@pytest.mark.parametrize("lines", TABLES.values(), ids=TABLES)
def test_every_layout_gives_the_same(run, lines):
    found = run("prelabel", lines)
    assert by_number(found) == {number: tags_of(number) for number in range(64)}
    assert by_number(each for each in found if each["origin"] == "person").keys() == set(KNOWN)


@pytest.mark.parametrize("name", ["salt;pepper", "=1+1", "(none)", "?", "a\\"])
def test_an_awkward_name_survives_a_round_trip(run, name):
    first = run("prelabel", [line.replace("red", name) for line in TABLES["wide"]])
    assert by_number(first)[33] == {name}
    assert run("prelabel", run.printed.splitlines()) == first


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["path,label", "1.png,red;(none)"], r"line 2: .* and \(none\) too"),
        (["path,red", "1.png,1", "2.png,a little"], "line 3: the column 'red' holds 'a little'"),
        (["path,colour,shape", "1.png,red,round"], "call it label if it lists the tags"),
        (["path,label", "1.png,red", '3.png,"red, green"'], "line 3: .* could be one tag or several"),
        (["path,label", "3.png,red,green"], "Put ; between tags"),
        (["path,tag,label", "1.png,a,b"], "either could hold the tags"),
        (["path,red,red", "1.png,1,0"], "two columns for the tag 'red'"),
        (["number,label", "1.png,red"], "needs a header row"),
    ],
)
def test_what_is_ambiguous_is_named(run, lines, message):
    with pytest.raises(InputError, match=message):
        run("prelabel", lines)


def test_a_name_can_hold_a_comma(run):
    assert by_number(run("prelabel", ["path,label", "1.png,bird", '2.png,"bird, wild;"']))[2] == {"bird, wild"}


@pytest.mark.parametrize("selector", ["joint", "ipm"])
def test_select_passes_over_what_is_labelled(run, selector):
    assert len(run("select", [], "--budget", "8", "--selector", selector)) == 8
    picks = run("select", TABLES["joined"], "--budget", "8", "--selector", selector)
    assert len({each["path"] for each in picks} - {f"{number}.png" for number in KNOWN}) == 8


def test_names_alone_prelabel(run, monkeypatch):
    know_colours(monkeypatch)
    monkeypatch.setattr("rsel_backend.cli.folder_campaign.WorkerProcess", InProcess)
    monkeypatch.setenv("RSEL_VIEW_IMAGES", "100")
    found = by_number(run("prelabel", [], "--classes", "red,green,blue"))
    assert [found[number] for number in (1, 2, 4)] == [{"red"}, {"green"}, {"blue"}]


def test_reduce_keeps_every_tag_and_images_with_none_and_refuses_folders(run):
    lines = run("reduce", TABLES["joined"], "--per-class", "2")
    kept = by_number(lines)
    assert (len(kept), kept) == (len(lines), {number: tags_of(number) for number in kept})
    assert min(sum(tag in (own or ["none"]) for own in kept.values()) for tag in [*TAGS, "none"]) >= 2
    with pytest.raises(InputError, match="no class folder"):
        run("reduce", TABLES["joined"], "--per-class", "2", "--output", "small")


def test_simulate_scores_f1(run, tmp_path):
    lines = ["path,label", *(f"{n}.png,{';'.join(tags_of(n)) or '(none)'}" for n in range(64))]
    run("simulate", lines, "--batch-size", "8", "--rounds", "3", "--seeds", "1", "--output", "curve")
    points = list(csv.DictReader((tmp_path / "curve.csv").read_text().splitlines()))
    assert ("F1" in run.printed, "3 tags" in run.printed) == (True, True)
    assert max(float(each["accuracy"]) for each in points) > 0.95
