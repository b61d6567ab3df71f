"""How far verdicts from sheets can be trusted, going by the decoys on them."""

from collections.abc import Mapping

from pydantic import BaseModel

from rsel_backend.service.state.audits import Audit, StoredPlan
from rsel_backend.service.state.sheet_book import SheetCounts
from rsel_backend.studio.tasks import Task
from rsel_backend.text import count, percent

# A proof uses up all the errors that it is allowed, so even this share more puts it in doubt.
TOLERATED = 0.1
USUAL_ACCURACY = 0.95


class Glances(BaseModel):
    n_verdicts: int  # labels that rest on a sheet alone
    n_decoys: int
    n_missed: int
    share_missed: float | None
    expected_wrong: float | None  # of those verdicts, at that share
    warning: str | None


def glances(tally: SheetCounts, tasks: Mapping[int, Task], plan: StoredPlan | None, audits: list[Audit]) -> Glances:
    n_verdicts = sum(task.glanced and task.label is not None for task in tasks.values())
    share = tally.n_missed / tally.n_decoys if tally.n_decoys else None
    expected, warning = None, None
    if share is not None:
        # How many were wrong: by the model, or by how many people caught.
        n_wrong = max(tally.doubt, tally.n_changed / max(1 - share, 0.1))
        expected = round(min(share * n_wrong, n_verdicts), 1)
    promises = [each.acceptance.promise for each in audits if each.acceptance] + ([plan.goal.promise] if plan else [])
    accuracy = promises[-1].precision if promises else USUAL_ACCURACY
    if n_verdicts and expected and expected >= max(1, TOLERATED * (1 - accuracy) * len(tasks)):
        warning = (
            f"On sheets, people missed {tally.n_missed:,} of {count(tally.n_decoys, 'image')} known to be of another "
            f"class. So about {expected:,.0f} of the {count(n_verdicts, 'sheet verdict')} may be wrong, which puts "
            f"{percent(accuracy)} in doubt. Look longer at each sheet, or label in Label Studio."
        )
    return Glances(
        n_verdicts=n_verdicts,
        n_decoys=tally.n_decoys,
        n_missed=tally.n_missed,
        share_missed=share,
        expected_wrong=expected,
        warning=warning,
    )
