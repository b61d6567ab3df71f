"""The images and labels that a model is trained from, and the choice of labels to hold out for measuring it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rsel_backend.jobs.encoding import Fetch
from rsel_backend.labels.answer import Answer
from rsel_backend.model.description import Sample

HELD_OUT_SHARE, MOST_HELD_OUT, MOST_RESERVED = 0.15, 500, 2_000
# A label is held out only if its class keeps this many for training, and at least half of its labels.
LEAST_KEPT = 2
# A random sample of this size measures better alone than with picks beside it.
ENOUGH_SAMPLED = 20
LEAST_ACCEPTED_CONFIDENCE = 0.9


class TrainingLabel(NamedTuple):
    answer: Answer
    origin: str = "person"
    confidence: float = 1.0
    is_settled: bool = False
    is_withheld: bool = False  # It is not trained on, but may measure: leaving it out there would flatter the model.

    @classmethod
    def accepted(cls, answer: Answer, confidence: float | None) -> "TrainingLabel":
        """An accepted label has been proven, so it gets a high confidence whatever the model had said."""
        return cls(answer, "accepted", max(confidence or 0, LEAST_ACCEPTED_CONFIDENCE))

    @property
    def is_peoples(self) -> bool:
        return self.origin not in ("accepted", "pre-label")


class TrainingSet(NamedTuple):
    """An image is identified by its content, which is its file's digest."""

    files: Mapping[bytes, Fetch]
    names: Mapping[bytes, str]
    labels: Mapping[bytes, TrainingLabel]
    groups: Sequence[Sequence[bytes]]  # near-duplicates, or frames of one video, which must stay in one split
    sample: Sample  # how the images that people labelled were chosen, on the whole
    sampled: Collection[bytes]  # the labelled images that are known to be a random sample
    reserved: Collection[bytes] = ()  # the images of a split for validation or testing
    source: str = ""  # the name of the project or folder, for people to read
    scope: str = ""  # This field and the next three are as in `JobInput`.
    words: Mapping[str, str | None] = {}
    listed: bool = False
    standard: Mapping[str, float] = {}


class HeldOut(NamedTuple):
    measured: list[bytes]
    barred: set[bytes]  # These images and the rest of their groups are not trained on.
    sample: Sample
    passed_over: Sequence[bytes] = ()  # These were drawn too, but are of a class that can spare no label.


def hold_out(data: TrainingSet, share: float, seed: int) -> HeldOut:
    people = {content: each.answer.classes for content, each in data.labels.items() if each.is_peoples}
    group_of = {content: group for group in data.groups for content in group}
    if share and data.reserved:
        related = {each for content in data.reserved for each in group_of.get(content, [content])}
        firsts = {group_of.get(content, [content])[0]: content for content in sorted(people.keys() & data.reserved)}
        reserved = sorted(firsts.values())[:MOST_RESERVED]
        return HeldOut(reserved, related, "random" if set(data.sampled).issuperset(reserved) else "unknown")
    wanted, sampled = min(round(share * len(people)), MOST_HELD_OUT), people.keys() & data.sampled
    if len(sampled) >= ENOUGH_SAMPLED:
        wanted, candidates = wanted and min(max(wanted, ENOUGH_SAMPLED), len(sampled)), sorted(sampled)
    else:
        candidates = sorted(people)
    sizes = Counter(name for own in people.values() for name in own)
    left, measured, barred, n_gone = sizes.copy(), list[bytes](), set[bytes](), 0
    passed_over, drawn = list[bytes](), set[bytes]()
    for content in (candidates[row] for row in np.random.default_rng(seed).permutation(len(candidates))):
        if len(measured) >= wanted or n_gone >= 2 * wanted:
            break
        if content in drawn:  # Only one image of a group counts, because the interval assumes independent images.
            continue
        drawn.update(group := group_of.get(content, [content]))
        own = [each for each in group if each in people]
        gone = Counter(name for each in own for name in people[each])
        if all(left[name] - n >= max(LEAST_KEPT, sizes[name] / 2) for name, n in gone.items()):
            measured.append(content)
            barred.update(group)
            left, n_gone = left - gone, n_gone + len(own)
        elif any(sizes[name] - n < LEAST_KEPT for name, n in gone.items()):
            passed_over.append(content)
    sample = "random" if sampled.issuperset(measured) else data.sample
    return HeldOut(measured, barred, sample, passed_over)
