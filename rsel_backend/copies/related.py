"""Images that would give each other away if one were trained on and the other tested: copies, and frames of a video."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from rsel_backend.copies.search import CopySearch, Groups
from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.errors import UnreadableImage
from rsel_backend.progress import Bar

Fetches = Mapping[int, Callable[[], bytes]]

# Each takes, of a path, the part that all frames of one video share.
_FRAMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(.*[._](?:mp4|mov|avi|mkv|webm|m4v|mpe?g|mts))[^a-z0-9]",  # walk.mp4/0001.jpg, walk_mp4-12_jpg.rf.0a1b.jpg
        r"(.*?)(?<![a-z])frame[ _-]?\d+[^/]*$",  # walk/frame_0001.jpg, walk_frame12.jpg
        r"(.*frames/)\d+\.\w+$",  # walk_frames/0001.jpg
        r"(.*/|)\d+-\d+\.\ds\.jpg$",  # as `rsel summarize` writes them
        r"(.*)\.rf\.[0-9a-f]{16,}\.\w+$",  # Roboflow's variations of one image
    )
]


def video_of(path: str) -> str | None:
    """What stands for its video, if its name says that it is a frame."""
    return next((found[1] for pattern in _FRAMES if (found := pattern.match(path[-1_000:]))), None)


def contents_of(
    known: Mapping[int, bytes | None], fetches: Fetches, on_failure: Callable[[int, str], None]
) -> dict[int, bytes]:
    """Those that are not known are read."""

    def read(key: int) -> bytes | None:
        try:
            return digest(fetches[key]())
        except UnreadableImage as error:
            on_failure(key, str(error))
            return None

    found, missing, pool = dict(known), [key for key in known if not known[key]], ThreadPoolExecutor(4, "rsel-fetch")
    try:
        with Bar("Reading images", shown=len(missing) > 500) as bar:
            for done, (key, content) in enumerate(zip(missing, pool.map(read, missing), strict=True), 1):
                found[key] = content
                bar.update(done, len(missing))
    finally:
        pool.shutdown(cancel_futures=True)
    return {key: content for key, content in found.items() if content}


def kin_of(
    contents: Mapping[int, bytes],
    paths: Mapping[int, str],
    fetches: Fetches,
    data_dir: Path,
    more: Iterable[Mapping[int, Hashable]] = (),
) -> Groups:
    """Each of `more` has a value for some keys, and joins those that share one."""
    with closing(FeatureCache(data_dir)) as cache:
        copies = CopySearch(cache).find(contents, lambda key: fetches[key]())
    sets = DisjointSet(paths)
    for first, *others in copies:
        for other in others:
            sets.merge(first, other)
    for values in [{key: video_of(paths[key]) for key in paths}, *more]:
        firsts: dict[Hashable, int] = {}
        for key, value in values.items():
            if value is not None:
                sets.merge(firsts.setdefault(value, key), key)
    return sorted(sorted(own) for own in sets.subsets() if len(own) > 1)
