"""Score images by how well a text describes them."""

from collections.abc import Set

import numpy as np
from sklearn.linear_model import Ridge

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.job import EmbeddingResult

RIDGE = 0.3
MOST_ESTIMATED = 50_000  # Reading the features of this many takes about a second.


def similarities(encoders: Encoders, result: EmbeddingResult, contents: Set[bytes], text: str) -> dict[bytes, float]:
    """The score of an image that the image-text encoder has not seen is estimated from its first features."""
    assert result.image_text is not None
    seen = list(result.places)
    scores = (result.image_text @ encoders.embed_phrases([text])[0])[list(result.places.values())]
    found = dict(zip(seen, scores.tolist(), strict=True))
    if unseen := sorted(contents - found.keys())[:MOST_ESTIMATED]:
        with encoders.cache(result.first_key) as cache:
            known, unknown = (normalise(np.stack(cache.all_of(each))) for each in (seen, unseen))
        found |= zip(unseen, Ridge(RIDGE).fit(known, scores).predict(unknown).tolist(), strict=True)
    return found
