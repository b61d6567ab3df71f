"""Run every check on a folder. It only reads."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import TypeVar

import numpy as np
from joblib import cpu_count

from rsel_backend.copies.search import CopySearch
from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.embedding import Embedder, ImageRequest, read_file
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import UnreadableImage
from rsel_backend.formats.folder_classes import split_of
from rsel_backend.inspection.outliers import outliers
from rsel_backend.inspection.quality import BLANK_RANGE, SIDE, ImageStats, flaws, look_at
from rsel_backend.inspection.report import CHECKS, ClassSize, Finding, Report
from rsel_backend.kinds.offline import Offline
from rsel_backend.media.decoding import decode_with_size
from rsel_backend.progress import Bar

# A class is rare with fewer images than this, or than this share of the median class's.
LEAST_IMAGES, RARE_SHARE = 5, 0.2

T = TypeVar("T")


def inspect(
    folder: Path, paths: Sequence[str], labels: Mapping[int, str], kind: Offline, settings: MediaSettings
) -> Report:
    """`labels` are by place in `paths`."""
    found: dict[str, list[Finding]] = {name: [] for name in CHECKS}
    fetches = [partial(read_file, folder / path) for path in paths]

    def shown(label: str | None) -> str | None:
        return kind.drawn.caption(label) if label and kind.drawn else label

    def add(check: str, at: int, detail: str = "", likelier: str | None = None, group: int | None = None) -> None:
        found[check].append(Finding(paths[at], detail, shown(labels.get(at)), likelier, group))

    contents, looks = _look(fetches, partial(add, "unreadable"))
    read, flawed = list(looks), set()
    for place, flaw, detail in flaws(list(looks.values())) if looks else ():
        add(flaw, read[place], detail)
        flawed.add(read[place])
    with closing(Embedder.for_settings(settings)) as embedder:
        features = _embed(embedder, {at: fetches[at] for at in read})
        # All blank images are alike, and are listed already.
        telling = {at: contents[at] for at in read if looks[at].span >= BLANK_RANGE}
        groups = CopySearch(embedder.cache).find(telling, lambda at: fetches[at]())
    splits = split_of(paths)
    for number, group in enumerate(groups, 1):
        is_exact = len({contents[at] for at in group}) == 1
        checks = ["copies" if is_exact else "near_copies"]
        checks += ["copies_across_splits"] * (len({splits[at] for at in group if at in splits}) > 1)
        checks += ["copies_with_different_labels"] * (len({shown(labels[at]) for at in group if at in labels}) > 1)
        for check, at in ((check, at) for check in checks for at in group):
            add(check, at, f"{looks[at].width} x {looks[at].height} pixels", group=number)
    # Copies would vouch for each other, so one stands for each group, and for each label within it.
    twins = {at: next(each for each in own if labels.get(each) == labels.get(at)) for own in groups for at in own}
    rows = [at for at in features if at not in flawed and twins.get(at, at) == at]
    if rows:
        points = np.stack([features[at] for at in rows])
        strange = outliers(points)
        for row, share in strange.items():
            add("outliers", rows[row], f"{max(share, 0):.0%} of the usual likeness to its neighbours")
        given = {row: labels[at] for row, at in enumerate(rows) if at in labels}
        suspects = kind.suspects(points, given) if given else None
        for row, likelier, score in suspects or ():
            if row not in strange:
                add("suspect_labels", rows[row], f"{score:.0%} likely to be wrong", likelier)
    if not rows or suspects is None:
        del found["suspect_labels"]
    for check in ["copies_with_different_labels"] * (not labels) + ["copies_across_splits"] * (not splits):
        del found[check]
    known = {at: labels[at] for at in read if at in labels}
    return Report(folder.resolve().name, len(paths), len(known), found, _sizes(known, splits, kind))


def _look(
    fetches: Sequence[Callable[[], bytes]], on_failure: Callable[[int, str], None]
) -> tuple[dict[int, bytes], dict[int, ImageStats]]:
    def one(fetch: Callable[[], bytes]) -> tuple[bytes, ImageStats] | str:
        try:
            return digest(data := fetch()), look_at(*decode_with_size(data, SIDE))
        except UnreadableImage as error:
            return str(error)

    contents, looks, pool = {}, {}, ThreadPoolExecutor(cpu_count(), "rsel-look")
    try:
        for at, outcome in enumerate(_shown("Looking at the pixels", pool.map(one, fetches), len(fetches))):
            if isinstance(outcome, str):
                on_failure(at, outcome)
            else:
                contents[at], looks[at] = outcome
    finally:
        pool.shutdown(cancel_futures=True)
    return contents, looks


def _embed(embedder: Embedder, fetches: Mapping[int, Callable[[], bytes]]) -> dict[int, np.ndarray]:
    outcomes = _shown("Embedding images", embedder.embed(map(ImageRequest, fetches.values())), len(fetches))
    return {at: each for each, at in zip(outcomes, fetches, strict=True) if not isinstance(each, str)}


def _shown(doing: str, outcomes: Iterable[T], total: int) -> Iterable[T]:
    with Bar(doing) as bar:
        for done, each in enumerate(outcomes, 1):
            bar.update(done, total)
            yield each


def _sizes(labels: Mapping[int, str], splits: Mapping[int, str], kind: Offline) -> dict[str, ClassSize]:
    held = [(name, splits.get(at)) for at, label in labels.items() for name in kind.classes_in(label)]
    sizes, parts, sides = Counter(name for name, _ in held), Counter(held), sorted(set(splits.values()))
    least = max(LEAST_IMAGES, RARE_SHARE * median(sizes.values())) if sizes else 0
    return {
        name: ClassSize(name, n, n < least, {side: parts[name, side] for side in sides})
        for name, n in sizes.most_common()
    }
