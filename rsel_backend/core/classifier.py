"""The estimator for answers that are one of several classes: label transfer in the space of a learnt head."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Generic

import numpy as np

from rsel_backend.core.embeddings import EmbeddedRows, Embeddings, StudentRows, side_by_side
from rsel_backend.core.estimator import Context, Dataset, Fit, L, Prelabels, Spot, Suspect
from rsel_backend.core.examining import Examined, examined
from rsel_backend.core.hyperparameters import DEFAULTS, Hyperparameters
from rsel_backend.core.learn.model import Model
from rsel_backend.core.learn.names import ZeroShot
from rsel_backend.core.learn.novelty import novel_groups
from rsel_backend.core.learn.student import StudentPrelabels, distil
from rsel_backend.core.learn.suspects import LEAST_ODDS, held_out, mistake_odds
from rsel_backend.core.learn.transfer import Labelled
from rsel_backend.core.pool.layout import layout
from rsel_backend.core.pool.pool import Pool
from rsel_backend.core.select.selectors import Selector, paper_model

# An opinion of a label names that label's class, and this many of the likeliest.
N_LIKELIEST = 3
# So many rows for each pick count as the least sure. A student's row is not worth a pick below this chance of an error.
ROWS_PER_PICK, LEAST_ERROR = 5, 0.2


class LabelTransfer(Generic[L]):
    """Each distinct answer is a class, and `from_text` makes the answer that a class's name stands for.

    With `transfer="representative"`, each row simply takes its representative's label.
    """

    def __init__(
        self,
        from_text: Callable[[str], L],
        transfer: str = "refined",
        hyper: Hyperparameters = DEFAULTS,
        embeddings: Embeddings | None = None,
    ) -> None:
        """`embeddings` is given where the features are its own, and not those of the first encoder."""
        self.from_text, self.transfer, self.hyper, self.embeddings = from_text, transfer, hyper, embeddings
        self.pool: Pool | None = None
        self.pool_rows = np.empty(0, np.intp)  # those that the pool was last brought up to date with
        self._inner: LabelTransfer[L] | None = None
        self._student: tuple[object, Pool] | None = None

    def fit(self, data: Dataset[L], selector: Selector) -> "ClassFit[L] | EmbeddedFit[L]":
        first, embedded = ClassFit(data, self, selector), data.context.job_result
        if not isinstance(embedded, EmbeddedRows):
            self._inner = self._student = None
            return first
        if self._inner is None or self._inner.embeddings is not embedded.embeddings:
            self._inner = LabelTransfer(self.from_text, self.transfer, self.hyper, embedded.embeddings)
        # Near-duplicates are always told by the first encoder, whichever embeddings are in use.
        first_features = data.features[data.positions(embedded.rows)]
        return EmbeddedFit(
            first, ClassFit(_restricted(data, embedded), self._inner, selector, first_features), embedded
        )

    def pool_of(self, data: Dataset[L]) -> Pool:
        if self.pool is None:
            self.pool = Pool.build(data.features, self.hyper)
        elif not np.array_equal(data.rows, self.pool_rows):
            self.pool = self.pool.updated(data.features, np.flatnonzero(np.isin(self.pool_rows, data.rows)))
        self.pool_rows = data.rows
        return self.pool

    def student_pool(self, student: StudentRows) -> Pool:
        key = student.key, student.rows.tobytes()
        if self._student is None or self._student[0] != key:
            self._student = key, Pool.build(side_by_side([student.features]), self.hyper)
        return self._student[1]

    @cached_property
    def untuned_pool(self) -> Pool | None:
        untuned = self.embeddings and self.embeddings.untuned
        return None if untuned is None else Pool.build(untuned, self.hyper)


class ClassFit(Fit[L]):
    """A model of one array of features."""

    has_representatives = True

    def __init__(
        self,
        data: Dataset[L],
        estimator: LabelTransfer[L],
        selector: Selector,
        first_features: np.ndarray | None = None,
    ) -> None:
        super().__init__(data)
        self.estimator, self._selector, self._first_features = estimator, selector, first_features
        self.names = estimator.embeddings.names if estimator.embeddings else None
        self.classes = sorted({label.text for label in set(data.labels.values())})
        """The classes that have a label, in the order of the model's codes."""
        self._models: dict[bool, tuple[Model, np.ndarray]] = {}

    @property
    def model(self) -> Model:
        return self._fitted(none_as_class=False)[0]

    @cached_property
    def space(self) -> np.ndarray:
        return self.model.space

    @property
    def prelabels(self) -> Prelabels:
        return self._transferred[0]

    @property
    def spread(self) -> float:
        return self._transferred[1]

    def pick(self, selector: Selector, targets: np.ndarray, queued: np.ndarray, k: int) -> np.ndarray:
        data = self.data
        # Rows like one that fits no class are uncertain, but asking about them would get the same answer.
        has_none = len(data.labels) < len(data.answers)
        (model, novel), free = self._fitted(none_as_class=has_none), data.positions(targets)
        # An answer of "none of these" says that a class may be missing, and finding that comes first.
        can_check = not (len(queued) or selector.trains_model or has_none)
        checks = model.duplicates.picks(free, k) if can_check else free[:0]
        opened = np.concatenate([model.source.rows, data.positions(queued), checks])
        published = novel if not len(queued) else novel[:0]
        picks = selector.pick_rows(
            model, np.setdiff1d(free, checks), opened, k - len(checks), data.picking_rng(), published
        )
        return data.rows[np.append(picks, checks)]

    def layout(self) -> np.ndarray:
        return layout(self.model.pool)

    @cached_property
    def suspects(self) -> list[Suspect]:
        odds, likelier = mistake_odds(self._labelled, held_out(self._unbiased_pool, self._labelled, self._zero_shot))
        rows = self.data.rows[self._labelled.rows]
        return [
            Suspect(int(rows[each]), self.classes[likelier[each]], float(odds[each] / (1 + odds[each])))
            for each in np.argsort(-odds, kind="stable")
            if odds[each] > LEAST_ODDS
        ]

    @cached_property
    def opinions(self) -> Mapping[int, Mapping[str, float]]:
        if len(self.classes) < 2:
            return {}
        source = self._labelled
        judged, table = held_out(self._unbiased_pool, source, self._zero_shot, quick=True)
        named = np.column_stack([source.classes[judged], np.argsort(-table, axis=1)[:, :N_LIKELIEST]]).tolist()
        return {
            row: {self.classes[code]: float(table[at, code]) for code in named[at]}
            for at, row in enumerate(self.data.rows[source.rows[judged]].tolist())
        }

    @cached_property
    def novel_groups(self) -> list[list[tuple[int, Spot | None]]]:
        if not len(self.model.source.rows):  # Novelty is measured against the labels.
            return []
        groups = novel_groups(self.model.pool, self.model.source, self.model.novelty)
        return [[(row, None) for row in self.data.rows[group].tolist()] for group in groups]

    def examined(self, rows: np.ndarray | None = None) -> list[Examined]:
        """What the model says of each label when that label is held out. `rows` renumbers the live rows."""
        return [examined(self.model, self._unbiased_pool, self.data.rows if rows is None else rows, self.classes)]

    @cached_property
    def _labelled(self) -> Labelled:
        """Every label, even those that are withheld from the model."""
        return self._coded(sorted(self.data.labels))

    @cached_property
    def _zero_shot(self) -> ZeroShot | None:
        return self.names.zero_shot(self.data.rows, self._with_named(self.classes)) if self.names else None

    @property
    def _unbiased_pool(self) -> Pool:
        """Features that were fine-tuned on a wrong label would bear it out, so labels are judged without those."""
        return self.estimator.untuned_pool or self.estimator.pool_of(self.data)

    @cached_property
    def _transferred(self) -> tuple[Prelabels, float]:
        data, result = self.data, Prelabels.blank(self.data.n_rows)
        if not data.labels and not self.names:
            return result, 0.0
        model, rows = self.model, data.rows
        codes, (confidence, spread) = model.transfer(self.estimator.transfer, data.context.dissent)
        codes[self._labelled.rows] = self._labelled.classes
        answers = np.fromiter(map(self.estimator.from_text, self._with_named(self.classes)), object)
        result.labels[rows], result.confidence[rows] = answers[codes], np.clip(confidence, 0, 1)
        result.novelty[rows] = np.clip(model.novelty, 0, 1)
        if labelled := list(data.labels):
            result.representative[rows] = rows[model.representatives.rows[model.assignment]]
            result.overruled[rows] = codes != model.representatives.classes[model.assignment]
            result.confidence[labelled], result.novelty[labelled] = 1, 0
            withheld = np.setdiff1d(labelled, rows[model.source.rows])
            result.representative[withheld], result.overruled[withheld] = withheld, False
        none = [row for row in data.answers if row not in data.labels]
        result.labels[none], result.confidence[none], result.novelty[none] = None, 0, 1
        result.representative[none], result.overruled[none] = none, False
        return result, spread

    def _fitted(self, *, none_as_class: bool) -> tuple[Model, np.ndarray]:
        """The model, and the batch that the paper's selector found while it trained that model."""
        if none_as_class in self._models:
            return self._models[none_as_class]
        data, estimator, pool = self.data, self.estimator, self.estimator.pool_of(self.data)
        rows = sorted(data.answers if none_as_class else data.labels)
        source = self._taught(self._coded(rows))
        if self._selector.trains_model:
            targets = np.flatnonzero(~np.isin(data.rows, [*data.answers, *data.skipped]))
            model, novel = paper_model(pool, source, targets, self._selector.batch_size, data.seed)
        else:
            model = Model.around_source(pool, source, np.random.default_rng([data.seed, len(rows)]))
            novel = np.empty(0, np.intp)
        if self.names and none_as_class:
            model.zero_shot = self.names.zero_shot(data.rows, self._with_named(["", *self.classes]))
        else:
            model.zero_shot = self._zero_shot
        if estimator.embeddings:
            model.trained, model.first_features = np.flatnonzero(estimator.embeddings.trained), self._first_features
        sizes = data.context.group_sizes
        model.sizes = dict(zip(data.positions(list(sizes)).tolist(), sizes.values(), strict=True))
        self._models[none_as_class] = model, novel
        return model, novel

    def _coded(self, rows: list[int]) -> Labelled:
        # No label is empty, so the empty name is free to stand for "none of these".
        texts = [label.text if (label := self.data.answers[row]) is not None else "" for row in rows]
        return Labelled(self.data.positions(rows), np.unique(np.array(texts, object), return_inverse=True)[1])

    def _taught(self, labelled: Labelled) -> Labelled:
        """Leave out the labels that are withheld, unless that would leave their class with none."""
        is_kept = ~np.isin(self.data.rows[labelled.rows], list(self.data.context.withheld))
        is_kept |= ~np.isin(labelled.classes, labelled.classes[is_kept])
        return Labelled(labelled.rows[is_kept], labelled.classes[is_kept])

    def _with_named(self, texts: Iterable[str]) -> list[str]:
        """The model numbers the labelled classes first, and then those that are known by their name alone."""
        labelled = set(texts)
        return sorted(labelled) + [name for name in (self.names.classes if self.names else ()) if name not in labelled]


