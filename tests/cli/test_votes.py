"""Files that say who gave each label."""

import csv
import json

import pytest
from typer.testing import CliRunner

from rsel_backend.cli.label_files.matching import FileIndex
from rsel_backend.cli.label_files.sources import read_source
from rsel_backend.cli.main import app
from rsel_backend.cli.train import TrainFlags, _of_folder
from rsel_backend.errors import InputError
from rsel_backend.kinds.registry import kind_named
from rsel_backend.service.settings import load_settings

PATHS = [f"{number}.jpg" for number in range(4)]


@pytest.fixture
def read(tmp_path, capsys):
    def run(text, kind="classes"):
        (file := tmp_path / "votes").write_text(text)
        given = read_source(file, FileIndex(PATHS, lambda _: b"", tmp_path), kind_named(kind))
        run.said, run.given = " ".join(capsys.readouterr().err.split()), given
        return {at: {vote.annotator: vote.answer.text for vote in case.votes} for at, case in given.cases.items()}

    return run


@pytest.mark.parametrize(
    "text",
    [
        "path,label,annotator\n0.jpg,cat,Ann Li\n0.jpg,dog,bo\n1.jpg,dog,Ann Li\n",
        "Week 2\n\nRater ID;Image;Class\nAnn Li ;0.jpg;cat\n;;\n bo;0.jpg;dog\nann  li;1.jpg;dog\nBO;1.jpg;\n",
        "worker\tfile\tlabel\nAnn Li\tC:\\ann\\0.jpg\tcat\nbo\t/home/bo/0.jpg\tdog\nAnn Li\t1.jpg\tdog\n",
        "path,annotator,cat,dog\n0.jpg,Ann Li,1,0\n0.jpg,bo,0,1\n1.jpg,Ann Li,0,1\n",
        "path,labelled_by,breed\n0.jpg,Ann Li,cat\n0.jpg,bo,dog\n0.jpg,bo,dog\n1.jpg,Ann Li,dog\n",
    ],
)
def test_votes_as_people_save_them(read, text):
    assert read(text) == {0: {"Ann Li": "cat", "bo": "dog"}, 1: {"Ann Li": "dog"}}
    assert "Read 3 votes by 2 annotators on 2 images. They disagree on 1." in read.said


@pytest.mark.parametrize(
    "text",
    [
        "path,annotator,tags\n0.jpg,a,cat;dog\n0.jpg,b,cat\n0.jpg,c,(none)\n",
        "path,annotator,tag\n0.jpg,a,cat\n0.jpg,b,cat\n0.jpg,a,dog\n0.jpg,c,(none)\n",
        "path,annotator,blind,cat,dog\n0.jpg,a,1,1,1\n0.jpg,b,0,1,0\n0.jpg,c,0,0,0\n",
        "path,annotator,tag,present\n0.jpg,a,cat,1\n0.jpg,a,dog,1\n0.jpg,b,cat,1\n0.jpg,b,dog,0\n"
        "0.jpg,c,cat,0\n0.jpg,c,dog,0\n",
    ],
)
def test_each_annotators_tags_are_kept_apart_and_merged_tag_by_tag(read, text):
    assert read(text, "tags") == {0: {"a": "cat;dog", "b": "cat", "c": "(none)"}}
    assert read.given.labels[0].text == "cat"


def test_worker_is_a_tag_where_each_tag_has_a_column(read):
    assert read("path,helmet,worker\n0.jpg,0,1\n", "tags") == {}
    assert read.given.labels[0].text == "worker"


def test_a_tie_is_reported_and_gives_no_label(read):
    read("path,annotator,label\n0.jpg,a,cat\n0.jpg,b,dog\n")
    assert not read.given.labels
    assert "Found 1 image with annotators evenly split, such as '0.jpg'" in read.said


def test_a_persons_later_row_corrects_their_earlier_one(read):
    assert read("path,annotator,label\n0.jpg,a,cat\n0.jpg,A,dog\n") == {0: {"a": "dog"}}
    assert "answered otherwise further down, the first on line 2" in read.said
    timed = "path,annotator,label,created_at\n0.jpg,a,cat,2024-05-01T12:00Z\n0.jpg,a,dog,2024-05-01T13:00+02:00\n"
    assert read(timed) == {0: {"a": "cat"}}
    assert "answered otherwise later, the first on line 3" in read.said


