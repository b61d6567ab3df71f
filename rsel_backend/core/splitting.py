"""Assign groups of items to splits, stratified by class. Split 0 is the training set."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

TRAINING = 0


class SplitGroup(NamedTuple):
    """Items that stay together."""

    key: bytes  # identifies the group, so that its split does not depend on the order of the list
    trainable: Sequence[Collection[str]]  # the classes of each item that may be trained on
    testable: Sequence[Collection[str]]  # the classes of each item that may be in another split
    splits: Collection[int] = ()  # the splits that its items were in before
    is_sampled: bool = False  # it was drawn at random, which makes it the best to test on

    def counts(self, split: int) -> Counter[str]:
        """Count each class among the items that this split can take. Having no class counts as one more class."""
        return Counter(name for own in (self.testable if split else self.trainable) for name in own or [""])


def deal(groups: Sequence[SplitGroup], shares: Sequence[float], seed: int) -> list[int]:
    """Return each group's split. A group whose items were in several goes to training, which spoils no earlier test."""
    parts, totals = np.divide(shares, sum(shares)), sum((each.counts(TRAINING) for each in groups), Counter[str]())
    n_left = Counter(name for each in groups for name in each.counts(TRAINING))  # groups that have no split yet
    had: Mapping[str, np.ndarray] = {name: np.zeros(len(parts)) for name in totals}
    room, splits = parts * sum(len(each.trainable) for each in groups), {}
    sampled = {name for each in groups if each.is_sampled for name in each.counts(1)}

    def give(place: int, split: int) -> None:
        splits[place] = split
        n_left.subtract(groups[place].counts(TRAINING).keys())
        room[split] -= len(groups[place].testable if split else groups[place].trainable)
        for name, n in groups[place].counts(split).items():
            had[name][split] += n

    def rarest(group: SplitGroup) -> tuple[int, str]:
        return min((totals[name], name) for name in group.counts(1))

    def priority(place: int) -> tuple:
        group, tie_break = groups[place], hashlib.sha256(f"{seed} ".encode() + groups[place].key).digest()
        return not group.is_sampled, -len(group.trainable).bit_length(), rarest(group)[0], tie_break

    for place, group in enumerate(groups):
        if group.splits or not group.testable:
            give(place, min(group.splits) if len(set(group.splits)) == 1 else TRAINING)
    for place in sorted(set(range(len(groups))) - splits.keys(), key=priority):
        group, (total, name) = groups[place], rarest(groups[place])
        needs, size = parts * total - had[name], group.counts(1)[name]
        allowed, lacking = parts > 0, (had[name] == 0) & (parts > 0)
        if n_left[name] <= lacking.sum():  # each split is to have every class
            allowed = lacking & (np.arange(len(parts)) == TRAINING) if lacking[TRAINING] else lacking
        elif group.is_sampled and (wanting := (needs >= size / 2) & (np.arange(len(parts)) != TRAINING)).any():
            allowed = wanting
        elif name in sampled and allowed[TRAINING] and (needs[1:] < size / 2).all():
            allowed = np.arange(len(parts)) == TRAINING  # a rounding remainder is no reason to test on a pick
        give(place, max(np.flatnonzero(allowed).tolist(), key=lambda split: (round(needs[split], 6), room[split])))
    return [splits[place] for place in range(len(groups))]
