"""Let the tuned encoder see a whole pool, where the first encoder cannot learn what the slow one knows."""

from collections.abc import Sequence, Set

from rsel_backend.jobs.encoding import Encoders, Report
from rsel_backend.jobs.job import JobInput, StudentFeatures
from rsel_backend.jobs.model_selection import MOST_CHANGED, valid_record
from rsel_backend.jobs.student import Student
from rsel_backend.jobs.tuning_record import TuningFolder, Version, grouping

# It stays the student after an arrival, while it has seen this share of the images that the slow encoder has not.
LEAST_SEEN = 0.5


class PoolStudent:
    def __init__(self, encoders: Encoders, folder: TuningFolder, job_input: JobInput, report: Report) -> None:
        self._encoders, self._folder, self._input, self._report = encoders, folder, job_input, report
        # These images are not `copies`. Sorting by digest shuffles them.
        self.originals = sorted(job_input.files.keys() - set(job_input.copies))

    @property
    def version(self) -> Version | None:
        """The newest one, even if the slow encoder does better without it."""
        record = valid_record(self._encoders, self._folder, self._input)
        found = record.newest or record.version if self._input.objective.has_student else None
        return found if found and found.changed_share(grouping(self._input.labels)) <= MOST_CHANGED else None

    def cached(self, embedded: Set[bytes]) -> StudentFeatures | None:
        """Return its features if it has already seen the images beyond the `embedded` ones."""
        if not ((version := self.version) and (others := set(self.originals) - embedded)):
            return None
        vectors = self._student(version).cached(sorted(self._input.files), self._folder.weights(version.key))
        if len(others & vectors.keys()) < LEAST_SEEN * len(others):
            return None
        trained = set(map(bytes.fromhex, [*version.trained_on, *version.transferred]))
        return StudentFeatures(version.key, vectors, trained)

    def completed(self, embedded: Sequence[bytes], known: StudentFeatures | None) -> StudentFeatures | None:
        """Embed the images that it has not seen. Returns what is `known` if that is still all."""
        if version := self.version:
            if known and known.version == version.key and all(each in known.vectors for each in self.originals):
                return known
            contents, weights = list(dict.fromkeys([*embedded, *self.originals])), self._folder.weights(version.key)
            self._student(version).embed_missing(contents, weights, "Embedding the rest with the tuned encoder")
        return self.cached(set(embedded))

    def _student(self, version: Version) -> Student:
        given = self._input
        return Student(self._encoders, given.objective.tuner_factory, given.files, self._report, version.resolution)
