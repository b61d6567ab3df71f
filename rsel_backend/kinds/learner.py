"""The part of a kind that learns: a campaign addressed by task, with copies, suggestions and a background job.

The backend, the folder commands and `Campaign.from_images` all drive this one class. Each round they call `follow`,
`use` and `train`, in that order, and then `propose` and `estimate`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from rsel_backend.copies.sharing import Sharing, group_sizes, sharing_of
from rsel_backend.core.campaign import ArrayCampaign
from rsel_backend.core.checks import as_features
from rsel_backend.core.estimator import Context, Estimator, Fit
from rsel_backend.core.intervals import ClassScore
from rsel_backend.core.rows import Rows
from rsel_backend.core.select.selectors import Selector, SelectorName
from rsel_backend.encoders.units import WHOLE_IMAGE, Features, Units
from rsel_backend.jobs.embedding_job import EmbeddingJob
from rsel_backend.jobs.job import Job, JobResult
from rsel_backend.jobs.objective import ClassObjective, Objective
from rsel_backend.kinds.review import TaskReview
from rsel_backend.kinds.suggestions import SuggestionQueue, Weighed, usual_chance
from rsel_backend.kinds.trainer import Trainer
from rsel_backend.labels.answer import Answer, Prelabel, Standard
from rsel_backend.labels.reliability import NO_OPINIONS, Opinions
from rsel_backend.studio.form import Form

Transfer = Literal["refined", "representative"]


class Method(NamedTuple):
    """The options that a learner is built on."""

    selector: SelectorName = "joint"
    transfer: Transfer = "refined"
    seed: int = 0


class Placed(NamedTuple):
    """Where a task is in the campaign. An image has one row, and a video's timeline has one for each segment."""

    rows: range
    image: Hashable  # what the rows were made from
    seconds: float


class PickedSegment(NamedTuple):
    """The stretch of a video that it was picked for, in seconds."""

    task: int
    start: float
    end: float
    label: str | None  # its likeliest class


class Proposal(NamedTuple):
    tasks: list[int]  # best first
    segments: list[PickedSegment]  # none where tasks are picked whole


class Estimate(NamedTuple):
    """What a learner has made of the answers, by task. `Fit` explains the fields that it shares."""

    prelabels: Mapping[int, Prelabel]  # empty until there are labels or class names
    n_classes: int  # that have a label
    review: TaskReview | None  # None where a task has several rows
    spread: float = 0.0
    class_scores: Mapping[str, ClassScore] = {}
    uncertain_claims: Mapping[str, list[tuple[int, float]]] | None = None
    worst_share: float = 1.0
    suggested: Mapping[int, float] = {}  # the probability that each task's suggestion is right
    doubts: Mapping[int, float] = {}
    opinions: Opinions = NO_OPINIONS  # They come before the training, so whoever asked for them adds them.


