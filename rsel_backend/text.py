"""Format numbers for messages, compare names, and write CSV that a spreadsheet cannot run as formulas."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

# A spreadsheet runs a cell that starts like this, unless it is a plain number or an apostrophe comes first.
_FORMULA = re.compile(r"'*(?![+-]?\d+(\.\d+)?$)[=+\-@\t\r]")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(items: Sequence[object], most: int) -> str:
    """List up to `most` items, and count the rest, as in "a, b and 3 more"."""
    listed = ", ".join(map(str, items[:most]))
    return f"{listed} and {len(items) - most:,} more" if len(items) > most else listed


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


@lru_cache(maxsize=100_000)
def plain(text: str) -> str:
    """Normalise a name or a value, so that "Line A" matches "line a", and 7 matches "007" and 7.0."""
    text = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    return number[1] + number[2] if (number := re.fullmatch(r"(-?)0*(\d{1,100})(\.0*)?", text)) else text


def alike_names(names: Iterable[str]) -> Iterator[list[str]]:
    """Yield groups of names that differ only in case, spacing or one letter. Digits and initials are never typos."""
    spellings: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name in names:
        words = re.split(r"[\s_-]+", name.casefold())
        spellings["".join(words)][name] = None
        is_initials = name.isupper() and len(name) <= 4
        for place, word in enumerate(words if len(name) <= 100 else ()):
            for at in (at for at, letter in enumerate(word) if len(word) >= 3 and letter.isalpha() and not is_initials):
                before, after = "".join([*words[:place], word[:at]]), "".join([word[at + 1 :], *words[place + 1 :]])
                spellings[f"{before}\0{after}"][name] = None
                if len(word) >= 4:
                    spellings[before + after][name] = None
    told: set[str] = set()
    for own in sorted(spellings.values(), key=len, reverse=True):
        if len(own) > 1 and not told.issuperset(own):
            told.update(own)
            yield list(own)


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return UTF-8 CSV in which no cell is a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows
    )
    return text.getvalue().encode(errors="surrogateescape")


def unguard(cell: str) -> str:
    """Take off the apostrophe that `csv_bytes` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
