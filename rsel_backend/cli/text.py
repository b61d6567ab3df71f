"""Read and print users' text, so that a terminal never takes it for a command."""

import csv
import sys
from collections.abc import Iterable, Mapping, Sequence

import typer

from rsel_backend.errors import RselError
from rsel_backend.hints import completed
from rsel_backend.progress import console
from rsel_backend.text import alike_names, csv_bytes

MOST_WARNINGS = 5


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def split_list(text: str) -> list[str]:
    """Split a flag's text at commas. An item that contains a comma goes in double quotes."""
    items = next(csv.reader([text.replace("\n", ",")], skipinitialspace=True), [])
    return [item.strip() for item in items if item.strip()]


def split_names(text: str) -> list[str]:
    return list(dict.fromkeys(split_list(text)))


def note(message: str) -> None:
    """Say something on standard error."""
    console.print(printable(completed(message)), soft_wrap=True)


def say(message: str = "") -> None:
    typer.echo(completed(message))


def say_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


def confirm(question: str, yes: bool) -> None:
    try:
        if yes or typer.confirm(question):
            return
    except typer.Abort:
        typer.echo()
        raise RselError("there was no answer, so nothing was changed. In a script, give --yes.") from None
    typer.echo("Nothing was changed.")
    raise typer.Exit(1)


def warn_of_spellings(where: object, lines: Mapping[str, int | None]) -> None:
    """Warn of class names that look like typos of each other. `lines` has each name's first line, if any."""
    if str(where).startswith("--") and len(lines) == 1 and ";" in (only := next(iter(lines))):
        note(f"Warning: {where} has the one name {only!r}. Put commas between several.")
    for names in list(alike_names(lines))[:MOST_WARNINGS]:
        listed = " and ".join(f"{name!r} (line {lines[name]})" if lines[name] else repr(name) for name in names)
        note(f"Warning: {where} has {listed}, which differ only in case, spaces or a letter. They count as separate.")


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print_files([csv_bytes(header, rows)])


def print_files(files: Iterable[bytes]) -> None:
    sys.stdout.buffer.writelines(files)
    sys.stdout.flush()
