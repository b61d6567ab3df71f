"""The labelling loop on arrays."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rsel_backend.core.certify.audit import AuditSample, Certificate, PromiseCheck
from rsel_backend.core.certify.plan import Goal
from rsel_backend.core.certify.proof import Promise
from rsel_backend.core.checks import (
    as_count,
    as_features,
    as_labels,
    as_rows,
    check_choice,
    check_picks,
    check_size,
    known_classes,
)
from rsel_backend.core.finishing import Frozen, Plan
from rsel_backend.core.hyperparameters import DEFAULTS, Hyperparameters
from rsel_backend.core.learn.model import Model
from rsel_backend.core.learn.names import Names
from rsel_backend.core.learn.transfer import Labelled
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.core.pool.pool import Pool
from rsel_backend.core.review import Prelabels, Review
from rsel_backend.core.rows import Rows
from rsel_backend.core.select import selectors
from rsel_backend.core.snapshot import File, read_snapshot, write_snapshot
from rsel_backend.errors import InputError

Selector = Literal["joint", "paper", "ipm"]
Transfer = Literal["refined", "representative"]

FORMAT_VERSION = 2


class _Fit(NamedTuple):
    model: Model
    novel: np.ndarray  # the paper selector's unmatched representatives


class Campaign:
    """Propose rows to label, take their labels, and pre-label the rest of `features` (n, d).

    `selector` is "joint" (the joint paper's search, with labelled rows as open facilities), "paper"
    (`select_joint` as published, each round) or "ipm". `transfer` is "refined" or "representative" (members
    take their representative's label). The same calls with the same `seed` give the same results.

    >>> campaign = Campaign([[0, 1], [0, 1.1], [1, 0], [1.1, 0]])
    >>> campaign.label([0, 2], ["up", "right"])
    >>> campaign.prelabel().labels.tolist()
    ['up', 'up', 'right', 'right']
    """

    def __init__(
        self,
        features: ArrayLike,
        selector: Selector = "joint",
        transfer: Transfer = "refined",
        seed: int = 0,
        *,
        _hyper: Hyperparameters = DEFAULTS,
    ) -> None:
        check_choice(selector, "selector", ("joint", "paper", "ipm"))
        check_choice(transfer, "transfer", ("refined", "representative"))
        self._selector, self._transfer, self._seed, self._hyper = selector, transfer, as_count(seed, "seed"), _hyper
        self._rows = Rows(as_features(features))
        self._answers: dict[int, str | None] = {}  # None says that no class fits
        self._skipped: set[int] = set()
        self._batch_size = 0  # of the last proposal
        self._proposed = False
        self.n_rounds = 0
        """How many proposals were followed by labels. The IPM selector leans on uncertainty more as it grows."""
        self._pool: Pool | None = None
        self._pool_rows = np.empty(0, np.intp)  # those that it was last brought up to date with
        self._fits: dict[bool, _Fit] = {}  # by whether "none of these" counts as a class
        self._audit: AuditSample | None = None
        self._attempts: list[list[PromiseCheck]] = []  # for each audit so far
        self._frozen: Frozen | None = None
        self._names: Names | None = None  # these are for `Overlay` and `weigh_groups` to set
        self._sizes: dict[int, int] = {}
        self._trained: np.ndarray = np.empty(0, np.intp)
        self._first_features: np.ndarray | None = None

    def __len__(self) -> int:
        return self._rows.n_ever

    @property
    def labels(self) -> dict[int, str]:
        """A copy of the labels given so far, by row."""
        return {row: label for row, label in self._answers.items() if label is not None}

    def propose(self, k: int, *, queued: Iterable[int] = ()) -> np.ndarray:
        """Return `k` distinct unlabelled rows, best first, or all that are left.

        `queued` rows are about to be labelled: the picks avoid them and what they stand for.
        """
        k = as_count(k, "k")
        waiting = self._rows.checked(queued, "queued")
        targets = self._targets(waiting)
        k = min(k, len(targets))
        check_picks(k)
        if k == 0:
            return np.empty(0, np.intp)
        if not len(waiting):
            if self._selector == "paper" and k != self._batch_size:
                self._fits = {}
            self._batch_size, self._proposed = k, True
        # The like of a row that fits no class is uncertain, but asking would get the same answer.
        model, novel = self._fit(none_as_class=None in self._answers.values())
        rng = np.random.default_rng([self._seed, len(self._answers), 1])
        # An answer of "none of these" says that a class may be missing, and finding that comes first.
        can_check = not (len(waiting) or self._selector == "paper" or None in self._answers.values())
        checks = model.duplicates.picks(targets, k if can_check else 0)
        opened = np.concatenate([model.source.rows, self._rows.positions(waiting), checks])
        targets, k = np.setdiff1d(targets, checks), k - len(checks)
        if self._selector == "ipm":
            picks = selectors.ipm_batch(model, targets, opened, k, self.n_rounds)
        elif self._selector == "paper" and not len(waiting) and len(novel) == k:
            picks = selectors.best_first(model, targets, opened, novel, rng)
        else:
            picks = selectors.joint_batch(model, targets, opened, k, rng)
        return self._rows.numbers[np.append(picks, checks)]

    def label(self, rows: Iterable[int], labels: Iterable[str]) -> None:
        """Record people's labels. Labelling a row again corrects it."""
        labelled = self._rows.checked(rows).tolist()
        self._answer(dict(zip(labelled, as_labels(labels, len(labelled)), strict=True)))

    def label_none(self, rows: Iterable[int]) -> None:
        """Record the answer "none of these". It is no class, but picks avoid its like, and an audit counts it."""
        self._answer(dict.fromkeys(self._rows.checked(rows).tolist()))

    def unlabel(self, rows: Iterable[int]) -> None:
        """Take back answers and skips, so that the rows can be proposed again."""
        self._forget(self._rows.checked(rows))

    def skip(self, rows: Iterable[int]) -> None:
        """Never propose these rows. They are still pre-labelled."""
        self._skipped.update(self._rows.checked(rows).tolist())
        if self._selector == "paper":
            self._fits = {}

    def add(self, features: ArrayLike) -> np.ndarray:
        """Append rows and return their numbers."""
        added = as_features(features, dimensions=self._rows.dimensions)
        check_size(len(self._rows) + len(added), "the pool", len(set(self.labels.values())))
        self._fits = {}
        return self._rows.add(added)

    def drop(self, rows: Iterable[int]) -> None:
        """Take rows out of the pool, with their labels and features. The other rows keep their numbers."""
        dropped = as_rows(rows, len(self))
        self._rows.drop(dropped)
        self._forget(dropped)

    def prelabel(self) -> Prelabels:
        """Transfer the labels to every row."""
        return self._prelabel()[0]

    def _prelabel(self) -> tuple[Prelabels, float]:
        """With how far the confidence may be off, in log odds."""
        n, labels = len(self), self.labels
        result = Prelabels(np.full(n, None, object), np.zeros(n), np.ones(n), np.arange(n), np.zeros(n, bool))
        if not labels and not self._names:
            return result, 0.0
        model, rows = self._fit().model, self._rows.numbers
        classes, (confidence, spread) = model.transfer(self._transfer)
        classes[model.source.rows] = model.source.classes
        result.labels[rows] = np.array(self._classes(labels.values()), object)[classes]
        result.confidence[rows] = np.clip(confidence, 0, 1)
        result.novelty[rows] = np.clip(model.novelty, 0, 1)
        if labels:
            result.representative[rows] = rows[model.representatives.rows[model.assignment]]
            result.overruled[rows] = classes != model.representatives.classes[model.assignment]
        result.confidence[list(labels)], result.novelty[list(labels)] = 1, 0
        none = [row for row in self._answers if row not in labels]
        result.labels[none], result.confidence[none], result.novelty[none] = None, 0, 1
        result.representative[none], result.overruled[none] = none, False
        return result, spread

    def assign(self, picks: Iterable[int]) -> np.ndarray:
        """For each row, the pick or labelled row that would stand for it once `picks` are labelled."""
        chosen = np.union1d(self._rows.checked(picks, "picks"), np.array(list(self.labels), np.intp))
        assignment = np.arange(len(self))
        if len(chosen):
            space = self._fit().model.space
            assignment[self._rows.numbers] = chosen[nearest(space, space[self._rows.positions(chosen)], 1)[0][:, 0]]
            assignment[chosen] = chosen
        return assignment

    def audit(self, n: int, *, exclude: Iterable[str] = ()) -> np.ndarray:
        """Freeze the pre-labels, and return a random sample of `n` of their rows, to label without seeing them.

        Rows pre-labelled as a class in `exclude` are neither audited nor accepted. A new audit replaces the last.
        """
        if not (labels := self.labels):
            raise InputError("there are no pre-labels to audit: label a few batches first")
        result, rows = self.prelabel(), self._rows.numbers[self._targets()]
        excluded = known_classes(exclude, labels.values())
        rows = rows[np.array([label not in excluded for label in result.labels[rows]], bool)]
        rng = np.random.default_rng([self._seed, len(labels), 2, len(self._attempts)])
        self._audit = AuditSample.draw(rows, result.labels[rows], result.confidence[rows], n, rng)
        self._attempts.append([])
        return self._audit.sample.copy()

    def certify(self, precision: float = 0.95, confidence: float = 0.95) -> Certificate:
        """The unlabelled rows whose frozen pre-labels may be accepted.

        With probability at least `confidence`, at least `precision` of them are right, if the audit's labels are.
        It can be called again and again as those come in. Each other precision, and each other audit, adds to
        the certificate's `overall_risk`.
        """
        if (audit := self._audit) is None:
            raise InputError("there is no audit to certify by: call audit(), and label the rows that it returns")
        dropped = audit.rows[~self._rows.are_live(audit.rows)]
        certificate = audit.certify(self._answers, Promise(precision, confidence), self._skipped, dropped)
        attempt = PromiseCheck(float(precision), float(confidence), len(certificate.rows))
        self._attempts[-1] = list({each[:2]: each for each in [*self._attempts[-1], attempt]}.values())
        return replace(certificate, audits=[list(each) for each in self._attempts])

    def finish(self, accuracy: float = 0.95, confidence: float = 0.95, *, each_class: bool = False) -> Plan:
        """A plan that ends with the whole set proven.

        With probability at least `confidence`, at least `accuracy` of all its labels are then right, given that
        people's are. With `each_class`, that holds of each class's labels. Calling this again, as after `load` or
        with another accuracy, goes on with the proof so far.
        """
        return Plan(self, Goal.of(accuracy, confidence, each_class))

    def save(self, file: File) -> None:
        """Write the whole campaign, features included, to a path or a binary file."""
        state: dict[str, object] = {
            "options": {"selector": self._selector, "transfer": self._transfer, "seed": self._seed},
            "n_rows": len(self),
            "answers": list(self._answers.items()),
            "skipped": sorted(self._skipped),
            "progress": [self.n_rounds, self._batch_size, self._proposed],
            "attempts": self._attempts,
        }
        arrays = {"features": self._rows.features, "rows": self._rows.numbers}
        if self._pool:
            arrays |= self._pool.arrays() | {"pool_rows": self._pool_rows}
        if self._audit:
            state["audit"] = {"labels": self._audit.labels.tolist()}
            arrays |= {"audit_rows": self._audit.rows, "audit_sample": self._audit.sample}
        if self._frozen:
            state["plan"], own = self._frozen.saved()
            arrays |= own
        write_snapshot(file, FORMAT_VERSION, state, arrays)

    @classmethod
    def load(cls, file: File) -> "Campaign":
        """Read what `save` wrote, in this release or an earlier one."""
        state, arrays = read_snapshot(file, FORMAT_VERSION)
        if state["format"] == 1:
            _from_format_1(state, arrays)
        campaign = cls(arrays["features"], **state["options"])
        campaign._rows = Rows(campaign._rows.features, arrays["rows"], state["n_rows"])
        campaign._answers, campaign._skipped = dict(state["answers"]), set(state["skipped"])
        campaign.n_rounds, campaign._batch_size, campaign._proposed = state["progress"]
        campaign._attempts = [[PromiseCheck(*each) for each in own] for own in state["attempts"]]
        if "pool_rows" in arrays:
            # If rows have come or gone since, the pool is brought up to date before these features are used.
            campaign._pool = Pool.from_arrays(campaign._rows.features, arrays, campaign._hyper)
            campaign._pool_rows = arrays["pool_rows"]
        if audit := state.get("audit"):
            campaign._audit = AuditSample(
                arrays["audit_rows"], np.array(audit["labels"], object), arrays["audit_sample"]
            )
        if plan := state.get("plan"):
            campaign._frozen = Frozen.loaded(plan, arrays)
        return campaign

    def _answer(self, answers: dict[int, str | None]) -> None:
        updated = self._answers | answers
        check_size(len(self._rows), "the pool", len(set(updated.values()) - {None}))
        self._answers = updated
        if answers:
            self.n_rounds += self._proposed
            self._proposed, self._fits = False, {}

    def _forget(self, rows: np.ndarray) -> None:
        for row in rows.tolist():
            self._skipped.discard(row)
            self._answers.pop(row, None)
            self._fits = {}

    def _targets(self, waiting: Iterable[int] = ()) -> np.ndarray:
        """The positions that may be proposed."""
        return np.flatnonzero(~np.isin(self._rows.numbers, [*self._answers, *self._skipped, *waiting]))

    def _current_pool(self) -> Pool:
        rows, features = self._rows.numbers, self._rows.features
        if self._pool is None:
            self._pool = Pool.build(features, self._hyper)
        elif not np.array_equal(rows, self._pool_rows):
            self._pool = self._pool.updated(features, np.flatnonzero(np.isin(self._pool_rows, rows)))
        self._pool_rows = rows
        return self._pool

    def _fit(self, *, none_as_class: bool = False) -> _Fit:
        if none_as_class not in self._fits:
            pool = self._current_pool()
            rows = sorted(self._answers if none_as_class else self.labels)
            # No label is empty, so the empty name is free to stand for "none of these".
            classes = np.unique(np.array([self._answers[row] or "" for row in rows], object), return_inverse=True)[1]
            source = Labelled(self._rows.positions(rows), classes)
            if self._selector == "paper":
                fit = _Fit(*selectors.paper_model(pool, source, self._targets(), self._batch_size, self._seed))
            else:
                rng = np.random.default_rng([self._seed, len(rows)])
                fit = _Fit(Model.around_source(pool, source, rng), np.empty(0, np.intp))
            if self._names:
                known = self._classes(self._answers[row] or "" for row in rows)
                fit.model.guesses = self._names.guesses(self._rows.numbers, known)
            fit.model.trained, fit.model.first_features = self._rows.positions(self._trained), self._first_features
            fit.model.sizes = dict(
                zip(self._rows.positions(list(self._sizes)).tolist(), self._sizes.values(), strict=True)
            )
            self._fits[none_as_class] = fit
        return self._fits[none_as_class]

    def _classes(self, labels: Iterable[str]) -> list[str]:
        """As the model numbers them."""
        labelled = set(labels)
        return sorted(labelled) + [
            name for name in (self._names.classes if self._names else ()) if name not in labelled
        ]


def review(campaign: Campaign) -> Review:
    """A still picture of the campaign. It is no method, since every method of `Campaign` is public."""
    return Review(
        *campaign._prelabel(), campaign._fit().model, campaign._rows.numbers, sorted(set(campaign.labels.values()))
    )


def weigh_groups(campaign: Campaign, sizes: dict[int, int]) -> None:
    """`sizes` says how many images a row stands for, where it has copies that are not in the campaign."""
    if sizes != campaign._sizes:
        campaign._sizes, campaign._fits = sizes, {}


def _from_format_1(state: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Format 1 kept the features of dropped rows, and of earlier audits only how many there were."""
    state["n_rows"], state["answers"] = len(arrays["features"]), state["labels"]
    arrays["rows"] = np.delete(np.arange(state["n_rows"]), state["dropped"])
    arrays["features"] = np.delete(arrays["features"], state["dropped"], axis=0)
    state["attempts"] = [[] for _ in range(state["audit"]["number"] if "audit" in state else 0)]
