"""`TagCampaign`: a campaign of tags on your own features."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from rsel_backend.api.campaign import Campaign, check_options
from rsel_backend.core.checks import as_features, as_label
from rsel_backend.core.estimator import Prelabels
from rsel_backend.core.rows import Rows
from rsel_backend.core.select.selectors import SelectorName
from rsel_backend.kinds.tags.estimator import TagFit
from rsel_backend.kinds.tags.kind import Tags
from rsel_backend.labels.tags import TagSet, as_tags


@dataclass(frozen=True)
class TagPrelabels(Prelabels):
    """Each of its `labels` is a frozenset, and `confidence` is the probability that the whole set is right."""

    tags: list[str]
    """The tags, in the order of the columns below."""
    chances: np.ndarray
    """(rows, tags): the probability of each tag. It is 0 or 1 where a label says."""
    thresholds: np.ndarray
    """For each tag, the probability from which it is given."""


class TagCampaign(Campaign):
    """A `Campaign` in which a row of `features` (n, d) has any number of tags.

    `tags` lists them beforehand, and labels may bring more. To start from images, use `Campaign.from_images`.

    Examples:
        >>> campaign = TagCampaign([[1, 0, 1], [1, 0, 1.1], [0, 1, 1], [0, 1, 1.1], [0, 0, 1], [0, 0, 1.1]])
        >>> campaign.label([0, 2, 4], [["cat", "pet"], ["fox"], []])
        >>> [sorted(tags) for tags in campaign.prelabel().labels[1::2]]
        [['cat', 'pet'], ['fox'], []]
    """

    def __init__(
        self, features: ArrayLike, tags: Iterable[str] = (), selector: SelectorName = "joint", seed: int = 0
    ) -> None:
        check_options(selector, "refined", seed)
        listed = dict.fromkeys(as_tags(tags, "tags"), "")
        self._start(Tags, Rows(as_features(features)), None, selector, "refined", seed, listed)

    def label(
        self,
        rows: Iterable[int],
        labels: Iterable[Iterable[str]],
        *,
        unknown: Iterable[str] = (),
        annotator: str | None = None,
        saw_prelabel: bool = False,
        from_drafts: bool = False,
    ) -> None:
        """Record each row's tags. An empty list says that none applies. The tags in `unknown` were not asked about."""
        unasked, answers = frozenset(as_tags(unknown, "unknown")), self._answers(rows, labels, "labels")
        ticks = {row: frozenset(answer.classes) for row, answer in answers.items()}
        votes = {row: TagSet(ticked, unasked - ticked) for row, ticked in ticks.items()}
        self.state.vote(votes, annotator, saw_prelabel, from_drafts)

    def add_tag(self, tag: str) -> None:
        """Add a tag that nobody has been asked about, so that the labels so far say nothing of it."""
        state, name = self.state, as_label(tag, "tag")
        if name not in state.loop.context.classes:
            state.listed = dict.fromkeys([*state.loop.context.classes, name], "")
            for votes in state.votes.values():
                votes[:] = [
                    replace(each, answer=TagSet(each.answer.ticked, each.answer.unknown | {name})) for each in votes
                ]
            state.derive_labels(list(state.votes))

    def prelabel(self) -> TagPrelabels:
        """Give every row its tags."""
        fit = self._ruled_loop.fit
        assert isinstance(fit, TagFit)
        scores, source, chances = fit.scores, fit.source, np.zeros((len(self), len(fit.tags)))
        chances[fit.data.rows] = scores.decided.chances * scores.has_any[:, None]
        labelled = fit.data.rows[source.rows]
        chances[labelled] = np.where(source.known, source.ticked, chances[labelled])
        for row in fit.data.context.withheld & fit.data.labels.keys():
            chances[row] = [tag in fit.data.labels[row].ticked for tag in fit.tags]
        return TagPrelabels(
            **vars(super().prelabel()), tags=list(fit.tags), chances=chances, thresholds=scores.thresholds.copy()
        )
