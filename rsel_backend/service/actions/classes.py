"""Add a class to a project."""

from dataclasses import replace

from rsel_backend.errors import InputError
from rsel_backend.service.actions.serving import kind_of
from rsel_backend.service.actions.visit import Visit
from rsel_backend.studio.config_writing import with_classes


def add_class(visit: Visit, name: str) -> str:
    """Returns its name among the classes. One that is there already, in any letter case, is left as it is."""
    value, kind = " ".join(name.split()), visit.kind
    name = kind.class_called(value)
    if listed := next((each for each in kind.classes if each.casefold() == name.casefold()), None):
        return listed
    config = with_classes(visit.project.label_config, kind.control.name, [value], ours=kind.control.required)
    if name not in kind_of(replace(visit.project, label_config=config), visit.options, visit.store).classes:
        raise InputError(f"{value!r} cannot be a {kind.wording.noun} of this project: choose another name")
    visit.client.patch(f"api/projects/{visit.project.id}/", {"label_config": config})
    return name
