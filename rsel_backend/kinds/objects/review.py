"""What the dashboard may look into in a project of boxes."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from rsel_backend.core.boxes.geometry import areas, intersections, ious
from rsel_backend.core.boxes.novelty import novel_groups
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.detection.detections import Detections, Role
from rsel_backend.kinds.objects.claims import SAME_BOX, box_claim
from rsel_backend.kinds.plain_review import PlainReview
from rsel_backend.kinds.task_review import Member, Suspect
from rsel_backend.labels.objects import Box, Objects, rects_of

SUSPECT_CHANCE = 0.6
# A box that overlaps a person's by more is no missed object, but the same one drawn otherwise.
APART = 0.25
# A region is known once boxes cover this share of it.
COVERED = 0.4
SLIVER = 3  # so long for its width, a region is mostly a gap between things
MOST_SEARCHED = 2_000  # images


class BoxReview(PlainReview):
    def __init__(
        self,
        space: np.ndarray,
        tasks: np.ndarray,
        labels: Mapping[int, Objects],
        sightings: Mapping[int, Detections],
        names: Mapping[int, str],
    ) -> None:
        super().__init__(space, tasks, np.flatnonzero(np.isin(tasks, list(labels))))
        self._labels, self._sightings, self._names = labels, sightings, names

    def suspects(self) -> list[Suspect]:
        """One for each task, about its most doubtful box."""
        return self._suspects

    def novel_groups(self) -> list[list[Member]]:
        return self._groups

    @cached_property
    def _suspects(self) -> list[Suspect]:
        found = (max(self._doubts(task), default=None) for task in self._labels if task in self._sightings)
        return [
            Suspect(task, self._labels[task].caption, box_claim(likelier), chance, box_claim(standing))
            for chance, task, likelier, standing in sorted(filter(None, found), reverse=True)
        ]

    def _doubts(self, task: int) -> Iterator[tuple[float, int, Box, Box]]:
        label = self._labels[task]
        for box, chance in self._sightings[task].boxes(self._names, Role.PREDICTED):
            overlaps = ious(rects_of([box]), label.rects)[0]
            named = [label.boxes[row] for row in np.argsort(-overlaps) if overlaps[row] >= SAME_BOX]
            if chance >= SUSPECT_CHANCE and overlaps.max(initial=0) < APART:
                yield chance, task, box, box._replace(label="")
            elif chance >= SUSPECT_CHANCE and named and all(each.label != box.label for each in named):
                yield chance, task, named[0]._replace(label=box.label), named[0]

    @cached_property
    def _groups(self) -> list[list[Member]]:
        boxes = [each.vectors[each.described["role"] == Role.LABELLED] for each in self._sightings.values()]
        members, vectors, strengths = [], [], []
        for task, each in list(self._sightings.items())[:MOST_SEARCHED]:
            regions, known = (
                each.described,
                each.regions["rect"][np.isin(each.regions["role"], (Role.LABELLED, Role.PREDICTED))],
            )
            bare = intersections(regions["rect"], known).sum(axis=1) < COVERED * areas(regions["rect"])
            sides = (regions["rect"][:, 2:] - regions["rect"][:, :2]) * each.size
            bare &= sides.max(axis=1) < SLIVER * sides.min(axis=1)
            for row in np.flatnonzero(bare & (regions["role"] == Role.UNNAMED)):
                if box := Box.within("", *regions["rect"][row]):
                    members.append(Member(task, box.rect))
                    vectors.append(each.vectors[row])
                    strengths.append(regions["probability"][row])
        if not (members and sum(map(len, boxes))):
            return []
        middle = np.concatenate([each.vectors for each in self._sightings.values()]).mean(axis=0, dtype=np.float32)
        points, labelled = (normalise(each - middle) for each in (np.array(vectors), np.concatenate(boxes)))
        return [[members[row] for row in rows] for rows in novel_groups(points, np.array(strengths), labelled)]
