"""The default learner, for which each distinct answer is a class."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rsel_backend.core.classifier import ClassFit, EmbeddedFit, LabelTransfer
from rsel_backend.core.estimator import Estimator
from rsel_backend.core.examining import SUSPECT_PROBABILITY
from rsel_backend.kinds.learner import Learner
from rsel_backend.kinds.suggestions import Weighed
from rsel_backend.labels.answer import Prelabel


class ClassLearner(Learner):
    def estimator(self) -> Estimator:
        return LabelTransfer(self.form.answer.from_text, self.method.transfer)

    def weigh(self, suggestions: Mapping[int, Any], answers: Mapping[int, Any]) -> Weighed:
        """A suggestion that the other suggestions speak against gives way to the likelier class."""
        rows, memo = {task: placed.rows.start for task, placed in self.placed.items()}, self._memo
        if memo.get("key") != (key := (self._job_key, rows, suggestions, self.form)):
            fit = self.fit_to({**suggestions, **answers})
            assert isinstance(fit, ClassFit | EmbeddedFit)
            memo.update(key=key, learnt=self.task_prelabels(fit), examined=fit.examined())
        plain = super().weigh(suggestions, answers)
        prelabels, chances = {**memo["learnt"], **plain.prelabels}, dict(plain.chances)
        given, true = ({rows[task]: each[task].text for task in each} for each in (suggestions, answers))
        for checked in (each.checked(given, true) for each in memo["examined"]):
            for task in (task for task in suggestions if rows[task] in checked.probabilities):
                label, confidence = checked.prelabels[rows[task]]
                prelabels[task] = Prelabel(self.form.answer.from_text(label), confidence)
                chances[task] = checked.probabilities[rows[task]]
        # A task that had an answer when the memo was made has a sure pre-label there, but the answer may be gone now.
        kept = {task: each for task, each in prelabels.items() if task in chances or each.confidence < 1}
        return Weighed(kept, chances)

    def check_labels(self) -> list[tuple[int, str, float]]:
        fit = self.campaign.fit
        assert isinstance(fit, ClassFit)
        found = fit.examined()[0].checked({row: label.text for row, label in fit.data.labels.items()}, {})
        rows = sorted(
            (row for row, chance in found.probabilities.items() if chance < SUSPECT_PROBABILITY),
            key=found.probabilities.__getitem__,
        )
        tasks = self.tasks_of(np.array(rows, np.intp))
        return [(task, found.others[row], 1 - found.probabilities[row]) for task, row in zip(tasks, rows, strict=True)]
