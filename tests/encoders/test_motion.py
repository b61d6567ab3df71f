import numpy as np
import pytest
from sklearn.datasets import load_sample_image

from rsel_backend import Campaign
from rsel_backend.encoders.motion import MOTION_DIMENSIONS
from rsel_backend.encoders.units import SEGMENTS, WHOLE_CLIP
from rsel_backend.media.video import Video
from tests.support.data import PixelEncoder
from tests.support.films import film, scenes

PHOTO = load_sample_image("china.jpg")[::2, ::2]
WAYS = {"right": (1, 0), "down": (0, 1), "left": (-1, 0), "up": (0, -1)}


def drift(places, rotation=0):
    """The picture moves as the camera's corner goes against it."""
    frames = (np.ascontiguousarray(PHOTO[y : y + 96, x : x + 96]) for x, y in places)
    return film(((tick / 25, frame) for tick, frame in enumerate(frames)), rotation=rotation)


def pan(way, x=110, y=60):
    return [(x - WAYS[way][0] * tick, y - WAYS[way][1] * tick) for tick in range(-12, 13)]


def features(units, data):
    return units.unpack(units.describe(data, PixelEncoder())).vectors


@pytest.mark.parametrize("way", WAYS)
def test_a_segment_knows_which_way_the_upright_picture_moves(way):
    for turns in (0, 1):
        totals = features(SEGMENTS, drift(pan(way), 90 * turns))[:, -MOTION_DIMENSIONS:][:, :4]
        assert totals.argmax(axis=1).tolist() == [(list(WAYS).index(way) - turns) % 4] * 2


def test_a_still_or_flickering_picture_has_no_motion():
    for data in (drift([(50, 50)] * 25), film(scenes(("red", 1))), drift([(50, 50)])):
        assert np.linalg.norm(features(SEGMENTS, data)[:, -MOTION_DIMENSIONS:], axis=1).max() < 0.05


@pytest.mark.parametrize("there_and_back", [False, True])
def test_clips_are_told_from_their_reverses(there_and_back):
    rng, clips = np.random.default_rng(0), []
    for _ in range(12):
        places = pan("right", rng.integers(20, 200), rng.integers(0, 110))
        for each in (places, places[::-1]):
            clips.append(features(WHOLE_CLIP, drift(each[12:] + each[:11:-1] if there_and_back else each))[0])
    truth, campaign = ["forth", "back"] * 12, Campaign(np.stack(clips))
    campaign.label(range(6), truth[:6])
    assert campaign.prelabel().labels.tolist() == truth


@pytest.mark.parametrize("seconds", [0.04, 0.24, 0.28, 0.5, 0.76, 1.0, 2.2])
def test_moving_segments_are_the_plain_ones(seconds):
    data = film(scenes(("red", seconds)))
    with Video(data) as plain, Video(data) as moving:
        assert [picture for picture, _ in moving.moving_segments(0.5, 8, 8)] == list(plain.segments(0.5, 8))
