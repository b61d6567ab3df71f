"""The loop for boxes, by row: labels and a survey's findings in, picks and pre-labels out."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from rsel_backend.copies.sharing import SHARED_CONFIDENCE
from rsel_backend.core.boxes.picking import Target, pick_images
from rsel_backend.core.checks import as_count, as_features, check_choice, check_picks
from rsel_backend.core.overlay import side_by_side
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.review import Prelabels
from rsel_backend.core.rows import Rows
from rsel_backend.detection.detections import NO_CONFIDENCE, DetectionResult, Detections, Role, checksum
from rsel_backend.kinds.objects.claims import with_verdict
from rsel_backend.labels.objects import Box, Objects

# A candidate weighs its chance, and up to twice that where it is doubtful. Any more would seek out the images that
# people label worst. It weighs less by its class's number of boxes, to this power.
RARITY = 0.4
PLAIN_WEIGHT = 0.05  # where there is a detector
# In boxes drawn: what it takes to open an image and look it over.
WORK_TO_LOOK = 20
LEAST_CHOICE = 2  # images for each pick


class Finder:
    """`features` (n, d) are of whole images. They serve for picks until a survey has found regions."""

    def __init__(self, features: np.ndarray, selector: str = "joint", seed: int = 0) -> None:
        check_choice(selector, "selector", ("joint", "paper", "ipm"))
        self.rows, self._selector, self._seed = Rows(as_features(features)), selector, as_count(seed, "seed")
        self.n_rounds = 0
        self.classes: Sequence[str] = ()
        self.drawings: dict[int, Objects] = {}
        self.skipped: set[int] = set()
        self.verdicts: Mapping[int, Sequence[Box]] = {}  # on boxes of images with no label, oldest first
        self.surveyed: DetectionResult | None = None
        self.sightings: dict[int, Detections] = {}

    def __len__(self) -> int:
        return self.rows.n_ever

    @property
    def labels(self) -> dict[int, str]:
        return {row: each.text for row, each in self.drawings.items()}

    @property
    def names(self) -> dict[int, str]:
        return {checksum(name): name for name in self.classes}

    @cached_property
    def space(self) -> np.ndarray:
        """Of the live rows."""
        return side_by_side([self.rows.features])

    def add(self, features: np.ndarray) -> np.ndarray:
        vars(self).pop("space", None)
        return self.rows.add(as_features(features, dimensions=self.rows.dimensions))

    def drop(self, rows: Iterable[int]) -> None:
        vars(self).pop("space", None)
        self.unlabel(gone := self.rows.checked(rows))
        self.rows.drop(gone)

    def label(self, rows: Iterable[int], labels: Iterable[str]) -> None:
        self.drawings |= dict(zip(self.rows.checked(rows).tolist(), map(Objects.from_text, labels), strict=True))

    def unlabel(self, rows: Iterable[int]) -> None:
        for row in self.rows.checked(rows).tolist():
            self.drawings.pop(row, None)
            self.skipped.discard(row)

    def skip(self, rows: Iterable[int]) -> None:
        self.skipped.update(self.rows.checked(rows).tolist())

    def see(self, surveyed: DetectionResult | None, contents: Mapping[int, bytes]) -> None:
        """`contents` are by row."""
        self.surveyed, found = surveyed, surveyed.detections if surveyed else {}
        self.sightings = {row: found[content] for row, content in contents.items() if content in found}

    def propose(self, k: int, *, queued: Iterable[int] = ()) -> np.ndarray:
        opened = [*self.drawings, *self.rows.checked(queued, "queued").tolist()]
        free = np.setdiff1d(self.rows.numbers, [*opened, *self.skipped])
        check_picks(k := min(as_count(k, "k"), len(free)))
        if not k:
            return np.empty(0, np.intp)
        rng = np.random.default_rng([self._seed, len(self.drawings), 1])
        ipm_round = self.n_rounds if self._selector == "ipm" else None
        if len(among := self._choice(free, k)):
            return among[pick_images(*self._by_region(among, opened), k, rng, ipm_round)]
        wholes, source = (self.space[self.rows.positions(each)] for each in (free, opened))
        ones = np.ones(len(free), np.float32)
        return free[pick_images(Target(wholes, np.arange(len(free)), ones), ones, source, k, rng, ipm_round)]

    def assign(self, picks: Iterable[int]) -> np.ndarray:
        return self.rows.assignment(self.space, [*picks, *self.drawings])

    def guesses(self) -> dict[int, tuple[Objects, float]]:
        """For the rows that have a label or a pre-label, that and its chance of being wholly right."""
        names = self.names
        found = {
            row: (reduce(with_verdict, self.verdicts.get(row, ()), each.objects(names)), each.confidence)
            for row, each in self.sightings.items()
            if each.confidence != NO_CONFIDENCE and row not in self.drawings
        }
        # The very same file has one sighting, and the very same boxes.
        twins = {id(self.sightings[row]): each for row, each in self.drawings.items() if row in self.sightings}
        for row, each in self.sightings.items():
            if (label := twins.get(id(each))) and not label.unknown:
                found[row] = (
                    replace(
                        Objects.scored((box, 1) for box in label.boxes if box.label in self.classes), size=each.size
                    ),
                    SHARED_CONFIDENCE,
                )
        return found | {row: (each, 1.0) for row, each in self.drawings.items()}

    def prelabel(self) -> Prelabels:
        n = len(self)
        result = Prelabels(np.full(n, None, object), np.zeros(n), np.ones(n), np.arange(n), np.zeros(n, bool))
        for row, (drawing, confidence) in self.guesses().items():
            result.labels[row], result.confidence[row] = drawing.text, confidence
        return result

    def _choice(self, free: np.ndarray, k: int) -> np.ndarray:
        """The rows to pick among by region: if there are enough, those whose pre-labels are the newest."""
        seen = [row for row in free.tolist() if row in self.sightings and len(self.sightings[row].vectors)]
        newest = [row for row in seen if self.surveyed and self.sightings[row].detector == self.surveyed.newest]
        enough = max(k, min(LEAST_CHOICE * k, len(free) // 2))
        return np.array(next((each for each in (newest, seen) if len(each) >= enough), []), np.intp)

    def _by_region(self, among: np.ndarray, opened: list[int]) -> tuple[Target, np.ndarray, np.ndarray]:
        own = [self.sightings[row] for row in among.tolist()]
        vectors, regions = (
            np.concatenate([each.vectors for each in own]).astype(np.float32),
            np.concatenate([each.described for each in own]),
        )
        source = np.concatenate(
            [vectors[:0], *(self.sightings[row].vectors for row in opened if row in self.sightings)]
        )
        sizes = Counter(checksum(name) for each in self.drawings.values() for name in each.labels)
        codes, places = np.unique(regions["label"], return_inverse=True)
        rarity = (
            np.array([(1 + sizes[code]) / (1 + max(sizes.values(), default=0)) for code in codes.tolist()]) ** -RARITY
        )
        chances, is_plain = regions["probability"], regions["role"] == Role.UNNAMED
        doubts = chances * np.maximum(2 * (1 - chances), 1) * rarity[places]
        weights = np.where(is_plain, PLAIN_WEIGHT * chances, doubts).astype(np.float32) + 1e-6
        images, middle = np.repeat(np.arange(len(own)), [len(each.vectors) for each in own]), vectors.mean(axis=0)
        work = WORK_TO_LOOK + np.array([_edits(each.regions) for each in own])
        return Target(normalise(vectors - middle), images, weights), work, normalise(source - middle)


def _edits(regions: np.ndarray) -> float:
    """How many boxes a person can expect to mend or add."""
    chances, roles = regions["probability"], regions["role"]
    return float((1 - chances[roles == Role.PREDICTED]).sum() + chances[roles == Role.UNCERTAIN].sum())
