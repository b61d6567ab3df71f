"""Tables and exports as Kaggle, Roboflow, Open Images, pandas and Label Studio write them."""

import csv
import io
import json

import pytest

from rsel_backend.errors import InputError
from tests.support.labels_file import read_labels

PATHS = [f"{number}.jpg" for number in range(5)]
HASH = "0123456789abcdef" * 2


@pytest.fixture
def read(tmp_path, capsys):
    def run(text, kind=None, name="labels.csv"):
        (tmp_path / name).write_text(text)
        found = read_labels(tmp_path / name, PATHS, kind=kind).people
        run.said = capsys.readouterr().err
        return found

    return run


def table(header, *rows):
    csv.writer(text := io.StringIO()).writerows([header.split(","), *rows])
    return text.getvalue()


def column(*cells, header="path,label"):
    return table(header, *((f"{number}.jpg", cell) for number, cell in enumerate(cells)))


def exported(*rows, name="choice"):
    """Each row is an image's number, its cell and its lead time."""
    lines = [
        (n + 1, 1, cell, "", at, f"/data/upload/1/0a1b2c3d-{at}.jpg", time, "")
        for n, (at, cell, time) in enumerate(rows)
    ]
    return table(f"annotation_id,annotator,{name},created_at,id,image,lead_time,updated_at", *lines)


CLASSES = {
    "one-hot": "filename, cat, dog\n0.jpg, 1, 0\n1.jpg, 0, 1\n2.jpg, 0, 0\n",
    "Roboflow": f"filename, Unlabeled, cat, dog\n0_jpg.rf.{HASH}.jpg, 0, 1, 0\n1.jpg, 0, 0, 1\n2.jpg,1,0,0",
    "dummies": ",image_id,cat,dog,source\n0,0,True,False,web\n1,1,False,True,web\n",
    "floats": "image,cat,dog\n0,1.0,0.0\n1,0.0,1.0\n",
    "two columns": "id,breed\n0,cat\n1,dog\n2,NaN\n",
    "an id that numbers the rows": "id,shot,class_name\n1,0.jpg,cat\n2,1.jpg,dog\n",
    "a flag for the split": "path,label,is_valid\n0.jpg,cat,True\n1.jpg,dog,False\n",
    "lists of one": column("['cat']", '{"choices": ["dog"]}', "[]"),
    "rows that deny": "ImageID,LabelName,Confidence\n0,cat,1\n0,dog,0\n1,dog,1\n2,cat,0\n",
    "Label Studio": exported((0, "cat", 2), (0, "dog", 2), (0, "cat", 2), (1, "dog", 2), (2, "dog", ""), name="pet"),
}


@pytest.mark.parametrize("text", CLASSES.values(), ids=CLASSES)
def test_classes(read, text):
    assert read(text) == {0: "cat", 1: "dog"}


TAGS = {
    "bars": column("cat|dog", "dog", "(none)"),
    "JSON": column('["cat", "dog"]', '["dog"]', "[]"),
    "Python": column("['cat', 'dog']", "('dog',)", "set()", "nan"),
    "NumPy": column("['cat' 'dog']", "['dog']", "[]"),
    "NumPy's strings": column("[np.str_('cat'), np.str_('dog')]", "[np.str_('dog')]", "[]"),
    "frozen sets": column("frozenset({'cat', 'dog'})", "frozenset({'dog'})", "frozenset()"),
    "None among lists": column("['cat', 'dog']", "['dog']", "[]", "None", "null"),
    "ones and zeros": column('{"cat": 1, "dog": 1}', '{"cat": 0, "dog": 1}', '{"cat": 0, "dog": 0}'),
    "two columns": column("cat;dog", "dog", "(none)", header="Id,Target"),
    "no quotes": column("[cat, dog]", "[dog]", "[]"),
    "choices": column('{"choices": ["cat", "dog"]}', "dog", "None of these"),
    "ticks": column('{"cat": true, "dog": true}', '{"cat": false, "dog": true}', "{}"),
    "CelebA": "image_id,cat,dog\n0.jpg,1,1\n1.jpg,-1,1\n2.jpg,-1,-1\n",
    "Open Images": "ImageID,LabelName,Confidence\n0,cat,1\n0,dog,1\n1,cat,0\n1,dog,1\n2,cat,0\n2,dog,0",
    "words": "path,tag,state\n0,cat,Present\n0,dog,present\n1,cat,absent\n1,dog,present\n2,cat,absent\n2,dog,absent",
    "absent": "path,tag,is_absent\n0,cat,\n0,dog,\n1,cat,x\n1,dog,\n2,cat,x\n2,dog,x",
    "Label Studio": exported(
        (0, '{"choices": ["cat", "dog"]}', 1),
        *[(1, cell, 1) for cell in ("dog", '{"choices": ["cat", "dog"]}', "dog")],
        (2, "None of these", 1),
    ),
}


