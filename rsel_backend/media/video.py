"""Decode a video as a stream, and keep one upright frame for each short segment."""

import io
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rsel_backend.errors import RselError, UnreadableImage

# Naming the containers keeps FFmpeg from playlists, which would have it open other files and addresses.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,ogg,flv,asf"
MAX_SECONDS = 24 * 3_600
# A file that stops this much short of its stated length has been cut.
SLACK_SECONDS = 1.0
MOTION_FRAMES_PER_SECOND = 24


class Video:
    """A context manager. Times are in seconds from the start of the file, as a player shows them."""

    def __init__(self, source: Path | bytes) -> None:
        if find_spec("av") is None:
            raise RselError('video needs PyAV. In the checkout of rsel-backend, run: pip install ".[video]"')
        import av

        self._error = av.FFmpegError
        file = io.BytesIO(source) if isinstance(source, bytes) else str(source.absolute())
        try:
            self._container = av.open(
                file, "r", container_options={"format_whitelist": CONTAINERS}, metadata_errors="ignore"
            )
        except av.FFmpegError as error:
            raise UnreadableImage(
                f"not a video in a known format, such as MP4, MOV, WebM or MKV ({error.strerror}). "
                "An MP4 or MOV that was cut short may have lost its index, and then none of it can be read."
            ) from error
        moving = [
            each for each in self._container.streams.video if not each.disposition & av.stream.Disposition.attached_pic
        ]
        if not moving or moving[0].codec_context is None:
            self._container.close()
            raise UnreadableImage(
                "its video is in an unknown codec" if moving else "it holds no video, only sound or other data"
            )
        self._stream = moving[0]
        self._stream.thread_type = "AUTO"
        self._origin = (self._container.start_time or 0) / av.time_base
        self.frame_seconds = 1 / float(self._stream.average_rate or 25)
        self.stated_seconds = self._stated_seconds((self._container.duration or 0) / av.time_base)  # 0 if unknown
        self.seconds = 0.0  # how far decoding has got
        self._damaged = False

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    @property
    def warning(self) -> str | None:
        """Say what is wrong with the file, if anything. Read this after decoding all of it."""
        if self.seconds < self.stated_seconds - SLACK_SECONDS:
            return (
                f"it may be truncated: it should last {self.stated_seconds:.1f} s, but stops at {self.seconds:.1f} s."
            )
        return "parts of it are damaged or missing, and were passed over." if self._damaged else None

    def segments(self, length: float, side: int) -> Iterator[Image.Image]:
        """Yield the middle frame of each segment of `length` seconds, shrunk towards `side`."""
        return (self._picture(frame, 2 * side) for frame in self._every(length, 0.5))

    def moving_segments(
        self, length: float, side: int, small_side: int
    ) -> Iterator[tuple[Image.Image, list[np.ndarray]]]:
        """Yield each segment's middle frame, with small grey frames from the segment's start to its end."""
        n_steps = 2 * max(1, round(length * MOTION_FRAMES_PER_SECOND / 2))
        small_frames: list[np.ndarray] = []
        middle, last, n_given = None, None, 0
        for step, frame in enumerate(self._every(length / n_steps, 0)):
            if step % n_steps == n_steps // 2:
                middle = self._picture(frame, 2 * side)
            if frame is not last:
                small = frame.to_ndarray(format="gray", width=small_side, height=small_side, interpolation="AREA")
                small_frames.append(np.rot90(small, round(frame.rotation / 90)))
                last = frame
            if middle and step % n_steps == 0:
                yield middle, small_frames
                middle, small_frames, n_given = None, small_frames[-1:], n_given + 1
        if middle or not n_given:
            yield middle or self._picture(last, 2 * side), small_frames

    def between(self, start: float, end: float, side: int) -> Iterator[tuple[float, Image.Image]]:
        """Yield the frames on screen from `start` to `end`, each with the time that it appears."""
        for lead in (0, 10, start):  # In some containers, a seek lands after the time that was asked for.
            self._container.seek(int((self._origin + max(0, start - lead)) * 1e6))
            frames = self._frames()
            shown = next(frames, None)
            if shown and shown[0] <= start:
                break
        for following in frames:
            if shown and following[0] > start:
                yield shown[0], self._picture(shown[1], side)
                if following[0] >= end:
                    return
            shown = following
        if shown:
            yield shown[0], self._picture(shown[1], side)

    def _every(self, seconds: float, phase: float) -> Iterator[Any]:
        """Yield the frame on screen at the share `phase` of each stretch of `seconds`, and at least one frame."""
        n_given, shown = 0, None
        for time, frame in self._frames():
            while shown is not None and (n_given + phase) * seconds < time:
                yield shown
                n_given += 1
            shown = frame
        if shown is None:
            raise UnreadableImage("none of its frames can be decoded")
        while n_given == 0 or (n_given + phase) * seconds < self.seconds:
            yield shown
            n_given += 1

    def _stated_seconds(self, whole_file: float) -> float:
        """Prefer the length of the video stream, because the sound can go on after it."""
        if self._stream.duration and self._stream.time_base:
            return float(self._stream.duration * self._stream.time_base)
        tag = re.fullmatch(
            r"(\d+):(\d+):(\d+\.?\d*)", self._stream.metadata.get("DURATION", "")
        )  # Matroska has it here.
        return 3_600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3]) if tag else whole_file

    def _frames(self) -> Iterator[tuple[float, Any]]:
        time, usual = 0.0, self.frame_seconds
        for packet in self._packets():
            try:
                decoded = self._stream.decode(packet)
            except self._error:
                self._damaged, decoded = True, []
            for frame in decoded:
                time = time + usual if frame.time is None else frame.time - self._origin
                if time > MAX_SECONDS:
                    raise UnreadableImage(f"it is longer than the limit of {MAX_SECONDS // 3_600} hours")
                lasts = float(frame.duration * frame.time_base) if frame.duration and frame.time_base else usual
                self.seconds = max(self.seconds, time + lasts)
                yield time, frame

    def _packets(self) -> Iterator[Any]:
        try:
            yield from self._container.demux(self._stream)
        except self._error:
            self._damaged = True
            yield None  # This flushes the decoder.

    def _picture(self, frame: Any, side: int) -> Image.Image:
        width = frame.width * float(self._stream.sample_aspect_ratio or 1)
        scale = min(1, side / min(width, frame.height))
        size = {"width": max(1, round(width * scale)), "height": max(1, round(frame.height * scale))}
        picture = Image.fromarray(frame.to_ndarray(format="rgb24", interpolation="AREA", **size))
        return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture
