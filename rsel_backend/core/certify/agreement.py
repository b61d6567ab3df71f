"""What a certificate says of the settled answers that it rests on."""

from dataclasses import dataclass

from rsel_backend.core.intervals import share
from rsel_backend.text import count, percent

# Checks are offered no more once the team is known to miss more than this share of the planted errors.
MOST_MISSED = 0.15


@dataclass(frozen=True)
class Agreement:
    """What the images that were looked at twice show. They are harder than most, so the figures err on the bad side."""

    n_settled: int = 0
    n_by_reviewer: int = 0
    """How many of those rest on a reviewer's one answer."""
    n_by_one_person: int = 0
    """How many of those rest on one person, who was asked again."""
    n_unsettleable: int = 0
    """How many images people could not settle. Each counts as wrong."""
    n_compared: int = 0
    """How many images had two looks, and then were settled or given up."""
    looks_differ: float = 0.0
    """How often two looks at an image differ. Two settled answers differ less often than this."""
    settled_differ: float = 0.0
    """How often an image would get another answer if it were settled afresh, if a class's images are all alike."""
    reach: float = 1.0
    """The share of the images to which this team can give a settled answer that it would give again."""
    causes: tuple[tuple[str, int], ...] = ()
    """The classes that looks most often differ about, each with its number of images."""
    trusts_people: bool = False
    """Whether the proof is from an earlier release, which took no second looks and assumed that people are right."""
    by_f1: bool = False
    """Whether the shares above count objects, by F1. Only images that began with two blind looks are then compared."""
    n_by_check: int = 0
    """How many settled answers rest on one blind drawing and a check of it."""
    n_planted: int = 0
    """How many checks had an error planted in their draft."""
    n_planted_missed: int = 0
    """How many of those left it in, and so were void."""

    @property
    def how_often(self) -> str:
        """`looks_differ`, in words that follow "differ"."""
        return f"in {self.looks_differ:.0%} of their objects" if self.by_f1 else f"{self.looks_differ:.0%} of the time"

    def allows_checks(self, accuracy: float) -> bool:
        """Whether a second look may be a check, in a plan for that accuracy."""
        missed = share(self.n_planted_missed, self.n_planted)
        is_careless = missed is not None and missed.low > MOST_MISSED
        return self.reach >= accuracy and not is_careless

    def n_settled_wrongly(self, n_prelabels: int) -> int:
        """Estimate how many more labels are wrong than a proof counts, because two slips happened to agree.

        Such slips also make right pre-labels count as wrong. Only half of that is credited, since they favour the
        images that the model gets wrong too.

        A check is taken to miss a drawing's own errors as often as planted ones, by Laplace's rule of succession. The
        drawing may have all the errors by which two blind looks differ.
        """
        slips = self.settled_differ / 2 * max(self.n_settled - self.n_by_reviewer - n_prelabels / 2, 0)
        return round(slips + self.n_by_check * self.looks_differ * (self.n_planted_missed + 1) / (self.n_planted + 2))

    def shortfall(self, accuracy: float) -> str:
        """Explain why that accuracy is out of reach, and what to do."""
        causes = "; ".join(f"{names} ({count(n, 'image')})" for names, n in self.causes)
        return (
            f"{percent(accuracy)} is out of this team's reach, which is about {int(100 * self.reach)}%. Two looks at "
            f"an image differ {self.how_often}, most often about: {causes}. Agree on what those "
            "classes mean, name a reviewer to settle them, set a careless person's votes aside, or ask for less."
        )
