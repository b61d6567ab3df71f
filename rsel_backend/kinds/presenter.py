"""The part of a kind that shows its answers to people."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from rsel_backend.kinds.claims import Claims
from rsel_backend.studio.form import NoLabel


class Wording(NamedTuple):
    """What users are told. A sentence may quote a setting of the kind's standard, as in `{iou:g}`."""

    noun: str = "class"
    plural: str = "classes"
    right: str = ""  # what makes a label right, where that is not obvious
    f1: str = ""  # what a label's F1 counts, for a kind whose labels can be partly right
    together: str = "That is for all classes together, not for each."
    each: str = "That is for each class."
    in_each: str = "in each class"
    # The warning about a control that is not required.
    empty: str = (
        "pressing the key of the class that is already chosen clears it, and Submit then saves an empty answer. "
        'Add required="true" to the <Choices> tag.'
    )
    blank: str = NoLabel.EMPTY.value  # why a task with an empty annotation has no label
    # When a new project gets its first pre-labels.
    blank_until: str = "the image-text encoder has compared the images with the class names, or a batch is labelled"
    job_failed: str = "Better embeddings were not made"
    skills: str = ""  # how each class's precision and recall are measured
    # The introduction to the groups of unusual images. It is empty for a kind that has no such groups.
    novel: str = "Groups far from every label. One may be a class that is missing, or a known one that looks different."
    measure: str = "Pre-labels that are right"  # the title of a simulation's score
    score: str = "right"  # the same score, as a word after a percentage


class Outline(NamedTuple):
    label: str
    path: str  # an SVG path, in fractions of the image


class Presenter:
    wording: ClassVar[Wording] = Wording()
    claims: ClassVar[type[Claims]] = Claims
    """What a sheet can ask."""

    def outlines(self, answer: Any) -> Sequence[Outline]:
        """What is drawn on an image's thumbnail."""
        return ()
