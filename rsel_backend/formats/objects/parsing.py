"""Parses label files and the values in them, with limits on size and depth, and errors that say what to change."""

import io
import json
import math
import reprlib
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import yaml
from defusedxml import DefusedXmlException
from defusedxml import ElementTree as SafeElementTree

from rsel_backend.errors import InputError

MAX_JSON_BYTES, MAX_YAML_BYTES, MAX_BYTES = 500_000_000, 250_000, 10_000_000
MAX_DEPTH, MAX_ALIASES = 50, 100
MAX_NUMBER = 1e15  # far past any pixel, and small enough that no sum or product overflows


@contextmanager
def at(where: object) -> Iterator[None]:
    """Prefixes the message of any `InputError` raised in the block with its place in the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def shown(value: object) -> str:
    """Quotes a value for a message, shortened if it is long."""
    return repr(value[:200]) if isinstance(value, str) else reprlib.repr(value)


def number(value: object, what: str) -> float:
    if isinstance(value, str | int | float):
        with suppress(ValueError, OverflowError):
            if math.fabs(found := float(value)) < MAX_NUMBER:
                return found
    raise InputError(f"{what} is {'missing' if value is None else shown(value)}. It must be a number, such as 0.5.")


def run_list(values: Any) -> np.ndarray:
    """Returns the lengths of a mask's runs, or raises a `ValueError`."""
    if not (isinstance(values, list) and all(type(each) in (int, float) and 0 <= each < 2**31 for each in values)):
        raise ValueError("not a list of lengths")
    return np.array(values, np.int64)


def stated_size(width: object, height: object) -> tuple[float, float] | None:
    """Returns None for 0, null or nothing, which tools write when they could not open the image."""
    if any(side in (None, "", "None", "null") for side in (width, height)):
        return None
    sides = number(width, "the width"), number(height, "the height")
    return sides if min(sides) >= 1 else None


def class_name(value: object) -> str:
    name = unicodedata.normalize("NFC", str(value)).strip() if type(value) in (str, int) else ""
    if not name:
        raise InputError(f"a class needs a name, and has {'none' if value is None else shown(value)}.")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InputError(f"the class {shown(name)} holds a control character. Remove it.")
    return name


def head(file: Path, length: int = 4_096) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(length)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error


def read_bytes(file: Path, limit: int = MAX_JSON_BYTES) -> bytes:
    if (size := file.stat().st_size) > limit:
        raise InputError(f"{file} has {size:,} bytes, and the limit is {limit:,}. Split it into several files.")
    return head(file, size)


def _read_text(file: Path, limit: int) -> str:
    try:
        return read_bytes(file, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def read_lines(file: Path, limit: int = MAX_BYTES) -> list[str]:
    return [line.strip() for line in io.StringIO(_read_text(file, limit), newline=None)]


def read_json(file: Path) -> Any:
    text = _read_text(file, MAX_JSON_BYTES)
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON: {error}") from error
    except RecursionError:
        raise InputError(f"{file} is nested past the limit of the JSON parser. COCO needs 5 levels.") from None


def read_yaml(file: Path) -> Any:
    """Every value stays text, so that a class called `no` or `007` keeps its name."""
    text, depth, n_aliases = _read_text(file, MAX_YAML_BYTES), 0, 0
    try:
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            n_aliases += isinstance(event, yaml.AliasEvent)
            if depth > MAX_DEPTH or n_aliases > MAX_ALIASES:
                break
        else:
            return yaml.load(text, yaml.BaseLoader)  # it builds nothing but text, lists and dictionaries
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # an escape past Unicode raises the last two
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
    raise InputError(f"{file} is past the limit of {MAX_DEPTH} levels or of {MAX_ALIASES} aliases. Write it plainly.")


def read_xml(file: Path, limit: int = MAX_BYTES) -> Element:
    events, depth = SafeElementTree.iterparse(io.BytesIO(read_bytes(file, limit)), ("start", "end")), 0
    try:
        for event, _ in events:
            if (depth := depth + (1 if event == "start" else -1)) > MAX_DEPTH:
                break
        else:
            return events.root
    except DefusedXmlException as error:
        raise InputError(f"{file} declares XML entities, and the limit is none. Remove its DOCTYPE.") from error
    except (ParseError, ValueError, LookupError) as error:  # an unknown declared encoding raises the last two
        raise InputError(f"{file} is not valid XML in UTF-8: {error}") from error
    raise InputError(f"{file} is nested past the limit of {MAX_DEPTH} levels. No label file needs more than 10.")
