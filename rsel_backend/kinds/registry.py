"""The list of kinds, and which of them serves a label config."""

from collections.abc import Sequence
from contextlib import suppress

from rsel_backend.errors import InputError
from rsel_backend.hints import option_remedy
from rsel_backend.kinds.classes import Classes, Clips
from rsel_backend.kinds.kind import Kind, Use
from rsel_backend.kinds.objects.kind import Boxes, Masks
from rsel_backend.kinds.tags.form import TagForm
from rsel_backend.kinds.tags.kind import Tags
from rsel_backend.kinds.timeline import Timelines
from rsel_backend.studio.label_config import MASK_TOOLS, Markup, find_controls

KINDS: list[type[Kind]] = [Classes, Clips, Timelines, Tags, Boxes, Masks]
"""Where two kinds can serve one control, the earlier one does, unless a project asks for the other."""

_DRAWN = {
    ("rectangle",): "its boxes take their classes from a <Labels> tag",
    ("polygon", "brush", "bitmask"): "it draws masks, which need a <Labels> tag and --kind masks",
    ("polygonlabels", "brushlabels", "bitmasklabels"): "it draws outlines or masks",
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
    """Choose the kind for a label config, or raise an `InputError` that says why none can serve it.

    Args:
        xml: The label config.
        control: The names of the controls to serve, with commas between. By default, all that can be served.
        none_class: A further choice that means "none of these".
        wanted: The name of the kind that the user asks for.
        usual: The name of the kind that has served the project so far. It stays where the config leaves a choice,
            since the project's labels and audits would mean something else under another kind.
        iou: The overlap from which two boxes or masks agree.
    """
    if wanted not in (None, *(names := [kind.name for kind in KINDS])):
        raise InputError(f"there is no kind {wanted!r}: choose from {', '.join(names)}")
    markups = find_controls(xml, control, none_class)
    served, refusals = _serve_each(markups, wanted)
    if not served:
        raise InputError(f"cannot serve this label config: {'; '.join(refusals.values())}{_remedy(markups, wanted)}")
    drawn = [markup for markup, kinds in served.items() if _is_drawn(kinds[0])]
    prompts = {each.name for each in find_controls(xml, None, None) if each.is_prompt_tool} if drawn else set()
    shapes = _of_shapes([kind for markup in drawn for kind in served[markup]], prompts, usual)
    faulty = [refusal for markup, refusal in refusals.items() if markup.type in ("choices", "taxonomy")]
    # A mistake in a project's choices must not silently turn it into a project of boxes or masks.
    if faulty and len(drawn) == len(served) and usual not in (None, Boxes.name, Masks.name) and wanted is None:
        name = shapes[0].name
        remedy = option_remedy(f"give `rsel connect` --kind {name}", f'set "kind" to "{name}"')
        raise InputError(f"{faulty[0]}. To serve the {name} instead, {remedy}")
    if len(shapes) == 1 and (len(served) == len(drawn) or usual == shapes[0].name):
        return shapes[0].of(shapes[0].form, {"iou": iou})
    # Where a config has both, the choices are served and the shapes are left to people, unless those are asked for.
    served = {markup: kinds for markup, kinds in served.items() if markup not in drawn} or served
    if kind := _of_choices(list(served.values()), usual, may_leave_out=control is None or len(markups) == 1):
        return kind
    listed = " and ".join(markup.description for markup in served)
    raise InputError(
        f"the label config has {listed}, which cannot be served as they are: they must be about one image, and not "
        "be shown by a control that is left out. "
        + option_remedy("Name some with `rsel connect --control NAME,NAME`", 'Name some as "control"')
    )


def _is_drawn(kind: Kind) -> bool:
    return kind.form.answer.is_drawn


def _of_shapes(kinds: list[Kind], prompts: set[str], usual: str | None) -> list[Kind]:
    """Keep the project's usual kind, or else boxes unless they are only prompts, or else masks."""
    boxes = [kind for kind in kinds if kind.name == Boxes.name and kind.form.controls[-1].name not in prompts]
    masks = [kind for kind in kinds if kind.name == Masks.name]
    return [kind for kind in kinds if kind.name == usual] or boxes or masks or kinds


def _of_choices(served: list[list[Kind]], usual: str | None, *, may_leave_out: bool) -> Kind | None:
    """Choose between one control's own kind and tags for all the controls. `served` has the kinds that fit each."""
    chosen = [next((kind for kind in kinds if kind.name == usual != Tags.name), kinds[0]) for kinds in served]
    singles = [kind for kind in chosen if not isinstance(kind, Tags)]
    single = singles[0] if len(singles) == 1 and may_leave_out else None
    if single and single.name == usual:
        return single
    forms = [kind.form for kinds in served for kind in kinds if isinstance(kind, Tags)]
    if len(forms) == len(served) and (joined := TagForm.joined(forms)):
        most = joined.control.most
        has_others = list(joined.controls) != [kind.form.control for kind in singles]
        # A taxonomy with no stated limit is one of classes until the project has become one of tags.
        if has_others or len(joined.controls) > 1 or (most != 1 and (most or usual == Tags.name)):
            return Tags.of(joined)
    return single if len(served) - len(forms) < 2 else None


def _remedy(markups: Sequence[Markup], wanted: str | None) -> str:
    """Suggest the tags that can be served, unless the config has one of them already."""
    kinds = [kind for kind in KINDS if wanted in (None, kind.name)]
    tags = dict.fromkeys(f"<{tag}>" for kind in kinds for tag in kind.form_type.control_tags if tag != "Labels")
    has_one = any(f"<{each.type}>" in map(str.lower, tags) for each in markups)
    return "" if has_one else f". Add a {' or '.join(tags)}"


def kind_named(name: str = Classes.name) -> type[Kind]:
    """One of the kinds that work on a folder of images."""
    usable = {kind.name: kind for kind in KINDS if Use.MODEL not in kind.refusals}
    if name.lower() not in usable:
        raise InputError(f"the kind must be one of {', '.join(usable)}, not {name!r}")
    return usable[name.lower()]


def roomier(kind: Kind) -> str | None:
    """The name of the kind to change to if people tick several choices, or None if the control allows only one."""
    return Tags.name if kind.name == Classes.name and kind.form.control.most != 1 else None


def left_alone(xml: str, kind: Kind) -> list[str]:
    """For each control that `kind` does not serve, a clause that says why."""
    own = {control.name for control in kind.form.controls}.union(kind.form.prompt_tools)
    served, refusals = _serve_each([each for each in find_controls(xml, None, None) if each.name not in own], None)
    remedy = "To add it, give `rsel connect` --kind tags, or --control with all the names"
    instead = "To serve it instead, give `rsel connect` --kind "
    return [
        *refusals.values(),
        *(
            f"{each.description} is not among the controls in use. "
            + (instead + kinds[0].name if _is_drawn(kinds[0]) else remedy)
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
    """Return each kind that can serve this control alone. If none can, raise the error of the last that was tried."""
    fitting = [kind for kind in kinds if markup.type in map(str.lower, kind.form_type.control_tags)]
    if markup.type == "labels" and Boxes in fitting and not any(each.type in MASK_TOOLS for each in markup.neighbours):
        fitting = [kind for kind in fitting if kind is not Masks]  # Any error should then be about boxes.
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
