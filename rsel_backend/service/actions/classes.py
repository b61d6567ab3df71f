"""Add a class to a project."""

from rsel_backend.errors import InputError
from rsel_backend.kinds.registry import read_kind
from rsel_backend.service.actions.visit import Visit
from rsel_backend.studio.config_writing import with_classes


def add_class(visit: Visit, name: str) -> str:
    """Returns its name in the config. One that is there already, in any letter case, is left as it is."""
    name, kind = " ".join(name.split()), visit.kind
    if listed := next((each for each in kind.classes if each.casefold() == name.casefold()), None):
        return listed
    config = with_classes(visit.project.label_config, kind.control.name, [name], ours=kind.control.required)
    if name not in read_kind(config, kind.control.name).classes:
        raise InputError(f"{name!r} cannot be a class of this project: choose another name")
    visit.client.patch(f"api/projects/{visit.project.id}/", {"label_config": config})
    return name
