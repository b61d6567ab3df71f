import csv
import io

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image
from typer.testing import CliRunner

from rsel_backend.cli.main import app
from rsel_backend.errors import InputError
from rsel_backend.media.video import Video
from tests.support.data import PixelEncoder
from tests.support.films import colour_of, film, scenes


def summarize(*arguments):
    done = CliRunner().invoke(app, ["summarize", *map(str, arguments)], catch_exceptions=False)
    return [(float(row["start"]), float(row["end"])) for row in csv.DictReader(io.StringIO(done.stdout))]


@pytest.mark.slow
def test_six_scenes_of_unequal_length_get_a_pick_each(tmp_path):
    china, flower = load_sample_image("china.jpg"), load_sample_image("flower.jpg")
    noise = np.random.default_rng(0).integers(0, 255, (427, 640, 3), np.uint8)
    checks = np.broadcast_to(
        (np.add.outer(np.arange(427) // 30, np.arange(640) // 30) % 2 * 255).astype(np.uint8)[..., None], noise.shape
    )
    views = [china[100:, 60:], flower[130:, 200:], china[170:, 400:], noise, checks, china[:, 330:]]
    seconds = [60, 10, 45, 12, 30, 10]
    starts = np.cumsum([0, *seconds])
    frames = (
        (start + tick, np.ascontiguousarray(view[:160, (left := 60 * tick // length) : left + 160]))
        for view, start, length in zip(views, starts, seconds, strict=False)
        for tick in range(length)
    )
    (tmp_path / "film.mp4").write_bytes(film(frames))
    picks = summarize(tmp_path / "film.mp4", "--count", 6)
    assert np.searchsorted(starts, np.mean(picks, axis=1), "right").tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(("selector", "suffix"), [("joint", ".mp4"), ("ipm", ".webm")])
def test_the_sheet_the_frames_and_the_short_film_show_the_picks(tmp_path, monkeypatch, selector, suffix):
    monkeypatch.setattr("rsel_backend.cli.summarize.Encoder", PixelEncoder)
    (file := tmp_path / "a:b.mp4").write_bytes(film(scenes(("red", 16), ("green", 4), ("blue", 6))))
    outputs = (
        "--sheet",
        tmp_path / "sheet.png",
        "--frames",
        tmp_path / "frames",
        "--short-film",
        tmp_path / f"short{suffix}",
    )

    picks = summarize(file, "--count", 3, "--selector", selector, *outputs)

    assert [end - start for start, end in picks] == [2, 2, 2]
    assert [colour_of(Image.open(each)) for each in sorted(tmp_path.glob("frames/*"))] == ["red", "green", "blue"]
    assert colour_of(Image.open(tmp_path / "sheet.png").crop((20, 20, 200, 200))) == "red"
    with Video(tmp_path / f"short{suffix}") as short:
        assert [colour_of(each) for each in short.segments(1, 32)] == ["red", "red", "green", "green", "blue", "blue"]
    with pytest.raises(InputError, match="will not write over the film"):
        summarize(file, "--count", 3, "--short-film", file)
