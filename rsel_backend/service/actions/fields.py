"""Divide tasks into slices by a field of their metadata, and find those that meet conditions such as `line=A`."""

import json
import operator
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from rsel_backend.errors import InputError
from rsel_backend.service.actions.served_files import long_path
from rsel_backend.text import first_few, plain

FOLDER = "folder"
MOST_NAMED = 20
NO_FIELDS = "Fields come from the tasks' data, from folders, or from a metadata.csv in the folder of `rsel up`."
_ORDERS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_SIGN = re.compile("(!=|<=|>=|<|>|==?)")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?")
_ISO_DATE = re.compile(r"\d{4}[-/]\d\d")
# Points and commas both mark thousands, and a date that ends in its year may start with the day or the month.
_UNCLEAR = re.compile(
    r"[+-]?[1-9]\d{0,2}((,\d{3})+(\.\d*)?|(\.\d{3})+,\d*)$|\d\d?([./-]\d\d?[./-]|-?[a-z]{3,9}-?)\d{4}"
)


class Described(Protocol):
    """A task, or an entry of a snapshot."""

    @property
    def image(self) -> str: ...

    @property
    def fields(self) -> Mapping[str, Any]: ...


Tasks = Mapping[int, Described]


def as_text(value: object) -> str:
    """Write a value as one cell of a table."""
    if isinstance(value, list):
        return ";".join(map(as_text, value))
    return value.strip() if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def spellings(tasks: Iterable[Described]) -> dict[str, str]:
    """Return the first spelling of each field of the tasks' data, by its normalised name."""
    return {plain(name): name for name in reversed({name: None for each in tasks for name in each.fields})}


def field_names(tasks: Tasks) -> list[str]:
    """List the fields. The folder is among them if the images have more than one."""
    names = spellings(tasks.values())
    folders = map(_folder_of, tasks.values())
    first = next(folders, "")
    if FOLDER not in names and any(each != first for each in folders):
        names[FOLDER] = FOLDER
    return sorted(names.values(), key=str.casefold)


def field_named(tasks: Tasks, given: str) -> str:
    names = field_names(tasks)
    for name in (*names, FOLDER):
        if plain(name) == plain(given):
            return name
    raise _no_such_field(given, names)


def all_values_of(tasks: Tasks, field: str) -> dict[int, list[Any]]:
    """Return what each task's data has under every spelling of the field."""
    wanted = plain(field)
    return {task: [own for name, own in each.fields.items() if plain(name) == wanted] for task, each in tasks.items()}


def values_of(tasks: Tasks, field: str) -> dict[int, Any]:
    """Return each task's value, or None. Unless the data has a field called `folder`, that is the image's own."""
    found = {task: next(iter(own), None) for task, own in all_values_of(tasks, field).items()}
    if plain(field) == FOLDER and not any(each is not None for each in found.values()):
        return {task: _folder_of(each) for task, each in tasks.items()}
    return found


def slices_of(tasks: Tasks, field: str | None) -> dict[int, str]:
    """Return each task's slice, which is its normalised value. Those with no value are in the slice ""."""
    return {task: plain(as_text(value)) for task, value in values_of(tasks, field).items()} if field else {}


def grouped(tasks: Tasks, field: str) -> dict[str, list[int]]:
    """Return the tasks of each slice, under the commonest spelling of its value."""
    members, written = defaultdict(list), defaultdict[str, Counter[str]](Counter)
    for task, value in values_of(tasks, field).items():
        members[key := plain(text := as_text(value))].append(task)
        written[key][text] += 1
    return {written[key].most_common(1)[0][0]: own for key, own in members.items()}


class Condition(NamedTuple):
    field: str
    sign: str
    value: str

    @classmethod
    def parsed(cls, text: str, names: Sequence[str]) -> "Condition":
        """A field's name can contain a sign too, so every place to split is tried."""
        known, signs = {plain(name): name for name in (FOLDER, *names)}, list(_SIGN.finditer(text))
        if not signs:
            raise InputError(f"cannot read the condition {text!r}: write it as FIELD=VALUE, as in line=A")
        for sign in signs:
            if name := known.get(plain(text[: sign.start()])):
                return cls(name, sign[0].replace("==", "="), text[sign.end() :].strip())
        raise _no_such_field(text[: signs[0].start()].strip(), names)

    def holds_for(self, value: object) -> bool:
        """A list equals each of its items, and a folder each of the folders that it lies in."""
        own, wanted = plain(as_text(value)), plain(self.value)
        if compare := _ORDERS.get(self.sign):
            return bool(own) and _in_order(compare, own, wanted, self.field)
        is_within = self.field == FOLDER and bool(wanted) and f"{own}/".startswith(f"{wanted.rstrip('/')}/")
        is_item = isinstance(value, list) and wanted in map(plain, map(as_text, value))
        return (own == wanted or is_within or is_item) == (self.sign == "=")


def matching(tasks: Tasks, where: Iterable[str]) -> set[int]:
    """Find the tasks that meet every condition. Of several values that one field is to equal, any will do."""
    where, kept = list(where), set(tasks)
    names, alternatives = field_names(tasks) if where else [], defaultdict[object, list[Condition]](list)
    for condition in (Condition.parsed(text, names) for text in where):
        alternatives[condition.field if condition.sign == "=" else condition].append(condition)
    for own in alternatives.values():
        values = values_of(tasks, own[0].field)
        kept = {task for task in kept if any(each.holds_for(values[task]) for each in own)}
    return kept


def some_matching(tasks: Tasks, where: Sequence[str], noun: str = "task") -> set[int]:
    """Like `matching`, but if there is none, raise an error that lists the values which exist."""
    if (found := matching(tasks, where)) or not where:
        return found
    culprit = next((text for text in where if not matching(tasks, [text])), where[0])
    field = Condition.parsed(culprit, field_names(tasks)).field
    values = first_few(sorted(filter(None, grouped(tasks, field))) or ["missing"], MOST_NAMED)
    raise InputError(f"no {noun} has {' and '.join(where)}. The values of {field} are {values}.")


def _in_order(compare: Callable[[Any, Any], bool], own: str, wanted: str, field: str) -> bool:
    """Numbers are compared with numbers, dates with dates, and other text with text. Unlike things never match."""
    if unclear := next(filter(_UNCLEAR.match, (wanted, own)), None):
        raise InputError(
            f"cannot put {field} in order, since {unclear!r} is unclear: write numbers with no mark for "
            "thousands, and dates as in 2026-03-01"
        )
    if _ISO_DATE.match(own):  # A day, a month or a year stands for all the times within it.
        return wanted[:4].isdecimal() and compare(_digits(own)[: len(_digits(wanted))], _digits(wanted))
    if _NUMBER.fullmatch(own) and _NUMBER.fullmatch(wanted):
        return compare(float(own.replace(",", ".")), float(wanted.replace(",", ".")))
    is_text = not (_NUMBER.fullmatch(own) or _NUMBER.fullmatch(wanted) or _ISO_DATE.match(wanted))
    return is_text and compare(own, wanted)


def _digits(text: str) -> str:
    return "".join(filter(str.isdecimal, text))


def _folder_of(task: Described) -> str:
    return posixpath.dirname(long_path(task.image))


def _no_such_field(given: str, names: Sequence[str]) -> InputError:
    if not names:
        return InputError(f"no task has the field {given!r}, or any other. {NO_FIELDS}")
    return InputError(f"no task has the field {given!r}: give one of {first_few(names, MOST_NAMED)}")
