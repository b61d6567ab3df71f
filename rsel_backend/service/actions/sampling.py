"""Queue a random sample of a project to test on. Our picks are unusually hard, so they understate accuracy."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rsel_backend.errors import InputError
from rsel_backend.service.actions import acceptance
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.state.snapshot import Entry


class TestSample(NamedTuple):
    tasks: list[int]
    accepted: list[int]  # The sampled tasks whose accepted label must be replaced by a person's.
    n_to_label: int


def sampled_tasks(context: ProjectContext) -> set[int]:
    """Return the uniformly sampled tasks. A plan's draws favour uncertain tasks, so they do not count."""
    audited = (task for audit in context.ledger.audits if not audit.is_planned for task in audit.sample)
    return {*context.store.requests(context.project).sample, *audited}


def are_ours(entries: Iterable[Entry]) -> bool:
    """Whether most of people's labels were asked for by us, and not brought in."""
    origins = [each.origin for each in entries]
    return origins.count("person") + origins.count("sheet") > origins.count("imported")


def draw_sample(context: ProjectContext, size: int) -> TestSample:
    """Extend the earlier sample to `size`. Labelled tasks are as likely to be drawn as others, and cost nothing."""
    context.check_known()
    if context.store.connection(context.project) is None:
        raise InputError(f"project {context.project.id} has no queue of ours: run `rsel connect {context.project.id}`")
    tasks = context.tasks
    earlier = [task for task in context.store.requests(context.project).sample if task in tasks]
    others = np.random.default_rng().permutation(sorted(tasks.keys() - context.outside - set(earlier))).tolist()
    drawn = earlier + others[: max(0, size - len(earlier))]
    accepted = [task for task in drawn if tasks[task].accepted]
    return TestSample(drawn, accepted, len(accepted) + sum(tasks[task].untouched for task in drawn))


def queue_sample(context: ProjectContext, drawn: TestSample) -> None:
    with context.store.changing_requests(context.project) as requests:
        requests.sample = list(dict.fromkeys([*requests.sample, *drawn.tasks]))
    if drawn.accepted:
        acceptance.withdraw(context, drawn.accepted)
