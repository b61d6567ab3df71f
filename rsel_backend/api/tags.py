"""The public loop for tags."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rsel_backend.core.certify.plan import Goal
from rsel_backend.core.checks import as_labels
from rsel_backend.core.finishing import Plan
from rsel_backend.errors import InputError
from rsel_backend.kinds.tags.estimator import Tagger
from rsel_backend.labels.tags import Tagging


@dataclass(frozen=True)
class TagPrelabels:
    """One entry for each row. A row with no pre-label has None, and confidence 0."""

    labels: np.ndarray  # of frozensets; a labelled row keeps its own
    confidence: np.ndarray  # the chance that the whole set is right
    tags: list[str]
    chances: np.ndarray  # (rows, tags); 0 or 1 where a label says
    thresholds: np.ndarray  # (tags,)


class TagPlan(Plan):
    @property
    def labels(self) -> np.ndarray:
        """A frozenset for each row: a person's, or else the pre-label. None where a row was dropped."""
        return _sets(super().labels)


class TagCampaign:
    """As `Campaign`, where a row of `features` (n, d) has any number of tags.

    `tags` lists them beforehand, and labels may bring more. `selector` is "joint" or "ipm".

    >>> campaign = TagCampaign([[1, 0, 1], [1, 0, 1.1], [0, 1, 1], [0, 1, 1.1], [0, 0, 1], [0, 0, 1.1]])
    >>> campaign.label([0, 2, 4], [["cat", "pet"], ["fox"], []])
    >>> [sorted(tags) for tags in campaign.prelabel().labels[1::2]]
    [['cat', 'pet'], ['fox'], []]
    """

    def __init__(self, features: ArrayLike, tags: Iterable[str] = (), selector: str = "joint", seed: int = 0) -> None:
        self._tagger = Tagger(features, selector, seed)
        self._tagger.list_tags(_names(tags, "tags"))

    def __len__(self) -> int:
        return len(self._tagger)

    @property
    def labels(self) -> dict[int, frozenset[str]]:
        """A copy of the labels given so far, by row."""
        return {row: each.ticked for row, each in self._tagger._taggings.items()}

    def propose(self, k: int, *, queued: Iterable[int] = ()) -> np.ndarray:
        """Return `k` distinct unlabelled rows, best first, or all that are left. Those `queued` count as chosen."""
        return self._tagger.propose(k, queued=queued)

    def label(self, rows: Iterable[int], labels: Iterable[Iterable[str]], *, unknown: Iterable[str] = ()) -> None:
        """Record each row's tags; with none, none applies. These rows were not asked about the tags in `unknown`."""
        numbers, unasked = self._tagger._rows.checked(rows).tolist(), frozenset(_names(unknown, "unknown"))
        sets = [frozenset(_names(each, f"labels[{place}]")) for place, each in enumerate(labels)]
        if len(sets) != len(numbers):
            raise InputError(f"labels has {len(sets)} entries for {len(numbers)} rows: give a list of tags for each")
        self._tagger.tag({row: Tagging(own, unasked - own) for row, own in zip(numbers, sets, strict=True)})

    def add_tag(self, tag: str) -> None:
        """Add one that nobody has been asked about: the labels so far say nothing of it."""
        tagger, (name,) = self._tagger, as_labels([tag], 1, "tag")
        if name not in tagger.tags:
            tagger.list_tags([*tagger.tags, name])
            tagger.tag({row: each._replace(unknown=each.unknown | {name}) for row, each in tagger._taggings.items()})

    def unlabel(self, rows: Iterable[int]) -> None:
        """Take back labels and skips."""
        self._tagger.unlabel(rows)

    def skip(self, rows: Iterable[int]) -> None:
        """Never propose these rows. They are still pre-labelled."""
        self._tagger.skip(rows)

    def add(self, features: ArrayLike) -> np.ndarray:
        """Append rows and return their numbers."""
        return self._tagger.add(features)

    def drop(self, rows: Iterable[int]) -> None:
        """Take rows out of the pool. The other rows keep their numbers."""
        self._tagger.drop(rows)

    def prelabel(self) -> TagPrelabels:
        """Give every row its tags."""
        result, found = self._tagger.prelabel(), self._tagger.guessed
        chances, source = np.zeros((len(self), len(found.tags))), found.source
        chances[found.rows] = found.decided.chances * found.has_any[:, None]
        labelled = found.rows[source.rows]
        chances[labelled] = np.where(source.known, source.ticked, chances[labelled])
        return TagPrelabels(_sets(result.labels), result.confidence, list(found.tags), chances, found.thresholds.copy())

    def finish(self, accuracy: float = 0.95, confidence: float = 0.95) -> TagPlan:
        """A plan, as from `Campaign.finish`. A row is right when its whole set of tags is."""
        return TagPlan(self._tagger, Goal.of(accuracy, confidence))


def _names(tags: Iterable[str], name: str) -> list[str]:
    if isinstance(tags, str) or not isinstance(tags, Iterable):
        raise InputError(f"{name} must be a list of tags, such as ['cat'] or [], not {tags!r}")
    listed = list(tags)
    if any(isinstance(each, bool | np.bool_) for each in listed):
        raise InputError(f"{name} holds True or False: give the names of the tags that apply")
    return list(dict.fromkeys(as_labels(listed, len(listed), name)))


def _sets(texts: np.ndarray) -> np.ndarray:
    sets = {text: text and Tagging.of(text).ticked for text in set(texts.tolist())}
    return np.fromiter((sets[text] for text in texts.tolist()), object, len(texts))
