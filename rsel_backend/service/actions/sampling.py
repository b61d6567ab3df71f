"""Queue a random sample of a project to test on. Our picks are unusually hard, so they understate accuracy."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rsel_backend.errors import InputError
from rsel_backend.service.actions import acceptance
from rsel_backend.service.actions.data_set import Entry
from rsel_backend.service.actions.visit import Visit


class TestSample(NamedTuple):
    tasks: list[int]
    accepted: list[int]  # The sampled tasks whose accepted label must be replaced by a person's.
    n_to_label: int


def sampled_tasks(visit: Visit) -> set[int]:
    """Return the uniformly sampled tasks. A plan's draws favour uncertain tasks, so they do not count."""
    audited = (task for audit in visit.ledger.audits if not audit.is_planned for task in audit.sample)
    return {*visit.store.requests(visit.project).sample, *audited}


def are_ours(entries: Iterable[Entry]) -> bool:
    """Whether most of people's labels were asked for by us, and not brought in."""
    origins = [each.origin for each in entries]
    return origins.count("person") + origins.count("sheet") > origins.count("imported")


def draw_sample(visit: Visit, size: int) -> TestSample:
    """Extend the earlier sample to `size`. Labelled tasks are as likely to be drawn as others, and cost nothing."""
    visit.check_known()
    if visit.store.wiring(visit.project) is None:
        raise InputError(f"project {visit.project.id} has no queue of ours: run `rsel connect {visit.project.id}`")
    tasks = visit.tasks
    earlier = [task for task in visit.store.requests(visit.project).sample if task in tasks]
    others = np.random.default_rng().permutation(sorted(tasks.keys() - visit.outside - set(earlier))).tolist()
    drawn = earlier + others[: max(0, size - len(earlier))]
    accepted = [task for task in drawn if tasks[task].accepted]
    return TestSample(drawn, accepted, len(accepted) + sum(tasks[task].untouched for task in drawn))


def queue_sample(visit: Visit, drawn: TestSample) -> None:
    with visit.store.changing_requests(visit.project) as requests:
        requests.sample = list(dict.fromkeys([*requests.sample, *drawn.tasks]))
    if drawn.accepted:
        visit.book.withdraw(visit.ledger, drawn.accepted)
        acceptance.remove(visit, drawn.accepted)
