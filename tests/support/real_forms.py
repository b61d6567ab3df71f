"""Projects of any config in a real Label Studio, with no backend."""

from rsel_backend.kinds.registry import read_kind
from rsel_backend.studio.predictions import Predictions, StudioPrediction
from rsel_backend.studio.tasks import TaskMirror
from tests.support.data import encoded, scenery


def mirrored(studio, project, xml):
    mirror = TaskMirror(studio.client, project, read_kind(xml).form, set())
    mirror.read_all()
    return mirror.tasks


def prelabelled(studio, xml, label, n_tasks=2):
    project, kind = studio.create_project(xml), read_kind(xml)
    studio.upload(project, {f"{number}.png": encoded(scenery(number)) for number in range(n_tasks)})
    wanted = dict.fromkeys(studio.tasks(project), StudioPrediction(kind.form.answer.from_text(label), 0.5))
    Predictions(studio.client, project, kind.form).create(wanted)
    studio.client.patch(f"api/projects/{project}/", {"model_version": "rsel-1"})
    return project


def answers(studio, project, xml):
    return [task.answer.text for task in mirrored(studio, project, xml).values() if task.votes]
