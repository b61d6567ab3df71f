import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from rsel_backend import Campaign
from rsel_backend.media.appearance import WORDS, appearance
from rsel_backend.media.thumbnails import make_thumbnail
from tests.support.data import blobs, photo_crops, scenery


@pytest.fixture
def pool():
    """A campaign of four classes, with more rows of those and of a fifth."""
    features, truth = blobs(size=70, spread=0.4)
    known = np.flatnonzero(truth != "class 4")
    campaign = Campaign(features[known[:220]])
    campaign.label(range(60), truth[known[:60]])
    return campaign, features[known[220:]], features[truth == "class 4"]


def test_only_the_arrival_with_a_new_class_is_reported(pool):
    campaign, usual, novel = pool
    campaign.drop([3, 100])
    assert not campaign.drift(campaign.add(usual[:30]))
    rows = campaign.add(np.concatenate([usual[30:], novel[:20]]))
    (change,) = (drift := campaign.drift(rows)).changes
    assert (drift.n_proven, drift.n_arrivals, change.cause) == (248, 50, "new class")
    assert set(change.representatives) < set(change.rows) == set(rows[30:])
    assert "20 of 50 arrivals" in change.summary and "add it" in change.advice and change.p_value < 1e-10
    assert campaign.drift(rows) == drift


def test_a_darker_camera_is_seen_in_the_images(pool):
    campaign, usual, _ = pool
    rows, images = campaign.add(usual), [scenery(seed).resize((32, 32)) for seed in range(280)]
    assert not campaign.drift(rows, images=images)
    images[-18:] = [ImageEnhance.Brightness(each).enhance(0.7) for each in images[-18:]]
    (change,) = campaign.drift(rows, images=images).changes
    assert change.cause == "camera" and "darker" in change.summary
    assert set(change.rows[:18]) == set(rows[-18:]) and len(change.rows) <= 22


def test_frames_of_one_video_count_once(pool, tmp_path):
    campaign, usual, novel = pool
    rows = campaign.add(np.concatenate([usual[:30], novel[:20]]))
    paths = [tmp_path / (f"{row}.png" if row < 250 else f"walk_frame{row}.png") for row in range(270)]
    for seed, path in enumerate(paths):
        scenery(seed).resize((8, 8)).save(path)
    assert campaign.drift(rows)
    assert not (drift := campaign.drift(rows, images=paths)) and drift.n_arrivals == 31
    paths[5].unlink()
    with pytest.raises(ValueError, match="cannot read the image of row 5: no such file"):
        campaign.drift(rows, images=paths)


def test_bad_arguments_are_named(pool):
    campaign = pool[0]
    assert not campaign.drift([])
    for rows, options, message in [
        (range(220), {}, "give only the new ones"),
        ([220], {}, "rows holds 220"),
        ([5], {"false_alarm_rate": 5}, "false_alarm_rate must be between 0 and 1"),
        ([5], {"images": ["a.png"]}, "images has 1 entries for 220 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            campaign.drift(rows, **options)


@pytest.mark.parametrize(
    ("word", "alter"),
    [
        ("darker", lambda image: ImageEnhance.Brightness(image).enhance(0.6)),
        ("lower in contrast", lambda image: ImageEnhance.Contrast(image).enhance(0.6)),
        ("less colourful", lambda image: ImageEnhance.Color(image).enhance(0.6)),
        ("bluer", lambda image: Image.fromarray((np.asarray(image) * [0.7, 1, 1]).astype(np.uint8))),
        ("more purple", lambda image: Image.fromarray((np.asarray(image) * [1, 0.7, 1]).astype(np.uint8))),
        ("more blurred", lambda image: image.filter(ImageFilter.GaussianBlur(2))),
    ],
)
def test_each_measure_falls_as_its_word_says(word, alter):
    for _, data in photo_crops(3):
        image = Image.open(io.BytesIO(data))
        before, after = appearance(make_thumbnail(image)), appearance(make_thumbnail(alter(image)))
        assert (after < before - 0.1)[[low == word for low, _ in WORDS]].all()


def test_a_black_pixel_has_finite_measures():
    assert np.isfinite(appearance(make_thumbnail(Image.new("RGB", (1, 1))))).all()
