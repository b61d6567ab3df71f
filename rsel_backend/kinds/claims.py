"""What a person can say of an image on a sheet.

A claim is a text, such as `cat` or `without dog`. Its subject is the part that people read, and that a whole sheet
shares. Only a claim about one object differs from its subject, since it also says where the object is.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rsel_backend.core.estimator import Spot
from rsel_backend.errors import InputError
from rsel_backend.labels.answer import Answer
from rsel_backend.studio.label_config import NONE_OF_THESE

MOST_OFFERED = 9


@dataclass(frozen=True)
class Claims:
    """By default a claim names a class, or says that none fits, and so is a whole answer."""

    form: Any  # the kind's `Form`

    def options(self, shown: str | None = None) -> Sequence[str]:
        """The subjects that can be given to an image that is shown under the subject `shown`, or to any image."""
        # A form of classes has a placeholder only if its config offers "None of these".
        return [*self.form.listed, NONE_OF_THESE] if self.form.placeholder_result else list(self.form.listed)

    def holds(self, claim: str, answer: Any) -> bool | None:
        """Whether the answer bears the claim out. It is None if the answer does not say."""
        return answer == self.applied(claim, None)

    def applied(self, claim: str, answer: Any) -> Answer | None:
        """A task's answer, which may be None, with this claim added. It is None if that makes no whole answer."""
        return self.form.answer.from_text("" if claim == NONE_OF_THESE else claim)

    def opposite(self, subject: str) -> str | None:
        """What marking an image means, on a sheet that asks a question of yes or no."""
        return None

    def prompt(self, subject: str) -> str:
        """The instruction on that subject's sheet. It is empty for the usual one."""
        return ""

    def question(self, claim: str) -> object:
        """A value that is the same for all the claims that answer one question."""
        return None

    def subject(self, claim: str) -> str:
        return claim

    def subject_of(self, name: str) -> str:
        """The subject which says that an image has this class."""
        return name

    def spot(self, claim: str) -> Spot | None:
        """The part of the image that the claim is about."""
        return None

    def outline(self, claim: str) -> str | None:
        """What a close-up draws in the spot, if that is not its rectangle."""
        return None

    def about(self, subject: str, shown: str | None) -> str:
        """The claim that a person makes by giving that subject to an image that is shown under the claim `shown`."""
        return subject

    def instance(self, subject: str, answer: Any, truly: bool) -> str | None:
        """A claim with that subject which the answer bears out or, unless `truly`, which it contradicts."""
        return subject if self.holds(subject, answer) is truly else None


class GivenAnswers(Claims):
    """A dispute about tags or boxes is settled by choosing one of the answers that people gave.

    An image is shown under the list of those answers, a subject is a place in that list, and a claim is a whole answer.
    """

    @staticmethod
    def offer(answers: Sequence[Answer]) -> str:
        return json.dumps([each.text for each in answers])

    def options(self, shown: str | None = None) -> Sequence[str]:
        return [f"Answer {number}" for number in range(1, MOST_OFFERED + 1)]

    def applied(self, claim: str, answer: Any) -> Answer:
        return self.form.answer.from_text(claim)

    def about(self, subject: str, shown: str | None) -> str:
        offered = dict(zip(self.options(), json.loads(shown or "[]"), strict=False))
        if subject not in offered:
            raise InputError(f"{subject!r} is not one of the {len(offered)} answers that the image was shown with")
        return offered[subject]
