"""The labelling loop. Every kind of task runs this one, in the backend, on the command line and in Python."""

from collections.abc import Iterable, Mapping
from typing import Generic

import numpy as np

from rsel_backend.core.checks import check_picks
from rsel_backend.core.estimator import Context, Dataset, Estimator, Fit, L, Prelabels
from rsel_backend.core.rows import Rows
from rsel_backend.core.select.selectors import Selector


class ArrayCampaign(Generic[L]):
    """Propose rows to label, take their answers, and pre-label the rest.

    The `estimator` is fitted again from the answers alone whenever they change, so a corrected label leaves no trace.
    Arguments are not checked here: the public `Campaign` does that.
    """

    def __init__(self, rows: Rows, estimator: Estimator[L], selector: Selector, seed: int = 0) -> None:
        self.rows, self.estimator, self.selector, self.seed = rows, estimator, selector, seed
        self.answers: dict[int, L | None] = {}  # None says that no class fits
        self.skipped: set[int] = set()
        self.context = Context()
        self.has_proposed = False  # whether rows were proposed since the last answer: if so, the next ends a round
        self._fit: Fit[L] | None = None

    @property
    def fit(self) -> Fit[L]:
        if self._fit is None:
            self._fit = self._fit_to(dict(self.answers))
        return self._fit

    def opinions(self, answers: Mapping[int, L | None]) -> Mapping[int, Mapping[str, float]]:
        """Cross-validate these answers in place of the campaign's own."""
        self._fit = None  # An estimator need not keep two fits valid at once.
        return self._fit_to(answers).opinions

    def _fit_to(self, answers: Mapping[int, L | None]) -> Fit[L]:
        rows, skipped = self.rows, frozenset(self.skipped)
        data = Dataset(rows.numbers, rows.n_ever, rows.features, answers, skipped, self.context, self.seed)
        return self.estimator.fit(data, self.selector)

    def targets(self, queued: Iterable[int] = ()) -> np.ndarray:
        """The rows that may be proposed."""
        return self.rows.numbers[~np.isin(self.rows.numbers, [*self.answers, *self.skipped, *queued])]

    def propose(self, k: int, queued: Iterable[int] = (), besides: Iterable[int] = ()) -> np.ndarray:
        """Return `k` unlabelled rows, best first, or all that are left.

        The `queued` rows count as chosen, and those in `besides` are only passed over.
        """
        waiting = np.fromiter(queued, np.intp)
        targets = self.targets([*waiting.tolist(), *besides])
        check_picks(k := min(k, len(targets)))
        if k == 0:
            return targets[:0]
        if not len(waiting):
            if self.selector.trains_model and k != self.selector.batch_size:
                self._fit = None
            self.selector, self.has_proposed = self.selector._replace(batch_size=k), True
        return self.fit.pick(self.selector, targets, waiting, k)

    def prelabel(self) -> Prelabels:
        return self.fit.prelabels.copy()

    def label(self, answers: Mapping[int, L | None]) -> None:
        if answers:
            self.answers |= answers
            self.selector = self.selector._replace(n_rounds=self.selector.n_rounds + self.has_proposed)
            self.has_proposed, self._fit = False, None

    def skip(self, rows: Iterable[int]) -> None:
        self.skipped.update(rows)
        if self.selector.trains_model:
            self._fit = None

    def unlabel(self, rows: Iterable[int]) -> None:
        for row in rows:
            self.skipped.discard(row)
            self.answers.pop(row, None)
            self._fit = None

    def add(self, features: np.ndarray) -> np.ndarray:
        self._fit = None
        return self.rows.add(features)

    def drop(self, rows: np.ndarray) -> None:
        self.rows.drop(rows)
        self.unlabel(rows.tolist())

    def use(self, context: Context) -> None:
        self.context, self._fit = context, None

    def replace_answers(self, answers: Mapping[int, L | None], skipped: Iterable[int], n_rounds: int) -> None:
        """Replace all answers and skips. The backend does this, since its record of them is in Label Studio."""
        self.answers, self.skipped, self._fit = dict(answers), set(skipped), None
        self.selector = self.selector._replace(n_rounds=n_rounds)
