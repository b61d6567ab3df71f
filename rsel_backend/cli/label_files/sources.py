"""Read labels from class folders, a CSV file, another tool's boxes or masks, or an export of Label Studio."""

from collections.abc import Iterator
from pathlib import Path

from rsel_backend.cli.label_files.csv_table import read_csv
from rsel_backend.cli.label_files.matching import FileIndex, MatchingRules, joined, position_of
from rsel_backend.cli.label_files.studio_export import FOR_OBJECTS, csv_tasks, from_export
from rsel_backend.cli.label_files.table_labels import read_lines
from rsel_backend.cli.text import note, warn_of_spellings
from rsel_backend.copies.related import contents_of
from rsel_backend.errors import InputError
from rsel_backend.formats.folder_classes import read_layout
from rsel_backend.formats.layout import LabelFile
from rsel_backend.formats.path_finder import Name, NoSuchImage
from rsel_backend.kinds.kind import Kind
from rsel_backend.media.folders import find_images
from rsel_backend.media.sources import read_file
from rsel_backend.studio import csv_export, exports
from rsel_backend.text import count, first_few


def read_source(source: Path, images: FileIndex, kind: type[Kind], rules: MatchingRules = MatchingRules()) -> LabelFile:  # noqa: B008
    if source.is_file() and exports.is_export(source):
        return from_export(source, exports.read_export(source), images, kind, rules)
    if (source / "certificate.json").is_file() and (source / "labels.csv").is_file():
        source /= "labels.csv"  # In our own export, only this file says which labels are people's.
    if given := kind.files.read_layout(source, images, of_model=rules.with_prelabels, known=rules.classes):
        for line in given.warnings:
            note(line)
        warn_of_spellings(source, dict.fromkeys(given.classes))
        return given
    if source.is_dir():
        return _from_folders(source, images, kind, rules)
    if source.suffix.lower() in (".json", ".yaml", ".xml"):
        raise InputError(f"{source} is no CSV file, folder of classes or export of Label Studio. {FOR_OBJECTS}")
    table = read_csv(source, kind)
    if csv_export.is_csv_export(table.header):
        return from_export(source, csv_tasks(source, table, rules), images, kind, rules, tells_blindness=False)
    return read_lines(source, table, images, kind, rules)


def folder_labels(location: Path, paths: list[str]) -> dict[int, str]:
    labels, splits, ambiguous = read_layout(paths)
    classes = sorted(set(labels.values()))
    if ambiguous and labels:
        listed = first_few(classes, 8)
        above = f", and {', '.join(splits[:8])} for splits" if splits else ", and not the folders inside them"
        note(f"Took {listed} for the classes{above}. If that is wrong, give one split, or --labels.")
    warn_of_spellings(location, dict.fromkeys(classes))
    return labels


def _from_folders(source: Path, images: FileIndex, kind: type[Kind], rules: MatchingRules) -> LabelFile:
    is_own = images.folder is not None and images.folder.samefile(source)
    paths = list(images.paths) if is_own else find_images(source)
    names = folder_labels(source, paths)
    if len(set(names.values())) < 2:
        raise InputError(
            f"{source} does not have a folder for each of two or more classes: give a CSV file. {FOR_OBJECTS}"
        )
    if loose := [path for at, path in enumerate(paths) if at not in names]:
        note(f"Passed over {count(len(loose), 'image')} in no class's folder of {source}, such as {loose[0]!r}.")
    found = zip(names, names.values(), strict=True) if is_own else _matched(source, paths, names, images, rules)
    answers = ((at, kind.form_type.answer.from_classes([name])) for at, name in found)
    return LabelFile(joined(answers, images, kind.files.join), [], {}, [])


def _matched(
    source: Path, paths: list[str], names: dict[int, str], images: FileIndex, rules: MatchingRules
) -> Iterator[tuple[int, str]]:
    """Match by path if every path exists. Otherwise match by content, since sorting and uploading rename files."""
    own = {path: position for position, path in enumerate(images.paths)}
    if len(own) == len(images.paths) and all(paths[at] in own for at in names):
        yield from ((own[paths[at]], name) for at, name in names.items())
        return
    holders: dict[bytes, list[int]] = {}
    for position, content in images.contents().items():
        holders.setdefault(content, []).append(position)
    fetches = {at: (lambda file=source / paths[at]: read_file(file)) for at in names}
    contents = contents_of(dict.fromkeys(names), fetches, lambda at, reason: note(f"Left out {paths[at]}: {reason}"))
    known = {at: holders[content] for at, content in contents.items() if content in holders}
    yield from ((position, names[at]) for at, positions in known.items() for position in positions)
    rest, taken = [at for at in contents if at not in known], {each for own in known.values() for each in own}
    found, remark = images.finder.match([[Name(paths[at])] for at in rest], any_folder=not known)
    for at, each in zip(rest, found, strict=True):
        if each in taken:
            each = NoSuchImage(f"no image has the content of {paths[at]!r}, and the one of that name is another file.")
        if (matched := position_of(each, paths[at], rules, f"{source}: ")) is not None:
            yield matched, names[at]
    if remark:
        note(remark)
