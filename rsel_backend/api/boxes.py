"""`BoxCampaign`: a campaign of boxes that can also take another model's boxes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rsel_backend.api.campaign import Campaign
from rsel_backend.core.estimator import Prelabels
from rsel_backend.core.select.selectors import SelectorName
from rsel_backend.labels.boxes import PixelBox
from rsel_backend.media.sources import ImageSource


@dataclass(frozen=True)
class BoxPrelabels(Prelabels):
    """Its `confidence` is the probability that no box of the image is wrong or missing."""

    boxes: list[list[PixelBox] | None]
    """The same as `labels`, as a list. Each box has `label`, `left`, `top`, `right`, `bottom` and `score`."""
    thresholds: dict[str, float]
    """For each class, the score from which a box is drawn."""


class BoxCampaign(Campaign):
    """The same as `Campaign.from_images(paths, "boxes", classes)`, with `suggest`, and thresholds in its result."""

    def __init__(
        self,
        paths: Iterable[ImageSource],
        classes: Iterable[str] = (),
        selector: SelectorName = "joint",
        seed: int = 0,
        *,
        progress: bool = True,
    ) -> None:
        made = Campaign.from_images(paths, "boxes", classes, selector=selector, seed=seed, progress=progress)
        self._loop, self.state = made._loop, made.state

    def label(
        self,
        rows: Iterable[int],
        boxes: Iterable[Iterable[Sequence]],
        *,
        annotator: str | None = None,
        saw_prelabel: bool = False,
        from_drafts: bool = False,
    ) -> None:
        """Record all of each row's boxes, as `(class, left, top, right, bottom)`. An empty list is no object."""
        self.state.vote(self._answers(rows, boxes, "boxes"), annotator, saw_prelabel, from_drafts)

    def suggest(self, rows: Iterable[int], boxes: Iterable[Iterable[Sequence]]) -> None:
        """Give another model's boxes as candidates, each with its score as a sixth entry if it has one."""
        self.state.suggest(self._answers(rows, boxes, "boxes"))

    def prelabel(self) -> BoxPrelabels:
        """Draw every row's boxes. After new labels, this or `propose` first trains a detector, for a minute or two."""
        result, scores = super().prelabel(), self._loop.fit.class_scores
        thresholds = {name: each.threshold for name, each in scores.items() if each.threshold}
        return BoxPrelabels(**vars(result), boxes=result.labels.tolist(), thresholds=thresholds)
