"""A fake project that has a release, and images that come after it."""

import numpy as np
from PIL import Image

from rsel_backend.service.loop.drift_watcher import QUIET_SECONDS
from tests.support.data import encoded

YELLOW = [(220, 220, 30)]
LATER = QUIET_SECONDS + 1


def finished(rig, answer=None, n_more=60):
    """People settle every task, which takes the fewest rounds."""
    rig.studio.add_tasks(n_more)
    rig.settings.batch_size = 10
    rig.agree(rig.studio.tasks, answer)
    rig.run("finish", 1, "--accuracy", 0.9)
    assert rig.work().drift.release == 1
    return rig


def arrive(rig, n_usual, colours=()):
    """Add tasks like the earlier ones, and then a swatch of each of the `colours`. Returns the two lists of tasks."""
    rig.studio.add_tasks(n_usual + len(colours))
    tasks = list(rig.studio.tasks)[-n_usual - len(colours) :]
    for task, colour in zip(tasks[n_usual:], colours, strict=True):
        pixels = np.array(colour) + np.random.default_rng(task).integers(-25, 25, (4, 4, 3))
        rig.studio.files[rig.studio.tasks[task]["data"]["photo"]] = encoded(Image.fromarray(pixels.astype(np.uint8)))
    return tasks[:n_usual], tasks[n_usual:]
