"""Train a model on a project's labels."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from rsel_backend.jobs.worker import Executor
from rsel_backend.kinds import training
from rsel_backend.kinds.kind import Kind, Use
from rsel_backend.model.description import Description
from rsel_backend.model.gathering import SourceImage, gather
from rsel_backend.model.training_set import TrainingLabel, TrainingSet
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.data_set import data_set
from rsel_backend.service.actions.sampling import are_ours, sampled_tasks
from rsel_backend.service.settings import Settings
from rsel_backend.service.state.snapshot import Entry


def train_project(
    context: ProjectContext, recipe: training.Recipe, executor: Executor, output: Path, note: Callable[[str], None]
) -> Description:
    context.check_use(Use.MODEL)
    kind, entries = context.kind, data_set(context, prelabels=False).entries
    labels, sampled = training_labels(kind, entries), sampled_tasks(context)
    # Images that fit no class are left out, because training would pre-label them with one.
    tasks = [
        task for task, each in context.tasks.items() if task in labels or not (each.answer or task in context.outside)
    ]
    with context.images() as (paths, fetches, known):
        images = [
            SourceImage(
                paths[task] or f"task {task}",
                fetches[task],
                labels.get(task),
                known[task],
                task in sampled,
                reserved=task in context.ledger.test_tasks and task in labels,
            )
            for task in tasks
            if task in paths
        ]
        data = training_set_of(kind, images, entries, context.settings, note)
        data = data._replace(source=context.project.title, scope=f"{context.project.key} model")
        return training.train(type(kind), data, recipe, context.settings, executor, output, note)


def training_labels(kind: Kind, entries: Iterable[Entry]) -> dict[int, TrainingLabel]:
    """Return each task's label, unless the config lists none of its classes."""
    return {
        each.task: TrainingLabel.accepted(each.answer, each.confidence)
        if each.origin == "accepted"
        else TrainingLabel(each.answer, each.origin, is_settled=each.is_settled, is_withheld=each.is_withheld)
        for each in entries
        if not kind.form.no_label(each.answer)
    }


def training_set_of(
    kind: Kind, images: Sequence[SourceImage], entries: Iterable[Entry], settings: Settings, note: Callable[[str], None]
) -> TrainingSet:
    """The caller then fills in the source and the scope."""
    data = gather(images, settings.data_dir, note)
    sample = "picks" if data.sample != "random" and are_ours(entries) else data.sample
    return data._replace(sample=sample, words=kind.words, listed=True, standard=kind.standard)