@pytest.mark.parametrize("text", TAGS.values(), ids=TAGS)
def test_tags(read, text):
    assert read(text, "tags") == {0: "cat;dog", 1: "dog", 2: "(none)"}


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (["spot", "spot mould", "mould", "mould spot"], ["spot", "mould;spot", "mould", "mould;spot"]),
        (["haze primary", "bare_ground primary"], ["haze;primary", "bare_ground;primary"]),
        (["16 0", "7"], ["0;16", "7"]),
        (["traffic light", "car"], ["traffic light", "car"]),
        (["hot dog;", "dog"], ["hot dog", "dog"]),
    ],
)
def test_spaces_stand_between_tags_only_where_the_file_shows_it(read, cells, meant):
    assert list(read(column(*cells), "tags").values()) == meant


def test_a_row_for_each_tag_keeps_names_whole(read):
    text = "path,label\n0.jpg,traffic light\n0.jpg,traffic sign\n"
    assert read(text, "tags") == {0: "traffic light;traffic sign"}


def test_a_tag_with_no_verdict_or_with_two_is_unknown(read):
    text = "path,label,Confidence\n0,cat,1\n1,dog,1\n1,cat,0\n2,cat,0\n3,dog,1\n3,dog,0\n3,cat,1\n"
    assert read(text, "tags") == {0: "cat;?dog", 1: "dog", 2: "(none);?dog", 3: "cat;?dog"}
    assert "1 tag as unknown" in read.said and "For 2 images" in read.said


def test_a_taxonomy_in_a_cell(read):
    cell = json.dumps([{"taxonomy": [["animal", "cat"], ["plant"]]}])
    assert read(exported((0, cell, 1)), "tags") == read(column(cell), "tags") == {0: "animal > cat;plant"}


def test_annotators_agree_in_any_unicode_form_and_under_a_tidied_header(read):
    text = exported((0, "café", 1), (0, "cafe\u0301", 1)).replace("lead_time", "Lead Time")
    assert read(text) == {0: "café"}


