"""Fetch a subject's images, and have them looked at: in the workshop, or on the cluster."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from joblib import cpu_count

from rsel_backend.detection import calls
from rsel_backend.detection.calls import PatchRequest, PatchSettings, RawDetections
from rsel_backend.encoders.pretrained.patch_store import PatchStore
from rsel_backend.encoders.pretrained.patches import PatchEncoder
from rsel_backend.jobs.encoding import N_FETCHERS, Encoders, fetch_model, fetched
from rsel_backend.jobs.job import JobInput

PATCHES_PER_CORE = 6_000  # in one call, which should take a few seconds


class PatchSource:
    def __init__(self, encoders: Encoders, subject: JobInput, n_patches: int) -> None:
        settings, self._encoders, self._files = encoders.settings, encoders, subject.files
        fetch_model(encoder := PatchEncoder(encoders.frozen_layers.pinned))
        self._store = PatchStore(settings.data_dir, settings.patch_megabytes * 10**6)
        self.lens = PatchSettings(encoder.pinned, encoder.key, n_patches, self._store)
        self._per_call = cpu_count() * max(1, min(4, PATCHES_PER_CORE // n_patches))
        # A scan that kept every image would push out of the store just what the next one needs first.
        self._room = 0.9 * self._store.most_bytes

    def keep(self, shots: Sequence[PatchRequest]) -> Iterator[tuple[PatchRequest, int]]:
        """Put their patches in the store. Yields each that can be read, with how many it has."""
        for part, ready in self._fetched(shots, self._per_call):
            sizes = self._encoders.executor.run(calls.keep_patches, self.lens, ready)
            for shot, (n_patches, n_bytes) in zip(part, sizes, strict=True):
                self._room -= n_bytes * bool(shot.turn)  # the first view is counted when it is looked at
                if n_patches:
                    yield shot, n_patches

    def look(
        self, shots: Sequence[PatchRequest], weights: bytes | None
    ) -> Iterator[list[tuple[PatchRequest, RawDetections | None]]]:
        """Yields a few at a time."""
        cluster = self._encoders.cluster
        for part, ready in self._fetched(shots, cluster.width if cluster and shots else self._per_call):
            ready = [shot._replace(keep=self._room > 0) for shot in ready]
            away = [shot for shot in ready if shot.data] if cluster and not cluster.lost else []
            looks: dict[bytes, RawDetections | None] = {}
            if cluster and away:
                results = cluster.map(
                    partial(calls.look, self.lens._replace(store=None), weights), [[each] for each in away]
                )
                looks = {shot.content: found for shot, (found,) in zip(away, results, strict=True)}
            here = [shot for shot in ready if shot.content not in looks]
            for start in range(0, len(here), self._per_call):
                some = here[start : start + self._per_call]
                found = self._encoders.executor.run(calls.look, self.lens, weights, some)
                looks |= {shot.content: each for shot, each in zip(some, found, strict=True)}
            self._room -= sum(each.n_bytes for each in looks.values() if each)
            yield [(shot, looks[shot.content]) for shot in part]

    def _fetched(
        self, shots: Sequence[PatchRequest], size: int
    ) -> Iterator[tuple[Sequence[PatchRequest], list[PatchRequest]]]:
        """Each part, and the same with the files that the store cannot stand in for. The next is fetched meanwhile."""

        def ready(shot: PatchRequest) -> PatchRequest:
            is_kept = self._store.has(self.lens.key(shot.content, shot.turn))
            return shot if is_kept else shot._replace(data=fetched(self._files, shot.content))

        parts = [shots[start : start + size] for start in range(0, len(shots), size)]
        with ThreadPoolExecutor(N_FETCHERS, "rsel-fetch") as pool:
            fetches = (pool.map(ready, part) for part in parts)
            ahead = next(fetches, None)
            for part in parts:
                now, ahead = list(ahead or ()), next(fetches, None)
                yield part, now