def test_rows_with_no_annotator_are_one_persons_and_must_agree(read):
    assert read("path,annotator,label\n0.jpg,7.0,cat\n0.jpg,NaN,cat\n") == {0: {"7": "cat", None: "cat"}}
    assert "1 row with no annotator as one person's, the first on line 3" in read.said
    with pytest.raises(InputError, match=r"line 3: .* a column called annotator"):
        read("path,annotator,label\n0.jpg,,cat\n0.jpg,,dog\n")


def test_only_votes_that_are_said_to_be_blind_settle_an_image(read):
    read("path,annotator,label,blind\n0.jpg,a,cat,yes\n0.jpg,b,cat,yes\n1.jpg,a,cat,yes\n1.jpg,b,cat,no\n")
    assert read.given.settled == {0}
    read("path,annotator,label\n0.jpg,a,cat\n0.jpg,b,cat\n")
    assert not read.given.settled


def test_label_studios_exports_keep_their_authors(read):
    def annotation(user, name):
        result = [{"from_name": "pet", "to_name": "image", "type": "choices", "value": {"choices": [name]}}]
        return {"completed_by": user, "lead_time": 2, "result": result}

    answers = [annotation({"id": 1, "email": "a@example.com"}, "cat"), annotation(2, "dog")]
    tasks = [{"data": {"image": "0.jpg"}, "annotations": own} for own in (answers, [annotation(3, "cat")])]
    assert read(json.dumps(tasks)) == {0: {"a@example.com": "cat", "2": "dog", "3": "cat"}}
    assert read.given.settled == {0}
    text = "annotation_id,annotator,choice,id,image,lead_time\n1,a@example.com,cat,1,0.jpg,2\n2,2,cat,1,0.jpg,2\n"
    assert read(text) == {0: {"a@example.com": "cat", "2": "cat"}}
    assert not read.given.settled  # The CSV does not say whether a pre-label was in view.


def test_the_commands_learn_from_the_merged_votes(swatch_folder, tmp_path):
    paths = sorted(each.relative_to(swatch_folder) for each in swatch_folder.glob("*/*.png"))
    voted = [path for path in paths if int(path.stem) < 12]
    lines = [f"{path},{name},{'grey' if name == 'c' else path.parent}" for path in voted for name in "cab"]
    (file := tmp_path / "votes.csv").write_text("\n".join(["path,annotator,label", *lines]))

    def printed(*arguments):
        done = CliRunner().invoke(app, [*arguments, str(swatch_folder), "--labels", str(file)], catch_exceptions=False)
        return list(csv.DictReader(done.stdout.splitlines()))

    rows = printed("prelabel")
    assert [row["label"] for row in rows] == [str(path.parent) for path in paths]
    assert [row["path"] for row in rows if row["origin"] == "person"] == list(map(str, voted))
    assert {row["path"] for row in printed("select", "--budget", "99")} == set(map(str, {*paths} - {*voted}))


def test_a_tie_goes_to_the_person_with_the_better_record(read):
    lines = [f"{at}.jpg,{name},{'dog' if name == 'c' else 'cat'}" for at in range(3) for name in "abc"]
    read("\n".join(["path,annotator,label", *lines, "3.jpg,c,dog", "3.jpg,a,cat"]))
    assert read.given.labels[3].text == "cat"


def test_the_model_breaks_a_tie_and_a_doubtful_label_is_not_trained_on(swatch_folder, tmp_path):
    tied, slipped, *paths = sorted(each.relative_to(swatch_folder) for each in swatch_folder.glob("*/*.png"))
    lines = [f"{path},{'ab'[at % 2]},{path.parent}" for at, path in enumerate(paths)]
    lines += [f"{tied},a,grey", f"{tied},b,{tied.parent}", f"{slipped},b,red"]
    (file := tmp_path / "votes.csv").write_text("\n".join(["path,annotator,label", *lines]))
    done = CliRunner().invoke(app, ["prelabel", str(swatch_folder), "--labels", str(file)], catch_exceptions=False)
    first, second, *_ = csv.DictReader(done.stdout.splitlines())
    assert [(row["label"], row["origin"]) for row in (first, second)] == [("blue", "person"), ("red", "person")]

    flags = TrainFlags(str(swatch_folder), labels=file, output=tmp_path / "model")
    found = _of_folder(flags, kind_named(), load_settings())
    labels = {found.names[content]: label for content, label in found.labels.items()}
    assert labels[str(tied)].answer.text == "blue"
    assert [name for name, label in labels.items() if label.is_withheld] == [str(slipped)]
