"""`rsel summarize`: which selector covers more scenes and actions, and with --speed, its time and memory.

A made film pans and zooms over six random photos, for 10 to 60 seconds each: not at all, a little or far.
It needs psutil.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import psutil
from PIL import Image
from pools import print_header, print_row

from rsel_backend.core.select.subsets import SubsetSelector, key_rows
from rsel_backend.encoders.encoder import Encoder
from rsel_backend.evaluation.metrics import class_recall
from rsel_backend.media.folders import find_images

N_FILMS, N_SCENES, SEGMENT_SECONDS = 16, 6, 2
FRAME_SIZE, FRAME_RATE, MINUTES = (640, 360), 25, (6, 60)
FRAMES_PER_SEGMENT = 8  # of the archives' videos
SELECTORS: tuple[SubsetSelector, ...] = ("joint", "ipm")


def shot(photo: Path, n_frames: int, rng: np.random.Generator) -> Iterator[Image.Image]:
    image = Image.open(photo).convert("RGB")
    zooms = rng.uniform(0.55, 0.95, (2, 1))
    corners = rng.random((2, 2)) * (1 - zooms)
    first, last = np.hstack([corners, corners + zooms])
    for box in np.linspace(first, first + rng.choice([0, 0.1, 1]) * (last - first), n_frames):
        yield image.resize(FRAME_SIZE, Image.Resampling.BILINEAR, tuple(box * np.tile(image.size, 2)))


def coverage(photos: list[Path], archives: list[Path]) -> None:
    encoder, rng, videos = Encoder("balanced"), np.random.default_rng(0), {"Made films": []}
    for _ in range(N_FILMS):
        lengths = rng.permutation([10, 60, *rng.integers(10, 61, N_SCENES - 2)]) // SEGMENT_SECONDS
        shots = (
            shot(photos[row], n, rng) for row, n in zip(rng.choice(len(photos), N_SCENES, False), lengths, strict=True)
        )
        pixels = np.stack([encoder.prepare(frame) for frames in shots for frame in frames])
        videos["Made films"].append((encoder.encode(pixels), np.repeat(np.arange(N_SCENES), lengths)))
    for file in archives:
        with np.load(file) as archive:
            features, labels, numbers = archive["features"], archive["labels"], archive["video"]
        sampled = (
            rng.permutation(np.flatnonzero(numbers == each)[::FRAMES_PER_SEGMENT]) for each in np.unique(numbers)
        )
        videos[file.stem] = [(features[rows], labels[rows]) for rows in sampled]
    print_header(["Scenes or actions with a pick, % (videos with all)", *SELECTORS])
    for name, found in videos.items():
        recalls = (
            np.array([class_recall(truth, key_rows(x, len(set(truth)), each)) for x, truth in found])
            for each in SELECTORS
        )
        print_row([name, *(f"{100 * each.mean():.1f} ({(each == 1).sum()} of {len(each)})" for each in recalls)])


def make_films(photos: list[Path], folder: Path) -> list[Path]:
    """One minute is encoded, and its packets are repeated."""
    rng, files = np.random.default_rng(0), [folder / f"{minutes}.mp4" for minutes in (1, *MINUTES)]
    with av.open(str(files[0]), "w") as output:
        stream = output.add_stream(
            "libx264", FRAME_RATE, {"preset": "veryfast"}, width=FRAME_SIZE[0], height=FRAME_SIZE[1]
        )
        for row in rng.choice(len(photos), N_SCENES):
            for frame in shot(photos[row], 10 * FRAME_RATE, rng):
                output.mux(stream.encode(av.VideoFrame.from_image(frame)))
        output.mux(stream.encode(None))
    for file, minutes in zip(files[1:], MINUTES, strict=True):
        with av.open(str(file), "w") as output:
            for minute in range(minutes):
                with av.open(str(files[0])) as source:
                    stream = output.streams[0] if minute else output.add_stream_from_template(source.streams[0])
                    for packet in (each for each in source.demux() if each.size):
                        shift = round(60 * minute / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        output.mux(packet)
    return files[1:]


def speed(file: Path, minutes: int) -> None:
    start, peak = time.perf_counter(), 0
    with psutil.Popen(
        [Path(sys.executable).with_name("rsel"), "summarize", file, "--count", "6"], stdout=subprocess.DEVNULL
    ) as command:
        while command.poll() is None:
            peak = max(peak, command.memory_info().rss)
            time.sleep(0.05)
    ours, start = time.perf_counter() - start, time.perf_counter()
    with av.open(str(file)) as source:
        source.streams[0].thread_type = "AUTO"
        sum(1 for _ in source.decode())
    encoder = Encoder("balanced")
    encoder.encode(np.zeros((60 * minutes // SEGMENT_SECONDS, encoder.side, encoder.side, 3), np.uint8))
    peer = time.perf_counter() - start
    print_row([minutes, ours, peer, f"{ours / peer:.2f}x", round(peak / 1e6)])


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("photos", type=Path, help="a folder of images")
    options.add_argument("archives", nargs="*", type=Path, help=".npz files with the arrays features, labels and video")
    options.add_argument("--speed", action="store_true")
    arguments = options.parse_args()
    photos = [arguments.photos / path for path in find_images(arguments.photos)]
    if not arguments.speed:
        return coverage(photos, arguments.archives)
    with TemporaryDirectory() as folder:
        print_header(["Minutes", "The command, s", "Decoding and the encoder alone, s", "Ratio", "Peak memory, MB"])
        for file, minutes in zip(make_films(photos, Path(folder)), MINUTES, strict=True):
            speed(file, minutes)


if __name__ == "__main__":
    main()
