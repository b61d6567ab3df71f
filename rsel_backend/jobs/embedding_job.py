"""The job that improves a pool's embeddings, within a budget, with an image-text encoder and a fine-tuned one."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, zip_longest

import numpy as np

from rsel_backend.core.embeddings import Embeddings, side_by_side
from rsel_backend.core.learn.student import most_doubted
from rsel_backend.encoders.cache import digest
from rsel_backend.errors import RselError, explain
from rsel_backend.jobs.encoding import Encoders, Report
from rsel_backend.jobs.job import EmbeddingResult, JobInput, StudentFeatures
from rsel_backend.jobs.model_selection import ModelSelection, Selected
from rsel_backend.jobs.objective import FIRST, IMAGE_TEXT, ImageTextFeatures
from rsel_backend.jobs.own_embeddings import own_embeddings
from rsel_backend.jobs.pool_student import PoolStudent
from rsel_backend.jobs.tuning_record import TuningFolder

# A running project gets results for this many images first, while the rest are embedded.
STAGES = (400, 2_000)
MOST_LABELLED = 0.8  # Labelled images take at most this share of the budget.
# In a pool of more images than this, only a random sample is embedded, and then the images that its student doubts.
LEAST_DISTILLED, N_SAMPLED = 3_000, 1_500
LABELS_PER_SAMPLE = 600  # Picks use the sample up, so it grows by its first size after so many labels.
LEAST_ADDED = 0.01  # Doubted images wait until they are this share of the pool, since each addition costs a round.
# If more of the pool than this is doubted, the tuned encoder takes over as the student before the slow one sees more.
MOST_DOUBTED = 0.1


class EmbeddingJob:
    def __init__(self, encoders: Encoders, job_input: JobInput, report: Report) -> None:
        self._encoders, self._input, self._report = encoders, job_input, report
        self._folder = TuningFolder(
            encoders.settings.data_dir, job_input.scope, tunes=encoders.settings.tune is not False
        )
        self.warnings: list[str] = []
        self._own: dict[str, np.ndarray] = {}
        self._pool_student = PoolStudent(encoders, self._folder, job_input, report)
        self._student: StudentFeatures | None = None

    def run(self, *, staged: bool = False) -> Iterator[EmbeddingResult | None]:
        """Yield ever better embeddings, or None if the first encoder's are all. `staged` starts with a few images."""
        budget, encoder = self._encoders.settings.view_images, self._input.objective.encoder(self._encoders)
        if not budget:
            return
        with self._encoders.cache((encoder or self._encoders.frozen_layers).key) as cache:
            cached = cache.contents().union(self._input.embedded) & self._input.files.keys()
        self._student = self._pool_student.cached(cached)
        wanted, wants_student = self._by_priority(cached, is_slow=bool(encoder), staged=staged)
        if not (wanted := wanted[:budget]):
            return
        for size in [size for size in STAGES if staged and encoder and len(cached) < size < len(wanted) / 1.5]:
            contents, table, image_text = self._untuned(wanted[:size])
            if IMAGE_TEXT in table:
                yield self._result(contents, table, image_text, Selected(table, np.zeros(len(contents), bool), ""))
        contents, table, image_text = self._untuned(wanted)
        self._own = own_embeddings(self._encoders, self._input, contents, self._report, self.warnings)
        offered = {} if self._input.objective.stacks else self._own
        selection = ModelSelection(
            self._encoders, self._folder, self._input, contents, table, image_text, self._report, offered
        )
        yield self._result(contents, table, image_text, selected := selection.current(self.warnings))
        try:
            if better := selection.update():
                yield self._result(contents, table, image_text, selected := better)
            if (before := self._student) or wants_student:
                self._student = self._pool_student.completed(contents, before)
                if (before and before.key) != (self._student and self._student.key):
                    yield self._result(contents, table, image_text, selected)
        except (RselError, OSError) as error:
            self.warnings.append(
                f"The encoder was not tuned, or not run on every image: {explain(error)} "
                "The earlier embeddings stay in use."
            )

    def _by_priority(self, cached: set[bytes], *, is_slow: bool, staged: bool) -> tuple[list[bytes], bool]:
        """Put labelled images first, then cached ones, and then alternate doubted and random ones.

        Doubted images gain most, and random ones show the classes' shapes. Sorting by digest shuffles them.
        Also returns whether the doubted ones are so many that they wait for the tuned encoder to see them.
        """
        job_input, shuffled = self._input, sorted(self._input.files)
        labelled = sorted(job_input.labels)[: int(MOST_LABELLED * self._encoders.settings.view_images)]
        unseen = [content for content in shuffled if content in job_input.doubts and content not in cached]
        doubts = np.array([job_input.doubts[content] for content in unseen])
        originals, wants_student = self._pool_student.originals, False
        if is_slow and job_input.objective.has_student and len(originals) > LEAST_DISTILLED:
            order, most = most_doubted(doubts, len(originals)), round(MOST_DOUBTED * len(originals))
            shuffled = originals[: N_SAMPLED * (1 + len(labelled) // LABELS_PER_SAMPLE)]
            if len(order) > most and not self._student and self._pool_student.version:
                order, wants_student = order[:0], True
            # What these teach may settle other doubts, and a running project has new labels to tune on meanwhile.
            order = order[:most] if staged else order
            order = order if len(order) >= LEAST_ADDED * len(originals) else order[:0]
        else:
            order = np.argsort(-doubts, kind="stable")
        alternating = chain.from_iterable(zip_longest((unseen[place] for place in order), shuffled))
        return list(dict.fromkeys([*labelled, *sorted(cached), *filter(None, alternating)])), wants_student

    def _untuned(self, wanted: list[bytes]) -> tuple[list[bytes], dict[str, np.ndarray], ImageTextFeatures | None]:
        contents, image_text, job_input = sorted(wanted), None, self._input
        if not self.warnings and (encoder := job_input.objective.encoder(self._encoders)):
            try:
                files = {content: job_input.files[content] for content in wanted}
                report = partial(self._report, "Embedding with the image-text model")
                if covered := sorted(self._encoders.embed_missing(encoder, files, report)):
                    read = job_input.objective.read
                    image_text = read(self._encoders, covered, job_input.words, job_input.listed, self._report)
                    contents = covered
            except (RselError, OSError) as error:
                self.warnings.append(
                    f"Class names and the second encoder are not in use: {explain(error)} "
                    "Fix that, or set RSEL_TEXT_MODEL to a folder that holds a SigLIP, or to none."
                )
        with self._encoders.cache(job_input.first_key) as cache:
            table = {FIRST: np.stack(cache.all_of(contents))}
        return contents, table | ({IMAGE_TEXT: image_text.vectors} if image_text else {}), image_text

    def _result(
        self,
        contents: list[bytes],
        table: Mapping[str, np.ndarray],
        image_text: ImageTextFeatures | None,
        selected: Selected,
    ) -> EmbeddingResult | None:
        stacks = self._input.objective.stacks
        own = {name: each for name, each in self._own.items() if stacks or name in selected.embeddings}
        if list(in_use := own | selected.embeddings) == [FIRST] and IMAGE_TEXT not in table:
            return None
        names, regions = (image_text.names, image_text.regions) if image_text else (None, None)
        said = sorted(self._input.words.items()) if names else None
        key = digest(b"".join(contents) + ascii([selected.key, said, self._input.listed]).encode()).hex()[:16]
        key += "".join(f" {digest(each.tobytes()).hex()[:16]}" for each in own.values())
        key += self._student.key if self._student else ""
        chosen, used = list(in_use.values()), list(in_use)
        if regions is not None:
            key += " regions"
            used.append("regions")
        if names:
            used.append("class names")
        untuned = side_by_side([*own.values(), *table.values()]) if selected.trained.any() else None
        widths, n_pool = tuple(each.shape[1] for each in chosen), len(self._input.files)
        embeddings = Embeddings(side_by_side(chosen), names, selected.trained, n_pool, untuned, widths, regions)
        places = {content: place for place, content in enumerate(contents)}
        return EmbeddingResult(
            key, places, embeddings, table.get(IMAGE_TEXT), used, self._input.first_key, self._student
        )
