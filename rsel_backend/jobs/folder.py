"""Run a study to its end, on files of this machine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.embedding import Embedder, read_file
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import UnreadableImage
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.job import JobInput, JobResult, JobType
from rsel_backend.jobs.worker import Executor
from rsel_backend.progress import Stages


class FolderJobs(NamedTuple):
    encoders: Encoders
    contents: Mapping[int, bytes]  # by row, of the files that the first encoder has seen
    subject: Callable[..., JobInput]  # with its files given

    def by_content(self, by_row: Mapping[int, str]) -> dict[bytes, str]:
        return {self.contents[row]: each for row, each in by_row.items() if row in self.contents}

    def run(self, study: JobType, subject: JobInput, *, shown: bool = True) -> tuple[JobResult | None, list[str]]:
        """With its warnings."""
        with closing(Stages()) as stages:
            running = study(self.encoders, subject, stages.update if shown else lambda *_: None)
            *_, learnt = None, *running.run()
        return learnt, running.warnings


@contextmanager
def folder_jobs(settings: MediaSettings, executor: Executor, files: Sequence[Path]) -> Iterator[FolderJobs]:
    with closing(Embedder.for_settings(settings)) as embedder, closing(executor):
        known = embedder.cache.contents()
        contents = {row: content for row, file in enumerate(files) if (content := _content(file)) in known}
        fetches = {content: partial(read_file, files[row]) for row, content in contents.items()}
        subject = partial(JobInput, first_key=embedder.encoder.key, files=fetches)
        yield FolderJobs(Encoders(settings, executor, embedder.cluster), contents, subject)


def _content(file: Path) -> bytes:
    try:
        return digest(read_file(file))
    except UnreadableImage:
        return b""
