"""Read the controls of a project's label config."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from defusedxml import ElementTree as SafeElementTree

from rsel_backend.errors import InputError
from rsel_backend.hints import option_remedy

MAX_CHARACTERS, MAX_CONTROLS, MAX_DEPTH, MAX_RATING = 5_000_000, 1_000, 50, 100
NONE_OF_THESE = "None of these"
NONE_NAMES = {NONE_OF_THESE.casefold(), "none of the above"}
MASK_TOOLS, PROMPT_TOOLS = ("polygon", "brush", "bitmask"), ("keypoint", "rectangle")
VARIABLE = re.compile(r"\$([\w\[\].{}]+)")


class Choice(NamedTuple):
    path: tuple[str, ...]  # the stored values from the control down to it; an alias is stored where there is one
    means_none: bool  # it says "none of these", and so is no class
    text: str = ""  # its own value, which annotators read
    hint: str = ""


class Condition(NamedTuple):
    """What `visibleWhen` asks of the choices that are ticked."""

    control: str | None  # None means any control
    values: tuple[str, ...]  # the choices that it asks about; if there are none, it asks about any choice
    selected: bool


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
    most: int | None = 1  # how many choices it takes at once; None for any number
    conditions: tuple[Condition, ...] = ()  # it is shown while they all hold

    @property
    def leaves_only(self) -> bool:
        """Among nested choices, ticking a parent ticks all of its children, so it is no answer of its own."""
        return self.nested and self.type == "choices"

    @cached_property
    def offered(self) -> dict[tuple[str, ...], Choice]:
        """The choices that are answers, by how each is stored."""
        parents = {each.path[:-1] for each in self.choices} if self.leaves_only else set()
        return {each.path if self.nested else each.path[-1:]: each for each in self.choices if each.path not in parents}

    @cached_property
    def readings(self) -> dict[tuple[str, ...], list[str]]:
        """For each offered choice, the texts that annotators read along its path."""
        texts = {each.path: each.text or each.path[-1] for each in self.choices}
        return {
            stored: [texts[each.path[: len(each.path) - up]] for up in reversed(range(len(stored)))]
            for stored, each in self.offered.items()
        }

    @property
    def takes_bulk(self) -> bool:
        """Label Studio's bulk import drops nested choices."""
        return not self.leaves_only

    def items(self, values: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return a result that has an item of this control for each value."""
        return [
            {"from_name": self.name, "to_name": self.image_name, "type": self.type, "value": each} for each in values
        ]

    def values_in(self, result: object) -> list[dict[str, Any]]:
        """Return the values of this control's items in `result`, which may be any JSON."""
        items = [item for item in result if isinstance(item, dict)] if isinstance(result, list) else []
        own = [item.get("value") for item in items if item.get("from_name") == self.name]
        return [value for value in own if isinstance(value, dict)]

    def ticks_in(self, result: object) -> list[tuple[str, ...]]:
        """Return the choices that a result has ticked, each as it is stored."""
        values = [value.get(self.type) for value in self.values_in(result)]
        if self.type == "rating":
            return [(f"{each:.0f}",) for each in values if isinstance(each, int | float) and 1 <= each <= MAX_RATING]
        chosen = [each for own in values if isinstance(own, list) for each in own if each not in ("", [])]
        paths = [tuple(map(str, each)) if isinstance(each, list) else (str(each),) for each in chosen]
        parents = {path[:-1] for path in paths} if self.leaves_only else set()
        return [path for path in paths if path not in parents]


class Markup(NamedTuple):
    """A control's XML tag, and the tag that its toName names. An error's message is meant to follow `description`."""

    control: Element
    image: Element | None
    none_class: str | None  # a further choice that means "none of these"
    views: tuple[Element, ...] = ()  # the views around the control; hiding one hides the control
    beside: tuple[Element, ...] = ()  # the controls about the same image

    @property
    def name(self) -> str:
        return self.control.get("name", "")

    @property
    def description(self) -> str:
        return _describe(self.control)

    @property
    def most(self) -> int | None:
        """Label Studio lets a taxonomy take any number, unless it is told otherwise."""
        if self.type != "taxonomy" and self.control.get("choice") != "multiple":
            return 1
        limit = attribute_of(self.control, "maxUsages").strip() if self.type == "taxonomy" else ""
        return (int(limit) or None) if limit.isdecimal() and len(limit) < 10 else None

    @property
    def needs_region(self) -> bool:
        return any(attribute_of(tag, "visibleWhen") == "region-selected" for tag in (self.control, *self.views))

    @property
    def type(self) -> str:
        return self.control.tag.lower()

    @property
    def neighbours(self) -> list["Markup"]:
        return [self._replace(control=tag, views=()) for tag in self.beside if tag is not self.control]

    @property
    def is_prompt_tool(self) -> bool:
        """Whether it is a smart point or box beside a tool for masks. All are smart by default, so it must say so."""
        is_smart = self.allows("smart") or self.allows("smartOnly")
        if not is_smart or self.type.removesuffix("labels") not in PROMPT_TOOLS:
            return False
        return any(tag.tag.lower().removesuffix("labels") in MASK_TOOLS for tag in self.beside)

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
        choices, seen = self._stars(), set()
        for choice, path in choice_paths(tag):
            seen |= (names := {choice.get(attribute, "").strip().casefold() for attribute in ("value", "alias")})
            choices.append(Choice(path, bool(names & none_names), choice.get("value", ""), choice.get("hint", "")))
        if none_class and none_class.casefold() not in seen:
            remedy = option_remedy("give `rsel connect` another --none-class", 'change "none_class"')
            raise InputError(f"has no choice {none_class!r}: add it, or {remedy}")
        if all(choice.means_none for choice in choices):
            raise InputError("lists no classes of its own: add a <Choice> or <Label> tag for each")
        nested = self.type == "taxonomy" or self.allows("allowNested")
        conditions = tuple(filter(None, map(_condition, (tag, *self.views))))
        rules = nested, self.allows("required"), self.most, conditions
        return Control(self.name, self.type, self.of_image("name"), key[1], tuple(choices), *rules)

    def _stars(self) -> list[Choice]:
        if self.type != "rating":
            return []
        most = attribute_of(self.control, "maxRating").strip() or "5"
        if not (most.isdecimal() and len(most) < 10 and 0 < int(most) <= MAX_RATING):
            raise InputError(f"has maxRating={most!r}: give a whole number from 1 to {MAX_RATING}")
        return [Choice((str(stars),), False) for stars in range(1, int(most) + 1)]


def find_controls(xml: str, names: str | None, none_class: str | None) -> list[Markup]:
    """Return the config's controls: all of them, or those in the comma-separated `names`."""
    root = parse(xml)
    every = [tag for tag in root.iter() if tag.get("toName") and tag.tag != "Filter"]
    if not every:
        raise InputError("the label config has no control: add a <Choices> tag whose toName is an <Image> tag")
    if len(every) > MAX_CONTROLS:
        raise InputError(f"the label config has {len(every):,} controls, and the limit is {MAX_CONTROLS:,}")
    named, known = {tag.get("name"): tag for tag in reversed(list(root.iter()))}, {tag.get("name") for tag in every}
    wanted = [] if names is None else [names] if names in known else [each.strip() for each in names.split(",")]
    if missing := [name for name in wanted if name not in known]:
        listed = ", ".join(map(_describe, every))
        raise InputError(f"the label config has no control named {missing[0]!r}, only {listed}")
    about = {
        name: tuple(tag for tag in every if tag.get("toName") == name) for name in {tag.get("toName") for tag in every}
    }
    parents = {child: view for view in root.iter() if view.tag.lower() == "view" for child in view}
    return [
        Markup(
            tag, named.get(tag.get("toName")), none_class, tuple(_views_around(tag, parents)), about[tag.get("toName")]
        )
        for tag in every
        if not wanted or tag.get("name") in wanted
    ]


def choice_key(control: str, path: tuple[str, ...] = ()) -> str:
    """Return a key that tells a choice from all others in a config, whichever controls are served."""
    return ascii([control, *path])


def choice_keys(xml: str) -> set[str]:
    """Return the keys of all controls and of all their choices."""
    controls = find_controls(xml, None, None)
    keys = {choice_key(each.name) for each in controls}
    for each in controls:
        with suppress(InputError):
            keys.update(choice_key(each.name, path) for _, path in choice_paths(each.control))
    return keys


def _views_around(tag: Element, parents: Mapping[Element, Element]) -> Iterator[Element]:
    for _ in range(MAX_DEPTH):
        if tag not in parents:
            return
        yield (tag := parents[tag])


def _condition(tag: Element) -> Condition | None:
    """Read a tag's condition as the editor does: if no tag is named, a value counts only without `visibleWhen`."""
    when, control, values = (attribute_of(tag, name) for name in ("visibleWhen", "whenTagName", "whenChoiceValue"))
    if when in ("choice-selected", "choice-unselected"):
        meant = tuple(values.split(",")) if control and values else ()
        return Condition(control or None, meant, when == "choice-selected")
    return Condition(None, (values,), True) if values and not when else None


def attribute_of(tag: Element, name: str) -> str:
    """Return an attribute whatever the letter case of its name, as the editor does."""
    return next((value for key, value in tag.items() if key.lower() == name.lower()), "")


def parse(xml: str, *, comments: bool = False) -> Element:
    if len(xml) > MAX_CHARACTERS:
        raise InputError(f"the label config has {len(xml):,} characters, and the limit is {MAX_CHARACTERS:,}")
    try:
        parser = SafeElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=comments))
        return ElementTree.fromstring(xml.strip() or "<View/>", parser)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"the label config is not valid XML: {error}") from error


def choice_paths(tag: Element) -> Iterator[tuple[Element, tuple[str, ...]]]:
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
