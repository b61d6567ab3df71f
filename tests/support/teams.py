"""Scripted answers of several people, on the fake Label Studio."""

from rsel_backend.service.loop.sync import Wake
from tests.support.data import COLOURS


def wrong_class(rig, task, by=1):
    names = list(COLOURS)
    return names[(names.index(rig.studio.truth(task)) + by) % len(names)]


def say(rig, person, task, label=None, **fields):
    return rig.studio.annotate(task, label, completed_by=person, updated_by=person, **fields)


def dispute(rig, tasks):
    """User 1 is right about each task, and user 2 is wrong."""
    for task in tasks:
        say(rig, 1, task)
        say(rig, 2, task, wrong_class(rig, task))
    rig.settle(Wake.CHANGES)
    return tasks


def unequal_team(rig):
    """User 1 is careful, user 2 often calls red green, and user 3 is quick and often wrong. All see the same tasks."""
    rig.studio.add_people(1)
    for place, task in enumerate(rig.studio.stream()[:120]):
        is_confused, slips = rig.studio.truth(task) == "red" and place % 3, place % 3 == 0
        say(rig, 1, task, lead_time=4.0)
        say(rig, 2, task, "green" if is_confused else None, lead_time=5.0)
        say(rig, 3, task, wrong_class(rig, task, 1 + place // 3 % 3) if slips else None, lead_time=1.0)
    rig.settle(Wake.CHANGES)


def case_of(rig, task):
    rig.settle(Wake.CHANGES)
    return rig.worker.loop(1).sync.latest.tasks[task].consensus
