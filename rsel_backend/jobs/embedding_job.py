"""Make the best views of a pool that the budget allows: a second encoder, the class names, and a tuned encoder."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from rsel_backend.core.embeddings import Embeddings, side_by_side
from rsel_backend.errors import RselError, explain
from rsel_backend.jobs.encoding import Encoders, Report
from rsel_backend.jobs.job import EmbeddingResult, JobInput
from rsel_backend.jobs.model_selection import ModelSelection, Selected
from rsel_backend.jobs.objective import FIRST, IMAGE_TEXT, ImageTextFeatures
from rsel_backend.jobs.tuning_record import TuningFolder

# A running project gets views of this many images first, and the rest behind them.
STAGES = (400, 2_000)
MOST_LABELLED = 0.8  # of the budget


class EmbeddingJob:
    def __init__(self, encoders: Encoders, subject: JobInput, report: Report) -> None:
        self._encoders, self._subject, self._report = encoders, subject, report
        self._shelf = TuningFolder(encoders.settings.data_dir, subject.scope)
        self.warnings: list[str] = []

    def run(self, *, staged: bool = False) -> Iterator[EmbeddingResult | None]:
        """Yields ever better views, or None where the first encoder's is all. `staged` starts with a few images."""
        budget, encoder = self._encoders.settings.view_images, self._subject.teaching.encoder(self._encoders)
        if not budget:
            return
        with self._encoders.cache((encoder or self._encoders.frozen_layers).key) as cache:
            have = cache.contents() & self._subject.files.keys()
        if not (wanted := self._by_need(have)[:budget]):
            return
        for size in [size for size in STAGES if staged and encoder and len(have) < size < len(wanted) / 1.5]:
            contents, table, meaning = self._untuned(wanted[:size])
            if IMAGE_TEXT in table:
                yield self._made(contents, table, meaning, Selected(table, np.zeros(len(contents), bool), ""))
        contents, table, meaning = self._untuned(wanted)
        weighing = ModelSelection(self._encoders, self._shelf, self._subject, contents, table, meaning, self._report)
        yield self._made(contents, table, meaning, weighing.standing(self.warnings))
        try:
            if choice := weighing.renewed():
                yield self._made(contents, table, meaning, choice)
        except (RselError, OSError) as error:
            self.warnings.append(f"The encoder was not tuned: {explain(error)} What served before still does.")

    def _by_need(self, have: set[bytes]) -> list[bytes]:
        """Labelled images; those already encoded; and then by turns the most doubtful and a random one.

        The doubtful gain most, and the random ones show the classes' shapes. A digest's order is a random one.
        """
        subject = self._subject
        labelled = sorted(subject.labels)[: int(MOST_LABELLED * self._encoders.settings.view_images)]
        shuffled = sorted(subject.files)
        doubtful = sorted(shuffled, key=lambda content: subject.confidence.get(content, 1))
        by_turns = (content for pair in zip(doubtful, shuffled, strict=True) for content in pair)
        return list(dict.fromkeys([*labelled, *sorted(have), *by_turns]))

    def _untuned(self, wanted: list[bytes]) -> tuple[list[bytes], dict[str, np.ndarray], ImageTextFeatures | None]:
        contents, meaning, subject = sorted(wanted), None, self._subject
        if not self.warnings and (encoder := subject.teaching.encoder(self._encoders)):
            try:
                files = {content: subject.files[content] for content in wanted}
                report = partial(self._report, "Embedding with the image-text model")
                if covered := sorted(self._encoders.embed_missing(encoder, files, report)):
                    meaning = subject.teaching.read(
                        self._encoders, covered, subject.words, subject.listed, self._report
                    )
                    contents = covered
            except (RselError, OSError) as error:
                self.warnings.append(
                    f"Class names and the second encoder are not in use: {explain(error)} "
                    "Mend that, or set RSEL_TEXT_MODEL to a folder that holds a SigLIP, or to none."
                )
        with self._encoders.cache(subject.first_key) as cache:
            table = {FIRST: np.stack(cache.all_of(contents))}
        return contents, table | ({IMAGE_TEXT: meaning.vectors} if meaning else {}), meaning

    def _made(
        self,
        contents: list[bytes],
        table: Mapping[str, np.ndarray],
        meaning: ImageTextFeatures | None,
        choice: Selected,
    ) -> EmbeddingResult | None:
        if list(choice.views) == [FIRST] and IMAGE_TEXT not in table:
            return None
        names, regions = (meaning.names, meaning.regions) if meaning else (None, None)
        said = sorted(self._subject.words.items()) if names else None
        key = hashlib.sha256(b"".join(contents) + ascii([choice.key, said, self._subject.listed]).encode()).hexdigest()
        key, chosen = key[:16] + " regions" * (regions is not None), list(choice.views.values())
        untuned = side_by_side(list(table.values())) if choice.trained.any() else None
        widths, n_pool = tuple(view.shape[1] for view in chosen), len(self._subject.files)
        views = Embeddings(side_by_side(chosen), names, choice.trained, n_pool, untuned, widths, regions)
        used = [*choice.views, *["regions"] * (regions is not None), *["class names"] * bool(names)]
        return EmbeddingResult(
            key, {content: place for place, content in enumerate(contents)}, views, table.get(IMAGE_TEXT), used
        )
