"""What users take away, in the programs that they take it to."""

import json
import subprocess
import sys

import pytest

from tests.support import processes
from tests.support.boxed import boxes_config, boxes_result, scattered
from tests.support.data import photo_crops
from tests.support.environments import ROOT, environment
from tests.support.processes import rsel
from tests.support.real_studio import result, tags_config

pytestmark = pytest.mark.slow


def test_from_a_wheel_to_a_model_that_needs_only_onnxruntime(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT], check=True)
    programs = environment(tmp_path / "env", "--force-reinstall", "--no-deps", next(tmp_path.glob("*.whl")))
    monkeypatch.setattr(processes, "RSEL", str(programs / "rsel"))
    monkeypatch.chdir(tmp_path)
    for number, (name, data) in enumerate(photo_crops(31)):
        (tmp_path / "photos" / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name / f"{number}.jpg").write_bytes(data)
    rsel("check", "photos")
    assert "Class balance" in (tmp_path / "photos-check.html").read_text()
    (tmp_path / "photos/pagoda/30.jpg").rename(tmp_path / "photo.jpg")
    rsel("train", "photos", "-o", ".")
    bare = environment(tmp_path / "bare", "onnxruntime==1.20.1", "numpy", "pillow", borrow=False)
    program = (tmp_path / "model-card.md").read_text().split("```")[1].removeprefix("python")
    program += "print(classes[found['probabilities'].argmax()], found['confidence'][0])"
    label, confidence = subprocess.check_output([bare / "python", "-c", program], text=True).split()[-2:]
    line = rsel("predict", ".", "photo.jpg").stdout.splitlines()[1].split(",")
    assert (label, float(confidence)) == (line[1], pytest.approx(float(line[3]), abs=0.02)) and label == "pagoda"


@pytest.mark.parametrize("kind", ["folders", "classes", "tags", "boxes"])
def test_hugging_face_loads_a_split(kind, rig, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    names = ["train", "blood test"]
    rig.studio.set_classes(names)
    rig.studio.project["label_config"] = {"tags": tags_config(names), "boxes": boxes_config(["red", "green"])}.get(
        kind, rig.studio.project["label_config"]
    )
    for task in rig.studio.tasks:
        given = {"tags": result(*names[: task % 3]), "boxes": boxes_result(scattered(task))}
        rig.studio.annotate(task, result=given.get(kind, result(names[task % 2])))
    form = "folders" if kind == "folders" else "huggingface"
    rig.run("export", 1, "-o", tmp_path / "set", "--split", "60,20,20", "--format", form)
    program = (
        "import json, sys, datasets; found = datasets.load_dataset('imagefolder', data_dir='set', cache_dir='cache');"
        "print(json.dumps({side: [[at['image'].size, at['label']] for at in own] for side, own in found.items()}))"
    )
    found = json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path))
    assert list(found) == ["train", "validation", "test"] and sum(map(len, found.values())) == 40
    assert all(len({label for _, label in own}) > 1 for own in found.values())
