"""The list of kinds, and which of them serves a label config."""

from collections.abc import Sequence
from contextlib import suppress

from rsel_backend.errors import InputError
from rsel_backend.hints import option_remedy
from rsel_backend.kinds.classes import Classes, Clips
from rsel_backend.kinds.kind import Kind, Use
from rsel_backend.kinds.objects.kind import Boxes
from rsel_backend.kinds.tags.form import TagForm
from rsel_backend.kinds.tags.kind import Tags
from rsel_backend.kinds.timeline import Timelines
from rsel_backend.studio.label_config import Markup, find_controls

KINDS: list[type[Kind]] = [Classes, Clips, Timelines, Tags, Boxes]
"""Where two kinds can serve one control, the earlier one does, unless a project asks for the other."""

_DRAWN = {
    ("rectangle",): "its boxes take their classes from a <Labels> tag",
    ("polygon", "polygonlabels", "brush", "brushlabels", "bitmask", "bitmasklabels"): "it draws outlines or masks",
    ("keypoint", "keypointlabels", "ellipse", "ellipselabels", "vector", "vectorlabels"): "it draws points or shapes",
    ("videorectangle",): "it follows boxes through a video",
    ("labels",): "it names regions or spans",
    ("textarea", "ocrlabels"): "it takes free text",
}
_REASONS = {tag: reason for tags, reason in _DRAWN.items() for tag in tags}


def read_kind(
    xml: str,
    control: str | None = None,
    none_class: str | None = None,
    wanted: str | None = None,
    usual: str | None = None,
    iou: float | None = None,
) -> Kind:
    """That of the named controls, or else of all that we can serve. `none_class` is their "none of these".

    `wanted` names the kind. `usual` is the one that has served so far, which stays where the config leaves a choice:
    under another, a project's labels and audits would mean something else. `iou` is what a box must reach.
    """
    if wanted not in (None, *(names := [kind.name for kind in KINDS])):
        raise InputError(f"there is no kind {wanted!r}: choose from {', '.join(names)}")
    served, refusals = _serve_each(markups := find_controls(xml, control, none_class), wanted)
    drawn = {markup: kinds[0] for markup, kinds in served.items() if isinstance(kinds[0], Boxes)}
    faulty = [refusal for markup, refusal in refusals.items() if markup.type in ("choices", "taxonomy")]
    if faulty and drawn.keys() == served.keys() and drawn and usual not in (None, Boxes.name) and wanted is None:
        remedy = option_remedy(f"give `rsel connect` --kind {Boxes.name}", f'set "kind" to "{Boxes.name}"')
        raise InputError(f"{faulty[0]}. To serve the boxes instead, {remedy}")
    if len(drawn) == 1 and (len(served) == 1 or usual == Boxes.name):
        [boxes] = drawn.values()
        return boxes.of(boxes.form, {"iou": iou})
    # Where a config has both, the choices are served and the boxes are left to people, unless boxes are asked for.
    served = {markup: kinds for markup, kinds in served.items() if markup not in drawn} or served
    alone = [kinds[0] for kinds in served.values() if not isinstance(kinds[0], Tags)]
    if len(alone) == 1 and alone[0].name == usual and (control is None or len(markups) == 1):
        return alone[0]
    parts = [kind for kinds in served.values() for kind in kinds if isinstance(kind, Tags)]
    if len(parts) == len(served) and (joined := TagForm.joined([kind.form for kind in parts])):
        if [joined.control] != [kind.form.control for kind in alone] or len(joined.controls) > 1:
            return Tags.of(joined)
        if (most := joined.control.most) != 1 and (most or usual == Tags.name):
            return Tags.of(joined)
    if not served:
        tags = dict.fromkeys(
            f"<{tag}>"
            for kind in KINDS
            if wanted in (None, kind.name)
            for tag in kind.form_type.control_tags
            if tag != "Labels"
        )
        remedy = f". Add a {' or '.join(tags)}" * all(f"<{each.type}>" not in map(str.lower, tags) for each in markups)
        raise InputError(f"cannot serve this label config: {'; '.join(refusals.values())}{remedy}")
    if len(alone) == 1 and len(served) - len(parts) < 2 and (control is None or len(markups) == 1):
        return alone[0]
    listed = " and ".join(markup.description for markup in served)
    raise InputError(
        f"the label config has {listed}, which cannot be served as they are: they must be about one image, and not "
        "be shown by a control that is left out. "
        + option_remedy("Name some with `rsel connect --control NAME,NAME`", 'Name some as "control"')
    )


def kind_named(name: str = Classes.name) -> type[Kind]:
    """One of the kinds that work on a folder of images."""
    usable = {kind.name: kind for kind in KINDS if Use.MODEL not in kind.refusals}
    if name.lower() not in usable:
        raise InputError(f"--kind must be one of {', '.join(usable)}, not {name!r}")
    return usable[name.lower()]


def roomier(kind: Kind) -> str | None:
    """The name of a kind that takes several ticks of the same control, if this one does not, and the control does."""
    return Tags.name if kind.name == Classes.name and kind.form.control.most != 1 else None


def left_alone(xml: str, kind: Kind) -> list[str]:
    """A clause for each control that `kind` does not serve, which says why."""
    own = {control.name for control in kind.form.controls}
    served, refusals = _serve_each([each for each in find_controls(xml, None, None) if each.name not in own], None)
    remedy = "To add it, give `rsel connect` --kind tags, or --control with all the names"
    instead = f"To serve it instead, give `rsel connect` --kind {Boxes.name}"
    return [
        *refusals.values(),
        *(
            f"{each.description} is not among the controls in use. {instead if isinstance(kinds[0], Boxes) else remedy}"
            for each, kinds in served.items()
        ),
    ]


def _serve_each(markups: Sequence[Markup], wanted: str | None) -> tuple[dict[Markup, list[Kind]], dict[Markup, str]]:
    served, refusals = {}, {}
    for markup in markups:
        try:
            served[markup] = _serve(markup, [kind for kind in KINDS if wanted in (None, kind.name)])
        except InputError as error:
            refusals[markup] = f"{markup.description} {error}"
    return served, refusals


def _serve(markup: Markup, kinds: Sequence[type[Kind]]) -> list[Kind]:
    """Each kind that takes the control on its own."""
    fitting = [kind for kind in kinds if markup.type in map(str.lower, kind.form_type.control_tags)]
    if not fitting or (markup.type == "labels" and markup.medium != "image"):
        raise InputError("is not supported" + (f", since {_REASONS[markup.type]}" if markup.type in _REASONS else ""))
    media = dict.fromkeys(f"<{kind.learner_type.units.medium.title()}>" for kind in fitting)
    if not (fitting := [kind for kind in fitting if kind.learner_type.units.medium == markup.medium]):
        raise InputError(f"labels {markup.about}: point its toName at a tag {' or '.join(media)}")
    served = []
    for kind in fitting[:-1]:
        with suppress(InputError):
            served.append(kind.of(kind.form_type.serving(markup)))
    try:
        return [*served, fitting[-1].of(fitting[-1].form_type.serving(markup))]
    except InputError:
        if not served:
            raise
        return served