def test_boxes_in_label_studios_csv(read):
    box = {"x": 10, "y": 20, "width": 40, "height": 60, "rectanglelabels": ["cat"], "original_width": 9}
    found = read(exported((0, json.dumps([box]), 1), (1, "", 1)), "boxes")
    assert {at: json.loads(text) for at, text in found.items()} == {0: [["cat", 0.1, 0.2, 0.5, 0.8]], 1: []}


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("tags", column("hot dog", "dog"), "line 2: 'hot dog' could be one tag or several"),
        ("tags", column("cat, dog"), "'cat, dog' could be one tag or several"),
        ("tags", "path,label,score\n0,cat,0.9\n0,dog,0.1\n", "the column 'score'"),
        ("tags", "path,label,seen\n0,cat,yes\n0,dog,no\n", "the column 'seen'"),
        ("tags", "path,cat,dog\n0,1,0\n1,-1,1\n", "line 3: the column 'cat' holds '-1'"),
        ("tags", "path,label,label_2\n0,cat,dog\n1,dog,\n", "the columns label and label_2"),
        ("tags", "path,label,secondary_labels\n0,cat,['dog']\n", "the columns label and secondary_labels"),
        ("tags", column("1", "0", "yse", header="path,cat"), "line 4: the column 'cat' holds 'yse'"),
        ("tags", column("[0, 1, 0]", "[1, 1, 0]"), "lists of 0 and 1"),
        ("tags", column('[["cat", 0.9]]'), "line 2: .* is no list of names"),
        ("tags", column('{"cat": 0.9}'), "line 2: .* is no list of names"),
        ("tags", "path,label\ntrain/0.jpg,cat\nval/0.jpg,dog\n", "line 3: .* fits the same image as 'train/0.jpg'"),
        (None, "path,label,status\n0,cat,approved\n1,dog,rejected\n", "the column 'status'"),
        (None, "path,cat,dog\n0,1,0\n1,1,1\n", "line 3: it has both 'cat' and 'dog'. .*--kind tags"),
        (None, column("['cat', 'dog']"), "line 2: it has both"),
        (None, "path,diagnosis,is_blurred\n0,cat,1\n1,dog,0\n", "needs a column called label"),
        (None, column("cat", header="path,tags"), "give --kind tags"),
        (None, "annotation_id,annotator,lead_time,image,pet,farm\n1,1,1,0.jpg,cat,north\n", "'pet', 'farm', and any"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(read, kind, text, message):
    with pytest.raises(InputError, match=message):
        read(text, kind)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (column("cat", "", "NA"), "2 rows with no label"),
        ("3.jpg,dog\n" + column("cat"), "1 line with an image's name above the header"),
        (CLASSES["dummies"], "no labels from these columns: '', 'source'"),
        (CLASSES["Label Studio"], "1 annotation with no lead time"),
        (exported((0, "cat", 1), (0, "dog", 1)), "1 image with annotators evenly split"),
    ],
)
def test_what_is_not_used_is_counted(read, text, said):
    read(text)
    assert said in read.said


def task(data, *values, kind="choices"):
    result = [{"from_name": kind, "to_name": "shot", "type": kind, "value": value} for value in values]
    return {"data": data, "annotations": [{"result": result}] * bool(values)}


def test_an_export_counts_its_tasks_and_labels_only_the_image_that_was_shown(read):
    cat, dog = ({"choices": [name]} for name in ("cat", "dog"))
    tasks = [task({"before": "4.jpg", "shot": "0.jpg"}, cat), task({"shot": "1.jpg"})]
    tasks += [task({"shot": "2.jpg"}, each) for each in (cat, dog)]
    assert read(json.dumps(tasks), "tags", "export.json") == {0: "cat", 2: "(none);?cat;?dog"}
    assert "1 task with no annotation" in read.said and "evenly split on some class in 1 image" in read.said
    with pytest.raises(InputError, match="task 1: the fields 'a' and 'b' name different images"):
        read(json.dumps([task({"a": "0.jpg", "b": "1.jpg"}, cat)]), name="export.json")


def test_polygons_are_not_read_as_no_objects(read):
    box = {"x": 10, "y": 20, "width": 40, "height": 60, "rectanglelabels": ["cat"]}
    tasks = [task({"shot": "0.jpg"}, box, kind="rectanglelabels")]
    tasks += [task({"shot": "1.jpg"}, {"polygonlabels": ["cat"]}, kind="polygonlabels")]
    assert list(read(json.dumps(tasks), "boxes", "export.json")) == [0] and "1 task with objects" in read.said


def test_images_beside_the_class_folders_are_counted(tmp_path, capsys):
    for path in (paths := ["cat/0.jpg", "dog/1.jpg", "2.jpg", "unlabelled/3.jpg"]):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).touch()
    assert read_labels(tmp_path, paths, tmp_path).people == {0: "cat", 1: "dog"}
    assert "2 images in no class's folder" in capsys.readouterr().err
