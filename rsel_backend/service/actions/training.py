"""Train a model on a project's labels."""

from collections.abc import Callable
from pathlib import Path

from rsel_backend.jobs.worker import Executor
from rsel_backend.kinds import training
from rsel_backend.kinds.kind import Use
from rsel_backend.model.description import Description
from rsel_backend.model.gathering import SourceImage, gather
from rsel_backend.model.training_set import TrainingLabel
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.data_set import data_set
from rsel_backend.service.actions.sampling import are_ours, sampled_tasks


def train_project(
    context: ProjectContext, recipe: training.Recipe, executor: Executor, output: Path, note: Callable[[str], None]
) -> Description:
    context.check_use(Use.MODEL)
    kind, entries, labels = context.kind, data_set(context, prelabels=False).entries, {}
    for task, _, answer, origin, confidence, *_ in entries:
        if not kind.form.no_label(answer):
            case = context.tasks[task].consensus
            own = TrainingLabel(answer, origin, is_settled=case.is_settled, is_withheld=case.is_withheld)
            labels[task] = TrainingLabel.accepted(answer, confidence) if origin == "accepted" else own
    sampled = sampled_tasks(context)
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
        training_set = gather(images, context.settings.data_dir, note)
        is_picked = training_set.sample != "random" and are_ours(entries)
        training_set = training_set._replace(
            sample="picks" if is_picked else training_set.sample,
            source=context.project.title,
            scope=f"{context.project.key} model",
            words=kind.words,
            listed=True,
            standard=kind.standard,
        )
        return training.train(type(kind), training_set, recipe, context.settings, executor, output, note)
