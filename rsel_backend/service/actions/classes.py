"""Add classes to a project, and remove those that nothing uses."""

from collections.abc import Iterable
from dataclasses import replace

from rsel_backend.errors import InputError
from rsel_backend.kinds.kind import Kind
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.serving import kind_of
from rsel_backend.studio.config_writing import with_classes, without_class
from rsel_backend.studio.label_config import NONE_OF_THESE
from rsel_backend.studio.tasks import Task


def add_class(context: ProjectContext, name: str, *, dry_run: bool = False) -> str:
    """Add a class and return its name. A class that exists already, in any letter case, is left as it is."""
    value, kind = " ".join(name.split()), context.kind
    name = kind.form.class_called(value)
    if listed := next((each for each in kind.classes if each.casefold() == name.casefold()), None):
        return listed
    _add(context, [value], dry_run=dry_run)
    return name


def add_classes(context: ProjectContext, names: list[str], *, dry_run: bool = False) -> Kind:
    """Add classes, named as they are in labels, and return the project's kind with them."""
    prefix = context.kind.form.class_called("")
    if foreign := [name for name in names if not name.startswith(prefix)]:
        noun = context.kind.presenter.wording.noun
        raise InputError(f"{foreign[0]!r} is no {noun} here, where names start as {prefix!r} does")
    return _add(context, [name.removeprefix(prefix) for name in names], dry_run=dry_run) if names else context.kind


def add_none_choice(context: ProjectContext) -> None:
    """Add the choice "None of these", unless the label config has such a choice."""
    kind = context.kind
    if not any(choice.means_none for choice in kind.form.control.choices):
        config = with_classes(context.project.label_config, kind.form.control.name, [NONE_OF_THESE])
        if NONE_OF_THESE not in _kind_with(context, config).claims.options():
            raise InputError(f"the control {kind.form.control.name!r} cannot take the choice {NONE_OF_THESE!r}")
        _save(context, config)


def unused_classes(context: ProjectContext, tasks: Iterable[Task]) -> list[str]:
    """List the classes that no answer, accepted label, suggestion or sheet's verdict uses.

    Only the top-level choices without children are considered, in the control that classes are added to.
    """
    kind, book = context.kind, context.store.sheet_book(context.project)
    answers = {each for task in tasks for each in (task.accepted, *(vote.answer for vote in task.votes)) if each}
    suggested = {text for text, _ in context.store.requests(context.project).suggestions.values()}
    answers.update(map(kind.form.answer.from_text, suggested))
    used = {name for answer in answers for name in answer.classes}
    # Some verdicts are only in our store, so the tasks' votes do not include them.
    claims = [claim for _, _, claim in book.verdicts() if kind.claims.applied(claim, None) is None]
    claims += [slot.verdict for sheet in book.unwritten() for slot in sheet.slots.values() if slot.verdict]
    for claim in set(claims):
        said = kind.claims.applied(claim, kind.form.answer.from_text(""))
        used.update(said.classes if said else ())
    paths = [choice.path for choice in kind.form.control.choices if kind.form.control.type != "rating"]
    parents = {kind.form.class_called(path[0]) for path in paths if len(path) > 1}
    plain = {kind.form.class_called(path[0]) for path in paths} - parents
    return [name for name in kind.classes if name in plain and name not in used]


def remove_class(context: ProjectContext, name: str) -> None:
    """Remove an unused class. A missing class is not an error, so a request can safely be sent twice."""
    kind = context.kind
    if name not in kind.classes:
        return
    if name not in unused_classes(context, context.tasks.values()):
        raise InputError(f"{name!r} cannot be removed here, because a label has it or it is part of a hierarchy")
    if len(kind.classes) == 1:
        raise InputError(f"{name!r} is the project's only {kind.presenter.wording.noun}: add another first")
    value = name.removeprefix(kind.form.class_called(""))
    config = without_class(context.project.label_config, kind.form.control.name, value)
    _kind_with(context, config)  # This raises an error if the new config could not be served.
    _save(context, config)


def _add(context: ProjectContext, values: list[str], *, dry_run: bool = False) -> Kind:
    kind = context.kind
    config = with_classes(context.project.label_config, kind.form.control.name, values, ours=kind.form.control.required)
    new = _kind_with(context, config)
    if refused := [value for value in values if kind.form.class_called(value) not in new.classes]:
        noun = kind.presenter.wording.noun
        raise InputError(f"{refused[0]!r} cannot be a {noun} of this project: choose another name")
    if not dry_run:
        _save(context, config)
    return new


def _kind_with(context: ProjectContext, config: str) -> Kind:
    return kind_of(replace(context.project, label_config=config), context.options, context.store)


def _save(context: ProjectContext, config: str) -> None:
    context.client.patch(f"api/projects/{context.project.id}/", {"label_config": config})
