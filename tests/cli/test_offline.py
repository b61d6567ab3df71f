import csv
import io
from collections import Counter

import numpy as np
import pytest
from typer.testing import CliRunner

from rsel_backend.cli.main import app
from tests.support.data import COLOURS, PixelEncoder, near_copy, scenery
from tests.support.processes import rsel


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def picks(*arguments):
    return list(csv.DictReader(io.StringIO(run("select", *arguments).stdout)))


def test_a_folder_and_its_archive_give_the_same_picks(swatch_folder, tmp_path):
    done = run("embed", swatch_folder, "-o", tmp_path / "features.npz")
    assert (done.stdout, "a-broken.png: the file is empty" in done.stderr) == ("", True)
    with np.load(tmp_path / "features.npz") as archive:
        assert (archive["features"].shape, archive["paths"][0]) == ((24, 12), "blue/10.png")

    rows = picks(swatch_folder, "--budget", 4)

    assert rows == picks(tmp_path / "features.npz", "--budget", 4)
    assert [(row["rank"], row["cluster_size"], row["prelabel"]) for row in rows] == [(rank, "6", "") for rank in "1234"]
    assert {row["path"].split("/")[0] for row in rows} == set(COLOURS)


@pytest.mark.parametrize("selector", ["joint", "ipm", "paper"])
def test_labels_are_left_out_of_the_picks_and_give_prelabels(swatch_folder, tmp_path, selector):
    (tmp_path / "labels.csv").write_text("path,label\nred/0.png,=1+1\ngreen/1.png,-1\n")
    rows = picks(swatch_folder, "--budget", 99, "--labels", tmp_path / "labels.csv", "--selector", selector)
    assert len(rows) == 22
    assert {row["prelabel"] for row in rows if row["path"].startswith("red")} == {"'=1+1"}
    assert {row["prelabel"] for row in rows if row["path"].startswith("green")} == {"-1"}


def test_prelabel_gives_every_readable_image_a_line(swatch_folder, tmp_path):
    (tmp_path / "labels.csv").write_text(
        "path,label\nred/0.png,red\ngreen/1.png,green\nblue/2.png,blue\ngrey/3.png,grey\n"
    )
    rows = list(csv.DictReader(io.StringIO(run("prelabel", swatch_folder, "--labels", tmp_path / "labels.csv").stdout)))
    assert [row["label"] for row in rows] == [row["path"].split("/")[0] for row in rows]
    assert [row["origin"] for row in rows].count("pre-label") == len(rows) - 4 == 20
    assert all(0.5 < float(row["confidence"]) <= 1 for row in rows)


def test_prelabels_fed_back_stay_prelabels_and_one_class_gets_a_warning(swatch_folder, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\nred/0.png,red\n")
    first = run("prelabel", swatch_folder, "--labels", tmp_path / "labels.csv")
    (tmp_path / "again.csv").write_text(first.stdout)
    assert run("prelabel", swatch_folder, "--labels", tmp_path / "again.csv").stdout == first.stdout
    assert "only one class" in first.stderr
    rows = csv.DictReader(io.StringIO(first.stdout))
    assert max(float(row["confidence"]) for row in rows if row["path"].startswith(("green", "blue"))) < 0.5


def test_a_bare_array_is_read_and_its_rows_are_named_by_number(tmp_path):
    np.save(tmp_path / "features.npy", np.eye(3, dtype=np.float32))
    assert sorted(row["path"] for row in picks(tmp_path / "features.npy", "--budget", 3)) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.eye(2)}, "no array called features"),
        ({"features": np.eye(2), "paths": ["a"]}, "2 rows of features"),
        ({"features": np.eye(2), "paths": np.array(["a", "b"], object)}, "holds Python objects"),
    ],
)
def test_a_bad_archive_gets_one_clear_line(forked, tmp_path, arrays, message):
    np.savez(tmp_path / "bad.npz", **arrays)
    done = rsel("select", tmp_path / "bad.npz", "--budget", 1, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr


def test_near_copies_are_picked_once_and_share_a_label_once_people_show_that_they_agree(tmp_path, monkeypatch):
    monkeypatch.setattr("rsel_backend.encoders.embedding.Encoder", PixelEncoder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(PixelEncoder, "side", 8)  # so that no two copies have the very same features
    (tmp_path / "set").mkdir()
    for number in range(20):
        (tmp_path / f"set/copy-{number}.jpg").write_bytes(near_copy(scenery(0, "red"), number))
    for number, colour in enumerate(["red", "red", "blue", "green"], 1):
        scenery(number, colour).save(tmp_path / f"set/other-{number}.png")
    (tmp_path / "set/same.jpg").write_bytes((tmp_path / "set/copy-7.jpg").read_bytes())
    one = "path,label\ncopy-7.jpg,odd\nother-1.png,red\nother-2.png,red\n"
    (tmp_path / "one.csv").write_text(one)
    (tmp_path / "six.csv").write_text(one + "".join(f"copy-{number}.jpg,odd\n" for number in range(5)))

    def printed(*arguments):
        return list(csv.DictReader(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout.splitlines()))

    printed("embed", "set")
    for images in ("set", "features.npz"):
        picks = printed("select", images, "--budget", "9")
        assert sorted(int(line["cluster_size"]) for line in picks) == [1, 1, 1, 1, 21]
        lines = {line["path"]: line for line in printed("prelabel", images, "--labels", "one.csv")}
        assert (lines["same.jpg"]["label"], lines["same.jpg"]["confidence"]) == ("odd", "0.99")
        assert max(float(lines[f"copy-{number}.jpg"]["confidence"]) for number in range(20) if number != 7) < 0.7
        lines = [line for line in printed("prelabel", images, "--labels", "six.csv") if "copy" in line["path"]]
        # Five pairs agree, out of five.
        assert Counter((line["label"], line["confidence"]) for line in lines) == {
            ("odd", "0.9167"): 14,
            ("odd", "1.0"): 6,
        }
    assert len(printed("select", "set", "--budget", "9", "--no-merge-copies")) == 9
