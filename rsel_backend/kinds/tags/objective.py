"""The embedding job for tags: it looks for each tag's name in an image's regions, and fine-tunes on patches."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rsel_backend.core.embeddings import side_by_side
from rsel_backend.core.learn.names import Names
from rsel_backend.core.tags.base_models import Source
from rsel_backend.core.tags.deciding import Rules
from rsel_backend.core.tags.model import TagInputs, losses, untuned_odds, with_tuned
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder
from rsel_backend.jobs.encoding import Encoders, Report
from rsel_backend.jobs.objective import TUNED, Comparison, ImageTextFeatures, winner
from rsel_backend.jobs.tuning_calls import TunerFactory
from rsel_backend.kinds.tags.estimator import as_asked
from rsel_backend.kinds.tags.regions import RegionReader
from rsel_backend.labels.tags import TagSet

if TYPE_CHECKING:
    from rsel_backend.encoders.tuning import TunedLayers, Tuner


def tag_tuner() -> "tuple[type[TunedLayers], type[Tuner]]":
    from rsel_backend.encoders.tag_tuning import TagTuner, TunedTagLayers

    return TunedTagLayers, TagTuner


class TagObjective(NamedTuple):
    tags: Sequence[str]
    rules: Rules = Rules()
    stacks: bool = True
    has_student: bool = False

    @property
    def tuner_factory(self) -> TunerFactory:
        return tag_tuner

    def encoder(self, encoders: Encoders) -> ImageTextEncoder | None:
        return encoders.regions

    def read(
        self, encoders: Encoders, contents: list[bytes], words: Mapping[str, str | None], listed: bool, report: Report
    ) -> ImageTextFeatures:
        reader = RegionReader.fit(encoders, contents, words, report)
        wholes, logits, regions = reader.read(encoders, contents, report)
        return ImageTextFeatures(
            wholes, Names(reader.named, logits, len(words), listed) if reader.named else None, regions
        )

    def targets(self, labels: Sequence[TagSet]) -> np.ndarray:
        table = [
            [-1 if name in each.unknown else name in each.ticked for name in self.tags]
            for each in (as_asked(label, self.tags, self.rules) for label in labels)
        ]
        return np.array(table, np.int8)

    def combinations(self, untuned: list[str]) -> tuple[list[list[str]], list[list[str]]]:
        """The stacking weighs the untuned encoders for itself, so none of them needs to be left out."""
        return [untuned], [[*untuned, TUNED]]

    def comparison(self, labels: Mapping[int, TagSet], meaning: ImageTextFeatures | None) -> Comparison:
        rows, targets = np.array(list(labels)), self.targets(list(labels.values()))
        names, regions = np.full(targets.shape, np.nan, np.float32), None
        if meaning and meaning.regions is not None:
            regions = meaning.regions[rows]
            for place, name in enumerate(meaning.names.classes if meaning.names else ()):
                assert meaning.names is not None
                names[:, self.tags.index(name)] = meaning.names.logits[rows, place]
        return partial(_best_combination, rows, targets, names, regions, 1 + (meaning is not None))


def _best_combination(
    rows: np.ndarray,
    targets: np.ndarray,
    names: np.ndarray,
    regions: np.ndarray | None,
    n_untuned: int,
    combinations: Sequence[Sequence[np.ndarray]],
    trained: np.ndarray,
    least_lead: float,
) -> int:
    """Return the position of the best blend. They differ only in their fine-tuned encoder."""
    source = Source(np.arange(len(rows)), targets > 0, targets >= 0)
    inputs = TagInputs(
        [side_by_side([part])[rows] for part in combinations[0][:n_untuned]], names, regions, None, trained[rows]
    )
    odds, table = untuned_odds(inputs, source), []
    for blend in combinations:
        tuned = side_by_side(blend[n_untuned:])[rows] if blend[n_untuned:] else None
        own = odds if tuned is None else with_tuned(odds, inputs._replace(tuned=tuned), source)
        table.append(losses(own, source.part(~trained[rows])))
    return winner(table, least_lead)
