"""A `Tagger` addressed by task."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rsel_backend.core.intervals import ClassScore, share
from rsel_backend.core.tags.deciding import Rules, distinct_sets
from rsel_backend.jobs.job import EmbeddingResult, JobResult
from rsel_backend.kinds.follower import Follower
from rsel_backend.kinds.kind import Estimate, Proposal
from rsel_backend.kinds.suggestions import Weighed, as_they_are
from rsel_backend.kinds.tags.claims import claim_of, read_claim
from rsel_backend.kinds.tags.estimator import Guessed, Tagger
from rsel_backend.kinds.tags.form import TagSet
from rsel_backend.kinds.tags.review import TagReview
from rsel_backend.labels.answer import Answer, Prelabel

if TYPE_CHECKING:
    from rsel_backend.kinds.tags.kind import Tags  # noqa: F401

# For sheets: how many tasks are kept for each claim, and the least doubt that is worth a look.
MOST_DOUBTED, LEAST_DOUBT = 240, 0.02


class TagLearner(Follower["Tags", Tagger]):
    def begin(self, vectors: np.ndarray) -> Tagger:
        return Tagger(vectors, self._method.selector, self._method.seed)

    def look_through(self, studied: JobResult | None, contents: Mapping[int, bytes]) -> None:
        self.campaign.see(studied.of_rows(contents) if isinstance(studied, EmbeddingResult) else None)

    def teach(self, answers: Mapping[int, Answer], barred: Iterable[int], n_rounds: int) -> None:
        kind, tagger = self.kind, self.campaign
        self._answers = {
            task: each for task, each in answers.items() if isinstance(each, TagSet) and not kind.no_label(each)
        }
        hidden = kind.hidden if any(control.conditions for control in kind.controls) else None
        tagger.unlabel(self._rows(self.placed))
        tagger.hear({})
        tagger.list_tags(kind.classes, Rules(kind.limits, hidden))
        tagger.tag({self.placed[task].rows.start: kind.taught(each) for task, each in self._answers.items()})
        tagger.skip(self._rows({*answers, *barred}))
        tagger.n_rounds = n_rounds

    def weigh(self, suggestions: Mapping[int, Answer], answers: Mapping[int, Answer]) -> Weighed:
        """Each tag of a suggestion is set against what the other images say of it."""
        slips = 1 - next(iter(super().weigh(suggestions, answers).chances.values()))
        self.teach({**suggestions, **answers}, (), 0)
        (rows, ticked, known), odds = self.campaign.guessed.source, self.campaign.guessed.decided.chances
        chances = np.clip(odds[rows], 1e-3, 1 - 1e-3)
        # Half of the slips miss a tag, and half add one.
        missed, added = (min(slips / 2 / max(each.sum(axis=1).mean(), 1), 0.5) for each in (ticked, ~ticked))
        has, lacks = chances * np.where(ticked, 1 - missed, missed), (1 - chances) * np.where(ticked, added, 1 - added)
        right = np.where(known, np.where(ticked, has, lacks) / (has + lacks), 1).prod(axis=1)
        by_task = dict(zip(np.array(list(self.placed))[rows].tolist(), right.tolist(), strict=True))
        given = as_they_are(suggestions, {task: by_task.get(task, 1 - slips) for task in suggestions})
        learnt = {task: each for task, each in self.estimate().prelabels.items() if task not in answers}
        return given._replace(prelabels={**learnt, **given.prelabels})

    def hear(self, claims: Mapping[int, Sequence[str]]) -> None:
        self.campaign.hear({self.placed[task].rows.start: dict(map(read_claim, own)) for task, own in claims.items()})

    def weigh_groups(self, sizes: Mapping[int, int]) -> None:
        self.campaign.weigh_groups({self.placed[task].rows.start: size for task, size in sizes.items()})

    def propose(self, k: int, queued: Iterable[int] = ()) -> Proposal:
        tasks = {own.rows.start: task for task, own in self.placed.items()}
        return Proposal([tasks[row] for row in self.campaign.propose(k, queued=self._rows(queued)).tolist()], [])

    def estimate(self) -> Estimate:
        # Tasks are placed one after another, so they are in the order of their rows.
        found, tasks = self.campaign.guessed, np.array(list(self.placed))
        sets, codes = distinct_sets(found.decided.given, found.tags)
        answers, kept = list(map(TagSet, sets)), found.has_any
        columns = (each[kept].tolist() for each in (tasks, codes, found.confidence))
        prelabels = {task: Prelabel(answers[code], sure) for task, code, sure in zip(*columns, strict=True)}
        prelabels |= {task: Prelabel(TagSet(each.ticked), 1.0) for task, each in self._answers.items()}
        captions = {task: self.kind.caption(each) for task, each in self._answers.items()}
        doubts = np.abs(found.decided.given - found.decided.chances) * kept[:, None]
        waiting = kept & ~np.isin(tasks, list(self._answers))
        worst = doubts[waiting].sum(axis=0).max() / max((1 - found.confidence[waiting]).sum(), 1e-9)
        return Estimate(
            prelabels,
            int(found.source.ticked.any(axis=0).sum()),
            TagReview(found, self.campaign.space, tasks, captions),
            found.spread,
            _skills(found),
            self._doubted(found, doubts, tasks, waiting),
            float(np.clip(worst, 1e-3, 1)),
        )

    def _doubted(
        self, found: Guessed, doubts: np.ndarray, tasks: np.ndarray, waiting: np.ndarray
    ) -> dict[str, list[tuple[int, float]]]:
        """All that a label leaves unknown is among them, however sure we are."""
        unknown = np.zeros(doubts.shape, bool)
        places, columns = ({key: at for at, key in enumerate(each)} for each in (tasks.tolist(), found.tags))
        for task, answer in self._answers.items():
            unknown[places[task], [columns[tag] for tag in self.kind.unknown_in(answer)]] = True
        by_claim, wanted = {}, (waiting[:, None] & (doubts >= LEAST_DOUBT)) | unknown
        for column, tag in enumerate(found.tags):
            rows = np.flatnonzero(wanted[:, column])
            rows = rows[np.argsort(-doubts[rows, column], kind="stable")]
            for applies in (True, False):
                own = rows[found.decided.given[rows, column] == applies]
                own = own[unknown[own, column] | (np.arange(len(own)) < MOST_DOUBTED)]
                by_claim[claim_of(tag, applies)] = list(
                    zip(tasks[own].tolist(), doubts[own, column].tolist(), strict=True)
                )
        return by_claim


def _skills(found: Guessed) -> dict[str, ClassScore]:
    """Measured on the labelled images, each of which is tagged without its own label."""
    rows, ticked, known = found.source.part(np.isin(found.source.rows, found.answered))
    given = found.decided.given[rows] & known
    columns = (each.sum(axis=0).tolist() for each in (given & ticked, given, ticked))
    return {
        tag: ClassScore(share(n_right, n_given), share(n_right, n_true), cut)
        for tag, cut, n_right, n_given, n_true in zip(found.tags, found.thresholds.tolist(), *columns, strict=True)
    }
