"""Read labels from an export of Label Studio, as JSON or as CSV."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rsel_backend.cli.label_files.matching import FileIndex, MatchingRules, joined, position_of
from rsel_backend.cli.label_files.merging import from_votes
from rsel_backend.cli.text import note
from rsel_backend.errors import InputError
from rsel_backend.formats.file_names import is_url, parts_of, path_in, split_suffix
from rsel_backend.formats.layout import LabelFile
from rsel_backend.formats.objects.placing import OUTLINE_ADVICE
from rsel_backend.formats.path_finder import Name
from rsel_backend.formats.tables.table import Table
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.masks import MaskedObjects
from rsel_backend.labels.votes import Vote, VoteOrigin
from rsel_backend.service.actions.served_files import shown_address
from rsel_backend.studio import csv_export, exports
from rsel_backend.studio.form import Form, NoLabel
from rsel_backend.studio.label_config import NONE_OF_THESE, Control
from rsel_backend.studio.tasks import Task
from rsel_backend.text import count

FOR_OBJECTS = "For boxes, give --kind boxes, and for masks --kind masks."
_LONGEST_NAME = 4_000


def csv_tasks(file: Path, table: Table, rules: MatchingRules) -> exports.Exported:
    """Turn the rows of Label Studio's CSV export into tasks like those of its JSON export."""
    try:
        tasks = csv_export.tasks_in(table.header, table.rows, [each.name for each in _controls(rules)])
    except InputError as error:
        raise InputError(f"{file} {error}") from None
    for line in table.warnings:
        note(f"{file}: {line}")
    if not rules.with_prelabels and (n_bulk := csv_export.drop_bulk_annotations(tasks)):
        note(
            f"Passed over {count(n_bulk, 'annotation')} with no lead time, which nobody made in the editor. "
            "Export as JSON, which tells imported labels from a model's."
        )
    return tasks


def _controls(rules: MatchingRules) -> Sequence[Control]:
    return rules.project.form.controls if rules.project else ()


def from_export(
    file: Path,
    tasks: exports.Exported,
    images: FileIndex,
    kind: type[Kind],
    rules: MatchingRules,
    *,
    tells_blindness: bool = True,
) -> LabelFile:
    """`tells_blindness` is whether the file records that a person started from a pre-label. A CSV does not."""
    types: tuple[str, ...] = exports.DRAWN if kind.files.layouts else exports.CHOSEN
    other_shape = exports.other_shape
    if issubclass(kind.form_type.answer, MaskedObjects):
        types, other_shape = exports.OUTLINED, exports.unread_shape
        if exports.has_only_boxes(tasks):
            raise InputError(f"{file} has only boxes, and no masks. {OUTLINE_ADVICE}")
    form, control, classes = _form(file, exports.controls_in(tasks, types), kind, rules.project)
    read = [control] if control is not None else [each.name for each in form.controls]
    answers: list[tuple[int, list[Name], Task]] = []
    left_out = Counter[str]()
    for number, task in enumerate(tasks, 1):
        try:
            said = exports.read_task(task, form, control)
        except (ValueError, TypeError) as error:  # A timestamp could not be parsed.
            raise InputError(f"{file}, task {number}: {error}. Export it again.") from None
        is_blank = said.no_label is NoLabel.EMPTY
        is_answered = said.accepted or (said.votes and said.no_label in (None, NoLabel.UNLISTED, NoLabel.TIED))
        if (is_answered or is_blank) and kind.files.layouts and (shape := other_shape(task, read)):
            left_out[f"with objects that are drawn as {shape}, and not as {kind.name}"] += 1
        elif not is_answered:
            left_out[kind.presenter.wording.blank if is_blank else said.no_label or "with no annotation"] += 1
        else:
            try:
                texts = _image_names(task, [each.data_key for each in _controls(rules)])
            except InputError as error:
                raise InputError(f"{file}, task {number}: {error}") from None
            names = [Name(shown_address(each)) for each in texts or [""]]
            answers.append((number, names, said))
    matches = images.finder.match([names for _, names, _ in answers], any_folder=True)
    votes: dict[int, list[Vote]] = {}
    accepted: list[tuple[int, Answer]] = []
    for (number, names, said), found in zip(answers, matches.found, strict=True):
        if (position := position_of(found, names[0].path, rules, f"{file}, task {number}: ")) is None:
            continue
        if said.accepted:
            accepted.append((position, said.accepted))
        else:
            own = (
                vote if tells_blindness else replace(vote, origin=VoteOrigin.PYTHON) for vote in said.consensus.votes
            )
            votes.setdefault(position, []).extend(own)
    if matches.warning:
        note(matches.warning)
    for reason, n in left_out.items():
        note(f"Passed over {count(n, 'task')} {reason}.")
    # Each task's answer is a whole one, so the tags of two tasks about one image do not add up.
    others = joined(accepted, images, lambda one, other: one if one == other else None)
    return from_votes(votes, form.merge, images.paths)._replace(
        classes=classes, accepted={position: (others[position], None) for position in others.keys() - votes}
    )


def _form(
    file: Path, controls: dict[str, list[str]], kind: type[Kind], project: Kind | None
) -> tuple[Form, str | None, list[str]]:
    """Return the form that reads the export, the control to read if it is not the project's, and the classes."""
    if project and controls.keys() & {each.name for each in project.form.controls}:
        return project.form, None, []
    if len(controls) != 1:
        hint = f"For choices, leave out --kind {kind.name}." if kind.files.layouts else FOR_OBJECTS
        if not controls:
            raise InputError(f"{file} has no annotations of {kind.name}. {hint}")
        remedy = "import it into a project that has those."
        raise InputError(f"{file} has the controls {', '.join(controls)}, and only one can be read: {remedy}")
    [(control, names)] = controls.items()
    classes = [name for name in names if name != NONE_OF_THESE]
    return read_kind(kind.form_type.new_config(classes), wanted=kind.name).form, control, classes


def _image_names(task: dict[str, Any], keys: Collection[str]) -> list[str]:
    """Find the values in a task's data that name its image. `keys` are the fields that the project's config shows."""
    texts = {
        key: each
        for key, each in task["data"].items()
        if isinstance(each, str) and len(each) < _LONGEST_NAME and not each.startswith("data:")
    }
    endings = {key: split_suffix(parts_of(path_in(each))[-1]) for key, each in texts.items()}
    files = {key: texts[key] for key, (_, suffix) in endings.items() if suffix}
    # The tag that the results are about usually has the name of its field.
    for wanted in exports.drawn_on(task), keys, ["image"], ["path"]:
        if own := [each for key, each in files.items() if key in wanted]:
            return [*own, files["path"]] if "path" in files else own
    if len({endings[key][0] for key in files}) > 1:
        raise InputError(
            f"the fields {' and '.join(map(repr, files))} name different images. Call the labelled one image."
        )
    return [*files.values()] or [each for each in texts.values() if "." in each or is_url(each)]
