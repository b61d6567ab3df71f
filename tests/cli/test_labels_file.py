import pytest

from tests.support.labels_file import read_labels

PATHS = ["cats/1.jpg", "dogs/1.jpg", "dogs/café.jpg", "=1+1.jpg"]


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    return read_labels(tmp_path / "labels.csv", PATHS).people


@pytest.mark.parametrize(
    "text",
    [
        "path,label\ncats/1.jpg,cat\ndogs/café.jpg,dog\n",
        "Filename;Class\ncats/1.jpg;cat\nfilename;class\ndogs/café.jpg;dog\n",
        "Image, class\nfile,path,class,label\nx,cats/1.jpg,y,cat\nx,dogs/café.jpg,y,dog\n",
        "\ufeffPath;LABEL\r\ncats/1.jpg;cat\r\n;\r\n\r\ndogs/café.jpg;dog",
        "My labels, batch 2\n\nnote\tlabel\tpath\nx\tcat\tcats/1.jpg\n\tdog\tdogs/cafe\u0301.jpg\n",
        'path , label\n "./cats/1.jpg", cat \ncafé.jpg,dog\ndogs/1.jpg,\n',
        "path,label\rC:\\Photos\\Cats\\1.JPG,cat\rpath,label\r/home/x/dogs/café.jpg,dog\rcats/1.jpg,cat\r",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == {0: "cat", 2: "dog"}


def test_our_own_guard_against_formulas_is_taken_off(tmp_path):
    assert read(tmp_path, "path,label\n'=1+1.jpg,'@home\n") == {3: "@home"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cats/1.jpg,cat\n", "needs a header row"),
        ("image,file,label\na,b,c\n", "names path or label twice"),
        ("Title\npath,label\n\nbirds/1.jpg,bird\n", "line 4: no image has the path 'birds/1.jpg'"),
        ("path,label\n1.jpg,cat\n", "line 2: '1.jpg' could be 'cats/1.jpg' or 'dogs/1.jpg'"),
        ("path,label\ncats/1.jpg,cat\ncats/1.jpg,dog\n", "line 3: .* 'dog' here but 'cat' on line 2"),
        ("path,label\ncats/1.jpg,cat\0\n", "line 2: .* control character"),
        ("path,label\ncats/1.jpg,cat,tabby\n", "line 2: more cells"),
        ('path,label\ncats/1.jpg,"cat\ndogs/1.jpg,dog\n', "line 2: .*quotes"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(ValueError, match="not UTF-8"):
        read(tmp_path, "path,label\ndogs/café.jpg,dog\n", "cp1252")


@pytest.mark.parametrize(
    ("first", "second", "warned"),
    [
        ("ice cream", "Icecream", True),
        ("ice cream", "ice  cream", True),
        ("glass", "glas", True),
        ("metal", "metel", True),
        ("type A", "type B", False),
        ("class1", "class2", False),
        ("cat", "dog", False),
    ],
)
def test_names_that_are_all_but_the_same_get_a_warning(tmp_path, capsys, first, second, warned):
    assert read(tmp_path, f"path,label\ncats/1.jpg,{first}\ndogs/1.jpg,{second}\n") == {0: first, 1: second}
    assert (f"{first!r} (line 2) and {second!r} (line 3)" in capsys.readouterr().err) == warned


def test_a_list_of_classes_is_not_one_class_in_silence(tmp_path, capsys):
    read(tmp_path, "path,label\ncats/1.jpg,a\ndogs/1.jpg,a;b\n")
    assert "line 3: 'a;b' looks like a list" in capsys.readouterr().err


@pytest.mark.parametrize("written", ["{root}/last-year/1.jpg", "last-year/1.jpg", "..\\last-year\\1.jpg"])
def test_a_path_to_another_file_does_not_label_ours(tmp_path, written):
    for folder in ("set", "last-year"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.jpg").write_text(folder)
    (file := tmp_path / "labels.csv").write_text(f"path,label\n{written.format(root=tmp_path)},a\n")
    with pytest.raises(ValueError, match=r"line 2: .* is another file than '1\.jpg'"):
        read_labels(file, ["1.jpg"], tmp_path / "set")
    (tmp_path / "last-year" / "1.jpg").write_text("set")
    assert read_labels(file, ["1.jpg"], tmp_path / "set").people == {0: "a"}
