"""Read which control we serve from a project's label config."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from defusedxml import ElementTree as SafeElementTree

from rsel_backend.errors import InputError

MAX_CHARACTERS, MAX_CONTROLS, MAX_DEPTH = 5_000_000, 1_000, 50
NONE_OF_THESE = "None of these"
NONE_NAMES = {NONE_OF_THESE.casefold(), "none of the above"}
VARIABLE = re.compile(r"\$([\w\[\].{}]+)")

Served = TypeVar("Served")


class Choice(NamedTuple):
    path: tuple[str, ...]  # the stored values from the control down to it; an alias is stored where there is one
    means_none: bool  # it says "none of these", and so is no class
    text: str = ""  # its own value, which annotators read
    hint: str = ""


@dataclass(frozen=True)
class Control:
    """A tag that takes answers, with the tag that shows what they are about."""

    name: str
    type: str  # the tag in lower case: the type of a result's item, and the key of its value
    image_name: str
    data_key: str  # where a task's data holds the image
    choices: tuple[Choice, ...]
    nested: bool = False  # a choice is stored as its whole path
    required: bool = False  # the editor refuses an empty answer

    @property
    def takes_bulk(self) -> bool:
        """Label Studio's bulk import drops nested choices."""
        return not (self.nested and self.type == "choices")

    def items(self, values: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """A result with these values."""
        return [
            {"from_name": self.name, "to_name": self.image_name, "type": self.type, "value": each} for each in values
        ]

    def values_in(self, result: object) -> list[dict[str, Any]]:
        """The values of this control's items, in what may be any JSON."""
        items = [item for item in result if isinstance(item, dict)] if isinstance(result, list) else []
        own = [item.get("value") for item in items if item.get("from_name") == self.name]
        return [value for value in own if isinstance(value, dict)]


class Tags(NamedTuple):
    """A control's tag, and the one that its toName names. Errors read on from the control's description."""

    control: Element
    image: Element | None
    none_class: str | None  # a further choice that means "none of these"

    @property
    def type(self) -> str:
        return self.control.tag.lower()

    @property
    def medium(self) -> str | None:
        return None if self.image is None else self.image.tag.lower()

    @property
    def about(self) -> str:
        return f"the missing tag {self.control.get('toName')!r}" if self.image is None else _describe(self.image)

    def of_image(self, attribute: str) -> str:
        return "" if self.image is None else attribute_of(self.image, attribute)

    def allows(self, option: str) -> bool:
        return attribute_of(self.control, option).lower() == "true"

    def read(self) -> Control:
        tag, none_class = self.control, self.none_class
        if self.of_image("valueList"):
            raise InputError(
                f"labels {self.about}, whose valueList shows several images in a task. That is not supported: "
                'import a task for each image, and use value="$image"'
            )
        if self.allows("perRegion") or self.allows("perItem"):
            raise InputError("labels regions or items, which is not supported: remove perRegion and perItem")
        if not (key := VARIABLE.fullmatch(self.of_image("value").strip())):
            raise InputError(f'labels {self.about}, which needs one image for each task, as in value="$image"')
        none_names = {none_class.casefold()} | NONE_NAMES if none_class else NONE_NAMES
        choices, seen = [], set()
        for choice, path in _paths(tag):
            seen |= (names := {choice.get(attribute, "").strip().casefold() for attribute in ("value", "alias")})
            choices.append(Choice(path, bool(names & none_names), choice.get("value", ""), choice.get("hint", "")))
        if none_class and none_class.casefold() not in seen:
            raise InputError(f"has no choice {none_class!r}: add it, or give `rsel connect` another --none-class")
        if all(choice.means_none for choice in choices):
            raise InputError("lists no classes of its own: add a <Choice> or <Label> tag for each")
        nested = self.type == "taxonomy" or self.allows("allowNested")
        name, image_name = tag.get("name", ""), self.of_image("name")
        return Control(name, self.type, image_name, key[1], tuple(choices), nested, self.allows("required"))


def find_control(xml: str, name: str | None, none_class: str | None, serve: Callable[[Tags], Served]) -> Served:
    """What `serve` makes of the control called `name`, or else of the only one that it does not refuse."""
    root = parse(xml)
    every = [tag for tag in root.iter() if tag.get("toName") and tag.tag != "Filter"]
    if not every:
        raise InputError("the label config has no control: add a <Choices> tag whose toName is an <Image> tag")
    if len(every) > MAX_CONTROLS:
        raise InputError(f"the label config has {len(every):,} controls, and the limit is {MAX_CONTROLS:,}")
    named = {tag.get("name"): tag for tag in reversed(list(root.iter()))}
    if not (tags := [tag for tag in every if name in (None, tag.get("name"))]):
        raise InputError(f"the label config has no control named {name!r}, only {', '.join(map(_describe, every))}")
    served, refusals = [], []
    for tag in tags:
        try:
            served.append((_describe(tag), serve(Tags(tag, named.get(tag.get("toName")), none_class))))
        except InputError as error:
            refusals.append(f"{_describe(tag)} {error}")
    if not served:
        raise InputError(f"cannot serve this label config: {'; '.join(refusals)}")
    if len(served) > 1:
        names = " and ".join(description for description, _ in served)
        raise InputError(f"the label config has {names}: name one with `rsel connect --control NAME`")
    return served[0][1]


def attribute_of(tag: Element, name: str) -> str:
    """The editor takes attributes in any case."""
    return next((value for key, value in tag.items() if key.lower() == name.lower()), "")


def parse(xml: str, *, comments: bool = False) -> Element:
    if len(xml) > MAX_CHARACTERS:
        raise InputError(f"the label config has {len(xml):,} characters, and the limit is {MAX_CHARACTERS:,}")
    try:
        parser = SafeElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=comments))
        return ElementTree.fromstring(xml.strip() or "<View/>", parser)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"the label config is not valid XML: {error}") from error


def _paths(tag: Element) -> Iterator[tuple[Element, tuple[str, ...]]]:
    pending: list[tuple[Element, tuple[str, ...]]] = [(child, ()) for child in reversed(tag)]
    while pending:
        element, path = pending.pop()
        if element.tag.lower() in ("choice", "label") and (value := element.get("alias") or element.get("value")):
            if len(path := (*path, value)) > MAX_DEPTH:
                raise InputError(f"nests its choices deeper than the limit of {MAX_DEPTH}")
            yield element, path
        pending += [(child, path) for child in reversed(element)]


def _describe(tag: Element) -> str:
    return f'<{tag.tag} name="{tag.get("name", "")}">'
