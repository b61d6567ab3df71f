"""Fetch a job's images, and have their patches computed and searched, in the worker process or on the cluster."""

from collections.abc import Iterator, Sequence
from functools import partial

from joblib import cpu_count

from rsel_backend.detection import calls
from rsel_backend.detection.architecture import Architecture
from rsel_backend.detection.calls import PatchRequest, PatchSettings, RawDetections
from rsel_backend.encoders.pretrained.patch_store import PatchStore
from rsel_backend.encoders.pretrained.patches import PatchEncoder
from rsel_backend.jobs.encoding import Encoders, fetch_model, fetched, prefetched
from rsel_backend.jobs.job import JobInput

PATCHES_PER_CORE = 6_000  # With this many, a call takes a few seconds.


class PatchSource:
    def __init__(self, encoders: Encoders, job_input: JobInput, n_patches: int, architecture: Architecture) -> None:
        self.executor, self._cluster, self._files = encoders.executor, encoders.cluster, job_input.files
        fetch_model(encoder := PatchEncoder(encoders.frozen_layers.pinned))
        self._store = PatchStore(encoders.settings.data_dir, encoders.settings.patch_megabytes * 10**6)
        self.settings = PatchSettings(encoder.pinned, encoder.key, n_patches, self._store, architecture)
        self._per_call = cpu_count() * max(1, min(4, PATCHES_PER_CORE // n_patches))
        # A scan that stored every image would evict just those that the next scan needs first.
        self._room = 0.9 * self._store.most_bytes

    def store(self, requests: Sequence[PatchRequest]) -> Iterator[tuple[PatchRequest, int]]:
        """Put the images' patches in the store. Yields each one that can be read, with its number of patches."""
        for batch in prefetched(self._with_file, requests, self._per_call):
            sizes = self.executor.run(calls.store_patches, self.settings, [ready for _, ready in batch])
            for (request, _), size in zip(batch, sizes, strict=True):
                if size:
                    n_patches, n_bytes = size
                    self._room -= n_bytes if request.augmentation else 0  # `detect` counts the original.
                    yield request, n_patches

    def detect(self, requests: Sequence[PatchRequest], weights: bytes) -> Iterator[dict[bytes, RawDetections | None]]:
        """Yield the results by content, a few images at a time. An image that cannot be read gets None."""
        cluster = self._cluster
        for batch in prefetched(self._with_file, requests, cluster.width if cluster and requests else self._per_call):
            ready = [request._replace(keep=self._room > 0) for _, request in batch]
            results = dict.fromkeys(request.content for request in ready)
            if cluster and not cluster.lost and (remote := [[request] for request in ready if request.data]):
                found = cluster.map(partial(calls.detect, self.settings._replace(store=None), weights), remote)
                results |= {request.content: each for [request], [each] in zip(remote, found, strict=True)}
                ready = [request for request in ready if not request.data]
            for start in range(0, len(ready), self._per_call):
                local = ready[start : start + self._per_call]
                detected = self.executor.run(calls.detect, self.settings, weights, local)
                results |= {request.content: each for request, each in zip(local, detected, strict=True)}
            self._room -= sum(each.n_bytes for each in results.values() if each)
            yield results

    def _with_file(self, request: PatchRequest) -> PatchRequest:
        is_stored = self._store.has(self.settings.key(request))
        return request if is_stored else request._replace(data=fetched(self._files, request.content))
