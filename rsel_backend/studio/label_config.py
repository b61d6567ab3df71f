"""Read which control we serve from a project's label config, and write a config for a list of classes."""

import re
import string
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from defusedxml import ElementTree as SafeElementTree

from rsel_backend.errors import InputError

MAX_CHARACTERS, MAX_CONTROLS, MAX_DEPTH = 5_000_000, 1_000, 50
NONE_OF_THESE = "None of these"
_NONE_NAMES = {NONE_OF_THESE.casefold(), "none of the above"}
_VARIABLE = re.compile(r"\$([\w\[\].{}]+)")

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
        """The editor takes attributes in any case."""
        attributes = [] if self.image is None else self.image.items()
        return {name.lower(): value for name, value in attributes}.get(attribute.lower(), "")

    def read(self) -> Control:
        tag, none_class = self.control, self.none_class
        if any(tag.get(option, "").lower() == "true" for option in ("perRegion", "perItem")):
            raise InputError("labels regions or items, which is not supported: remove perRegion and perItem")
        if not (key := _VARIABLE.fullmatch(self.of_image("value").strip())):
            raise InputError(f'labels {self.about}, which needs one image for each task, as in value="$image"')
        none_names = {none_class.casefold()} | _NONE_NAMES if none_class else _NONE_NAMES
        choices, seen = [], set()
        for choice, path in _paths(tag):
            seen |= (names := {choice.get(attribute, "").strip().casefold() for attribute in ("value", "alias")})
            choices.append(Choice(path, bool(names & none_names), choice.get("value", ""), choice.get("hint", "")))
        if none_class and none_class.casefold() not in seen:
            raise InputError(f"has no choice {none_class!r}: add it, or give `rsel connect` another --none-class")
        if all(choice.means_none for choice in choices):
            raise InputError("lists no classes of its own: add a <Choice> or <Label> tag for each")
        return Control(tag.get("name", ""), self.type, self.of_image("name"), key[1], tuple(choices))


def find_control(xml: str, name: str | None, none_class: str | None, serve: Callable[[Tags], Served]) -> Served:
    """What `serve` makes of the control called `name`, or else of the only one that it does not refuse."""
    root = _parse(xml)
    every = [tag for tag in root.iter() if tag.get("toName")]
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


def write_config(classes: list[str], existing: str | None = None, control: str = "label") -> str:
    """A config for classifying the image in `$image`; or `existing`, with those that its `control` lacks."""
    for name in classes:
        if _VARIABLE.search(name) or not name.isprintable():
            raise InputError(f"Label Studio cannot show the class {name!r}: remove its $ sign or control character")
    if existing is None:
        root = Element("View")
        ElementTree.SubElement(root, "Image", name="image", value="$image", maxHeight="55vh", zoom="true")
        choices = ElementTree.SubElement(
            root, "Choices", name=control, toName="image", choice="single-radio", showInline="true"
        )
    else:
        root = _parse(existing, comments=True)
        choices = next(tag for tag in root.iter() if tag.get("name") == control)
        listed = {tag.get("value") for tag in choices.iter()}
        classes = [name for name in classes if name not in listed]
        if not classes:
            return existing
    # Label Studio's own hotkeys count from 1, which would put "2" on the key 3.
    digits = existing is None and all(len(name) == 1 and name in string.digits for name in classes)
    child = "Label" if choices.tag.lower().endswith("labels") else "Choice"
    for name in classes:
        ElementTree.SubElement(choices, child, {"value": name} | ({"hotkey": name} if digits else {}))
    if existing is None and not _NONE_NAMES & {name.casefold() for name in classes}:
        ElementTree.SubElement(choices, "Choice", {"value": NONE_OF_THESE} | ({"hotkey": "n"} if digits else {}))
    for choice in [each for each in choices if each.get("value") == NONE_OF_THESE]:  # it stays last
        choices.remove(choice)
        choices.append(choice)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode")


def _parse(xml: str, *, comments: bool = False) -> Element:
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
