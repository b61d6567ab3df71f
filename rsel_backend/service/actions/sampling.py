"""A random sample of a whole project, to test on. Our picks are harder than usual images, and so mislead."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rsel_backend.errors import InputError
from rsel_backend.service.actions import acceptance
from rsel_backend.service.actions.data_set import Entry
from rsel_backend.service.actions.visit import Visit
from rsel_backend.service.state.records import Requests


class TestSample(NamedTuple):
    tasks: list[int]
    accepted: list[int]  # those of them whose accepted label must give way to a person's
    n_to_label: int


def sampled_tasks(visit: Visit) -> set[int]:
    """A plan's draws lean to the doubtful, so they do not count."""
    audited = (task for audit in visit.ledger.audits if not audit.is_planned for task in audit.sample)
    return {*visit.store.requests(visit.project).sample, *audited}


def are_ours(entries: Iterable[Entry]) -> bool:
    """Whether most of people's labels were asked for by us, and not brought in."""
    origins = [each.origin for each in entries]
    return origins.count("person") + origins.count("sheet") > origins.count("imported")


def draw_sample(visit: Visit, size: int) -> TestSample:
    """It extends the earlier one. Tasks that people have labelled are drawn as often as any, and cost nothing."""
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
    def extend(requests: Requests) -> None:
        requests.sample = list(dict.fromkeys([*requests.sample, *drawn.tasks]))

    visit.store.change_requests(visit.project, extend)
    if drawn.accepted:
        visit.book.withdraw(visit.ledger, drawn.accepted)
        acceptance.remove(visit, drawn.accepted)
