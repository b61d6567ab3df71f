"""Labels as people have them: class folders, a CSV, another tool's boxes, or an export of Label Studio."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Protocol

from rsel_backend.cli.labels_file import NoSuchImage, PathFinder, read_lines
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
from rsel_backend.service.actions.served_files import long_path
from rsel_backend.studio import exports
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.label_config import NONE_OF_THESE
from rsel_backend.text import count


class Images(Album, Protocol):
    finder: PathFinder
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
    n_called = Counter(PurePosixPath(paths[at]).name.casefold() for at in names)
    for at, content in contents.items():
        is_unique = n_called[(called := PurePosixPath(paths[at]).name).casefold()] == 1
        for position in holders.get(content) or _find([paths[at], *[called] * is_unique], images, terms):
            yield position, names[at]


def _from_export(file: Path, images: Images, kind: Offline, terms: Terms) -> Given:
    tasks = exports.read_export(file)
    controls = exports.controls_in(tasks, exports.DRAWN if kind.drawn else exports.CHOSEN)
    form, control, classes = _form(file, controls, kind, terms.project)
    people, accepted, left_out = [], {}, Counter[str]()
    for number, task in enumerate(tasks, 1):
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
        for position in _find(_paths_in(task["data"]), images, terms, f"{file}, task {number}: "):
            if said.accepted:
                accepted[position] = form.to_text(answer), None
            else:
                people.append((position, form.to_text(answer)))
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


def _paths_in(data: dict[str, Any]) -> list[str]:
    """Whatever may name its image: each whole, and then by its file's name."""
    texts = [
        each for key in sorted(data, key=lambda key: key not in ("path", "image")) if isinstance(each := data[key], str)
    ]
    paths = [path for each in texts if "." in each[:2_000] and (path := long_path(each)) and len(path) < 2_000]
    return [*paths, *(PurePosixPath(path).name for path in paths)]


def _find(paths: list[str], images: Images, terms: Terms, where: str = "") -> list[int]:
    """By the first that names any."""
    for path in paths:
        try:
            with suppress(NoSuchImage):
                return [images.find(path)]
        except InputError as error:
            raise InputError(f"{where}{error}") from None
    if terms.strays is None:
        raise InputError(
            f"{where}no image has the path {next(iter(paths), '')!r}. Paths look like {images.paths[0]!r}."
        )
    terms.strays.append(next(iter(paths), ""))
    return []


def _joined(found: Iterator[tuple[int, str]], images: Images, kind: Offline) -> dict[int, str]:
    labels: dict[int, str | None] = {}
    for position, label in found:
        earlier = labels.get(position, label)
        labels[position] = earlier and kind.join(earlier, label)
    if split := [position for position, label in labels.items() if not label]:
        note(f"Passed over {count(len(split), 'image')} with labels that disagree, such as {images.paths[split[0]]!r}.")
    return {position: label for position, label in labels.items() if label}
