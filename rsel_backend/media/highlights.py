"""Make key frames, a contact sheet or a short film from some segments of a video."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import ceil
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from rsel_backend.media.video import Video

Span = tuple[float, float]

FULL_SIDE = 2**14
TILE_WIDTH, CAPTION_HEIGHT, GAP = 400, 30, 10
FILM_SIDE, FILM_RATE = 1_080, 30


def key_frames(video: Video, spans: Sequence[Span], side: int = FULL_SIDE) -> Iterator[Image.Image]:
    """Yield the frame at the middle of each span."""
    for start, end in spans:
        yield next(video.between((start + end) / 2, (start + end) / 2, side))[1]


def contact_sheet(video: Video, spans: Sequence[Span]) -> Image.Image:
    tiles = [ImageOps.contain(frame, (TILE_WIDTH, TILE_WIDTH)) for frame in key_frames(video, spans, TILE_WIDTH)]
    width, height = tiles[0].width + GAP, tiles[0].height + CAPTION_HEIGHT + GAP
    n_columns = min(len(tiles), ceil((len(tiles) * height / width) ** 0.5))
    sheet = Image.new("RGB", (n_columns * width + GAP, ceil(len(tiles) / n_columns) * height + GAP), "white")
    for number, (tile, (start, _)) in enumerate(zip(tiles, spans, strict=True)):
        left, top = GAP + number % n_columns * width, GAP + number // n_columns * height
        sheet.paste(ImageOps.pad(tile, tiles[0].size), (left, top))
        ImageDraw.Draw(sheet).text((left, top + tiles[0].height + 5), clock(start), "black", ImageFont.load_default(18))
    return sheet


def write_film(video: Video, spans: Sequence[Span], file: Path) -> None:
    """Write the spans one after another, at a steady frame rate and with no sound."""
    import av

    with av.open(str(file.absolute()), "w") as film:
        stream = film.add_stream("libvpx-vp9" if file.suffix.lower() == ".webm" else "libx264", FILM_RATE)
        assert isinstance(stream, av.VideoStream)
        for number, picture in enumerate(each for span in spans for each in _at_steady_rate(video, *span)):
            if not number:
                stream.width, stream.height = (max(2, side - side % 2) for side in picture.size)
                stream.pix_fmt = "yuv420p"
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = number, Fraction(1, FILM_RATE)
            film.mux(stream.encode(frame))
        film.mux(stream.encode(None))


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return (f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)) + f":{tenths / 10:04.1f}"


def _at_steady_rate(video: Video, start: float, end: float) -> Iterator[Image.Image]:
    frames = video.between(start, end, FILM_SIDE)
    (_, shown), following = next(frames), next(frames, None)
    for tick in range(max(1, round((end - start) * FILM_RATE))):
        while following and following[0] <= start + (tick + 0.5) / FILM_RATE:
            shown, following = following[1], next(frames, None)
        yield shown
