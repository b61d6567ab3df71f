"""Users' text on its way to and from a terminal, where it must stay text."""

import csv
import sys
from collections.abc import Iterable, Sequence

from rsel_backend.progress import console
from rsel_backend.text import csv_bytes


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def split_names(text: str) -> list[str]:
    """Class names are separated by commas; one that holds a comma goes in double quotes."""
    names = next(csv.reader([text.replace("\n", ",")], skipinitialspace=True), [])
    return list(dict.fromkeys(name.strip() for name in names if name.strip()))


def note(message: str) -> None:
    """Say something on standard error."""
    console.print(printable(message), soft_wrap=True)


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    sys.stdout.buffer.write(csv_bytes(header, rows))
    sys.stdout.flush()
