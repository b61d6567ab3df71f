"""Have the labels of val and test asked about until they are settled, since a slip there counts against a model."""

from collections.abc import Callable

from rsel_backend.core.splitting import TRAINING
from rsel_backend.errors import InputError
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.data_set import data_set
from rsel_backend.service.actions.splitting import assign_splits
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.settled import SettledCount
from rsel_backend.service.state.splits import Split
from rsel_backend.text import count


def settle_test_labels(context: ProjectContext, split: Split, note: Callable[[str], None]) -> str:
    """Store the split as an export would, and queue the tasks that people answered in val and test. Say what follows.

    The split is stored before any look is asked for. A task therefore keeps its part, whatever its label becomes.
    """
    context.check_known()
    project, tasks = context.project, context.tasks
    if context.store.connection(project) is None:
        raise InputError(f"project {project.id} has no queue of ours: run `rsel connect {project.id}`")
    if entries := data_set(context, prelabels=False).entries:
        assign_splits(context, entries, split, note)
    # The stored split also has the tasks whose votes have come to a tie since, which most need another look.
    with context.store.changing_splits(project, split.key) as parts:
        tested = {
            task: image
            for task, (part, image) in parts.items()
            if part != TRAINING and task in tasks and tasks[task].votes and checksum(tasks[task].image) == image
        }
    if not tested:
        raise InputError(f"project {project.id} has no labels by people in val or test yet: label more first")
    context.book.set_test_tasks(tested)
    cases = [tasks[task].consensus for task in tested]
    if not (open_cases := [case for case in cases if not (case.is_settled or case.is_unsettleable)]):
        return f"There is nothing to ask: in val and test, {SettledCount.of(cases)}."
    n_looks = sum(case.n_looks_needed for case in open_cases)
    return (
        f"Put {count(len(open_cases), 'task')} of val and test at the front of the queue. "
        f"Settling them takes at least {count(n_looks, 'blind look')}."
    )


def stop_settling(context: ProjectContext) -> str:
    if not context.ledger.test_tasks:
        return "Val and test were not being settled."
    context.book.set_test_tasks({})
    return "Val and test are no longer asked about. The answers so far stay, and so does the split."
