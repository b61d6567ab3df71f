"""Make a model of a project."""

from collections.abc import Callable
from pathlib import Path

from rsel_backend.jobs.worker import Executor
from rsel_backend.kinds import training
from rsel_backend.kinds.kind import Use
from rsel_backend.model.description import Description
from rsel_backend.model.gathering import SourceImage, gather
from rsel_backend.model.training_set import Label
from rsel_backend.service.actions.data_set import data_set
from rsel_backend.service.actions.pictures import pictures_of
from rsel_backend.service.actions.sampling import are_ours, sampled_tasks
from rsel_backend.service.actions.visit import Visit


def train_project(
    visit: Visit, recipe: training.Recipe, executor: Executor, output: Path, note: Callable[[str], None]
) -> Description:
    visit.check_use(Use.MODEL)
    kind, entries, labels = visit.kind, data_set(visit, prelabels=False).entries, {}
    for task, _, answer, origin, confidence, *_ in entries:
        if not kind.form.no_label(answer):
            labels[task] = Label.accepted(answer, confidence) if origin == "accepted" else Label(answer, origin)
    sampled = sampled_tasks(visit)
    # A pre-label would put an image that fits no class into one.
    tasks = [
        task for task, found in visit.tasks.items() if task in labels or not (found.answer or task in visit.outside)
    ]
    with pictures_of(visit) as (paths, fetches, known):
        pictures = [
            SourceImage(paths[task] or f"task {task}", fetches[task], labels.get(task), known[task], task in sampled)
            for task in tasks
            if task in paths
        ]
        material = gather(pictures, visit.settings.data_dir, note)
        is_picked = material.sample != "random" and are_ours(entries)
        material = material._replace(
            sample="picks" if is_picked else material.sample,
            source=visit.project.title,
            scope=f"{visit.project.key} model",
            words=kind.words,
            listed=True,
            standard=kind.standard,
        )
        return training.train(type(kind), material, recipe, visit.settings, executor, output, note)
