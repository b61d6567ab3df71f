"""Turn a settled image into an example of its class, which annotators see on sheets and in Label Studio's editor."""

import io
from contextlib import closing

from rsel_backend.errors import InputError, RselError
from rsel_backend.kinds.kind import Kind
from rsel_backend.media.close_up import close_up
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.records import Example
from rsel_backend.studio.config_writing import with_pictures
from rsel_backend.studio.tasks import Task

# The pictures are part of the label config, which Label Studio sends with every task, so they are few and small.
MOST_PER_CLASS, MOST_EXAMPLES = 3, 60
SIDE, SOURCE_SIDE = 144, 1_000


def claim_of(example: Example, task: Task | None, kind: Kind) -> str | None:
    """Return what the example shows, or None once its task has lost that image or that class."""
    if task is None or task.label is None or checksum(task.image) != example.image:
        return None
    return kind.claims.instance(kind.claims.subject_of(example.label), task.label, True)


def add_example(context: ProjectContext, tasks: dict[int, Task], task: int, label: str) -> None:
    found, examples = tasks.get(task), context.store.examples(context.project)
    new = Example.of(task, label, found.image if found else "")
    if not (
        found and found.consensus.is_settled and label in context.kind.classes and claim_of(new, found, context.kind)
    ):
        raise InputError(f"task {task} is not settled as {label!r}, so it cannot be an example of that")
    others = [each for each in examples if (each.task, each.label) != (task, label)]
    if sum(each.label == label for each in others) >= MOST_PER_CLASS:
        raise InputError(f"{label!r} has {MOST_PER_CLASS} examples, which is the limit: remove one first")
    if len(others) >= MOST_EXAMPLES:
        raise InputError(f"the project has {MOST_EXAMPLES} examples, which is the limit: remove one first")
    _save(context, tasks, [*others, new], label, new)


def remove_example(context: ProjectContext, tasks: dict[int, Task], task: int, label: str) -> None:
    """A missing example is not an error, so a request can safely be sent twice."""
    examples = context.store.examples(context.project)
    _save(context, tasks, [each for each in examples if (each.task, each.label) != (task, label)], label)


def _save(
    context: ProjectContext, tasks: dict[int, Task], examples: list[Example], label: str, new: Example | None = None
) -> None:
    """Label Studio is written first, so that the store never lists an example which the editor lacks."""
    if listed := context.kind.form.listed.get(label):
        pictures = []
        for each in (each for each in examples if each.label == label):
            try:
                pictures += _pictures(context, each, tasks.get(each.task))
            except RselError:
                # An earlier example whose file is gone must not keep the others from being changed.
                if each is new:
                    raise
        config = with_pictures(context.project.label_config, listed.control.name, listed.stored, pictures)
        if config != context.project.label_config:
            context.client.patch(f"api/projects/{context.project.id}/", {"label_config": config})
    context.store.save_examples(context.project, examples)


def _pictures(context: ProjectContext, example: Example, task: Task | None) -> list[bytes]:
    """Return the example as a JPEG file, or nothing if it no longer holds."""
    if task is None or (claim := claim_of(example, task, context.kind)) is None:
        return []
    with closing(context.settings.fetcher(context.client)) as fetcher:
        pixels = context.kind.learner_type.units.preview(fetcher.fetch(example.task, task.image), SOURCE_SIDE, None)
    if spot := context.kind.claims.spot(claim):
        pixels = close_up(pixels, spot, SIDE, context.kind.claims.outline(claim))
    pixels.thumbnail((SIDE, SIDE))
    pixels.save(file := io.BytesIO(), "JPEG", quality=70)
    return [file.getvalue()]
