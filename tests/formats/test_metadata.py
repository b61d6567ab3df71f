"""Tables of metadata beside the images, and files of a team's own embeddings."""

import numpy as np
import pytest

from rsel_backend.errors import InputError
from rsel_backend.formats.feature_files import features_by_path
from rsel_backend.formats.tables.metadata import TABLE_NAMES, read_metadata
from rsel_backend.media.folders import find_files, named_among

IMAGES = ["a/1.jpg", "a/2.jpg", "b/1.jpg"]
CLEAN = {"a/1.jpg": {"line": "A", "day": "7"}, "b/1.jpg": {"line": "B", "day": ""}}


def read(folder, tables):
    for name, text in tables.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    warnings = []
    return read_metadata(folder, named_among(find_files(folder), TABLE_NAMES), IMAGES, warnings.append), " ".join(
        warnings
    )


@pytest.mark.parametrize(
    "tables",
    [
        {"metadata.csv": "path,line,day\na/1.jpg,A,7\nb/1.jpg,B,\n"},
        {"Metadata.CSV": "\ufeffMill 2\r\n\r\nFile Name;line;day\r\na\\1.jpg; A ;7\r\n;;\r\nb\\1.jpg;B\r\n"},
        {"metadata.tsv": "\tline\timage\tday\n0\tA\ta/1.jpg\t7\n1\tB\tb/1.jpg\t\n"},
        {"a/metadata.csv": "file_name,line,day\n1.jpg,A,7\n", "b/metadata.csv": "file_name,line,day\n1.jpg,B,\n"},
        {"metadata.csv": "path,line,day\na/1.jpg,Z,7\nb/1.jpg,B,\n", "a/metadata.csv": "path,line\n1.jpg,A\n"},
        {"metadata.csv": "task,path,metadata.line,metadata.day\n4,a/1.jpg,A,7\n5,b/1.jpg,B,\n"},
    ],
    ids=["clean", "spreadsheet", "pandas", "in each folder", "the deeper one wins", "our export"],
)
def test_a_table_as_people_save_it(tmp_path, tables):
    assert read(tmp_path, tables) == (CLEAN, "")


@pytest.mark.parametrize(
    ("text", "found", "warning"),
    [
        ("path,line\n1.jpg,A\n2.jpg,B\n", {"a/2.jpg": {"line": "B"}}, "1 row, such as line 2"),
        ("path,line,box\n2.jpg,A,1\n2.jpg,A,2\n", {"a/2.jpg": {"line": "A"}}, "such as 'box' of 'a/2.jpg'"),
        ("path,line,Line\n2.jpg,A,B\n", {}, "two columns called 'line'"),
        ("path,heat no,HeatNo\n2.jpg,1,2\n", {}, "two columns called 'heatno'"),
        ("Bild,Linie\n2.jpg,A\n", {}, "needs a header row"),
        ("path,line\n2.jpg,Süd\n".encode("cp1252"), {}, "not UTF-8"),
    ],
)
def test_what_is_unclear_is_left_out_and_named(tmp_path, text, found, warning):
    metadata, said = read(tmp_path, {"metadata.csv": text})
    assert metadata == found and warning in said


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("path,file_name,line\nnorth gate,2.jpg,A\n", {"a/2.jpg": {"path_2": "north gate", "line": "A"}}),
        ("image,line,file_name\nblurred,A,2.jpg\n", {"a/2.jpg": {"image": "blurred", "line": "A"}}),
        ("file_name,path\n2.jpg,b/1.jpg\n", {"b/1.jpg": {"file_name": "2.jpg"}}),
        ("path,id,line\nnorth gate,2,A\n", {}),
    ],
)
def test_a_column_that_matches_no_image_gives_way_to_another_of_files(tmp_path, text, found):
    metadata, said = read(tmp_path, {"metadata.csv": text})
    assert metadata == found and bool(said) != bool(found)


def test_embeddings_come_from_an_archive_or_a_table(tmp_path):
    np.savez(tmp_path / "own.npz", paths=["/data/b/1.jpg", "other.jpg", "/data/a/2.jpg"], features=np.eye(3) / 2)
    (tmp_path / "own.csv").write_text(";file;x;y;z\n0;b/1.jpg;0,5;0;0\n1;a/2.jpg;0;0;5e-1\n")
    for name in ("own.npz", "own.csv"):
        positions, features = features_by_path(tmp_path / name, IMAGES)
        assert (positions, features.tolist()) == ([2, 1], [[0.5, 0, 0], [0, 0, 0.5]])


def test_embeddings_that_cannot_be_used_are_refused(tmp_path):
    np.save(tmp_path / "bare.npy", np.eye(3))
    np.savez(tmp_path / "other.npz", paths=["9.jpg"], features=np.ones((1, 2)))
    np.savez(tmp_path / "gaps.npz", paths=["2.jpg"], features=[[np.nan, 1]])
    (tmp_path / "labels.csv").write_text("path,label\n2.jpg,cat\n")
    messages = {"bare.npy": "which image", "other.npz": "none of", "gaps.npz": "NaN", "labels.csv": "--as predictions"}
    (tmp_path / "twice.csv").write_text("path,x\n2.jpg,1\n2.jpg,2\n")
    for name, message in (messages | {"twice.csv": "two different vectors"}).items():
        with pytest.raises(InputError, match=message):
            features_by_path(tmp_path / name, IMAGES)
