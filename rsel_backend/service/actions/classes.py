"""Add classes to a project."""

from dataclasses import replace

from rsel_backend.errors import InputError
from rsel_backend.kinds.kind import Kind
from rsel_backend.service.actions.serving import kind_of
from rsel_backend.service.actions.visit import Visit
from rsel_backend.studio.config_writing import with_classes


def add_class(visit: Visit, name: str) -> str:
    """Returns its name among the classes. One that is there already, in any letter case, is left as it is."""
    value, kind = " ".join(name.split()), visit.kind
    name = kind.class_called(value)
    if listed := next((each for each in kind.classes if each.casefold() == name.casefold()), None):
        return listed
    _add(visit, [value])
    return name


def add_classes(visit: Visit, names: list[str], *, dry_run: bool = False) -> Kind:
    """By the names that labels have for them. Returns the kind as it then is."""
    prefix = visit.kind.class_called("")
    if strange := [name for name in names if not name.startswith(prefix)]:
        raise InputError(f"{strange[0]!r} is no {visit.kind.wording.noun} here, where names start as {prefix!r} does")
    return _add(visit, [name.removeprefix(prefix) for name in names], dry_run=dry_run) if names else visit.kind


def _add(visit: Visit, values: list[str], *, dry_run: bool = False) -> Kind:
    kind = visit.kind
    config = with_classes(visit.project.label_config, kind.control.name, values, ours=kind.control.required)
    new = kind_of(replace(visit.project, label_config=config), visit.options, visit.store)
    if refused := [value for value in values if kind.class_called(value) not in new.classes]:
        raise InputError(f"{refused[0]!r} cannot be a {kind.wording.noun} of this project: choose another name")
    if not dry_run:
        visit.client.patch(f"api/projects/{visit.project.id}/", {"label_config": config})
    return new
