"""Decide which kind serves a project, and track the classes that were added after labelling began."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.registry import read_kind
from rsel_backend.service.settings import Options
from rsel_backend.service.state.records import Added, Served, now
from rsel_backend.service.state.store import Store
from rsel_backend.studio.additions import Addition
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.label_config import choice_key, choice_keys
from rsel_backend.studio.project import Project
from rsel_backend.studio.tasks import submitted


def kind_of(project: Project, options: Options, store: Store | None, control: str | None = None) -> Kind:
    return read_kind(**kind_config(project, options, store, control))


def kind_config(project: Project, options: Options, store: Store | None, control: str | None = None) -> dict[str, Any]:
    """Return the arguments of `read_kind`. Releases store them by name."""
    served = store.served(project) if store else None
    return {
        "xml": project.label_config,
        "control": control or options.control,
        "none_class": options.none_class,
        "wanted": options.kind,
        "usual": served.kind if served else None,
        "iou": options.iou,
    }


def keep_kind(store: Store, project: Project, name: str) -> None:
    store.save_served(project, (store.served(project) or Served(kind=name)).model_copy(update={"kind": name}))


def added_classes(client: StudioClient, store: Store, project: Project, kind: Kind, *, save: bool) -> dict[str, Added]:
    """Return the classes that were added to the label config, by name.

    Call this before reading any answer under a config that may have changed.
    """
    earlier, listed = store.served(project) or Served(kind=kind.name), choice_keys(project.label_config)
    keys, added = _keys(kind), {key: each for key, each in earlier.added.items() if key in listed}
    if new := listed.difference(earlier.listed) if earlier.listed else set():
        answers = list(submitted(client, project.id, kind.form)) if kind.aspects else []
        names, newest = {key: name for name, key in keys.items()}, max((at for at, _ in answers), default=None)
        seen_at = now()
        for key in new:
            # The class may have been added while the backend was stopped. Its first use shows that it existed by then.
            uses = [at for at, each in answers if each and key not in earlier.gone and names.get(key) in each.classes]
            until = min(uses) - timedelta(microseconds=1) if uses else newest if kind.aspects else now()
            added[key] = Added(at=seen_at, unasked_until=until)
    gone = sorted({*earlier.gone, *earlier.listed} - listed)
    served = Served(kind=kind.name, listed=sorted(listed), gone=gone, added=added)
    if save and served != earlier:
        store.save_served(project, served)
    return {name: added[key] for name, key in keys.items() if key in added}


def added_at(store: Store, project: Project, kind: Kind) -> dict[str, datetime]:
    """Return when `added_classes` first saw each added class, by name. This works for every kind."""
    added = served.added if (served := store.served(project)) else {}
    keys = _keys(kind) or {
        choice.text or choice.path[-1]: choice_key(kind.form.control.name, choice.path)
        for choice in kind.form.control.offered.values()
        if not choice.means_none
    }
    return {name: added[key].at for name, key in keys.items() if key in added}


def added_since(added: Mapping[str, datetime], moment: datetime) -> list[str]:
    return [name for name, at in added.items() if at > moment]


def additions(added: Mapping[str, Added]) -> dict[str, Addition]:
    return {name: Addition(each.at, each.unasked_until) for name, each in added.items()}


def _keys(kind: Kind) -> dict[str, str]:
    keys = [
        choice_key(control.name, () if control.type == "rating" else choice.path)
        for control in kind.form.controls
        for choice in control.offered.values()
        if not choice.means_none
    ]
    return dict(zip(kind.aspects, keys, strict=True)) if kind.aspects else {}
