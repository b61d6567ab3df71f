"""Run a study to its end, on files of this machine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rsel_backend.errors import UnreadableImage
from rsel_backend.media.cache import digest
from rsel_backend.media.embedding import Embedder, read_file
from rsel_backend.media.settings import MediaSettings
from rsel_backend.progress import Stages
from rsel_backend.views.encoding import Encoders
from rsel_backend.views.subject import Learnt, Studies, Subject
from rsel_backend.views.workshop import Shop


class FolderStudy(NamedTuple):
    encoders: Encoders
    contents: Mapping[int, bytes]  # by row, of the files that the first encoder has seen
    subject: Callable[..., Subject]  # with its files given

    def by_content(self, by_row: Mapping[int, str]) -> dict[bytes, str]:
        return {self.contents[row]: each for row, each in by_row.items() if row in self.contents}

    def run(self, study: Studies, subject: Subject, *, shown: bool = True) -> tuple[Learnt | None, list[str]]:
        """With its warnings."""
        with closing(Stages()) as stages:
            running = study(self.encoders, subject, stages.update if shown else lambda *_: None)
            *_, learnt = None, *running.run()
        return learnt, running.warnings


@contextmanager
def folder_study(settings: MediaSettings, workshop: Shop, files: Sequence[Path]) -> Iterator[FolderStudy]:
    with closing(Embedder.for_settings(settings)) as embedder, closing(workshop):
        known = embedder.cache.contents()
        contents = {row: content for row, file in enumerate(files) if (content := _content(file)) in known}
        fetches = {content: partial(read_file, files[row]) for row, content in contents.items()}
        subject = partial(Subject, first_key=embedder.encoder.key, files=fetches)
        yield FolderStudy(Encoders(settings, workshop, embedder.cluster), contents, subject)


def _content(file: Path) -> bytes:
    try:
        return digest(read_file(file))
    except UnreadableImage:
        return b""
