"""Find suspect labels, and objects of classes that may be missing, in what the detector has found."""

from collections.abc import Iterator, Mapping

import numpy as np

from rsel_backend.core.boxes.geometry import areas, intersections
from rsel_backend.core.boxes.novelty import novel_groups
from rsel_backend.core.estimator import Spot, Suspect
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.detection.detections import Detections, Role
from rsel_backend.kinds.objects.claims import SAME_INSTANCE, object_claim
from rsel_backend.labels.boxes import Box
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance

SUSPECT_CHANCE = 0.6
# A box that overlaps a person's by more than this is not a missed object, but the same one drawn differently.
APART = 0.25
# A region is known once boxes cover this share of it.
COVERED = 0.4
# A region that is this many times as long as it is wide is mostly a gap between things.
SLIVER = 3
MOST_SEARCHED = 2_000  # images


def suspect_boxes(
    labels: Mapping[int, Objects], found: Mapping[int, Detections], names: Mapping[int, str]
) -> list[Suspect]:
    """For each labelled row, the most confident detection that its label lacks or gives another class."""
    worst = (max(_disagreements(row, labels[row], found[row], names), default=None) for row in labels if row in found)
    return [
        Suspect(row, object_claim(likelier), chance, object_claim(doubted))
        for chance, row, likelier, doubted in sorted(filter(None, worst), reverse=True)
    ]


def _disagreements(
    row: int, label: Objects, found: Detections, names: Mapping[int, str]
) -> Iterator[tuple[float, int, Instance, Instance]]:
    for box, chance in found.instances(names, Role.PREDICTED):
        overlaps = label.ious([box])[:, 0]
        named = [label.instances[place] for place in np.argsort(-overlaps) if overlaps[place] >= SAME_INSTANCE]
        if chance >= SUSPECT_CHANCE and overlaps.max(initial=0) < APART:
            yield chance, row, box, box._replace(label="")
        elif chance >= SUSPECT_CHANCE and named and all(each.label != box.label for each in named):
            yield chance, row, named[0]._replace(label=box.label), named[0]


def unknown_objects(found: Mapping[int, Detections]) -> list[list[tuple[int, Spot | None]]]:
    """Groups of regions that stand out, have no box, and are like no labelled box."""
    boxes = [each.vectors[each.described["role"] == Role.LABELLED] for each in found.values()]
    members: list[tuple[int, Spot | None]] = []
    vectors, strengths = [], []
    for image, each in list(found.items())[:MOST_SEARCHED]:
        regions, known = (
            each.described,
            each.regions["rect"][np.isin(each.regions["role"], (Role.LABELLED, Role.PREDICTED))],
        )
        bare = intersections(regions["rect"], known).sum(axis=1) < COVERED * areas(regions["rect"])
        sides = (regions["rect"][:, 2:] - regions["rect"][:, :2]) * each.size
        bare &= sides.max(axis=1) < SLIVER * sides.min(axis=1)
        for row in np.flatnonzero(bare & (regions["role"] == Role.UNNAMED)):
            if box := Box.within(*regions["rect"][row]):
                members.append((image, box.bounds))
                vectors.append(each.vectors[row])
                strengths.append(regions["probability"][row])
    if not (members and sum(map(len, boxes))):
        return []
    middle = np.concatenate([each.vectors for each in found.values()]).mean(axis=0, dtype=np.float32)
    points, labelled = (normalise(each - middle) for each in (np.array(vectors), np.concatenate(boxes)))
    return [[members[row] for row in rows] for rows in novel_groups(points, np.array(strengths), labelled)]
