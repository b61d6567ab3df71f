"""What a model is made from, and which labels are kept from it to measure it by."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rsel_backend.jobs.encoding import Fetch
from rsel_backend.labels.answer import Answer
from rsel_backend.model.description import Sample

HELD_OUT_SHARE, MOST_HELD_OUT, MOST_RESERVED = 0.15, 500, 2_000
# A class gives up a label only while it keeps this many, and most of them.
LEAST_KEPT = 2
# A random sample of this size measures better alone than with picks beside it.
ENOUGH_SAMPLED = 20
LEAST_ACCEPTED_CONFIDENCE = 0.9


class Label(NamedTuple):
    answer: Answer
    origin: str = "person"
    confidence: float = 1.0

    @classmethod
    def accepted(cls, answer: Answer, confidence: float | None) -> "Label":
        """Its proof says more than the confidence that it was frozen with."""
        return cls(answer, "accepted", max(confidence or 0, LEAST_ACCEPTED_CONFIDENCE))

    @property
    def is_peoples(self) -> bool:
        return self.origin not in ("accepted", "pre-label")


class TrainingSet(NamedTuple):
    """Images are known by their content."""

    files: Mapping[bytes, Fetch]
    names: Mapping[bytes, str]
    labels: Mapping[bytes, Label]
    groups: Sequence[Sequence[bytes]]  # that must not be parted: near-copies, and frames of one video
    sample: Sample  # what people's labels are, on the whole
    sampled: Collection[bytes]  # those of them that are known to be a random sample
    reserved: Collection[bytes] = ()  # that lie in a folder for validation or testing
    source: str = ""  # for people to read
    scope: str = ""  # this and the rest are as in `Subject`
    words: Mapping[str, str | None] = {}
    listed: bool = False
    standard: Mapping[str, float] = {}


class HeldOut(NamedTuple):
    measured: list[bytes]
    barred: set[bytes]  # those, and the rest of their groups
    sample: Sample


def hold_out(material: TrainingSet, share: float, seed: int) -> HeldOut:
    people = {content: each.answer.classes for content, each in material.labels.items() if each.is_peoples}
    group_of = {content: group for group in material.groups for content in group}
    if share and material.reserved:
        kin = {each for content in material.reserved for each in group_of.get(content, [content])}
        firsts = {group_of.get(content, [content])[0]: content for content in sorted(people.keys() & material.reserved)}
        return HeldOut(sorted(firsts.values())[:MOST_RESERVED], kin, "unknown")
    wanted, sampled = min(round(share * len(people)), MOST_HELD_OUT), people.keys() & material.sampled
    if len(sampled) >= ENOUGH_SAMPLED:
        wanted, candidates = wanted and min(max(wanted, ENOUGH_SAMPLED), len(sampled)), sorted(sampled)
    else:
        candidates = sorted(people)
    sizes = Counter(name for own in people.values() for name in own)
    left, measured, barred, n_gone = sizes.copy(), list[bytes](), set[bytes](), 0
    for content in (candidates[row] for row in np.random.default_rng(seed).permutation(len(candidates))):
        if len(measured) >= wanted or n_gone >= 2 * wanted:
            break
        own = [each for each in group_of.get(content, [content]) if each in people]
        gone = Counter(name for each in own for name in people[each])
        if content not in barred and all(
            left[name] - n >= max(LEAST_KEPT, sizes[name] / 2) for name, n in gone.items()
        ):
            # One of each group, since the interval takes the images for independent ones.
            measured.append(content)
            barred.update(group_of.get(content, [content]))
            left, n_gone = left - gone, n_gone + len(own)
    return HeldOut(measured, barred, "random" if sampled.issuperset(measured) else material.sample)
