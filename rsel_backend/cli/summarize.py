"""`rsel summarize`."""

from math import ceil
from pathlib import Path
from typing import Annotated

import typer

from rsel_backend.cli.options import EncoderName, SubsetSelector
from rsel_backend.cli.text import note, print_csv
from rsel_backend.errors import InputError, UnreadableImage
from rsel_backend.files import atomic, filling
from rsel_backend.progress import Bar, tracked
from rsel_backend.text import count as counted

SEGMENT_SECONDS, LEAST_SEGMENT_SECONDS = 2.0, 0.04
SEGMENTS_PER_PICK = 4
PICTURE_SUFFIXES, FILM_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp"), (".mp4", ".mov", ".mkv", ".webm")


def summarize(
    film: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="MP4, MOV, WebM, MKV and others.")],
    count: Annotated[int, typer.Option(min=1, max=500, help="How many segments to pick.")],
    selector: Annotated[SubsetSelector, typer.Option(help="How to pick.")] = SubsetSelector.joint,
    segment_seconds: Annotated[
        float | None, typer.Option(min=LEAST_SEGMENT_SECONDS, max=3_600, help="[default: 2, or less in a short film]")
    ] = None,
    sheet: Annotated[Path | None, typer.Option(help="Write a contact sheet to this image file.")] = None,
    frames: Annotated[Path | None, typer.Option(help="Write the key frames to this new folder.")] = None,
    short_film: Annotated[Path | None, typer.Option(help="Write the segments, with no sound, to this file.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same picks.")] = 0,
    encoder: EncoderName = None,
) -> None:
    """Print a film's key segments in time order, as CSV."""
    import numpy as np

    from rsel_backend.core.select.subsets import key_rows
    from rsel_backend.encoders.encoder import Encoder
    from rsel_backend.encoders.settings import MediaSettings
    from rsel_backend.encoders.units import segment_features
    from rsel_backend.media import highlights
    from rsel_backend.media.video import Video

    _check_outputs(film, sheet, frames, short_film)
    try:
        with Video(film) as video, Bar("Embedding segments") as bar:
            fitted = (video.stated_seconds or np.inf) / (SEGMENTS_PER_PICK * count)
            length, parts = segment_seconds or min(SEGMENT_SECONDS, max(video.frame_seconds, fitted)), []
            for part in segment_features(video, Encoder(encoder or MediaSettings().encoder), length):
                parts.append(part)
                bar.update(done := sum(map(len, parts)), max(done, ceil(video.stated_seconds / length - 0.5)))
            if video.warning:
                note(f"Warning: {film}: {video.warning}")
            rows = key_rows(np.concatenate(parts), count, selector.value, seed).tolist()
            if len(rows) < count:
                note(f"The film has only {counted(len(rows), 'segment')}")
            spans = [(row * length, min((row + 1) * length, video.seconds)) for row in rows]
            print_csv(("start", "end"), ((round(start, 3), round(end, 3)) for start, end in spans))
            if sheet:
                with atomic(sheet) as partial:
                    highlights.contact_sheet(video, spans).save(partial)
            if frames:
                pictures = zip(
                    tracked("Writing key frames", enumerate(spans, 1)), highlights.key_frames(video, spans), strict=True
                )
                with filling(frames):
                    for (number, span), picture in pictures:
                        with atomic(frames / f"{number:03}-{span[0]:.1f}s.jpg", durable=False) as partial:
                            picture.save(partial, quality=92)
            if short_film:
                note(f"Writing {short_film}")
                with atomic(short_film) as partial:
                    highlights.write_film(video, spans, partial)
    except UnreadableImage as error:
        raise InputError(f"{film}: {error}") from error


def _check_outputs(film: Path, sheet: Path | None, frames: Path | None, short_film: Path | None) -> None:
    from rsel_backend.formats.safe_names import check_new_folder

    for file, suffixes in ((sheet, PICTURE_SUFFIXES), (short_film, FILM_SUFFIXES)):
        if file and (file.suffix.lower() not in suffixes or file.is_dir()):
            raise InputError(f"cannot write {file}: give a file name that ends in one of {', '.join(suffixes)}")
    for output in filter(None, (sheet, short_film)):
        if not output.absolute().parent.is_dir():
            raise InputError(f"cannot write {output}: the folder {output.parent} does not exist")
        if output.exists() and output.samefile(film):
            raise InputError(f"will not write over the film {film}: give another name")
    if frames:
        check_new_folder(frames)
