"""Make the best views of a pool that the budget allows: a second encoder, the class names, and a tuned encoder."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from rsel_backend.core.learn.names import Names
from rsel_backend.core.overlay import Views, side_by_side
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.errors import RselError, explain
from rsel_backend.views.encoding import Encoders, Report
from rsel_backend.views.record import Shelf
from rsel_backend.views.subject import Studied, Subject
from rsel_backend.views.weighing import FIRST, IMAGE_TEXT, Choice, Weighing

# A running project gets views of this many images first, and the rest behind them.
STAGES = (400, 2_000)
MOST_LABELLED = 0.8  # of the budget


class Study:
    def __init__(self, encoders: Encoders, subject: Subject, report: Report) -> None:
        self._encoders, self._subject, self._report = encoders, subject, report
        self._shelf = Shelf(encoders.settings.data_dir, subject.scope)
        self.warnings: list[str] = []
        """What has failed. The rest goes on without it."""

    def run(self, *, staged: bool = False) -> Iterator[Studied | None]:
        """Yields ever better views, or None where the first encoder's is all. `staged` starts with a few images."""
        budget, encoder = self._encoders.settings.view_images, self._encoders.image_text
        with self._encoders.cache((encoder or self._encoders.stem).key) as cache:
            have = cache.contents() & self._subject.files.keys()
        if not (wanted := self._by_need(have)[:budget]):
            return
        for size in [size for size in STAGES if staged and encoder and len(have) < size < len(wanted) / 1.5]:
            contents, table, names = self._untuned(wanted[:size])
            if IMAGE_TEXT in table:
                yield self._made(contents, table, names, Choice(table, np.zeros(len(contents), bool), ""))
        contents, table, names = self._untuned(wanted)
        weighing = Weighing(self._encoders, self._shelf, self._subject, contents, table, names, self._report)
        yield self._made(contents, table, names, weighing.standing(self.warnings))
        try:
            if choice := weighing.renewed():
                yield self._made(contents, table, names, choice)
        except (RselError, OSError) as error:
            self.warnings.append(f"The encoder was not tuned: {explain(error)} What served before still does.")

    def _by_need(self, have: set[bytes]) -> list[bytes]:
        """Labelled images; those already encoded; and then by turns the most doubtful and a random one.

        The doubtful gain most, and the random ones show the classes' shapes. A digest's order is a random one.
        """
        subject = self._subject
        labelled = sorted(subject.labels)[: int(MOST_LABELLED * self._encoders.settings.view_images)]
        shuffled = sorted(subject.files)
        doubtful = sorted(shuffled, key=lambda content: subject.confidence.get(content, 1))
        by_turns = (content for pair in zip(doubtful, shuffled, strict=True) for content in pair)
        return list(dict.fromkeys([*labelled, *sorted(have), *by_turns]))

    def _untuned(self, wanted: list[bytes]) -> tuple[list[bytes], dict[str, np.ndarray], Names | None]:
        contents, table, names = sorted(wanted), {}, None
        if not self.warnings and (encoder := self._encoders.image_text):
            try:
                files = {content: self._subject.files[content] for content in wanted}
                covered = self._encoders.cover(
                    encoder, files, partial(self._report, "Embedding with the image-text model")
                )
                if covered:
                    with self._encoders.cache(encoder.key) as cache:
                        vectors = normalise(np.stack(cache.all_of(sorted(covered))))
                    contents, table, names = sorted(covered), {IMAGE_TEXT: vectors}, self._names(vectors)
            except (RselError, OSError) as error:
                self.warnings.append(
                    f"Class names and the second encoder are not in use: {explain(error)} "
                    "Mend that, or set RSEL_TEXT_MODEL to a folder that holds a SigLIP, or to none."
                )
        with self._encoders.cache(self._subject.first_key) as cache:
            return contents, {FIRST: np.stack(cache.all_of(contents))} | table, names

    def _names(self, image_text: np.ndarray) -> Names | None:
        classes = self._subject.words
        words = {name: phrase for name in sorted(classes) if (phrase := classes[name])}
        if len(words) < 2 or self._encoders.image_text is None:
            return None
        meanings = self._encoders.meanings(list(words.values()), partial(self._report, "Reading the class names"))
        return Names(
            list(words),
            self._encoders.image_text.sharpness * image_text @ meanings.T,
            len(classes),
            self._subject.listed,
        )

    def _made(
        self, contents: list[bytes], table: Mapping[str, np.ndarray], names: Names | None, choice: Choice
    ) -> Studied | None:
        if list(choice.views) == [FIRST] and IMAGE_TEXT not in table:
            return None
        said = sorted(self._subject.words.items()) if names else None
        key = hashlib.sha256(b"".join(contents) + ascii([choice.key, said, self._subject.listed]).encode()).hexdigest()[
            :16
        ]
        untuned = side_by_side(list(table.values())) if choice.trained.any() else None
        views = Views(
            side_by_side(list(choice.views.values())), names, choice.trained, len(self._subject.files), untuned
        )
        places = {content: place for place, content in enumerate(contents)}
        return Studied(key, places, views, table.get(IMAGE_TEXT), [*choice.views, *["class names"] * bool(names)])
