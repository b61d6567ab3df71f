"""Estimate how accurate the labels are that were imported as suggestions."""

from collections.abc import Mapping

from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import Answer
from rsel_backend.service.state.ledger import Ledger
from rsel_backend.service.state.records import Appraisal
from rsel_backend.studio.tasks import Task


def appraise(
    suggestions: Mapping[int, Answer],
    tasks: Mapping[int, Task],
    ledger: Ledger,
    kind: Kind,
    probabilities: Mapping[int, float] = {},
) -> Appraisal | None:
    """`probabilities` has the model's probability that each suggestion is right."""

    def verdicts(field: str) -> dict[int, bool]:
        finals = ((task, each, getattr(tasks[task], field)) for task, each in suggestions.items())
        return {task: each == final or kind.agrees(each, final) for task, each, final in finals if final}

    if not (n := len(suggestions)):
        return None
    checked, accepted = verdicts("answer"), verdicts("accepted")
    n_right, n_kept = sum(checked.values()), sum(accepted.values())
    found = Appraisal(n=n, n_checked=len(checked), n_wrong=len(checked) - n_right, n_replaced=len(accepted) - n_kept)
    if guesses := [probabilities[task] for task in probabilities.keys() & suggestions.keys() - checked.keys()]:
        found.expected = round((n_right + sum(guesses) / len(guesses) * (n - len(checked))) / n, 3)
    for audit in ledger.audits:
        # A promise about each tag or class separately says nothing about whole labels.
        if audit.acceptance and (whole := audit.whole_set) and not (audit.terms.each_class and kind.aspects):
            proven = [accepted[task] for task in accepted.keys() & ledger.labels_of(audit).keys()]
            n_sure_right, n_sure_wrong = (max(0, proven.count(each) - whole.most_wrong) for each in (True, False))
            found.proven = (n_right + n_sure_right) / n, 1 - (found.n_wrong + n_sure_wrong) / n
            found.confidence = audit.acceptance.promise.level
    return found
