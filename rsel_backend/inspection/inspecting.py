"""Run every check on a folder of images. No file is changed."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
from joblib import cpu_count

from rsel_backend.copies.search import CopySearch
from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.embedding import Embedder, ImageRequest
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.encoders.units import Features
from rsel_backend.errors import UnreadableImage
from rsel_backend.formats.folder_classes import split_of
from rsel_backend.inspection.annotators import annotators, disagreements
from rsel_backend.inspection.quality import BLANK_RANGE, SIDE, ImageStats, flaws, image_stats, outliers
from rsel_backend.inspection.report import CHECKS, ClassSize, Finding, Report
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.learner import Learner, Method
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.consensus import Consensus
from rsel_backend.media.decoding import decode_with_size
from rsel_backend.media.sources import read_file
from rsel_backend.progress import map_in_threads, tracked

# A class is rare with fewer images than this, or than this share of the median class's.
LEAST_IMAGES, RARE_SHARE = 5, 0.2


def inspect(
    folder: Path,
    paths: Sequence[str],
    labels: Mapping[int, Answer],
    kind: type[Kind],
    settings: MediaSettings,
    cases: Mapping[int, Consensus] = {},
) -> Report:
    """The keys of `labels` are positions in `paths`, and so are those of `cases`, which hold the votes behind them."""
    found: dict[str, list[Finding]] = {name: [] for name in CHECKS}
    fetches = [partial(read_file, folder / path) for path in paths]

    def shown(label: Answer | None) -> str | None:
        return None if label is None else label.caption if kind.files.layouts else label.text

    def add(check: str, at: int, detail: str = "", likelier: str | None = None, group: int | None = None) -> None:
        found[check].append(Finding(paths[at], detail, shown(labels.get(at)), likelier, group))

    contents, stats = {}, {}
    for at, outcome in enumerate(map_in_threads("Looking at the pixels", _measure, fetches, cpu_count())):
        if isinstance(outcome, str):
            add("unreadable", at, outcome)
        else:
            contents[at], stats[at] = outcome
    read, flawed = list(stats), set()
    for place, flaw, detail in flaws(list(stats.values())) if stats else ():
        add(flaw, read[place], detail)
        flawed.add(read[place])
    with closing(Embedder.for_settings(settings)) as embedder:
        embedded = tracked(
            "Embedding images", embedder.embed(ImageRequest(fetches[at]) for at in read), total=len(read)
        )
        features = {at: each for each, at in zip(embedded, read, strict=True) if not isinstance(each, str)}
        # All blank images are alike, and are listed already.
        not_blank = {at: contents[at] for at in read if stats[at].span >= BLANK_RANGE}
        groups = CopySearch(embedder.cache).find(not_blank, lambda at: fetches[at]())
    splits = split_of(paths)
    for number, group in enumerate(groups, 1):
        is_exact = len({contents[at] for at in group}) == 1
        checks = ["copies" if is_exact else "near_copies"]
        if len({splits[at] for at in group if at in splits}) > 1:
            checks.append("copies_across_splits")
        if len({shown(labels[at]) for at in group if at in labels}) > 1:
            checks.append("copies_with_different_labels")
        for check, at in product(checks, group):
            add(check, at, f"{stats[at].width} x {stats[at].height} pixels", group=number)
    # Copies would confirm each other's labels, so only one image is kept for each label in each group.
    stand_ins = {at: next(each for each in own if labels.get(each) == labels.get(at)) for own in groups for at in own}
    rows = [at for at in features if at not in flawed and stand_ins.get(at, at) == at]
    has_names, opinions = any(vote.annotator for case in cases.values() for vote in case.votes), {}
    if rows:
        points = np.stack([features[at] for at in rows])
        strange = outliers(points)
        for row, share in strange.items():
            add("outliers", rows[row], f"{max(share, 0):.0%} of the usual likeness to its neighbours")
        given = {row: labels[at] for row, at in enumerate(rows) if at in labels}
        learner = _trained(kind, points, given) if given else None
        suspects = learner.check_labels() if learner else None
        if learner and has_names and suspects is not None:
            opinions = {rows[row]: each for row, each in learner.opinions(learner.campaign.fit).items()}
        for row, likelier, score in suspects or ():
            if row not in strange:
                add("suspect_labels", rows[row], f"{score:.0%} likely to be wrong", likelier)
    if not rows or suspects is None:
        del found["suspect_labels"]
    for at, detail in disagreements(cases, shown).items():
        add("disagreements", at, detail)
    if not any(len(case.votes) > 1 for case in cases.values()):
        del found["disagreements"]
    if not labels:
        del found["copies_with_different_labels"]
    if not splits:
        del found["copies_across_splits"]
    known = {at: labels[at] for at in read if at in labels}
    team = annotators(cases, opinions, paths) if has_names else []
    return Report(folder.resolve().name, len(paths), len(known), found, _sizes(known, splits), team)


def _trained(kind: type[Kind], points: np.ndarray, labels: Mapping[int, Answer]) -> Learner:
    classes = sorted({name for label in labels.values() for name in label.classes})
    learner = kind.of(kind.form_type.listing(classes)).learner(Method())
    learner.follow(dict.fromkeys(range(len(points))), lambda rows: [Features(points[[row]]) for row in rows], labels)
    learner.train()
    return learner


def _measure(fetch: Callable[[], bytes]) -> tuple[bytes, ImageStats] | str:
    """Return the file's digest and statistics, or the reason why it cannot be read."""
    try:
        return digest(data := fetch()), image_stats(*decode_with_size(data, SIDE))
    except UnreadableImage as error:
        return str(error)


def _sizes(labels: Mapping[int, Answer], splits: Mapping[int, str]) -> dict[str, ClassSize]:
    held = [(name, splits.get(at)) for at, label in labels.items() for name in label.classes]
    sizes, parts, split_names = Counter(name for name, _ in held), Counter(held), sorted(set(splits.values()))
    least = max(LEAST_IMAGES, RARE_SHARE * median(sizes.values())) if sizes else 0
    return {
        name: ClassSize(name, n, n < least, {split: parts[name, split] for split in split_names})
        for name, n in sizes.most_common()
    }
