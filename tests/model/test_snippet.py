"""The model card's snippet gives the answers of `rsel predict`, however an image was saved."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from typer.testing import CliRunner

from rsel_backend import predict_images
from rsel_backend.cli.main import app
from tests.media.test_decoding import FORMS
from tests.support.data import encoded, scenery
from tests.support.models import small_students
from tests.support.oriented import SHOWN_BY_BROWSERS

# It runs the snippet on each file in turn, where rsel-backend cannot be imported.
RUNNER = """
import json, shutil, sys
sys.modules["rsel_backend"] = None
for file in sys.argv[2:]:
    shutil.copy(file, "photo.jpg")
    exec(sys.argv[1], names := {"print": lambda labels: names.update(labels=labels)})
    print(json.dumps([names["labels"], names["found"]["probabilities"][0].tolist()]))
"""


def odd_files():
    photo = scenery(50, "green").convert("RGB")
    deep, cut_out = np.asarray(photo.convert("L")).astype(">u2") * 257, photo.copy()
    cut_out.putalpha(Image.linear_gradient("L").resize(photo.size))
    return {
        **{name: make() for name, make in FORMS.items()},
        **{name: SHOWN_BY_BROWSERS[name](6) for name in ("jpeg, xmp", "png, exif after", "avif, its own properties")},
        "big-endian": encoded(Image.frombytes("I;16B", photo.size, deep.tobytes()), "TIFF"),
        "transparent": encoded(cut_out),
        "a transparent colour": encoded(photo.quantize(4), "GIF", transparency=0),
        "progressive": encoded(photo.resize((900, 700)), "JPEG", progressive=True),
        "bitmap": encoded(photo, "BMP"),
    }


def test_the_snippet_gives_the_answers_of_predict(monkeypatch, tmp_path):
    small_students(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    for seed, colour in enumerate(["red", "green", "grey"] * 6):
        Path("pool", colour).mkdir(parents=True, exist_ok=True)
        scenery(seed, colour).save(f"pool/{colour}/{seed}.png")
    CliRunner().invoke(app, ["train", "pool"], catch_exceptions=False)
    files = {str(tmp_path / name): data for name, data in odd_files().items()}
    for path, data in files.items():
        Path(path).write_bytes(data)

    shutil.move("model", "elsewhere")
    snippet = Path("elsewhere/model-card.md").read_text().split("```")[1].removeprefix("python")
    lines = subprocess.check_output([sys.executable, "-c", RUNNER, snippet, *files], cwd="elsewhere").splitlines()

    wanted = predict_images("elsewhere", files, progress=False).predictions
    assert dict(zip(files, map(json.loads, lines), strict=True)) == {
        path: [each.labels, each.probabilities.tolist()] for path, each in wanted.items()
    }
    assert len({each.labels[0] for each in wanted.values()}) > 1
