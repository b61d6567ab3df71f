"""How tags are learnt."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rsel_backend.core.tags.deciding import Rules
from rsel_backend.kinds.learner import Learner, Method
from rsel_backend.kinds.suggestions import Weighed
from rsel_backend.kinds.tags.claims import read_claim
from rsel_backend.kinds.tags.estimator import TagEstimator, TagFit
from rsel_backend.kinds.tags.form import TagForm
from rsel_backend.kinds.tags.objective import TagObjective
from rsel_backend.kinds.tags.trainer import TagTrainer
from rsel_backend.labels.answer import Standard
from rsel_backend.labels.tags import TagSet


class TagLearner(Learner):
    trainer = TagTrainer()

    def __init__(self, form: TagForm, standard: Standard, method: Method, earlier: Learner | None = None) -> None:
        super().__init__(form, standard, method, earlier)
        self._rules = Rules(form.limits, form.hidden if any(control.conditions for control in form.controls) else None)
        if self._campaign and isinstance(inherited := self._campaign.estimator, TagEstimator):
            inherited.rules = self._rules

    def estimator(self) -> TagEstimator:
        return TagEstimator(self._rules)

    def objective(self) -> TagObjective:
        return TagObjective(tuple(self.form.listed), self._rules)

    def weigh(self, suggestions: Mapping[int, Any], answers: Mapping[int, Any]) -> Weighed:
        """Each tag of a suggestion is set against what the other images say about that tag."""
        slips = 1 - next(iter(super().weigh(suggestions, answers).chances.values()))
        fit = self.fit_to({**suggestions, **answers})
        assert isinstance(fit, TagFit)
        positions, ticked, known = fit.source
        chances = np.clip(fit.scores.decided.chances[positions], 1e-3, 1 - 1e-3)
        # Half of the slips miss a tag, and half add one.
        missed, added = (min(slips / 2 / max(each.sum(axis=1).mean(), 1), 0.5) for each in (ticked, ~ticked))
        has, lacks = chances * np.where(ticked, 1 - missed, missed), (1 - chances) * np.where(ticked, added, 1 - added)
        right = np.where(known, np.where(ticked, has, lacks) / (has + lacks), 1).prod(axis=1)
        by_task = dict(zip(self.tasks_of(fit.data.rows[positions]), right.tolist(), strict=True))
        given = Weighed.unchanged(suggestions, {task: by_task.get(task, 1 - slips) for task in suggestions})
        learnt = {task: each for task, each in self.task_prelabels(fit).items() if task not in answers}
        return given._replace(prelabels={**learnt, **given.prelabels})

    def check_labels(self) -> list[tuple[int, str, float]]:
        fit = self.campaign.fit
        suspects = fit.suspects if self.form.listed else []
        tasks = self.tasks_of(np.array([each.row for each in suspects], np.intp))
        return [
            (task, TagSet(fit.data.labels[row].ticked ^ {read_claim(claim)[0]}).text, score)
            for task, (row, claim, score, _) in zip(tasks, suspects, strict=True)
        ]
