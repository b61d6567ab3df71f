"""Deal groups of items to the sides of a split, class by class. Side 0 is for training."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

TRAINING = 0


class SplitGroup(NamedTuple):
    """Items that stay together."""

    key: bytes  # its own, wherever it stands in the list
    teaching: Sequence[Collection[str]]  # the classes of each item that may be trained on
    testing: Sequence[Collection[str]]  # and of each that may be on another side
    sides: Collection[int] = ()  # that its items have had
    is_sampled: bool = False  # at random, which makes it the best to test on

    def counts(self, side: int) -> Counter[str]:
        """An item with no class counts as one of its own."""
        return Counter(name for own in (self.testing if side else self.teaching) for name in own or [""])


def deal(groups: Sequence[SplitGroup], shares: Sequence[float], seed: int) -> list[int]:
    """A side for each. One whose items were on several goes to training, which spoils no earlier test."""
    parts, totals = np.divide(shares, sum(shares)), sum((each.counts(TRAINING) for each in groups), Counter[str]())
    n_left = Counter(name for each in groups for name in each.counts(TRAINING))  # groups that have no side yet
    had: Mapping[str, np.ndarray] = {name: np.zeros(len(parts)) for name in totals}
    room, sides = parts * sum(len(each.teaching) for each in groups), {}
    sampled = {name for each in groups if each.is_sampled for name in each.counts(1)}

    def give(place: int, side: int) -> None:
        sides[place] = side
        n_left.subtract(groups[place].counts(TRAINING).keys())
        room[side] -= len(groups[place].testing if side else groups[place].teaching)
        for name, n in groups[place].counts(side).items():
            had[name][side] += n

    def rarest(group: SplitGroup) -> tuple[int, str]:
        return min((totals[name], name) for name in group.counts(1))

    def turn(place: int) -> tuple:
        group, chance = groups[place], hashlib.sha256(f"{seed} ".encode() + groups[place].key).digest()
        return not group.is_sampled, -len(group.teaching).bit_length(), rarest(group)[0], chance

    for place, group in enumerate(groups):
        if group.sides or not group.testing:
            give(place, min(group.sides) if len(set(group.sides)) == 1 else TRAINING)
    for place in sorted(set(range(len(groups))) - sides.keys(), key=turn):
        group, (total, name) = groups[place], rarest(groups[place])
        needs, size = parts * total - had[name], group.counts(1)[name]
        open_sides, lacking = parts > 0, (had[name] == 0) & (parts > 0)
        if n_left[name] <= lacking.sum():  # each side is to have every class
            open_sides = lacking & (np.arange(len(parts)) == TRAINING) if lacking[TRAINING] else lacking
        elif group.is_sampled and (wanting := (needs >= size / 2) & (np.arange(len(parts)) != TRAINING)).any():
            open_sides = wanting
        elif name in sampled and open_sides[TRAINING] and (needs[1:] < size / 2).all():
            open_sides = np.arange(len(parts)) == TRAINING  # a rounding remainder is no reason to test on a pick
        give(place, max(np.flatnonzero(open_sides).tolist(), key=lambda side: (round(needs[side], 6), room[side])))
    return [sides[place] for place in range(len(groups))]
