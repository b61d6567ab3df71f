"""Which kind serves a label config."""

from rsel_backend.errors import InputError
from rsel_backend.kinds.classes import Classes, Clips
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.timeline import Timelines
from rsel_backend.studio.label_config import Tags, find_control

KINDS: tuple[type[Kind], ...] = (Classes, Clips, Timelines)


def read_kind(xml: str, control: str | None = None, none_class: str | None = None) -> Kind:
    """That of the named control, or else of the only one that we can serve. `none_class` is its "none of these"."""
    return find_control(xml, control, none_class, _serve)


def _serve(tags: Tags) -> Kind:
    """The first kind that takes the control serves it."""
    if not (fitting := [kind for kind in KINDS if tags.type in map(str.lower, kind.tags)]):
        served = dict.fromkeys(f"<{tag}>" for kind in KINDS for tag in kind.tags)
        raise InputError(f"is not supported: use {' or '.join(served)}")
    media = dict.fromkeys(f"<{kind.units.medium.title()}>" for kind in fitting)
    refusal = InputError(f"labels {tags.about}: point its toName at a tag {' or '.join(media)}")
    for kind in fitting:
        if kind.units.medium == tags.medium:
            try:
                return kind.serving(tags)
            except InputError as error:
                refusal = error
    raise refusal
