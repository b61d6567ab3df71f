"""Write a label config for a list of classes, or change the classes of one. Each class keeps its hotkey."""

import base64
import re
import string
from collections.abc import Sequence
from html import escape
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from rsel_backend.errors import InputError
from rsel_backend.studio.label_config import (
    MASK_TOOLS,
    NONE_NAMES,
    NONE_OF_THESE,
    VARIABLE,
    attribute_of,
    choice_paths,
    parse,
)

# The editor hands these out, in this order, to the tags that name no key.
PLAIN_KEYS = "1234567890qwetasdfgzxcvbyiopjklnm"
NONE_KEY, SEARCH_KEY = "n", "/"
# The editor's own tools use these hotkeys, and browsers use the last few.
_RESERVED = {"shift+1", "shift+2", *(f"alt+{key}" for key in "adhlmrdef"), *(f"shift+alt+{key}" for key in "abit")}
_LETTERS = string.ascii_lowercase
KEYS = [
    key
    for key in (
        *PLAIN_KEYS,
        *(f"shift+{key}" for key in _LETTERS + string.digits),
        *(f"{held}+{key}" for held in ("alt", "shift+alt") for key in _LETTERS),
        *(f"shift+alt+{key}" for key in string.digits),
    )
    if key not in _RESERVED
]
# With more classes than this, there is a box to search them.
MOST_UNSEARCHED = 20
# These are the colours that the dashboard gives its first classes.
COLOURS = ("#4269d0", "#efb118", "#ff725c", "#3ca951", "#a463f2", "#6cc5b0", "#ff8ab7", "#9c6b4e", "#97bbf5", "#1b4f72")
HOW_TO_CLICK = (
    "To click instead of drawing, turn on Auto-Annotation below the image and choose the purple tool. "
    "Choose a class, click an object, and accept its mask with the green tick. Alt+click takes a part away."
)
_PICTURES = re.compile(r'<span class="rsel-examples".*</span>\Z', re.DOTALL)
# The editor drops a data: address from an <img>, but keeps it in a style.
_PICTURE = (
    '<span role="img" aria-label="An example" style="display:inline-block;width:64px;height:64px;margin:2px;'
    'vertical-align:middle;border-radius:4px;background:center/cover url(data:image/jpeg;base64,{})"></span>'
)


def new_config(classes: list[str], choice: str = "single-radio") -> str:
    """Return a config that classifies `$image`. `choice` is Label Studio's word for how many may be ticked."""
    root = Element("View")
    ElementTree.SubElement(root, "Image", name="image", value="$image", maxHeight="55vh", zoom="true")
    ElementTree.SubElement(root, "Choices", name="label", toName="image", choice=choice, showInline="true")
    none = [] if NONE_NAMES & {name.casefold() for name in classes} else [NONE_OF_THESE]
    return with_classes(ElementTree.tostring(root, encoding="unicode"), "label", classes + none, ours=True)


