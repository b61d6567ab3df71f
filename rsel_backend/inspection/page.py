"""Render a report as one self-contained page. It is built as a tree, so file and class names cannot inject HTML."""

import base64
import io
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from rsel_backend.errors import UnreadableImage
from rsel_backend.inspection.report import CHECKS, UNNAMED, Annotator, ClassSize, Finding, Report
from rsel_backend.media.decoding import decode_image
from rsel_backend.media.sources import read_file
from rsel_backend.text import count, csv_bytes

MOST_PICTURES, MOST_IN_GROUP, PICTURE_SIDE = 60, 6, 160
MOST_ANNOTATORS, MOST_CONFUSIONS, MOST_ILLUSTRATED = 200, 3, 5
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(report: Report, folder: Path) -> bytes:
    root = Element("html", lang="en")
    head, title = SubElement(root, "head"), f"A check of {report.folder}"
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy"}, content=POLICY)
    _add(head, "title", title)
    _add(head, "style", files(__package__).joinpath("page.css").read_text())
    _add(body := SubElement(root, "body"), "h1", title)
    images = count(report.n_images, "image")
    _add(body, "p", f"{images}, of which {report.n_labelled:,} have a label. No file was changed.")
    summary = SubElement(body, "nav")
    if report.annotators:
        _annotators(SubElement(body, "section", id="annotators"), report.annotators, folder)
    for check, (name, advice) in CHECKS.items():
        found = report.findings.get(check)
        tile = _add(summary, "a", href=f"#{check}") if found else _add(summary, "span")
        _add(tile, "strong", "not checked" if found is None else f"{len(found):,}").tail = name
        if found:
            _section(SubElement(body, "section", id=check), name, advice, found, folder)
    if report.classes:
        _balance(SubElement(body, "section", id="classes"), list(report.classes.values()))
    return b"<!doctype html>\n" + tostring(root, "unicode", method="html").encode(errors="backslashreplace")


def _section(section: Element, name: str, advice: str, found: list[Finding], folder: Path) -> None:
    _add(section, "h2", f"{name} ({len(found):,})")
    listed = csv_bytes(list(vars(found[0])), (list(vars(each).values()) for each in found))
    line = _add(section, "p", f"{advice} ")
    _add(line, "a", "Download the list", href=_inline("text/csv", listed), download=f"{section.get('id')}.csv")
    shelf, n_shown = _add(section, "div", **{"class": "shelf"}), 0
    for group, own in groupby(found, lambda each: each.group):
        if n_shown >= MOST_PICTURES:
            break
        holder = _add(shelf, "div", **{"class": "group"}) if group else shelf
        for each in list(own)[: MOST_IN_GROUP if group else MOST_PICTURES]:
            _figure(SubElement(holder, "figure"), each, folder)
            n_shown += 1
    _add(paths := SubElement(section, "details"), "summary", f"All {count(len(found), 'path')}")
    _add(paths, "pre", "\n".join(each.path for each in found))


def _figure(figure: Element, finding: Finding, folder: Path) -> None:
    try:
        (image := decode_image(read_file(folder / finding.path), PICTURE_SIDE)).thumbnail((PICTURE_SIDE,) * 2)
        image.save(data := io.BytesIO(), "JPEG", quality=80)
        SubElement(figure, "img", src=_inline("image/jpeg", data.getvalue()), alt="")
    except UnreadableImage:
        _add(figure, "div", "No picture")
    _add(caption := SubElement(figure, "figcaption"), "code", finding.path)
    if finding.label:
        _add(caption, "strong", finding.label + (f"; looks like {finding.likelier}" if finding.likelier else ""))
    _add(caption, "span", finding.detail)


def _annotators(section: Element, annotators: list[Annotator], folder: Path) -> None:
    _add(section, "h2", f"Annotators ({len(annotators):,})")
    advice = (
        "Accuracy is estimated from the other votes, and for classes from a model too, with its 95% interval. A "
        "mistake that the whole team shares does not show. The least accurate come first. "
    )
    header = ("annotator", "answers", "accuracy", "low", "high")
    listed = csv_bytes(header, ((each.name, each.n_answers, each.accuracy, *each.interval) for each in annotators))
    link = _inline("text/csv", listed)
    _add(_add(section, "p", advice), "a", "Download the list", href=link, download="annotators.csv")
    row = SubElement(table := SubElement(section, "table"), "tr")
    for name in ("Annotator", "Answers", "Right", "Commonest mistakes"):
        _add(row, "th", name)
    for each in annotators[:MOST_ANNOTATORS]:
        row, mistakes = SubElement(table, "tr"), "; ".join(map(str, each.confusions[:MOST_CONFUSIONS]))
        for cell in (each.name or UNNAMED, f"{each.n_answers:,}", each.span, mistakes):
            _add(row, "td", cell)
    habits = [(each.name or UNNAMED, own) for each in annotators for own in each.confusions if len(own.paths) > 1]
    for name, confusion in sorted(habits, key=lambda each: -len(each[1].paths))[:MOST_ILLUSTRATED]:
        _add(section, "h3", f"{name} {confusion}")
        shelf = _add(section, "div", **{"class": "shelf"})
        for path in confusion.paths[:MOST_IN_GROUP]:
            _figure(SubElement(shelf, "figure"), Finding(path), folder)


def _balance(section: Element, classes: list[ClassSize]) -> None:
    _add(section, "h2", "Class balance")
    most, n_rare = classes[0].n_images, sum(each.is_rare for each in classes)
    balance = f"The largest class has {most / classes[-1].n_images:.1f} times the images of the smallest."
    _add(section, "p", f"{balance} Rare, and worth more images: {n_rare:,}." if n_rare else balance)
    header = SubElement(table := SubElement(section, "table"), "tr")
    for name in ("Class", "Images", *classes[0].by_split, ""):
        _add(header, "th", name)
    for each in classes:
        row = SubElement(table, "tr", {"class": "rare"} if each.is_rare else {})
        _add(row, "td", f"{each.label} (rare)" if each.is_rare else each.label)
        for n in (each.n_images, *each.by_split.values()):
            _add(row, "td", f"{n:,}")
        _add(SubElement(row, "td"), "div", style=f"width: {100 * each.n_images / most:.1f}%")


def _add(parent: Element, tag: str, text: str | None = None, **attributes: str) -> Element:
    (made := SubElement(parent, tag, attributes)).text = text
    return made


def _inline(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
