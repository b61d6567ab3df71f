"""Read the cached thumbnails of a pool, for the search for copies and for the measures of appearance."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.errors import UnreadableImage
from rsel_backend.media.appearance import WORDS, appearance
from rsel_backend.media.decoding import decode_image
from rsel_backend.media.thumbnails import SIDE, make_thumbnail


def cached_thumbnail(cache: FeatureCache, content: bytes, fetch: Callable[[], bytes]) -> bytes | None:
    """A missing thumbnail is made and cached. Embeddings that were computed on a cluster come without one."""
    if thumbnail := cache.thumbnail(content):
        return thumbnail
    try:
        if digest(data := fetch()) != content:
            return None
        thumbnail = make_thumbnail(decode_image(data, SIDE))
    except UnreadableImage:
        return None
    cache.put_thumbnails({content: thumbnail})
    return thumbnail


def appearances(
    cache: FeatureCache, contents: Mapping[int, bytes], fetch: Callable[[int], bytes], keys: Sequence[int]
) -> np.ndarray:
    """Return the `appearance` of each key's image. The row of one that cannot be read is NaN."""
    table = np.full((len(keys), len(WORDS)), np.nan)
    for row, key in enumerate(keys):
        if key in contents and (thumbnail := cached_thumbnail(cache, contents[key], partial(fetch, key))):
            table[row] = appearance(thumbnail)
    return table
