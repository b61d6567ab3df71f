"""Gather what a campaign knows of its rows, to compare arrivals with the rest."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import partial
from os import PathLike, fspath

import numpy as np

from rsel_backend.api.state import CampaignState
from rsel_backend.copies.related import contents_of, frames_of_videos
from rsel_backend.copies.thumbnails import appearances
from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import InputError
from rsel_backend.jobs.encoding import Fetch
from rsel_backend.kinds.drift import Drift, Evidence, find_drift
from rsel_backend.kinds.from_pixels import PixelEstimator, Pixels
from rsel_backend.media.sources import ImageSource, as_sources, reader


def campaign_drift(
    state: CampaignState, rows: Iterable[int], images: Iterable[ImageSource] | None, false_alarm_rate: float
) -> Drift:
    loop, estimator = state.loop, state.loop.estimator
    if not (isinstance(false_alarm_rate, float) and 0 < false_alarm_rate < 1):
        raise InputError(f"false_alarm_rate must be between 0 and 1, such as 0.01, not {false_alarm_rate!r}")
    numbers, arrivals = loop.rows.numbers, np.unique(loop.rows.checked(rows))
    if len(arrivals) == len(numbers):
        raise InputError("rows holds every row, so there is nothing to compare them with: give only the new ones")
    pixels = estimator.pixels if isinstance(estimator, PixelEstimator) else Pixels()
    paths = state.images.paths if state.images else {}
    if images is not None:
        if len(sources := as_sources(images, "drift")) != loop.rows.n_ever:
            raise InputError(f"images has {len(sources):,} entries for {loop.rows.n_ever:,} rows: give one for each")
        pixels = pixels._replace(files=dict(enumerate(map(reader, sources))), contents={})
        paths = {row: fspath(each) for row, each in enumerate(sources) if isinstance(each, str | PathLike)}
    frozen = dict(zip(state.attempt.items, state.attempt.labels, strict=True)) if state.attempt else {}
    evidence = Evidence(
        lambda chosen: loop.rows.features[np.searchsorted(numbers, chosen)],
        frozen | {row: answer for row, answer in loop.answers.items() if answer},
        partial(_measures, pixels.files, pixels.contents) if pixels.files else None,
        [*pixels.copies, *frames_of_videos(paths)],
    )
    proven, rng = np.setdiff1d(numbers, arrivals).tolist(), np.random.default_rng([loop.seed, len(numbers), 3])
    return find_drift(proven, arrivals.tolist(), evidence, state.kind.presenter.wording, false_alarm_rate, rng)


def _measures(files: Mapping[int, Fetch], known: Mapping[int, bytes], rows: list[int]) -> np.ndarray:
    def refuse(row: int, reason: str) -> None:
        raise InputError(f"cannot read the image of row {row}: {reason}")

    contents = contents_of({row: known.get(row) for row in rows if row in files}, files, refuse, progress=False)
    with closing(FeatureCache(MediaSettings().data_dir)) as cache:
        return appearances(cache, contents, lambda row: files[row](), rows)
