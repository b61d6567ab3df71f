"""A measured proportion, with its counts and its 95% confidence interval."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from rsel_backend.text import count

TAIL = 0.025
# The assumption that an image's cases are all right or all wrong together counts as this many images of evidence.
CAUTION = 4


@dataclass(frozen=True)
class Share:
    n: int  # cases, such as boxes
    value: float
    low: float
    high: float
    n_images: int | None = None  # how many images the cases are in; a stored model may lack it

    @property
    def span(self) -> str:
        return span(self.value, self.low, self.high)

    def __str__(self) -> str:
        images = f" in {count(self.n_images, 'image')}" if self.n_images and self.n_images != self.n else ""
        return f"{self.span} of {self.n:,}{images}"


def span(value: float | None, low: float, high: float) -> str:
    """Write a share with its interval, as in "93% (88 to 96)", or only the interval if there is no value."""
    return f"{100 * low:.0f} to {high:.0%}" if value is None else f"{value:.0%} ({100 * low:.0f} to {100 * high:.0f})"


def share(n_right: int, n: int) -> Share | None:
    """Return the share with its exact Clopper-Pearson interval, for data with one case in each image."""
    return clustered_share(np.arange(n) < n_right, np.ones(n))


def clustered_share(n_right: ArrayLike, n_cases: ArrayLike) -> Share | None:
    """Return the share of right cases, given both counts for each image, or None if there is no case.

    Cases of one image are not independent, so the exact interval is taken at an effective sample size. That lies
    between the number of images and the number of cases, by how much the images' own shares differ. Only images with
    a right case and images with a wrong one can show this, so with few of either it stays near the number of images.
    """
    hits, sizes = np.asarray(n_right, float), np.asarray(n_cases, float)
    if not (n := sizes.sum()):
        return None
    value, most = hits.sum() / n, sizes @ sizes / n  # the design effect, if cases always agree within an image
    evidence = min(np.count_nonzero(hits), np.count_nonzero(sizes - hits))
    measured = ((hits - value * sizes) ** 2).sum() / (n * value * (1 - value)) if evidence else most
    size = n / ((CAUTION * most + evidence * max(measured, 1)) / (CAUTION + evidence))
    low = betaincinv(value * size, (1 - value) * size + 1, TAIL) if value > 0 else 0
    high = betaincinv(value * size + 1, (1 - value) * size, 1 - TAIL) if value < 1 else 1
    return Share(int(n), float(value), float(low), float(high), int(np.count_nonzero(sizes)))


class ClassScore(NamedTuple):
    """The precision and recall of one class's pre-labels, and the probability from which the class is given."""

    precision: Share | None
    recall: Share | None
    threshold: float | None
