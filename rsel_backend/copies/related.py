"""Group the images that would leak between splits if they were parted: copies, and frames of one video."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import closing
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from rsel_backend.copies.search import CopySearch, Groups
from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.errors import UnreadableImage
from rsel_backend.progress import map_in_threads

Fetches = Mapping[int, Callable[[], bytes]]

# Each pattern captures the part of a path that all frames of one video share.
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
    """Return a key for the video that the path names a frame of, or None if it does not look like a frame."""
    return next((found[1] for pattern in _FRAMES if (found := pattern.match(path[-1_000:]))), None)


def frames_of_videos(paths: Mapping[int, str]) -> Groups:
    """Group the images whose paths name frames of one video."""
    videos = defaultdict(list)
    for key, path in paths.items():
        videos[video_of(path)].append(key)
    return [frames for video, frames in videos.items() if video is not None]


def contents_of(
    known: Mapping[int, bytes | None],
    fetches: Fetches,
    on_failure: Callable[[int, str], None],
    *,
    progress: bool = True,
) -> dict[int, bytes]:
    """Return the digest of each readable image, fetching those whose digest is not `known`."""

    def read(key: int) -> bytes | None:
        try:
            return digest(fetches[key]())
        except UnreadableImage as error:
            on_failure(key, str(error))
            return None

    missing = [key for key in known if not known[key]]
    digests = map_in_threads("Reading images", read, missing, 4, shown=progress and len(missing) > 500)
    found = dict(known) | dict(zip(missing, digests, strict=True))
    return {key: content for key, content in found.items() if content}


def related_groups(
    contents: Mapping[int, bytes],
    paths: Mapping[int, str],
    fetches: Fetches,
    data_dir: Path,
    more: Iterable[Mapping[int, Hashable]] = (),
) -> Groups:
    """Group copies and frames of one video. Each mapping in `more` also joins the images that share a value in it."""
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
