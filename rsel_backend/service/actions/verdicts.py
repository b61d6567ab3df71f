"""Write the verdicts of confirmed sheets to Label Studio, and remove those of sheets that were undone."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from rsel_backend.kinds.claims import Claims
from rsel_backend.kinds.kind import Kind
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.sheet_book import Left, Sheet, SheetBook
from rsel_backend.studio.annotations import from_sheet
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.tasks import Task, drafted_tasks
from rsel_backend.studio.verdicts import remove_verdict, write_verdict


def write_verdicts(
    client: StudioClient,
    book: SheetBook,
    sheets: list[Sheet],
    kind: Kind,
    tasks: Mapping[int, Task],
    should_stop: Callable[[], bool] = lambda: False,
) -> None:
    """`tasks` must have been read after `sheets`. A later call takes up whatever `should_stop` cuts short.

    The changes are worked out from what Label Studio has, and each verdict has a unique key. So neither a crash nor
    a second writer, such as a command beside the backend, loses a verdict or doubles one.
    """
    drafted = drafted_tasks(client, book.project_id)
    for sheet in sheets:
        left: dict[int, Left] = {}
        for change in _changes(client, sheet, kind, tasks, drafted, left):
            change()
            if should_stop():
                return
        book.mark_written(sheet, left)


def partial_claims(book: SheetBook, claims: Claims, tasks: Mapping[int, Task]) -> dict[int, list[str]]:
    """Return each task's verdicts that make no whole answer, such as one on a single tag, oldest first.

    Only the store has them. They count while the task has no answer and shows the same image.
    """
    found = defaultdict(list)
    for task, image, claim in book.partial_verdicts(claims):
        if (now := tasks.get(task)) and not now.votes and checksum(now.image) == image:
            found[task].append(claim)
    return dict(found)


def _changes(
    client: StudioClient, sheet: Sheet, kind: Kind, tasks: Mapping[int, Task], drafted: set[int], left: dict[int, Left]
) -> Iterator[Callable[[], None]]:
    """Yield the writes that a sheet needs, and add the tasks that must stay as they are to `left`."""
    gone, claims = changed_tasks(sheet, tasks, kind.claims), sheet.claims(kind.claims)
    for task, slot in sheet.slots.items():
        if slot.is_honeypot:
            continue
        found, claim = tasks.get(task) or Task("", False), slot.verdict
        own = [vote for vote in found.votes if vote.sheet == sheet.id]
        wrong = [vote for vote in own if claim is None or not claims.holds(claim, vote.answer)]
        wanted = None if claim is None else claims.applied(claim, found.answer)
        if task in drafted and (wrong or (wanted and not own)):
            left[task] = Left.DRAFTED
            continue
        for vote in wrong:
            yield partial(remove_verdict, client, vote.annotation)
        if claim is None or wrong != own:
            continue
        if task in gone:
            left[task] = gone[task]
        elif wanted and kind.form.no_label(wanted) is NoLabel.UNLISTED:
            left[task] = Left.UNLISTED
        elif wanted:
            result = from_sheet(wanted, kind.form, sheet.id, overrules=slot.n_votes > 0, of_dispute=sheet.of_disputes)
            yield partial(write_verdict, client, task, result, sheet.person, f"{sheet.id} {task} {sheet.revision}")


def changed_tasks(sheet: Sheet, tasks: Mapping[int, Task], claims: Claims) -> dict[int, Left]:
    """Return the tasks that changed after the sheet was made. The change wins: its author looked more closely."""
    left = {}
    for task, slot in sheet.slots.items():
        if (found := tasks.get(task)) is None or checksum(found.image) != slot.image:
            left[task] = Left.CHANGED
            continue
        n_own = sum(vote.sheet == sheet.id for vote in found.votes)
        if sheet.of_disputes:
            is_edited, is_skipped = not found.is_disputed, False
        elif slot.shown is None:  # It is on the sheet for having no class, which is also a reason to skip an image.
            is_edited, is_skipped = found.label is not None, False
        else:
            is_edited = found.answer is not None and claims.holds(slot.shown, found.answer) is False
            is_skipped = found.no_label is NoLabel.SKIPPED
        if len(found.votes) - n_own != slot.n_votes or (is_edited and not n_own and not slot.is_honeypot):
            left[task] = Left.ANSWERED
        elif is_skipped:
            left[task] = Left.SKIPPED
    return left
