"""What a certificate says of the settled answers that it rests on."""

from dataclasses import dataclass

from rsel_backend.text import count, percent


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

    def n_settled_wrongly(self, n_prelabels: int) -> int:
        """Estimate how many more labels are wrong than a proof counts, because two slips happened to agree.

        Such slips also make right pre-labels count as wrong. Only half of that is credited, since they favour the
        images that the model gets wrong too.
        """
        return round(self.settled_differ / 2 * max(self.n_settled - self.n_by_reviewer - n_prelabels / 2, 0))

    def shortfall(self, accuracy: float) -> str:
        """Explain why that accuracy is out of reach, and what to do."""
        causes = "; ".join(f"{names} ({count(n, 'image')})" for names, n in self.causes)
        return (
            f"{percent(accuracy)} is out of this team's reach, which is about {int(100 * self.reach)}%. Two looks at "
            f"an image differ {self.looks_differ:.0%} of the time, most often about: {causes}. Agree on what those "
            "classes mean, name a reviewer to settle them, set a careless person's votes aside, or ask for less."
        )
