"""Group copies: similar fingerprints give the candidates, and a comparison of their thumbnails decides."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import lru_cache, partial

import numpy as np
from PIL import Image

from rsel_backend.copies.comparing import are_copies
from rsel_backend.copies.thumbnails import cached_thumbnail
from rsel_backend.core.pool.neighbours import Neighbours
from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.media.thumbnails import fingerprint, read_thumbnail
from rsel_backend.progress import Bar

LEAST_SIMILARITY = 0.85

Groups = list[list[int]]


class CopySearch:
    """Caches fingerprints and comparisons, so searching a pool again after it has grown costs little."""

    def __init__(self, cache: FeatureCache) -> None:
        self._cache = cache
        self._fingerprints: dict[bytes, np.ndarray] = {}
        self._thumbnail = lru_cache(64)(self._read)

    def find(self, contents: Mapping[int, bytes], fetch: Callable[[int], bytes]) -> Groups:
        steps = self.steps(contents, fetch)
        with Bar("Looking for copies", shown=len(contents) > 500) as bar:
            while True:
                try:
                    bar.update(*next(steps))
                except StopIteration as end:
                    return end.value

    def steps(
        self, contents: Mapping[int, bytes], fetch: Callable[[int], bytes]
    ) -> Generator[tuple[int, int], None, Groups]:
        """Yield progress as (done, total). Return the groups of keys, each sorted, with the largest group first."""
        keys: defaultdict[bytes, list[int]] = defaultdict(list)
        for key in sorted(contents):
            keys[contents[key]].append(key)
        for done, (content, (key, *_)) in enumerate(keys.items()):
            if content not in self._fingerprints and (
                data := cached_thumbnail(self._cache, content, partial(fetch, key))
            ):
                self._fingerprints[content] = fingerprint(data)
            yield done, 2 * len(keys)
        readable = [content for content in keys if content in self._fingerprints]
        for done, (first, *others) in self._groups(readable):
            keys[first] += [key for content in others for key in keys.pop(content)]
            yield len(readable) + done, 2 * len(readable)
        return sorted((sorted(own) for own in keys.values() if len(own) > 1), key=len, reverse=True)

    def _groups(self, contents: list[bytes]) -> Iterator[tuple[int, list[bytes]]]:
        """Each member is compared with its group's first, so a slow change cannot chain unlike images together."""
        if len(contents) < 2:
            return
        points = np.stack([self._fingerprints[content] for content in contents])
        neighbours, free = Neighbours.of(points).rows, np.ones(len(points), bool)
        for first in range(len(points)):
            if free[first]:
                group, n_misses = [first], 0
                for other in _candidates(points, first, neighbours[first]):
                    if free[other] and self._compare(contents[first], contents[other]):
                        group.append(other)
                    elif (n_misses := n_misses + free[other]) > 1 + len(group) // 2:
                        break
                free[group] = len(group) == 1
                yield first, [contents[row] for row in group]

    def _compare(self, first: bytes, second: bytes) -> bool:
        def compare() -> bool:
            one, other = map(self._thumbnail, pair)
            return bool(one and other and are_copies(one, other))

        pair = min(first, second), max(first, second)
        return self._cache.compared(*pair, compare)

    def _read(self, content: bytes) -> Image.Image | None:
        return read_thumbnail(data) if (data := self._cache.thumbnail(content)) else None


def _candidates(points: np.ndarray, row: int, neighbours: np.ndarray) -> Iterator[int]:
    """Yield similar rows, the most similar first. The whole pool is searched only once the neighbours run out."""
    near = neighbours[points[neighbours] @ points[row] >= LEAST_SIMILARITY]
    yield from near[near != row].tolist()
    if len(near) == len(neighbours):
        similarity = points @ points[row]
        similarity[[row, *near]] = 0
        others = np.flatnonzero(similarity >= LEAST_SIMILARITY)
        yield from others[np.argsort(-similarity[others], kind="stable")].tolist()
