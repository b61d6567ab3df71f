"""Sets with boxes, and how guesses on them are scored.

A folder holds images/ and boxes.json, which has each file's size, and its boxes as [class, x0, y0, x1, y1].
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from box_scores import mean_precisions, tally

from rsel_backend.evaluation.metrics import calibration_error
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects

POOL_SIZE = 1_200
SCORES = [
    "F1",
    "Macro F1",
    "mAP at 0.5",
    "mAP at 0.5 to 0.95",
    "Edits for 100 boxes",
    "Images wholly right",
    "Calibration error",
]


class BoxSet:
    """A fifth of the images is never labelled, and is scored."""

    kind = "boxes"

    def __init__(self, folder: Path, seed: int, n_images: int = POOL_SIZE) -> None:
        index = json.loads((folder / "boxes.json").read_text())
        names = [sorted(index)[row] for row in np.random.default_rng(seed).permutation(len(index))[:n_images]]
        self.name, self.paths = folder.name, [folder / "images" / name for name in names]
        self.scored, self.pool = range(len(names) // 5), range(len(names) // 5, len(names))
        self.sizes = [(index[name]["width"], index[name]["height"]) for name in names]
        self.boxes = [[box for box in index[name]["boxes"] if box[1] < box[3] and box[2] < box[4]] for name in names]
        self.classes = sorted({box[0] for boxes in self.boxes for box in boxes})

    def truth(self, row: int) -> Objects:
        return self.as_objects(row, self.boxes[row])

    def answer(self, row: int) -> list:
        return self.boxes[row]

    def as_objects(self, row: int, given: list | None) -> Objects:
        return Objects.of(boxed(box[0], *np.divide(box[1:5], self.sizes[row] * 2)) for box in given or ())

    def f1(self, drawn: Sequence[Objects]) -> float:
        n_right, n_drawn, n_true, _ = np.sum(list(map(tally, drawn, map(self.truth, self.scored))), axis=0)
        return 2 * n_right / (n_drawn + n_true)

    def macro_f1(self, drawn: Sequence[Objects]) -> float:
        """F1 averaged over the classes that the scored images have."""
        totals = {name: np.zeros(3) for name in self.classes}
        for guess, row in zip(drawn, self.scored, strict=True):
            for name, counts in guess.tallies(self.truth(row)).items():
                totals[name] += counts
        return np.mean([2 * n_right / (n_drawn + n_true) for n_right, n_drawn, n_true in totals.values() if n_true])

    def scores(self, drawn: Sequence[Objects], candidates: Sequence[Objects]) -> list[float]:
        """As `SCORES`, in points. Each has an entry for each scored image, and `candidates` has no threshold."""
        truths = list(map(self.truth, self.scored))
        tallies = np.array(list(map(tally, drawn, truths)))
        *_, n_true, n_edits = tallies.sum(axis=0)
        precisions = mean_precisions(candidates, truths)
        chances, right = zip(
            *(each for pair in zip(candidates, truths, strict=True) for each in _outcomes(*pair)), strict=True
        )
        shares = self.f1(drawn), self.macro_f1(drawn), precisions[0], np.mean(precisions), n_edits / n_true
        error = calibration_error(np.array(chances), np.array(right))
        return [100 * each for each in (*shares, np.mean(tallies[:, 3] == 0), error)]


def _outcomes(guess: Objects, truth: Objects) -> list[tuple[float, bool]]:
    return list(zip(guess.scores, guess.matches(truth)[0] >= 0, strict=True))