class EmbeddedFit(Fit[L]):
    """The rows that have better embeddings are pre-labelled by those, and teach a student that pre-labels the rest."""

    has_representatives = True

    def __init__(self, first: ClassFit[L], inner: ClassFit[L], embedded: EmbeddedRows) -> None:
        super().__init__(first.data)
        self._first, self._inner, self._embedded, self._rows = first, inner, embedded, embedded.rows
        self._is_whole = len(embedded.rows) == len(first.data.rows)
        self._shown = inner if self._is_whole else first  # the model that has a vector for every live row
        self._student_rows = embedded.student.rows if embedded.student else first.data.rows

    @cached_property
    def space(self) -> np.ndarray:
        return self._shown.space

    def layout(self) -> np.ndarray:
        return self._shown.layout()

    def pick(self, selector: Selector, targets: np.ndarray, queued: np.ndarray, k: int) -> np.ndarray:
        if not self._embedded.can_serve(len(self.data.rows), targets, k):
            return self._first.pick(selector, targets, queued, k)
        unseen = self._pick_unseen(selector, targets, queued, k)
        own_targets, own_queued = (
            np.searchsorted(self._rows, each[np.isin(each, self._rows)]) for each in (targets, queued)
        )
        return np.append(self._rows[self._inner.pick(selector, own_targets, own_queued, k - len(unseen))], unseen)

    @cached_property
    def prelabels(self) -> Prelabels:
        own, data = self._inner.prelabels, self.data
        result = self._first.prelabels.copy() if data.labels and not self._is_whole else Prelabels.blank(data.n_rows)
        if self._student and not (data.labels and self._first.estimator.transfer == "representative"):
            (student, answers), rows, places = self._student, self._unseen, self._places(self._unseen)
            result.labels[rows], result.confidence[rows] = answers[student.classes[places]], student.confidence[places]
            result.overruled[rows] = result.labels[rows] != result.labels[result.representative[rows]]
            if not data.labels:
                result.novelty[rows] = student.novelty[places]
        known = np.flatnonzero(own.labels.astype(bool) | np.isin(self._rows, list(data.answers)))
        for name in ("labels", "confidence", "novelty", "overruled"):
            getattr(result, name)[self._rows[known]] = getattr(own, name)[known]
        result.representative[self._rows[known]] = self._rows[own.representative[known]]
        return result

    @cached_property
    def doubts(self) -> Mapping[int, float]:
        if not self._student:
            return {}
        doubts = self._student[0].doubts[self._places(self._unseen)]
        return dict(zip(self._unseen.tolist(), doubts.tolist(), strict=True))

    @property
    def spread(self) -> float:
        return self._inner.spread if self._is_whole else max(self._inner.spread, self._first.spread)

    @property
    def suspects(self) -> list[Suspect]:
        return [each._replace(row=int(self._rows[each.row])) for each in self._inner.suspects]

    @property
    def opinions(self) -> Mapping[int, Mapping[str, float]]:
        return {int(self._rows[row]): opinion for row, opinion in self._inner.opinions.items()}

    @property
    def novel_groups(self) -> list[list[tuple[int, Spot | None]]]:
        if not self._is_whole:
            return self._first.novel_groups
        return [[(int(self._rows[row]), None) for row, _ in group] for group in self._inner.novel_groups]

    def examined(self) -> list[Examined]:
        """The better model comes last."""
        return [*([] if self._is_whole else self._first.examined()), *self._inner.examined(self._rows)]

    @cached_property
    def _unseen(self) -> np.ndarray:
        """The student's rows that have neither an answer nor the better embeddings."""
        return np.setdiff1d(self._student_rows, [*self._rows, *self.data.answers])

    @property
    def _student_pool(self) -> Pool:
        """It has the tuned encoder's features if that has seen the whole pool, and otherwise the first encoder's."""
        estimator, student = self._first.estimator, self._embedded.student
        return estimator.student_pool(student) if student else estimator.pool_of(self.data)

    def _places(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._student_rows, rows)

    @cached_property
    def _student(self) -> tuple[StudentPrelabels, np.ndarray] | None:
        """The student's pre-labels, and the answer that each of its classes stands for."""
        if not len(self._unseen):
            return None
        own, data, first = self._inner.prelabels, self.data, self._first.estimator
        pairs = zip(self._rows.tolist(), own.labels, own.confidence.tolist(), strict=True)
        taught = {row: (label.text, confidence) for row, label, confidence in pairs if label}
        if len(taught) <= len(self._inner.data.labels):
            return None
        taught |= {row: (label.text, 1.0) for row, label in data.labels.items()}
        if not len(rows := np.intersect1d(list(taught.keys() - set(data.context.withheld)), self._student_rows)):
            return None
        texts, confidence = zip(*map(taught.__getitem__, rows.tolist()), strict=True)
        classes, codes = np.unique(np.array(texts, object), return_inverse=True)
        source, tuned = Labelled(self._places(rows), codes), self._embedded.student
        trained = tuned.trained[source.rows] if tuned else np.zeros(len(rows), bool)
        student = distil(self._student_pool, source, np.array(confidence), trained, np.random.default_rng(data.seed))
        return student, np.fromiter(map(first.from_text, classes), object)

    def _pick_unseen(self, selector: Selector, targets: np.ndarray, queued: np.ndarray, k: int) -> np.ndarray:
        """The rows that only the student has seen get the share of the picks that they have of the least sure rows."""
        rows = np.intersect1d(targets, self._unseen)
        if not (len(rows) and self._student):
            return targets[:0]
        errors = (1 - self.prelabels.confidence).astype(np.float32)
        least_sure = targets[np.argsort(-errors[targets], kind="stable")[: ROWS_PER_PICK * k]]
        share = (np.isin(least_sure, rows) & (errors[least_sure] > LEAST_ERROR)).mean()
        if not (n_picks := min(int(k * share), k - 1, len(rows))):
            return targets[:0]
        known = np.intersect1d([*self.data.answers, *queued], self._student_rows)
        points, opened = (self._student_pool.smoothed[self._places(each)] for each in (rows, known))
        return rows[selector.pick_points(points, errors[rows], opened, n_picks, self.data.picking_rng())]


def _restricted(data: Dataset[L], embedded: EmbeddedRows) -> Dataset[L]:
    """The dataset of the embedded rows alone, which are numbered from 0."""
    places = {row: place for place, row in enumerate(embedded.rows.tolist())}
    sizes = {places[row]: size for row, size in data.context.group_sizes.items() if row in places}
    withheld = {places[row] for row in data.context.withheld if row in places}
    return Dataset(
        np.arange(len(places)),
        len(places),
        embedded.embeddings.features,
        {places[row]: answer for row, answer in data.answers.items() if row in places},
        {places[row] for row in data.skipped if row in places},
        Context(group_sizes=sizes, withheld=withheld, dissent=data.context.dissent),
        data.seed,
    )
