"""What one feature vector describes: a whole image, a whole clip, or a segment of a video.

A video's features describe what is seen, not motion.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from rsel_backend.errors import UnreadableImage
from rsel_backend.media.decoding import decode_image
from rsel_backend.media.encoder import Encoder
from rsel_backend.media.video import Video

FRAMES_PER_CALL = 16
CLIP_FRAMES = 8
SEGMENT_SECONDS = 0.5


class Features(NamedTuple):
    """Those of one task."""

    vectors: np.ndarray  # (units, d)
    seconds: float = 0.0  # how long a video lasts, where its units are segments


@dataclass(frozen=True)
class Units:
    """One way to turn a task's file into features."""

    medium: Literal["image", "video"]  # what the annotator is shown
    key: str  # keeps its features apart in the cache
    preview: Callable[[bytes, int, float | None], Image.Image]  # of the file, at about this side and that second
    # Gives what the cache is to hold. With none, the file is one image, and is encoded in a batch with others.
    describe: Callable[[bytes, Encoder], np.ndarray] | None = None
    unpack: Callable[[np.ndarray], Features] = lambda packed: Features(packed[None])
    most_at_once: int | None = (
        None  # a file that is under way cannot be stopped, so slow ones are started few at a time
    )

    def address(self, scope: str, image: str) -> str:
        """What the cache knows a task's file by, within a project."""
        return f"{scope} {image} {self.key}" if self.key else f"{scope} {image}"


def segment_features(video: Video, encoder: Encoder, length: float) -> Iterator[np.ndarray]:
    """Yields a few segments' at a time."""
    frames = map(encoder.prepare, video.segments(length, encoder.side))
    while pixels := list(islice(frames, FRAMES_PER_CALL)):
        yield encoder.encode(np.stack(pixels))


def _describe_clip(data: bytes, encoder: Encoder) -> np.ndarray:
    with Video(data) as video:
        length = max(video.stated_seconds / CLIP_FRAMES or 1, 0.01)
        return np.concatenate(list(segment_features(video, encoder, length))).mean(axis=0)


def _describe_segments(data: bytes, encoder: Encoder) -> np.ndarray:
    with Video(data) as video:
        vectors = np.concatenate(list(segment_features(video, encoder, SEGMENT_SECONDS)))
        return np.concatenate([[video.seconds, len(vectors)], vectors.ravel()], dtype=np.float32)


def _unpack_segments(packed: np.ndarray) -> Features:
    return Features(packed[2:].reshape(int(packed[1]), -1), float(packed[0]))


def _frame(data: bytes, side: int, at: float | None) -> Image.Image:
    """By default, the middle one."""
    with Video(data) as video:
        at = video.stated_seconds / 2 if at is None else at
        for _, picture in video.between(at, at, side):
            return picture
    raise UnreadableImage("none of its frames can be decoded")


WHOLE_IMAGE = Units("image", "", lambda data, side, _: decode_image(data, side))
WHOLE_CLIP = Units("video", "clip", _frame, _describe_clip, most_at_once=4)
SEGMENTS = Units("video", "timeline", _frame, _describe_segments, _unpack_segments, most_at_once=4)
