"""What a study is asked about, and what it gives back. Images are known by their content."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rsel_backend.core.campaign import Campaign
from rsel_backend.core.overlay import Overlay, Views
from rsel_backend.views.encoding import Fetch
from rsel_backend.views.teaching import OneClassEach, Teaching


class Subject(NamedTuple):
    scope: str  # names the project or the folder
    first_key: str  # of the first encoder, whose features are in the cache
    files: Mapping[bytes, Fetch]
    confidence: Mapping[bytes, float]  # of the pre-labels so far, where there are any
    labels: Mapping[bytes, str]
    words: Mapping[str, str | None]  # for each listed class, as `words_for` gives them
    listed: bool = True  # those are all the classes, and not only the ones that have labels
    teaching: Teaching = OneClassEach()


class Studied(NamedTuple):
    key: str  # the same views have the same key
    places: Mapping[bytes, int]
    views: Views
    image_text: np.ndarray | None  # of unit length, to search by
    used: list[str]  # what the views are, in words

    def over(self, campaign: Campaign, contents: Mapping[int, bytes]) -> Overlay | None:
        return Overlay(campaign, *found) if (found := self.of_rows(contents)) else None

    def of_rows(self, contents: Mapping[int, bytes]) -> tuple[np.ndarray, Views] | None:
        """`contents` are by row. Gives the rows that these views have, if any, and the views of those."""
        rows = sorted(row for row, content in contents.items() if content in self.places)
        places = np.array([self.places[contents[row]] for row in rows])
        # Copies of one file are one image here, and several rows there.
        n_pool = round(self.views.n_pool * len(contents) / max(1, len(set(contents.values()))))
        return (np.array(rows), self.views.of(places)._replace(n_pool=n_pool)) if rows else None