class Learner(ABC):
    """A subclass gives `estimator`, and may replace the class attributes and the other public methods."""

    units: ClassVar[Units] = WHOLE_IMAGE
    """What annotators are shown, and what one feature vector describes."""
    job: ClassVar[type[Job] | None] = EmbeddingJob
    """The slow work on the pixels, which runs beside the loop."""
    needs_job: ClassVar[bool] = False
    """Whether there are no pre-labels without that job."""
    shares_labels: ClassVar[bool] = True
    """Whether an image's label can hold for its near-copies."""
    trainer: ClassVar[Trainer] = Trainer()
    """What makes the model that users take away."""

    def __init__(self, form: Form, standard: Standard, method: Method, earlier: "Learner | None" = None) -> None:
        """It takes over the pool of the `earlier` learner, if that is of the same type and method."""
        self.form, self.standard, self.method = form, standard, method
        self._campaign: ArrayCampaign | None = None
        self.placed: dict[int, Placed] = {}
        self._job_key: object = None  # what the job's result in the campaign was made from
        self._memo: dict[str, Any] = {}  # slow results that may serve the next round too
        if type(earlier) is type(self) and earlier.method == method:
            self._campaign, self.placed = earlier._campaign, earlier.placed
            self._job_key, self._memo = earlier._job_key, earlier._memo
        self.sharing = Sharing({}, {}, {})
        self._copies: Sequence[list[int]] = ()
        self._answers: Mapping[int, Answer] = {}
        self._weighed, self._suggestions = Weighed(), SuggestionQueue()

    @abstractmethod
    def estimator(self) -> Estimator: ...

    def objective(self) -> Objective:
        """How the embedding job reads the class names, and what it fine-tunes the encoder for."""
        return ClassObjective()

    def row_answers(self, answer: Any, placed: Placed) -> dict[int, Any]:
        """What a task's label says about each of its rows."""
        return {placed.rows.start: answer}

    def partial_answer(self, claims: Sequence[str]) -> Answer | None:
        """What the job can learn from the verdicts on an image that has no label, which come oldest first."""
        return None

    def task_prelabels(self, fit: Fit) -> dict[int, Prelabel]:
        """Join the rows' pre-labels into one for each task."""
        labels, confidence = fit.prelabels.labels.tolist(), fit.prelabels.confidence.tolist()
        rows = ((task, placed.rows.start) for task, placed in self.placed.items())
        return {task: Prelabel(labels[row], confidence[row]) for task, row in rows if labels[row]}

    def segments(self, tasks: list[int], rows: list[int]) -> list[PickedSegment]:
        """Where to look in the picked tasks, given the row that each was picked for."""
        return []

    def weigh(self, suggestions: Mapping[int, Any], answers: Mapping[int, Any]) -> Weighed:
        """Estimate how likely each suggestion is to be right. By default, as likely as those that people checked."""
        both = suggestions.keys() & answers.keys()
        verdicts = [suggestions[task].judged_by(self.standard).agrees(answers[task]) for task in both]
        return Weighed.unchanged(suggestions, dict.fromkeys(suggestions, usual_chance(verdicts)))

    def check_labels(self) -> list[tuple[int, str, float]] | None:
        """Each task whose label seems wrong, with a likelier label's text and the probability of an error.

        `rsel check` lists them. It is None if the first encoder's features cannot tell.
        """
        return None

    @property
    def campaign(self) -> ArrayCampaign:
        assert self._campaign is not None, "follow() comes first"
        return self._campaign

    def follow(
        self,
        images: Mapping[int, Hashable],
        load: Callable[[list[int]], Sequence[Features]],
        answers: Mapping[int, Answer] = {},
        copies: Sequence[list[int]] = (),
        contents: Mapping[int, Hashable] = {},
    ) -> None:
        """Make these tasks the pool. `load` gives the features of those that are new, or that show a new image.

        A task that shares its label with another of its group of `copies` stays out. The `answers` decide which do.
        """
        classless = {task for task, answer in answers.items() if self.form.no_label(answer)}
        self.sharing = sharing_of(copies, contents, answers, classless, can_share=self.shares_labels)
        self._copies, self._answers = copies, answers
        images = {task: image for task, image in images.items() if task not in self.sharing.originals}
        gone = [task for task, placed in self.placed.items() if task not in images or images[task] != placed.image]
        if self._job_key and (gone or images.keys() - self.placed.keys()):
            self.use(None, {})
        if gone:
            self.campaign.drop(np.array(self._rows(gone)))
            for task in gone:
                del self.placed[task]
            # Row numbers are never used again, and each round's arrays have a place for every one.
            if self.campaign.rows.n_ever > 2 * len(self.campaign.rows):
                self._campaign, self.placed = None, {}
        if new := sorted(images.keys() - self.placed.keys()):
            self._place(new, load(new), images)

    def use(self, result: JobResult | None, contents: Mapping[int, bytes]) -> None:
        """Use a job's result from now on, for the tasks whose content it has."""
        by_row = {placed.rows.start: contents[task] for task, placed in self.placed.items() if task in contents}
        if (key := result and (result.key, by_row)) != self._job_key:
            self.campaign.use(self.campaign.context._replace(job_result=result and result.by_row(by_row)))
            self._job_key = key

    def train(
        self,
        barred: Iterable[int] = (),
        n_rounds: int = 0,
        claims: Mapping[int, Sequence[str]] = {},
        suggestions: Mapping[int, Answer] = {},
        withheld: Collection[int] = (),
        dissent: float = 0.0,
    ) -> None:
        """Learn from the answers that `follow` was given. Neither those tasks nor the `barred` ones are proposed.

        `claims` are the verdicts of sheets that make no whole answer, oldest first. The answers of the `withheld`
        tasks stay their labels, but are not learnt from. `dissent` is as in `Context`.
        """
        answers = {task: answer for task, answer in self._answers.items() if task in self.placed}
        unpicked, originals = self._with_copies(set(barred)), self.sharing.originals
        # An original that has no suggestion takes that of a copy.
        given = {originals[task]: each for task, each in suggestions.items() if task in originals} | dict(suggestions)
        given = {task: each for task, each in given.items() if task in self.placed}
        self._weighed = self.weigh(given, answers) if given else Weighed()
        self._suggestions = SuggestionQueue.of(self._weighed, self.placed.keys() - unpicked if given else ())
        own_claims = {task: each for task, each in claims.items() if task in self.placed and task not in answers}
        barred = (unpicked | self._suggestions.errors.keys()) & self.placed.keys()
        self.fit_to(answers, barred, n_rounds, own_claims, answers.keys() & set(withheld), dissent)

    def fit_to(
        self,
        answers: Mapping[int, Answer],
        barred: Iterable[int] = (),
        n_rounds: int = 0,
        claims: Mapping[int, Sequence[str]] = {},
        withheld: Iterable[int] = (),
        dissent: float = 0.0,
    ) -> Fit:
        """Replace everything that the campaign has been told."""
        by_row: dict[int, Any] = {}
        for task, answer in answers.items():
            placed = self.placed[task]
            by_row |= dict.fromkeys(placed.rows) if self.form.no_label(answer) else self.row_answers(answer, placed)
        sizes = {row: size for task, size in group_sizes(self.sharing.originals).items() for row in self._rows([task])}
        row_claims = {self.placed[task].rows.start: each for task, each in claims.items()}
        self.campaign.replace_answers(by_row, self._rows({*answers, *barred}), n_rounds)
        result, untaught = self.campaign.context.job_result, set(self._rows(withheld))
        self.campaign.use(Context(list(self.form.listed), row_claims, sizes, result, untaught, dissent))
        return self.campaign.fit

    def bar(self, tasks: Iterable[int]) -> None:
        """Keep more tasks out of the picks, without training again."""
        self.campaign.skip(self._rows(self._with_copies(set(tasks)) & self.placed.keys()))

    def propose(self, k: int, queued: Collection[int] = (), first: Collection[int] = ()) -> Proposal:
        """The tasks that hold the `k` rows most worth labelling, given that the `queued` tasks are about to be.

        Other tasks are picked only once none of those that come `first` is left.
        """
        ahead = self._propose(k, queued, self.placed.keys() - first) if first else Proposal([], [])
        rest = self._propose(k - len(ahead.tasks), [*queued, *ahead.tasks], set())
        return Proposal(ahead.tasks + rest.tasks, ahead.segments + rest.segments)

    def _propose(self, k: int, queued: Collection[int], besides: set[int]) -> Proposal:
        queued = {self.sharing.originals.get(task, task) for task in queued}
        suggested, n_suggested = self._suggestions.share_of(k, queued | besides)
        rows = self.campaign.propose(k - n_suggested, self._rows(queued), self._rows(besides))
        tasks = self.tasks_of(rows)
        picks = list(dict.fromkeys(tasks))
        return Proposal(suggested[: k - len(picks)] + picks, self.segments(tasks, rows.tolist()))

    def estimate(self) -> Estimate:
        fit, (originals, chances, _) = self.campaign.fit, self.sharing
        prelabels = self._weighed.merged_into(self.task_prelabels(fit), self._answers)
        for copy in (copy for copy, original in originals.items() if original in prelabels):
            answer, confidence = prelabels[originals[copy]]
            prelabels[copy] = Prelabel(answer, min(confidence, chances[copy]))
        uncertain = fit.uncertain_claims
        if uncertain is not None:
            tasks = dict(zip(fit.data.rows.tolist(), self.placed, strict=True))
            uncertain = {claim: [(tasks[row], error) for row, error in own] for claim, own in uncertain.items()}
        return Estimate(
            prelabels,
            len({name for label in fit.data.labels.values() for name in label.classes} & self.form.listed.keys()),
            self.review(fit),
            fit.spread,
            fit.class_scores,
            uncertain,
            fit.worst_share,
            self._weighed.chances,
            self.doubts(fit),
        )

    def doubts(self, fit: Fit) -> dict[int, float]:
        return dict(zip(self.tasks_of(np.fromiter(fit.doubts, np.intp)), fit.doubts.values(), strict=True))

    def opinions(self, fit: Fit) -> dict[int, Mapping[str, float]]:
        """The fit's opinions of the labels, for the tasks that have one row."""
        whole = {task: each.rows.start for task, each in self.placed.items() if len(each.rows) == 1}
        found = fit.opinions if whole else {}
        return {task: found[row] for task, row in whole.items() if row in found}

    def review(self, fit: Fit) -> TaskReview | None:
        return TaskReview(fit, np.array(list(self.placed)))

    def tasks_of(self, rows: np.ndarray) -> list[int]:
        # Tasks are placed one after another, so their first rows rise.
        places = np.searchsorted([placed.rows.start for placed in self.placed.values()], rows, side="right") - 1
        return np.array(list(self.placed))[places].tolist()

    def _rows(self, tasks: Iterable[int]) -> list[int]:
        return sorted(row for task in tasks for row in self.placed[task].rows)

    def _place(self, tasks: list[int], loaded: Sequence[Features], images: Mapping[int, Hashable]) -> None:
        vectors = as_features(np.concatenate([each.vectors for each in loaded]))
        if self._campaign is None:
            selector, start = Selector(self.method.selector), 0
            self._campaign = ArrayCampaign(Rows(vectors), self.estimator(), selector, self.method.seed)
        else:
            start = int(self._campaign.add(vectors)[0])
        for task, each in zip(tasks, loaded, strict=True):
            self.placed[task] = Placed(range(start, start := start + len(each.vectors)), images[task], each.seconds)

    def _with_copies(self, barred: set[int]) -> set[int]:
        """Once an image has been skipped or fits no class, its copies are not asked about either."""
        barred |= self._answers.keys()
        for group in self._copies:
            answers = [self._answers[task] for task in group if task in self._answers]
            if barred.intersection(group) and all(map(self.form.no_label, answers)):
                barred.update(group)
        return barred | self.sharing.unpicked.keys()
