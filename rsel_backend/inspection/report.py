"""The report of `rsel check`. Its fields are the documented keys of the JSON output."""

from dataclasses import dataclass, field

from rsel_backend.text import count

UNNAMED = "(unnamed)"


@dataclass
class Finding:
    path: str
    detail: str = ""
    label: str | None = None
    likelier: str | None = None  # the label that the model would give in its place
    group: int | None = None  # the number of its group of copies, from 1


@dataclass
class ClassSize:
    label: str
    n_images: int
    is_rare: bool
    by_split: dict[str, int]


@dataclass
class Confusion:
    """Images that an annotator labelled wrongly in the same way. For tags and boxes, one side can be empty."""

    true: str
    given: str
    paths: list[str]

    def __str__(self) -> str:
        what = f"took {self.true} for {self.given}"
        if self.true == self.given:
            what = f"drew {self.true} wrongly"
        elif not (self.true and self.given):
            what = f"missed {self.true}" if self.true else f"added {self.given}"
        return f"{what} in {count(len(self.paths), 'image')}"


@dataclass
class Annotator:
    name: str | None
    n_answers: int
    accuracy: float  # the estimated share of their answers that are right
    interval: tuple[float, float]
    confusions: list[Confusion]  # the commonest first

    @property
    def span(self) -> str:
        return f"{self.accuracy:.1%} ({self.interval[0]:.1%} to {self.interval[1]:.1%})"

    def __str__(self) -> str:
        most = f", and {self.confusions[0]}" if self.confusions else ""
        return f"{self.name or UNNAMED} is right in about {self.span} of {count(self.n_answers, 'answer')}{most}."


@dataclass
class Report:
    folder: str
    n_images: int
    n_labelled: int
    findings: dict[str, list[Finding]]  # keyed as `CHECKS` is, without the checks that could not be run
    classes: dict[str, ClassSize] = field(default_factory=dict)  # by name, the largest first
    annotators: list[Annotator] = field(default_factory=list)  # the least accurate first


# Each check has a title, and advice on what to do about its findings.
CHECKS = {
    "unreadable": ("Unreadable files", "Fetch them again, or remove them."),
    "copies_across_splits": ("Copies across splits", "They make test scores too high. Keep each group in one split."),
    "copies_with_different_labels": ("Copies with different labels", "At least one label of each group is wrong."),
    "disagreements": ("Images that people disagree on", "A tie has no label. Ties and close votes come first."),
    "suspect_labels": ("Suspect labels", "The other labels suggest that these are wrong. The likeliest come first."),
    "copies": ("Exact copies", "Keep one of each group."),
    "near_copies": ("Near-copies", "They were resized, saved again, cropped or shot in a burst. One is enough."),
    "blank": ("Blank images", "Remove them."),
    "dark": ("Dark images", "Remove them, unless the model will meet such images."),
    "overexposed": ("Overexposed images", "Remove them, unless the model will meet such images."),
    "blurred": ("Blurred images", "Remove those that a person could not label."),
    "tiny": ("Tiny images", "They may be thumbnails: look for the originals."),
    "outliers": ("Outliers", "They are like no others here. Remove those that do not belong."),
}
