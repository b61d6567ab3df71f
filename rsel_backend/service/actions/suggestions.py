"""Read the labels that were imported as suggestions, and estimate how accurate they are."""

from collections.abc import Mapping
from datetime import datetime

from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.consensus import Consensus
from rsel_backend.service.actions.evidence import cases_of
from rsel_backend.service.state.ledger import Ledger
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.records import SuggestionAccuracy
from rsel_backend.studio.tasks import Task


def read_suggestions(stored: Mapping[int, tuple[str, int]], kind: Kind) -> dict[int, tuple[Answer, int]]:
    """Parse the suggestions whose classes the config lists, each with the checksum of its image."""
    parsed = {text: kind.form.answer.from_text(text) for text in {text for text, _ in stored.values()}}
    listed = set(kind.classes)
    usable = {text for text, each in parsed.items() if not kind.form.no_label(each) and each.classes <= listed}
    return {task: (parsed[text], image) for task, (text, image) in stored.items() if text in usable}


def standing_suggestions(read: Mapping[int, tuple[Answer, int]], tasks: Mapping[int, Task]) -> dict[int, Answer]:
    """Keep the suggestions whose task still shows the same image."""
    return {
        task: each for task, (each, image) in read.items() if task in tasks and checksum(tasks[task].image) == image
    }


def suggestion_accuracy(
    suggestions: Mapping[int, Answer],
    tasks: Mapping[int, Task],
    ledger: Ledger,
    kind: Kind,
    probabilities: Mapping[int, float] = {},
) -> SuggestionAccuracy | None:
    """`probabilities` has the model's probability that each suggestion is right."""

    def verdicts(field: str) -> dict[int, bool]:
        finals = ((task, each, getattr(tasks[task], field)) for task, each in suggestions.items())
        return {task: each == final or kind.agrees(each, final) for task, each, final in finals if final}

    if not (n := len(suggestions)):
        return None
    checked, accepted = verdicts("answer"), verdicts("accepted")
    n_right, n_kept = sum(checked.values()), sum(accepted.values())
    found = SuggestionAccuracy(
        n=n, n_checked=len(checked), n_wrong=len(checked) - n_right, n_replaced=len(accepted) - n_kept
    )
    if guesses := [probabilities[task] for task in probabilities.keys() & suggestions.keys() - checked.keys()]:
        found.expected = round((n_right + sum(guesses) / len(guesses) * (n - len(checked))) / n, 3)
    for audit in ledger.audits:
        # A promise about F1, or about each tag or class separately, says nothing about whole labels.
        is_of_parts = audit.terms.scope.by_f1 or (audit.terms.each_class and kind.aspects)
        if audit.acceptance and (whole := audit.whole_set) and not is_of_parts:
            proven = [accepted[task] for task in accepted.keys() & ledger.labels_of(audit).keys()]
            # The proof's errors can also be among people's labels, except for those that are settled.
            cases = cases_of({task: tasks[task] for task in checked}, audit)
            settled = [checked[task] for task, case in cases.items() if case.is_settled]
            proven += [
                checked[task]
                for task, case in cases.items()
                if not (case.is_settled or case.is_unsettleable) and _is_older(case, audit.acceptance.at)
            ]
            n_sure_right, n_sure_wrong = (max(0, proven.count(each) - whole.most_wrong) for each in (True, False))
            found.proven = (settled.count(True) + n_sure_right) / n, 1 - (settled.count(False) + n_sure_wrong) / n
            found.confidence = audit.acceptance.promise.level
    return found


def _is_older(case: Consensus, moment: datetime) -> bool:
    return all(datetime.fromisoformat(vote.saved_at or vote.at) <= moment for vote in case.votes)
