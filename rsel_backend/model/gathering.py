"""Make a `TrainingSet` from a list of images. Identical files count once, and related images are grouped."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rsel_backend.copies.related import contents_of, related_groups
from rsel_backend.hints import worded
from rsel_backend.jobs.encoding import Fetch
from rsel_backend.model.training_set import TrainingLabel, TrainingSet
from rsel_backend.text import count


class SourceImage(NamedTuple):
    name: str
    fetch: Fetch
    label: TrainingLabel | None
    content: bytes | None = None  # It is given if it is known without fetching the file.
    sampled: bool = False
    reserved: bool = False


def gather(images: Sequence[SourceImage], data_dir: Path, note: Callable[[str], None]) -> TrainingSet:
    """The caller then fills in the source's name and the classes."""
    names, fetches = ({at: getattr(each, field) for at, each in enumerate(images)} for field in ("name", "fetch"))
    contents = contents_of(
        {at: each.content for at, each in enumerate(images)},
        fetches,
        lambda at, reason: note(f"Left out {names[at]}: {reason}"),
    )
    given: dict[bytes, list[TrainingLabel]] = {}
    for at, content in contents.items():
        if label := images[at].label:
            given.setdefault(content, []).append(label)
    ranked = {content: [each for each in own if each.is_peoples] or own for content, own in given.items()}
    labels = {content: own[0] for content, own in ranked.items() if len({each.answer for each in own}) == 1}
    if n_split := len(given) - len(labels):
        where = worded("See `rsel check`.", "They are listed under Near-copies.")
        note(f"Warning: passed over the labels of {count(n_split, 'image')} whose copies disagree. {where}")
    groups = (
        list(dict.fromkeys(map(contents.__getitem__, own)))
        for own in related_groups(contents, names, fetches, data_dir)
    )
    is_whole = all(content in ranked and ranked[content][0].is_peoples for content in contents.values())
    return TrainingSet(
        {content: fetches[at] for at, content in contents.items()},
        {content: names[at] for at, content in contents.items()},
        labels,
        [own for own in groups if len(own) > 1],
        "random" if is_whole else "unknown",
        {content for at, content in contents.items() if images[at].sampled},
        {content for at, content in contents.items() if images[at].reserved},
    )
