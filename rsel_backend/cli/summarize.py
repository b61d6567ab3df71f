"""`rsel summarize`."""

from math import ceil
from pathlib import Path

import numpy as np

from rsel_backend.cli.folder_flags import SummarizeFlags
from rsel_backend.cli.text import note, print_csv
from rsel_backend.core.select.subsets import key_rows
from rsel_backend.encoders.encoder import Encoder
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.encoders.units import segment_features
from rsel_backend.errors import InputError, UnreadableImage
from rsel_backend.files import atomic, filling
from rsel_backend.formats.safe_names import check_new_folder
from rsel_backend.media import highlights
from rsel_backend.media.video import Video
from rsel_backend.progress import Bar, tracked
from rsel_backend.text import count

SEGMENT_SECONDS = 2.0
# A short film is cut into shorter segments, so that there are this many for each pick.
SEGMENTS_PER_PICK = 4
PICTURE_SUFFIXES, FILM_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp"), (".mp4", ".mov", ".mkv", ".webm")


def summarize(flags: SummarizeFlags) -> None:
    film, frames, short_film = flags.film, flags.frames, flags.short_film
    _check_outputs(film, flags.sheet, frames, short_film)
    try:
        with Video(film) as video, Bar("Embedding segments") as bar:
            fitted = (video.stated_seconds or np.inf) / (SEGMENTS_PER_PICK * flags.n_picks)
            length, parts = flags.segment_seconds or min(SEGMENT_SECONDS, max(video.frame_seconds, fitted)), []
            for part in segment_features(video, Encoder(flags.encoder or MediaSettings().encoder), length):
                parts.append(part)
                bar.update(done := sum(map(len, parts)), max(done, ceil(video.stated_seconds / length - 0.5)))
            if video.warning:
                note(f"Warning: {film}: {video.warning}")
            rows = key_rows(np.concatenate(parts), flags.n_picks, flags.selector.value, flags.seed).tolist()
            if len(rows) < flags.n_picks:
                note(f"The film has only {count(len(rows), 'segment')}")
            spans = [(row * length, min((row + 1) * length, video.seconds)) for row in rows]
            print_csv(("start", "end"), ((round(start, 3), round(end, 3)) for start, end in spans))
            if flags.sheet:
                with atomic(flags.sheet) as partial:
                    highlights.contact_sheet(video, spans).save(partial)
            if frames:
                numbered = tracked("Writing key frames", enumerate(spans, 1))
                with filling(frames):
                    for (number, span), frame in zip(numbered, highlights.key_frames(video, spans), strict=True):
                        with atomic(frames / f"{number:03}-{span[0]:.1f}s.jpg", durable=False) as partial:
                            frame.save(partial, quality=92)
            if short_film:
                note(f"Writing {short_film}")
                with atomic(short_film) as partial:
                    highlights.write_film(video, spans, partial)
    except UnreadableImage as error:
        raise InputError(f"{film}: {error}") from error


def _check_outputs(film: Path, sheet: Path | None, frames: Path | None, short_film: Path | None) -> None:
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
