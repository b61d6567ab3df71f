"""`rsel sample`."""

from typing import Annotated

import typer

from rsel_backend.cli.options import DataDir, ProjectId, Yes
from rsel_backend.cli.text import say
from rsel_backend.cli.visiting import confirm, visiting
from rsel_backend.text import count


def sample(
    project_id: ProjectId,
    size: Annotated[int, typer.Option(min=1, help="Its size in all, with any earlier sample.")] = 200,
    yes: Yes = False,
    data_dir: DataDir = None,
) -> None:
    """Queue a random sample, for splits and models to be tested on."""
    from rsel_backend.service.actions import sampling

    with visiting(project_id, data_dir) as visit:
        drawn = sampling.draw_sample(visit, size)
        if drawn.accepted:
            confirm(f"Take back {count(len(drawn.accepted), 'accepted label')}, so that people label those tasks?", yes)
        sampling.queue_sample(visit, drawn)
        say(f"The sample has {count(len(drawn.tasks), 'task')}, and {drawn.n_to_label:,} are now first in the queue.")
