"""Tags, for the commands that need no Label Studio."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from rsel_backend.core.campaign import Selector
from rsel_backend.core.review import Suspect
from rsel_backend.formats.tables.table import Table, is_bookkeeping
from rsel_backend.formats.tables.tags import read_table
from rsel_backend.jobs.job import EmbeddingResult, JobResult
from rsel_backend.jobs.objective import Objective
from rsel_backend.kinds.offline import OfWholeImages, Picker, Pupil
from rsel_backend.kinds.tags.claims import read_claim
from rsel_backend.kinds.tags.estimator import Tagger
from rsel_backend.kinds.tags.objective import TagObjective
from rsel_backend.kinds.tags.review import TagReview
from rsel_backend.kinds.tags.trainer import TagTrainer
from rsel_backend.kinds.trainer import Trainer
from rsel_backend.labels.tags import Tagging
from rsel_backend.studio.config_writing import new_config


class OfflineTags(OfWholeImages):
    name, least_classes, columns = "tags", 1, "the column path, and label, tag, or one for each tag"
    noun, takes_several = "tag", True
    measure, score = "F1 of the pre-labels' tags", "F1"
    no_folders: str | None = "an image can have many tags, so it fits in no class folder"
    trainer: Trainer = TagTrainer()

    def config(self, classes: list[str]) -> str:
        return new_config(classes, "multiple")

    def takes(self, header: Sequence[str]) -> bool:
        return not all(map(is_bookkeeping, header))

    def labels(self, table: Table) -> list[str]:
        return read_table(table)

    def join(self, earlier: str, later: str) -> str:
        first, second = Tagging.of(earlier), Tagging.of(later)
        return Tagging(ticked := first.ticked | second.ticked, (first.unknown | second.unknown) - ticked).text

    def label_of(self, name: str) -> str:
        return Tagging(frozenset([name])).text

    def classes_in(self, label: str) -> Collection[str]:
        return sorted(Tagging.of(label).ticked)

    def teaching(self, classes: Sequence[str]) -> Objective:
        return TagObjective(tuple(sorted(classes)))

    def campaign(
        self,
        features: np.ndarray,
        selector: Selector = "joint",
        seed: int = 0,
        classes: Sequence[str] = (),
        sizes: Mapping[int, int] = {},
    ) -> Pupil:
        tagger = Tagger(features, selector, seed)
        tagger.list_tags(sorted(classes))
        tagger.weigh_groups(sizes)
        return tagger

    def seen(self, campaign: Pupil, studied: JobResult, contents: Mapping[int, bytes]) -> Picker:
        assert isinstance(campaign, Tagger) and isinstance(studied, EmbeddingResult)
        campaign.see(studied.of_rows(contents))
        return campaign

    def suspects(self, features: np.ndarray, labels: Mapping[int, str]) -> list[Suspect]:
        (tagger := Tagger(features)).label(labels.keys(), labels.values())
        if not tagger.tags:
            return []
        found = TagReview(tagger.guessed, tagger.space, np.arange(len(features)), labels).suspects()
        return [
            Suspect(row, Tagging(Tagging.of(given).ticked ^ {read_claim(claim)[0]}).text, score)
            for row, given, claim, score, _ in found
        ]