def new_boxes_config(classes: list[str]) -> str:
    root = Element("View")
    ElementTree.SubElement(root, "RectangleLabels", name="label", toName="image", canRotate="false", strokeWidth="2")
    ElementTree.SubElement(root, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    return with_classes(ElementTree.tostring(root, encoding="unicode"), "label", classes, ours=True)


def new_masks_config(classes: list[str], tool: str = MASK_TOOLS[0]) -> str:
    """The classes have a tag of their own, so that one choice of class serves the prompts and the drawing by hand."""
    if tool not in MASK_TOOLS:
        raise InputError(f"the tool must be one of {', '.join(MASK_TOOLS)}, not {tool!r}")
    root = Element("View")
    ElementTree.SubElement(
        root, "Header", value=HOW_TO_CLICK, style="font-size: 14px; line-height: 18px; font-weight: normal; margin: 0"
    )
    ElementTree.SubElement(root, "Labels", name="label", toName="image")
    look = {"strokeWidth": "2", "pointSize": "small", "opacity": "0.2"} if tool == "polygon" else {"smart": "false"}
    ElementTree.SubElement(root, tool.title(), look, name="mask", toName="image")
    ElementTree.SubElement(root, "KeyPoint", name="click", toName="image", smartOnly="true", strokeWidth="4")
    ElementTree.SubElement(root, "Rectangle", name="box", toName="image", smartOnly="true", canRotate="false")
    ElementTree.SubElement(root, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    return with_classes(ElementTree.tostring(root, encoding="unicode"), "label", classes, ours=True)


def with_classes(xml: str, control: str, classes: list[str], *, ours: bool = False) -> str:
    """Add the classes that `control` lacks. A config that is `ours` also refuses an empty answer, and gets a search."""
    for name in classes:
        if VARIABLE.search(name) or not name.isprintable():
            raise InputError(f"Label Studio cannot show the class {name!r}: remove its $ sign or control character")
    root = parse(xml, comments=True)
    before, tag = ElementTree.tostring(root), next(each for each in root.iter() if each.get("name") == control)
    if tag.tag.lower() == "rating":
        if words := [name for name in classes if not name.isdecimal()]:
            raise InputError(f"the control {control!r} is a rating, so it cannot take {words[0]!r}: add a <Choices>")
        return xml
    listed = {each.get("value") for each in tag.iter()}
    child = "Label" if tag.tag.lower().endswith("labels") else "Choice"
    added = [Element(child, value=name) for name in classes if name not in listed]
    if (added or ours) and tag.tag.lower() != "taxonomy":  # whose entries take no keys
        _give_keys(root, tag, added)
    # The editor's own colours for regions can be all but the same.
    if tag.tag.removesuffix("Labels").lower() in ("rectangle", "", *MASK_TOOLS):
        for number, each in enumerate(added, len(tag)):
            each.attrib |= {"background": COLOURS[number]} if number < len(COLOURS) else {}
    tag.extend(added)
    tag[:] = sorted(tag, key=lambda each: each.get("value") == NONE_OF_THESE)
    if ours and tag.tag == "Choices":
        _add_required_and_search(root, tag)
    if ElementTree.tostring(root) == before:
        return xml
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode")


def without_class(xml: str, control: str, name: str) -> str:
    """Remove the class whose stored value is `name`. The other classes keep their hotkeys."""
    root = parse(xml, comments=True)
    tag = next(each for each in root.iter() if each.get("name") == control)
    if tag.tag.lower() != "taxonomy":
        _give_keys(root, tag, [])
    for parent in list(tag.iter()):
        if parent is tag or parent.tag == "View":
            parent[:] = [each for each in parent if (each.get("alias") or each.get("value")) != name]
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode")


def with_pictures(xml: str, control: str, stored: tuple[str, ...], pictures: Sequence[bytes]) -> str:
    """Show these JPEG files, and no earlier ones, beside a class's name. Any `html` of the user's own stays.

    A taxonomy and a rating cannot show pictures, so their configs are returned as they are.
    """
    root = parse(xml, comments=True)
    before, tag = ElementTree.tostring(root), next(each for each in root.iter() if each.get("name") == control)
    for choice, path in choice_paths(tag) if tag.tag.lower() != "taxonomy" else ():
        if path[-len(stored) :] == stored:
            plain = escape(choice.get("value", ""))
            html = _PICTURES.sub("", choice.attrib.pop("html", "")) or plain
            if shown := "".join(_PICTURE.format(base64.b64encode(each).decode()) for each in pictures):
                html += f'<span class="rsel-examples" style="margin:0 4px">{shown}</span>'
            choice.attrib |= {} if html == plain else {"html": html}
    return xml if ElementTree.tostring(root) == before else ElementTree.tostring(root, encoding="unicode")


def _give_keys(root: Element, control: Element, added: list[Element]) -> None:
    """Give hotkeys to the `added` choices, after fixing the others' to those that the editor has been giving them."""
    entries = {each for tag in root.iter("Taxonomy") for each in tag.iter()}
    keyed = [each for each in root.iter() if each.tag in ("Choice", "Label", "Filter") and each not in entries]
    taken, own = {attribute_of(each, "hotkey").lower() for each in root.iter()}, set(control.iter())
    bare = [each for each in keyed if not attribute_of(each, "hotkey")]
    for each, key in zip(bare, [key for key in PLAIN_KEYS if key not in taken], strict=False):
        taken.add(key)
        if each in own:
            each.set("hotkey", key)
    waiting = [each for each in bare if each in own and not each.get("hotkey")] + added
    for each in waiting:
        name = each.get("value", "")
        wanted = NONE_KEY if name == NONE_OF_THESE else name
        if wanted not in taken and (name == NONE_OF_THESE or name in list(string.digits)):
            taken.add(wanted)
            each.set("hotkey", wanted)
    keyless = [each for each in waiting if not each.get("hotkey")]
    for each, key in zip(keyless, [key for key in KEYS if key not in taken], strict=False):
        each.set("hotkey", key)


def _add_required_and_search(root: Element, control: Element) -> None:
    if not attribute_of(control, "required"):
        # The key of the class that is already chosen clears it.
        wanted = "Tick all that apply" if control.get("choice") == "multiple" else "Choose a class"
        control.attrib |= {"required": "true", "requiredMessage": f"{wanted}, or None of these."}
    if len(control) > MOST_UNSEARCHED and root.find(".//Filter") is None:
        name, parent = control.get("name", ""), next(each for each in root.iter() if control in list(each))
        # In a box that had been emptied, a second Enter, or Ctrl+Enter, would choose the very first class.
        search = {"name": f"{name}-search", "toName": name, "hotkey": SEARCH_KEY, "minlength": "1", "cleanup": "false"}
        hint = f"{SEARCH_KEY} to search, Enter to choose the first match, Shift+Tab to leave this box"
        parent.insert(list(parent).index(control), Element("Filter", search, placeholder=hint))
