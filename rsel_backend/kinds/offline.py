"""How the commands that need no Label Studio treat a kind. Labels are text here."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from rsel_backend.core.campaign import Campaign, Selector, review, weigh_groups
from rsel_backend.core.examining import SUSPECT_CHANCE, examined
from rsel_backend.core.review import Prelabels, Suspect
from rsel_backend.formats.layout import Album, Given, KnownClasses, Layout
from rsel_backend.formats.tables.classes import read_classes
from rsel_backend.formats.tables.table import Table, is_bookkeeping
from rsel_backend.jobs.embedding_job import EmbeddingJob
from rsel_backend.jobs.job import EmbeddingResult, JobResult, JobType
from rsel_backend.jobs.objective import ClassObjective, Objective
from rsel_backend.kinds.trainer import ClassTrainer, Trainer
from rsel_backend.labels.answer import Answer
from rsel_backend.studio.config_writing import new_config


class Picker(Protocol):
    def propose(self, k: int) -> np.ndarray: ...

    def assign(self, picks: np.ndarray) -> np.ndarray: ...

    def prelabel(self) -> Prelabels: ...


class Pupil(Picker, Protocol):
    @property
    def labels(self) -> dict[int, str]: ...

    def label(self, rows: Iterable[int], labels: Iterable[str]) -> None: ...

    def unlabel(self, rows: Iterable[int]) -> None: ...

    def skip(self, rows: Iterable[int]) -> None: ...


class Drawn(Protocol):
    """What more there is to a kind whose labels are drawn on the image.

    They fit no table, no copy can share them, and only a study of the pixels gives pre-labels.
    """

    @property
    def layout(self) -> Layout:
        """The one that is printed."""

    @property
    def standard(self) -> Sequence[str]:
        """The names of the settings that say what is right."""

    def read(self, source: Path, album: Album, *, of_model: bool, known: KnownClasses | None = None) -> Given: ...

    def answer(self, label: str) -> Answer: ...

    def caption(self, label: str) -> str: ...

    def overlap(self, guess: str | None, truth: str) -> tuple[int, int]:
        """How many things the two have in common, and how many they have together."""


class Offline(Protocol):
    name: str
    noun: str
    least_classes: int
    takes_several: bool  # for one image
    measure: str  # what a simulation scores, as a title
    score: str  # and as a word after a percentage
    columns: str  # that a file of labels needs
    no_folders: str | None  # why images cannot be put into class folders
    blank_until: str  # when a new project gets pre-labels
    study: JobType
    trainer: Trainer

    @property
    def drawn(self) -> Drawn | None: ...

    def config(self, classes: list[str]) -> str: ...

    def takes(self, header: Sequence[str]) -> bool:
        """Whether a line with these cells, one of which is `path`, is a header. They are in lower case."""

    def labels(self, table: Table) -> list[str]:
        """One for each line, which is empty where the line gives none. An error starts with the line."""

    def join(self, earlier: str, later: str) -> str | None:
        """Of two lines about one image. None if they cannot both be right."""

    def label_of(self, name: str) -> str:
        """With that one class."""

    def classes_in(self, label: str) -> Collection[str]: ...

    def teaching(self, classes: Sequence[str]) -> Objective: ...

    def campaign(
        self,
        features: np.ndarray,
        selector: Selector = "joint",
        seed: int = 0,
        classes: Sequence[str] = (),
        sizes: Mapping[int, int] = {},
    ) -> Pupil:
        """`sizes` are as for `weigh_groups`."""

    def seen(self, campaign: Pupil, studied: JobResult, contents: Mapping[int, bytes]) -> Picker:
        """That campaign, through better views."""

    def suspects(self, features: np.ndarray, labels: Mapping[int, str]) -> list[Suspect] | None:
        """The rows whose labels the others speak against, the most doubtful first. None if features cannot tell."""


class OfWholeImages:
    blank_until = "the names are read or a batch is labelled"
    study: JobType = EmbeddingJob
    drawn = None


class OfflineClasses(OfWholeImages):
    name, least_classes = "classes", 2
    columns = "the column path, and label or one for each class. For tags, give --kind tags."
    noun, takes_several = "class", False
    measure, score = "Pre-labels that are right", "right"
    no_folders: str | None = None
    trainer: Trainer = ClassTrainer()

    def config(self, classes: list[str]) -> str:
        return new_config(classes)

    def takes(self, header: Sequence[str]) -> bool:
        return not all(map(is_bookkeeping, header))

    def labels(self, table: Table) -> list[str]:
        return read_classes(table)

    def join(self, earlier: str, later: str) -> str | None:
        return earlier if earlier == later else None

    def label_of(self, name: str) -> str:
        return name

    def classes_in(self, label: str) -> Collection[str]:
        return (label,)

    def teaching(self, classes: Sequence[str]) -> Objective:
        return ClassObjective()

    def campaign(
        self,
        features: np.ndarray,
        selector: Selector = "joint",
        seed: int = 0,
        classes: Sequence[str] = (),
        sizes: Mapping[int, int] = {},
    ) -> Pupil:
        campaign = Campaign(features, selector, seed=seed)
        weigh_groups(campaign, dict(sizes))
        return campaign

    def seen(self, campaign: Pupil, studied: JobResult, contents: Mapping[int, bytes]) -> Picker:
        assert isinstance(campaign, Campaign) and isinstance(studied, EmbeddingResult)
        return studied.over(campaign, contents) or campaign

    def suspects(self, features: np.ndarray, labels: Mapping[int, str]) -> list[Suspect]:
        (campaign := Campaign(features)).label(labels.keys(), labels.values())
        found = examined(review(campaign)).checked(labels, {})
        wrong = (row for row in found.prelabels if found.chances[row] < SUSPECT_CHANCE)
        return [
            Suspect(row, found.others[row], 1 - found.chances[row])
            for row in sorted(wrong, key=found.chances.__getitem__)
        ]
