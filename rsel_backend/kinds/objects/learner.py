"""How boxes and masks are learnt."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, ClassVar

from scipy.special import expit, logit

from rsel_backend.detection.job import DetectionJob
from rsel_backend.jobs.job import Job
from rsel_backend.kinds.learner import Learner
from rsel_backend.kinds.objects.claims import SAME_INSTANCE, read_claim
from rsel_backend.kinds.objects.estimator import BoxEstimator
from rsel_backend.kinds.objects.trainer import BoxTrainer, MaskTrainer
from rsel_backend.kinds.suggestions import Weighed
from rsel_backend.labels.answer import f1_counts
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance
from rsel_backend.segmentation.job import SegmentationJob

# How much it counts against a suggestion, in log odds, that it shares no box with the detector.
GAP_WEIGHT = 4


class BoxLearner(Learner):
    job: ClassVar[type[Job]] = DetectionJob
    needs_job = True
    shares_labels = False  # in a copy that is cropped or shifted, the boxes lie elsewhere
    trainer = BoxTrainer()

    def estimator(self) -> BoxEstimator:
        return BoxEstimator(self.form.answer)

    def partial_answer(self, claims: Sequence[str]) -> Objects | None:
        """Each judged box, with no class if it holds no object. A later verdict on a box replaces an earlier one."""
        kept: list[Instance] = []
        answer: type[Objects] = self.form.answer
        for said in filter(None, (read_claim(each, answer) for each in reversed(claims))):
            if answer(tuple(kept)).ious([said]).max(initial=0) < SAME_INSTANCE:
                kept.append(said)
        return answer.of(kept) if kept else None

    def weigh(self, suggestions: Mapping[int, Any], answers: Mapping[int, Any]) -> Weighed:
        """The further a suggestion is from what the detector finds, the more it is doubted.

        The detector learns from people's labels alone.
        """
        plain, gaps = super().weigh(suggestions, answers), {}
        for task, (prelabel, _) in self.task_prelabels(self.fit_to(answers)).items():
            if task in suggestions and task not in answers:
                n_right, n_all = f1_counts(prelabel.judged_by(self.standard), suggestions[task])
                gaps[task] = 1 - (2 * n_right + 1) / (n_all + 1)
        usual = fmean(gaps.values()) if gaps else 0
        odds = {task: logit(plain.chances[task]) + GAP_WEIGHT * (usual - gaps.get(task, usual)) for task in suggestions}
        return Weighed.unchanged(suggestions, {task: float(expit(each)) for task, each in odds.items()})


class MaskLearner(BoxLearner):
    job = SegmentationJob
    trainer = MaskTrainer()
