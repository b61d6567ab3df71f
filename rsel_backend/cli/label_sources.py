"""Labels as people have them: class folders, a CSV, another tool's boxes, or an export of Label Studio."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rsel_backend.cli.labels_file import read_lines
from rsel_backend.cli.text import note, warn_of_spellings
from rsel_backend.copies.kin import contents_of
from rsel_backend.errors import InputError
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.layout import Album, Given
from rsel_backend.kinds.offline import Offline
from rsel_backend.kinds.registry import read_kind
from rsel_backend.media.embedding import read_file
from rsel_backend.media.folders import find_images
from rsel_backend.media.layouts import read_layout
from rsel_backend.media.path_finder import Name, NoSuchImage
from rsel_backend.service.actions.served_files import shown_address
from rsel_backend.studio import exports
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.label_config import NONE_OF_THESE
from rsel_backend.text import count


class Images(Album, Protocol):
    folder: Path | None  # that the paths are within, if they are files of this machine

    def contents(self) -> dict[int, bytes]: ...


class Terms(NamedTuple):
    strays: list[str] | None = None  # gets the paths that name none of the images. With none, they are an error.
    guesses_too: bool = False  # pre-labels count as labels
    project: Kind | None = None  # whose own exports may use several controls


def read_source(source: Path, images: Images, kind: Offline, terms: Terms = Terms()) -> Given:  # noqa: B008
    if source.is_file() and exports.is_export(source):
        return _from_export(source, images, kind, terms)
    if (source / "certificate.json").is_file() and (source / "labels.csv").is_file():
        source /= "labels.csv"  # our own class folders, where only that says which labels are people's
    if kind.drawn and source.suffix.lower() != ".csv":
        given = kind.drawn.read(source, images, of_model=terms.guesses_too)
        for line in given.notes:
            note(line)
        warn_of_spellings(source, dict.fromkeys(given.classes))
        return given
    if source.is_dir():
        return _from_folders(source, images, kind, terms)
    if source.suffix.lower() in (".json", ".yaml", ".xml"):
        raise InputError(
            f"{source} is no CSV file, folder of classes or export of Label Studio. For boxes, give --kind boxes."
        )
    people, accepted = read_lines(source, images.finder, kind, terms.strays, guesses_too=terms.guesses_too)
    return Given(people, [], accepted, [])


def folder_labels(location: Path, paths: list[str]) -> dict[int, str]:
    labels, splits, ambiguous = read_layout(paths)
    if ambiguous and labels:
        classes = sorted(set(labels.values()))
        listed = ", ".join(classes[:8]) + f" and {len(classes) - 8:,} more" * (len(classes) > 8)
        above = f", and {', '.join(splits[:8])} for splits" if splits else ", and not the folders inside them"
        note(f"Took {listed} for the classes{above}. If that is wrong, give one split, or --labels.")
    warn_of_spellings(location, dict.fromkeys(sorted(set(labels.values()))))
    return labels


def _from_folders(source: Path, images: Images, kind: Offline, terms: Terms) -> Given:
    is_own = images.folder is not None and images.folder.samefile(source)
    paths = list(images.paths) if is_own else find_images(source)
    names = folder_labels(source, paths)
    if len(set(names.values())) < 2:
        raise InputError(
            f"{source} does not have a folder for each of two or more classes: give a CSV file. "
            "For boxes, give --kind boxes."
        )
    found = zip(names, names.values(), strict=True) if is_own else _matched(source, paths, names, images, terms)
    return Given(_joined(((at, kind.label_of(name)) for at, name in found), images, kind), [], {}, [])


def _matched(
    source: Path, paths: list[str], names: dict[int, str], images: Images, terms: Terms
) -> Iterator[tuple[int, str]]:
    """By path where all are the same. Otherwise by content, since sorting and uploading both rename files."""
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
    found, said = images.finder.match([[Name(paths[at])] for at in rest], any_folder=not known)
    for at, each in zip(rest, found, strict=True):
        if each in taken:
            each = NoSuchImage(f"no image has the content of {paths[at]!r}, and the one of that name is another file.")
        yield from ((position, names[at]) for position in _position(each, paths[at], terms, f"{source}: "))
    if said:
        note(said)


def _from_export(file: Path, images: Images, kind: Offline, terms: Terms) -> Given:
    tasks = exports.read_export(file)
    controls = exports.controls_in(tasks, exports.DRAWN if kind.drawn else exports.CHOSEN)
    form, control, classes = _form(file, controls, kind, terms.project)
    people, accepted, left_out = [], {}, Counter[str]()
    names = [_names_in(task["data"]) for task in tasks]
    matches = images.finder.match(names, any_folder=True)
    for number, (task, own, found) in enumerate(zip(tasks, names, matches.found, strict=True), 1):
        try:
            said = exports.said_in(task, form, control)
        except (ValueError, TypeError) as error:  # from a time that is none
            raise InputError(f"{file}, task {number}: {error}. Export it again.") from None
        answer = said.accepted or (said.answer if said.no_label in (None, NoLabel.UNLISTED) else None)
        if answer is None:
            left_out.update(
                [form.wording.blank if said.no_label is NoLabel.EMPTY else said.no_label] if said.no_label else []
            )
            continue
        for position in _position(found, own[0].path, terms, f"{file}, task {number}: "):
            if said.accepted:
                accepted[position] = form.to_text(answer), None
            else:
                people.append((position, form.to_text(answer)))
    if matches.note:
        note(matches.note)
    for reason, n in left_out.items():
        note(f"Passed over {count(n, 'task')} {reason}.")
    return Given(_joined(iter(people), images, kind), classes, dict(accepted), [])


def _form(
    file: Path, controls: dict[str, list[str]], kind: Offline, project: Kind | None
) -> tuple[Kind, str | None, list[str]]:
    """What reads the export, the control of it to read unless it is the project's own, and the classes."""
    if project and controls.keys() & {each.name for each in project.controls}:
        return project, None, []
    if len(controls) != 1:
        hint = "For choices, leave out --kind boxes." if kind.drawn else "For boxes, give --kind boxes."
        found = (
            f"the controls {', '.join(controls)}, and only one can be read: import it into a project that has those."
        )
        raise InputError(f"{file} has {found if controls else f'no annotations of {kind.name}. {hint}'}")
    [(control, names)] = controls.items()
    classes = [name for name in names if name != NONE_OF_THESE]
    return read_kind(kind.config(classes), wanted=kind.name), control, classes


def _names_in(data: dict[str, Any]) -> list[Name]:
    """Whatever may name its image."""
    texts = [
        each for key in sorted(data, key=lambda key: key not in ("path", "image")) if isinstance(each := data[key], str)
    ]
    return [Name(shown_address(each)) for each in texts if "." in each and len(each) < 4_000] or [Name("")]


def _position(found: int | InputError, path: str, terms: Terms, where: str) -> list[int]:
    """It is empty for an image that is not ours, where the terms allow that."""
    if isinstance(found, NoSuchImage) and terms.strays is not None:
        terms.strays.append(path)
        return []
    if isinstance(found, InputError):
        raise InputError(f"{where}{found}")
    return [found]


def _joined(found: Iterator[tuple[int, str]], images: Images, kind: Offline) -> dict[int, str]:
    labels: dict[int, str | None] = {}
    for position, label in found:
        earlier = labels.get(position, label)
        labels[position] = earlier and kind.join(earlier, label)
    if split := [position for position, label in labels.items() if not label]:
        note(f"Passed over {count(len(split), 'image')} with labels that disagree, such as {images.paths[split[0]]!r}.")
    return {position: label for position, label in labels.items() if label}
