"""A data set at one moment, with all that an export writes. Every export is made from one, and a release stores one."""

import gzip
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from rsel_backend.errors import RselError
from rsel_backend.files import atomic
from rsel_backend.formats.layout import Origin
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.answer import Answer
from rsel_backend.service.state.settled import SettledCount
from rsel_backend.service.state.splits import SPLITS


class VoteRow(NamedTuple):
    """A vote as an export's table has it. docs/reference/output-formats.md explains the fields, which are columns."""

    answer: Answer
    annotator: str | None
    at: str
    origin: str
    blind: bool
    reviewer: bool
    ground_truth: bool
    set_aside: bool
    overruled: bool


class Entry(NamedTuple):
    """One labelled task. Releases store the fields by name, so a new one needs a default."""

    task: int
    image: str  # The image's address, as the task gives it.
    answer: Answer
    origin: Origin
    confidence: float | None  # This is 1 for a person's label. An accepted label has its confidence at the audit.
    path: str  # The path within the folder of `rsel up`, or else the end of the image's address.
    is_settled: bool = False
    is_unsettleable: bool = False
    is_withheld: bool = False
    is_sampled: bool = False  # It belongs to a uniform sample.
    suggestion: Answer | None = None
    votes: tuple[VoteRow, ...] = ()
    split: str = ""  # It is empty if the set is not split, or if no split can take this label.
    content: str = ""  # In a release, this is the SHA-256 of the image's file, unless that could never be read.
    fields: Mapping[str, Any] = {}  # The task's metadata.

    def row(self, kind: Kind, *, typed: bool = False) -> dict[str, object]:
        """Return the columns that every table of labels starts with, by name."""
        first = {"task": self.task, "image": self.image, "label": None, "origin": self.origin}
        own = kind.files.columns(kind.form, self.answer, typed=typed)
        return first | {"confidence": self.confidence, "path": self.path} | own


@dataclass(frozen=True)
class Snapshot:
    config: Mapping[str, Any]  # the arguments of `read_kind`
    entries: Sequence[Entry]  # in the order of their tasks
    certificate: Mapping[str, Any]  # It is plain JSON, so that a later version writes a release's as it was.
    has_suggestions: bool

    @cached_property
    def kind(self) -> Kind:
        return read_kind(**self.config)

    @property
    def project_id(self) -> int:
        return self.certificate["project"]["id"]

    def with_entries(self, entries: Iterable[Entry]) -> Self:
        """Replace the entries by some of them, and bring the certificate's counts into line."""
        entries, certificates = list(entries), []
        accepted = {each.task for each in entries if each.origin == "accepted"}
        for each in self.certificate["certificates"]:
            tasks = [task for task in each["tasks"] if task in accepted]
            certificates.append(each | {"n_exported": len(tasks), "tasks": tasks})
        changes = label_counts(entries, self.kind) | {"certificates": certificates}
        changes["n_accepted_without_certificate"] = len(accepted) - sum(each["n_exported"] for each in certificates)
        return replace(self, entries=entries, certificate={**self.certificate, **changes})

    def save(self, file: Path) -> None:
        """Write compressed JSON Lines: first what is about the whole set, and then a line for each entry."""
        header = {"config": self.config, "certificate": self.certificate, "has_suggestions": self.has_suggestions}
        with atomic(file) as partial, gzip.open(partial, "wt", compresslevel=3, encoding="ascii") as lines:
            lines.write(json.dumps(header) + "\n")
            for entry in self.entries:
                fields = entry._asdict() | {"votes": [vote._asdict() for vote in entry.votes]}
                lines.write(json.dumps(fields, default=lambda answer: answer.text) + "\n")

    @classmethod
    def load(cls, file: Path) -> Self:
        try:
            with gzip.open(file, "rt", encoding="ascii") as lines:
                empty = cls(entries=[], **json.loads(lines.readline()))
                parse = cache(empty.kind.form.answer.from_text)

                def entry(fields: dict[str, Any]) -> Entry:
                    votes = tuple(VoteRow(**vote | {"answer": parse(vote["answer"])}) for vote in fields["votes"])
                    suggestion = None if fields["suggestion"] is None else parse(fields["suggestion"])
                    parsed = {"answer": parse(fields["answer"]), "suggestion": suggestion, "votes": votes}
                    return Entry(**fields | parsed)

                return replace(empty, entries=[entry(json.loads(line)) for line in lines])
        except (OSError, EOFError, zlib.error, ValueError, TypeError, KeyError) as error:
            raise RselError(f"cannot read {file} ({error}): restore it from a backup") from error


def label_counts(entries: Sequence[Entry], kind: Kind) -> dict[str, Any]:
    """Return the keys of a certificate that count the exported labels."""
    parts = {part: [each for each in entries if each.split == part] for part in SPLITS}
    return {
        "origins": dict(Counter(each.origin for each in entries)),
        "n_settled": sum(each.is_settled for each in entries),
        "splits": {part: SettledCount.of(own).model_dump() for part, own in parts.items() if own},
        "n_incomplete": sum(bool(kind.form.unknown_in(each.answer)) for each in entries),
    }
