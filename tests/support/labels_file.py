from typing import NamedTuple

from rsel_backend.cli.label_files.matching import FileIndex
from rsel_backend.cli.label_files.sources import read_source
from rsel_backend.kinds.registry import kind_named


class Labels(NamedTuple):
    people: dict
    accepted: dict


def read_labels(file, paths, folder=None, kind=None):
    given = read_source(file, FileIndex(paths, lambda _: b"", file.parent, folder), kind_named(kind or "classes"))
    accepted = {position: (answer.text, confidence) for position, (answer, confidence) in given.accepted.items()}
    return Labels({position: answer.text for position, answer in given.labels.items()}, accepted)
