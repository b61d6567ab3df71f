"""What one feature vector describes: a whole image, a whole clip, or a segment of a video."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from rsel_backend.encoders.encoder import Encoder
from rsel_backend.encoders.motion import MOTION_DIMENSIONS, MOTION_SIDE, describe_motion
from rsel_backend.errors import UnreadableImage
from rsel_backend.media.decoding import decode_image
from rsel_backend.media.video import Video

FRAMES_PER_CALL = 16
CLIP_FRAMES = 8
SEGMENT_SECONDS = 0.5
# Fast motion has features of this norm, beside the picture's features of norm 1.
MOTION_WEIGHT = 0.5


class Features(NamedTuple):
    """The features of one task."""

    vectors: np.ndarray  # (units, d)
    seconds: float = 0.0  # how long a video lasts, where its units are segments


@dataclass(frozen=True)
class Units:
    """One way to turn a task's file into features."""

    medium: Literal["image", "video"]  # what the annotator is shown
    key: str  # It keeps these features apart from others in the cache.
    preview: Callable[[bytes, int, float | None], Image.Image]  # It takes a file, a side and a time in seconds.
    # This computes what the cache holds. If it is None, the file is one image, and is encoded in a batch with others.
    describe: Callable[[bytes, Encoder], np.ndarray] | None = None
    unpack: Callable[[np.ndarray], Features] = lambda packed: Features(packed[None])
    most_at_once: int | None = None  # A file cannot be stopped once begun, so slow ones are started few at a time.

    def address(self, scope: str, image: str) -> str:
        """Return the cache's address for a task's file within a project."""
        return f"{scope} {image} {self.key}" if self.key else f"{scope} {image}"


def segment_features(video: Video, encoder: Encoder, length: float) -> Iterator[np.ndarray]:
    """Yield the features of each segment's middle frame, without motion, a few segments at a time."""
    frames = map(encoder.prepare, video.segments(length, encoder.side))
    while pixels := list(islice(frames, FRAMES_PER_CALL)):
        yield encoder.encode(pixels)


def _moving_features(video: Video, encoder: Encoder, length: float) -> np.ndarray:
    """For each segment, join the features of its middle frame to those of its motion."""
    segments = (
        (encoder.prepare(middle), describe_motion(frames, length))
        for middle, frames in video.moving_segments(length, encoder.side, MOTION_SIDE)
    )
    parts = []
    while batch := list(islice(segments, FRAMES_PER_CALL)):
        pictures, motions = zip(*batch, strict=True)
        seen = encoder.encode(pictures)
        seen /= np.maximum(np.linalg.norm(seen, axis=1, keepdims=True), 1e-12)
        parts.append(np.hstack([seen, MOTION_WEIGHT * np.stack(motions)]))
    return np.concatenate(parts)


def _describe_clip(data: bytes, encoder: Encoder) -> np.ndarray:
    with Video(data) as video:
        length = max(video.stated_seconds / CLIP_FRAMES or 1, 0.01)
        return _clip_features(_moving_features(video, encoder, length))


def _clip_features(segments: np.ndarray) -> np.ndarray:
    """Join the segments' mean to the trend of their motion, which tells up-then-down from down-then-up."""
    ramp = np.linspace(-1, 1, len(segments), dtype=np.float32) * (len(segments) > 1)
    return np.append(segments.mean(axis=0), ramp @ segments[:, -MOTION_DIMENSIONS:] * (2 / len(segments)))


def _describe_segments(data: bytes, encoder: Encoder) -> np.ndarray:
    with Video(data) as video:
        vectors = _moving_features(video, encoder, SEGMENT_SECONDS)
        return np.concatenate([[video.seconds, len(vectors)], vectors.ravel()], dtype=np.float32)


def _unpack_segments(packed: np.ndarray) -> Features:
    return Features(packed[2:].reshape(int(packed[1]), -1), float(packed[0]))


def _frame(data: bytes, side: int, at: float | None) -> Image.Image:
    """Return the frame at `at` seconds, or by default the middle one."""
    with Video(data) as video:
        at = video.stated_seconds / 2 if at is None else at
        for _, picture in video.between(at, at, side):
            return picture
    raise UnreadableImage("none of its frames can be decoded")


WHOLE_IMAGE = Units("image", "", lambda data, side, _: decode_image(data, side))
WHOLE_CLIP = Units("video", "moving clip", _frame, _describe_clip, most_at_once=4)
SEGMENTS = Units("video", "moving segments", _frame, _describe_segments, _unpack_segments, most_at_once=4)
