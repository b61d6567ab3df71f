"""Find how arrivals differ from the proven rows: by their camera, by a new group, or by the classes' shares.

Each of the three tests is a `scan`, and gets a third of the risk. A test runs again without the rows of a change that
was found, which cannot raise the first alarm and so adds nothing to the false alarm rate.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from rsel_backend.core.drift.sampling import distinct_rows
from rsel_backend.core.drift.scan import LEAST_SIZE, Excess, log_tails, scan
from rsel_backend.core.pool.geometry import nearest, normalise
from rsel_backend.core.pool.pool import Pool
from rsel_backend.core.select.selectors import Selector

FALSE_ALARM_RATE = 0.01
N_TESTS = 3
LARGEST_GROUP, MOST_GROUPS = 120, 4
RIDGE = 0.002  # for each row
# A group takes in each further arrival that has this many of its members among its ten nearest rows.
LEAST_LINKS = 3
# A group is a new class if arrivals are this share of it, or if they are stranger than this share of the proven rows.
NEW_SHARE, NEW_NOVELTY = 0.8, 0.85
N_REPRESENTATIVES = 5


class Cause(StrEnum):
    CAMERA = "camera"
    NEW_CLASS = "new class"
    SHARES = "shares"
    UNCLEAR = "unclear"  # Similar images have become more common, and the evidence does not say why.


class Found(NamedTuple):
    """One change, with rows as positions in the arrays that `find_changes` was given."""

    cause: Cause
    log_p: float  # corrected for every test that was made
    rows: np.ndarray  # the arrivals that show it, the clearest first
    representatives: np.ndarray
    measure: tuple[int, bool] | None = None  # for a camera: the column of the measures, and whether it has risen
    shares: Mapping[int, tuple[float, float]] = {}  # by class, its share of the proven rows and of the arrivals


class _Sample(NamedTuple):
    rows: np.ndarray
    is_new: np.ndarray
    points: np.ndarray  # centred, and of unit length
    space: np.ndarray  # adapted to the rows and smoothed, as for label transfer

    def of(self, kept: np.ndarray) -> "_Sample":
        return _Sample(*(each[kept] for each in self))

    def without(self, positions: np.ndarray) -> "_Sample":
        return self.of(np.delete(np.arange(len(self.rows)), positions))

    @property
    def is_testable(self) -> bool:
        return LEAST_SIZE <= np.count_nonzero(self.is_new) <= len(self.rows) - LEAST_SIZE


def find_changes(
    features: np.ndarray,
    is_new: np.ndarray,
    classes: np.ndarray,
    measures: np.ndarray,
    risk: float,
    rng: np.random.Generator,
) -> list[Found]:
    """Return the changes. If the rows are exchangeable, there are any with a probability of at most `risk`.

    Time grows with the square of the number of rows, so choose them with `comparable_rows`.

    Args:
        features: (n, d), from an encoder that was not tuned on the proven rows.
        is_new: (n,), whether each row is an arrival.
        classes: (n, c), 1 or 0 for whether a proven row has each class, and NaN in a row with no label.
        measures: (n, m), numbers that depend on the camera, and NaN in a row that has none. m may be 0.
        risk: The false alarm rate.
        rng: It breaks ties, and splits the proven rows for the test of shares.
    """
    if not LEAST_SIZE <= np.count_nonzero(is_new) <= len(is_new) - LEAST_SIZE:
        return []
    # Ties go to the earlier row, and arrivals tend to come last, so the rows are shuffled first.
    rows = rng.permutation(len(features))
    points = normalise(features[rows] - features.mean(axis=0))
    kept = distinct_rows(points, rng)
    sample = _Sample(rows, is_new[rows], points, points).of(kept)
    if not sample.is_testable:
        return []
    sample = sample._replace(space=Pool.build(sample.points).smoothed)
    limit, found = np.log(risk / N_TESTS), list[Found]()

    def report(cause: Cause, log_p: float, members: np.ndarray) -> Found:
        chosen = _representatives(sample, members, rng)
        return Found(cause, min(log_p + np.log(N_TESTS), 0), sample.rows[members], sample.rows[chosen])

    unclear: list[Found] = []
    for _ in range(MOST_GROUPS):
        camera, group = _camera_test(sample, measures[sample.rows]), _group_test(sample)
        members = _grown(sample, group.rows[sample.is_new[group.rows]])
        is_novel = group.log_p <= limit and _is_novel(sample, group.rows)
        rest = sample.without(np.union1d(group.rows, members))
        if camera and camera.log_p <= limit and is_novel:
            # A new class can have a colour of its own, while a camera also changes images outside the group.
            outside = _camera_test(rest, measures[rest.rows])
            camera = camera if outside and outside.log_p <= limit and camera.log_p < group.log_p else None
        if camera and camera.log_p <= limit:
            has_risen, column = divmod(camera.ranking, measures.shape[1])
            change = report(Cause.CAMERA, camera.log_p, camera.rows[sample.is_new[camera.rows]])
            found.append(change._replace(measure=(column, bool(has_risen))))
            # One camera moves several measures, so the first to be found speaks for them all.
            sample, measures = sample.without(camera.rows), measures[:, :0]
        elif is_novel:
            found.append(report(Cause.NEW_CLASS, group.log_p, members))
            sample = rest
        else:
            unclear = [report(Cause.UNCLEAR, group.log_p, members)] if group.log_p <= limit else []
            break
        if not sample.is_testable:
            return found
    log_p, members, shares = _share_test(sample, classes[sample.rows], limit, rng)
    return found + ([report(Cause.SHARES, log_p, members)._replace(shares=shares)] if shares else unclear)


def _camera_test(sample: _Sample, measures: np.ndarray) -> Excess | None:
    """Rank the rows by how far each measure is from what their content predicts, so a dark class is no dark camera."""
    known = np.flatnonzero(~np.isnan(measures).any(axis=1))
    if not measures.shape[1] or not sample.of(known).is_testable:
        return None
    points, values = sample.points[known], measures[known] - measures[known].mean(axis=0)
    solver = _ridge_solver(points)
    # Dividing by one minus the leverage gives the residuals of leave-one-out regression.
    residuals = (values - points @ (solver @ values)) / (1 - np.einsum("ij,ji->i", points, solver))[:, None]
    rankings = np.argsort(np.hstack([residuals, -residuals]).T, axis=1, kind="stable")[:, : len(known) // 2]
    excess = scan(rankings, sample.is_new[known])
    return excess._replace(rows=known[excess.rows])


def _group_test(sample: _Sample) -> Excess:
    """Scan every row's nearest neighbours."""
    return scan(nearest(sample.space, sample.space, min(LARGEST_GROUP, len(sample.rows) // 2))[0], sample.is_new)


def _grown(sample: _Sample, members: np.ndarray) -> np.ndarray:
    """Add the arrivals that lie just outside the ball that the scan found."""
    others = np.setdiff1d(np.flatnonzero(sample.is_new), members)
    links = np.isin(nearest(sample.space[others], sample.space, 11)[0], members).sum(axis=1)
    return np.append(members, others[links >= LEAST_LINKS])


def _is_novel(sample: _Sample, group: np.ndarray) -> bool:
    """Whether the group's arrivals are unlike the proven rows, and not merely more of the same."""
    proven, members = sample.points[~sample.is_new], group[sample.is_new[group]]
    usual = nearest(proven, proven, 4)[1][:, 1:].mean(axis=1)
    gap = np.median(nearest(sample.points[members], proven, 3)[1].mean(axis=1))
    return bool(len(members) >= NEW_SHARE * len(group) or gap > np.quantile(usual, NEW_NOVELTY))


def _share_test(
    sample: _Sample, classes: np.ndarray, limit: float, rng: np.random.Generator
) -> tuple[float, np.ndarray, dict[int, tuple[float, float]]]:
    """Return the log p-value, the arrivals of the classes that have grown, and the shares that have changed.

    Pre-labels have errors that proven labels lack, so the two cannot be compared. Half of the proven rows train a
    classifier, and its predictions for the other half are compared with those for the arrivals.
    """
    is_tested = sample.is_new | (rng.random(len(classes)) < 0.5)
    taught, tested = np.flatnonzero(~is_tested & ~np.isnan(classes).any(axis=1)), np.flatnonzero(is_tested)
    if not (classes.shape[1] and len(taught) and sample.of(tested).is_testable):
        return 0.0, tested[:0], {}
    is_new, usual = sample.is_new[tested], classes[taught].mean(axis=0)
    scores = usual + sample.points[tested] @ (_ridge_solver(sample.points[taught]) @ (classes[taught] - usual))
    is_one_class = (classes[taught].sum(axis=1) == 1).all()
    predicted = np.arange(len(usual)) == scores.argmax(axis=1)[:, None] if is_one_class else scores > 0.5
    # A class has shrunk if the rows outside it hold too many arrivals.
    sets = np.hstack([predicted, ~predicted]).T
    log_p = np.array([log_tails(np.count_nonzero(each & is_new), each.sum(), is_new) for each in sets])
    log_p += np.log(len(sets))
    changed = [each % len(usual) for each in np.argsort(log_p, kind="stable").tolist() if log_p[each] <= limit]
    shares = {code: (predicted[~is_new, code].mean(), predicted[is_new, code].mean()) for code in changed}
    grown = [code for code in changed if log_p[code] <= limit] or [int(log_p[: len(usual)].argmin())]
    members = np.flatnonzero(is_new & predicted[:, grown].any(axis=1))
    members = members[np.argsort(-scores[members][:, grown].max(axis=1), kind="stable")]
    return float(log_p.min()), tested[members], {code: (float(a), float(b)) for code, (a, b) in shares.items()}


def _ridge_solver(points: np.ndarray) -> np.ndarray:
    """Return the (d, n) matrix that turns centred targets into the weights of ridge regression."""
    n_rows, n_dimensions = points.shape
    if n_dimensions > n_rows:
        return np.linalg.solve(points @ points.T + RIDGE * n_rows * np.eye(n_rows), points).T
    return np.linalg.solve(points.T @ points + RIDGE * n_rows * np.eye(n_dimensions), points.T)


def _representatives(sample: _Sample, members: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Select as the joint paper does, with the members as the target and the proven rows as the source."""
    if len(members) <= N_REPRESENTATIVES:
        return members
    target, source = sample.points[members], sample.points[~sample.is_new]
    return members[np.sort(Selector().pick_points(target, np.ones(len(members)), source, N_REPRESENTATIVES, rng))]
