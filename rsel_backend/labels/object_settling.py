"""Settle an image object by object, for a promise about F1. See docs/method.md.

Two drawings of dozens of objects seldom agree on all of them. So a few objects may stay disputed. They go by the
majority, and the error that they are expected to leave is taken off what the promise allows.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from rsel_backend.core.boxes.geometry import SLACK
from rsel_backend.labels.objects import FIXABLE, SAME_OBJECT, USUAL_IOU, Objects
from rsel_backend.labels.shapes import Instance
from rsel_backend.labels.votes import Vote

# Each look after the first lets this share more of an image's objects stay disputed.
DISPUTED_PER_LOOK = 0.1


class Settled(NamedTuple):
    answer: Objects
    error: float  # the loss of F1 that its disputed objects are expected to cause


class _Outcome(NamedTuple):
    """What the looks say of one object."""

    kept: Instance | None
    n_mistakes: float  # how many wrong or missing objects that is expected to make, or 0 if people agree on it


def settle_objects(looks: Sequence[Vote[Objects]]) -> Settled | None:
    """Return None while too many objects are disputed. There are at least two `looks`, oldest first."""
    answers = [look.answer for look in looks]
    # An object whose edges are vague must not pass for several objects, each of which most people left out.
    outcomes = [_outcome(versions, looks) for versions in answers[0].grouped(answers, (SAME_OBJECT, FIXABLE))]
    n_objects = sum(bool(each.kept or each.n_mistakes) for each in outcomes)
    if sum(each.n_mistakes > 0 for each in outcomes) > DISPUTED_PER_LOOK * (len(looks) - 1) * n_objects + SLACK:
        return None
    answer = answers[0].of((each.kept for each in outcomes), frozenset.intersection(*(a.unknown for a in answers)))
    size = next(filter(None, (each.size for each in answers)), None)
    return Settled(replace(answer, size=size), sum(each.n_mistakes for each in outcomes) / max(2 * n_objects, 1))


def _outcome(versions: Mapping[int, Instance], looks: Sequence[Vote[Objects]]) -> _Outcome:
    """People agree on an object if most looks do, and those are by two people. Somebody who works alone is enough."""
    names = Counter(each.label for each in versions.values())
    # A tie goes to the latest blind look, since a check's class may be one that was planted.
    label = versions[max(versions, key=lambda at: (names[versions[at].label], looks[at].is_blind, at))].label
    without = [at for at, look in enumerate(looks) if at not in versions and label not in look.answer.unknown]
    own, kept, agreeing = type(looks[0].answer), None, without
    if len(versions) >= len(without) and (shape := own.shape_type.merge([each.shape for each in versions.values()])):
        kept = Instance(label, shape)
        overlaps = own(tuple(versions.values())).ious([kept, *versions.values()])
        # Two shapes that lie far apart can each be near their middle, so a shape must also be near another one.
        is_near = (overlaps[:, 0] >= USUAL_IOU - SLACK) & ((overlaps[:, 1:] >= SAME_OBJECT).sum(axis=1) > 1)
        agreeing = [at for at in compress(versions, is_near) if versions[at].label == label]
    n_looks, n_people = len(versions) + len(without), len({looks[at].annotator for at in agreeing})
    is_alone = len({look.annotator for look in looks}) == 1
    if 2 * len(agreeing) > n_looks and (len(agreeing) if is_alone else n_people) >= 2:
        return _Outcome(kept, 0.0)
    # An object with the wrong class or edges counts twice in F1, as one that is wrong and one that is missing.
    n_agreeing = max(len(agreeing), 1)
    n_wrong = n_looks - n_agreeing + (len(versions) - n_agreeing if kept else 0)
    return _Outcome(kept, max(n_wrong, 1) / max(n_looks, 2))
