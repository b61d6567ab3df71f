"""How far verdicts from sheets can be trusted, going by how many honeypots people missed."""

from collections.abc import Mapping

from pydantic import BaseModel

from rsel_backend.service.state.audits import Audit, StoredPlan
from rsel_backend.service.state.sheet_book import SheetCounts
from rsel_backend.studio.tasks import Task
from rsel_backend.text import count

# We warn once sheets may have used up this share of the errors that a proof allows.
TOLERATED = 0.1
USUAL_ACCURACY = 0.95


class SheetQuality(BaseModel):
    n_verdicts: int  # labels that rest on a sheet alone
    n_decoys: int  # honeypots, under the name that exported certificates have for them
    n_missed: int
    share_missed: float | None = None
    expected_wrong: float | None = None  # how many of those verdicts are wrong, at that share
    warning: str | None = None


def sheet_quality(
    counts: SheetCounts, tasks: Mapping[int, Task], plan: StoredPlan | None, audits: list[Audit]
) -> SheetQuality:
    n_verdicts = sum(task.only_on_sheets and task.label is not None for task in tasks.values())
    quality = SheetQuality(n_verdicts=n_verdicts, n_decoys=counts.n_honeypots, n_missed=counts.n_missed)
    if not counts.n_honeypots:
        return quality
    quality.share_missed = share = counts.n_missed / counts.n_honeypots
    # Estimate the wrong pre-labels from the model and from how many people caught, and take the larger figure.
    n_wrong = max(counts.expected_errors, counts.n_changed / max(1 - share, 0.1))
    quality.expected_wrong = expected = float(round(min(share * n_wrong, n_verdicts), 1))
    promises = [each.acceptance.promise for each in audits if each.acceptance] + ([plan.goal.promise] if plan else [])
    accuracy = promises[-1].precision if promises else USUAL_ACCURACY
    if expected >= max(1, TOLERATED * (1 - accuracy) * len(tasks)):
        quality.warning = (
            f"On sheets, people missed {counts.n_missed:,} of {count(counts.n_honeypots, 'image')} known to be of "
            f"another class. About {expected:,.0f} of the {count(n_verdicts, 'sheet verdict')} may be wrong. A plan "
            "checks those too, and takes longer for each mistake. Look longer at each sheet, or label in Label Studio."
        )
    return quality
