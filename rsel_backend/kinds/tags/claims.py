"""A sheet asks about one tag: is the image with it, or without?"""

from collections.abc import Sequence

from rsel_backend.kinds.claims import Claims
from rsel_backend.kinds.tags.form import TagForm
from rsel_backend.labels.tags import TagSet

_WORDS = {True: "with ", False: "without "}


def claim_of(tag: str, applies: bool) -> str:
    return _WORDS[applies] + tag


def read_claim(claim: str) -> tuple[str, bool]:
    applies = claim.startswith(_WORDS[True])
    return claim.removeprefix(_WORDS[applies]), applies


class TagClaims(Claims):
    form: TagForm

    def options(self, shown: str | None = None) -> Sequence[str]:
        tags = self.form.listed if shown is None else [read_claim(shown)[0]]
        return [claim_of(tag, applies) for tag in tags for applies in _WORDS]

    def opposite(self, subject: str) -> str:
        tag, applies = read_claim(subject)
        return claim_of(tag, not applies)

    def prompt(self, subject: str) -> str:
        return f"Mark each image that is {self.opposite(subject)}. Only this tag is asked about."

    def subject_of(self, name: str) -> str:
        return claim_of(name, True)

    def question(self, claim: str) -> str:
        return read_claim(claim)[0]

    def holds(self, claim: str, answer: TagSet) -> bool | None:
        tag, applies = read_claim(claim)
        return None if tag in answer.unknown | self.form.hidden(answer.ticked) else (tag in answer.ticked) == applies

    def applied(self, claim: str, answer: TagSet | None) -> TagSet | None:
        """One tag of an image that nobody has labelled is no answer: the person was not asked about the others."""
        tag, applies = read_claim(claim)
        if answer is None or tag not in self.form.listed:
            return None
        ticked, unknown = answer.ticked - {tag}, answer.unknown - {tag}
        for names, least, most in self.form.limits:
            if tag in names and applies and most == 1:
                ticked, unknown = ticked.difference(names), unknown.difference(names)
            elif tag in names and least and tag in answer.ticked:
                unknown = unknown.union(names) - {tag}
        ticked |= {tag} if applies else set()
        before, hidden = self.form.hidden(answer.ticked), self.form.hidden(ticked)
        return TagSet(ticked - hidden, (unknown | before) - hidden - ticked)
