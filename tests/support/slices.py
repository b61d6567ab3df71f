"""Give a fake project's tasks some metadata."""

from rsel_backend.service.loop.sync import Wake
from tests.support.rig import AS_REVIEWER


def describe(rig, fields_for):
    for task, found in rig.studio.tasks.items():
        found["data"] = found["data"] | fields_for(task)
    return rig.settle(Wake.EVERYTHING)


def with_lines(rig, good="A", bad="B"):
    """Half of the images of the `bad` line mislead the model, and an audit has found that out."""
    rig.studio.misleading = {task for task in range(121, 201) if task % 8 < 4}
    describe(rig, lambda task: {"line": bad if task > 120 else good})
    rig.label(rig.audit(80, *AS_REVIEWER))
    return rig
