"""What the votes say about each annotator of a project, in figures and in words. The page and the command share it."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from rsel_backend.core.certify.agreement import Agreement
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.agreement import LEAST_COMPARED, agreement
from rsel_backend.labels.consensus import Consensus
from rsel_backend.labels.copying import Comparison, Copying, copying
from rsel_backend.labels.habits import Habit, Habits, habits
from rsel_backend.labels.reliability import Accuracy, AnnotatorRecord, Confusion, Opinions, Reliability
from rsel_backend.service.state.ledger import Ledger
from rsel_backend.service.state.records import Round
from rsel_backend.studio.tasks import Task, derive
from rsel_backend.studio.verdicts import Person
from rsel_backend.text import count

# Consecutive rounds are compared as one until they have this many picks, so that people who take turns can be compared.
PICKS_PER_STRATUM = 80
# An accuracy whose interval is wider than this says nothing, and is not shown.
WIDEST_INTERVAL = 0.5


class Member(NamedTuple):
    id: str  # as in `Vote.annotator`
    name: str
    is_reviewer: bool
    is_set_aside: bool
    n_answers: int = 0
    seconds: float | None = None  # the median time for an answer
    accuracy: Accuracy | None = None
    confusions: Sequence[Confusion] = ()
    copying: Copying | None = None
    findings: Sequence[str] = ()  # what is clearly amiss, in sentences


class TeamReport(NamedTuple):
    members: list[Member]
    agreement: Agreement

    @property
    def is_measured(self) -> bool:
        return self.agreement.n_compared >= LEAST_COMPARED

    @property
    def summary(self) -> str:
        found = self.agreement
        if not self.is_measured:
            return (
                f"Only {count(found.n_compared, 'image')} had two blind looks so far, which is too few to say how well "
                "the team agrees. A plan or an audit asks for second looks."
            )
        causes = "; ".join(f"{names} ({count(n, 'image')})" for names, n in found.causes)
        lost = f" People could not settle {count(found.n_unsettleable, 'image')}." if found.n_unsettleable else ""
        differ = found.how_often if found.by_f1 else f"on {found.looks_differ:.0%}"
        return (
            f"Of {count(found.n_compared, 'image')} with two blind looks, the looks differ {differ}"
            f"{causes and ', most often about: '}{causes}. If an image were settled afresh, it would get another "
            f"answer about {found.settled_differ:.1%} of the time.{lost} A proof can reach about "
            f"{int(100 * found.reach)}% with this team. Second looks go to hard images, so these figures err on the "
            "bad side."
        )


def team_report(
    tasks: Mapping[int, Task],
    kind: Kind,
    ledger: Ledger,
    rounds: Sequence[Round],
    opinions: Opinions,
    people: Sequence[Person],
) -> TeamReport:
    """List Label Studio's users, and anybody else who has answered. Those who have answered most come first."""
    team, n_classes = ledger.team, len(kind.classes)
    cases = {task: case for task, found in tasks.items() if (case := _evidence(found, kind)).votes}
    records = Reliability(cases, n_classes, opinions).annotators()
    found, copied = habits(records, cases, n_classes), copying(_comparisons(tasks, kind, ledger, rounds))
    recorded = {record.name: record for record in records if record.name is not None}
    names = names_of(people)

    def member(who: str) -> Member:
        known = Member(who, names[who], who in team.reviewers, who in team.set_aside)
        if (record := recorded.get(who)) is None:
            return known
        accuracy = record.accuracy if record.accuracy.high - record.accuracy.low <= WIDEST_INTERVAL else None
        return known._replace(
            n_answers=record.n_answers,
            seconds=found[who].seconds,
            accuracy=accuracy,
            confusions=record.confusions,
            copying=copied.get(who),
            findings=list(_findings(record, found, copied.get(who), names)),
        )

    listed = dict.fromkeys([*(str(person.id) for person in people), *recorded])
    members = sorted(map(member, listed), key=lambda each: -each.n_answers)
    return TeamReport(members, agreement((each.consensus for each in tasks.values()), n_classes))


class Names(dict[str | None, str]):
    """People's names by `Vote.annotator`."""

    def __missing__(self, who: str | None) -> str:
        return "An import" if who is None else f"User {who}"


def names_of(people: Sequence[Person]) -> Names:
    return Names({str(person.id): person.name for person in people})


def _evidence(task: Task, kind: Kind) -> Consensus:
    """Count everybody's own answers alike, even if they are a reviewer's, set aside or overruled.

    Otherwise settling a dispute would erase the mistake behind it, and a reviewer could never be wrong.
    """
    if not (own := tuple(vote for vote in task.valid_votes if not (vote.overrules or vote.imported))):
        return Consensus()
    if task.consensus.by_reviewer and any(vote.overrules for vote in task.consensus.votes):
        return task.consensus._replace(votes=own)
    return task.consensus if task.consensus.votes == own and not task.consensus.by_reviewer else derive(own, kind.form)


def _comparisons(
    tasks: Mapping[int, Task], kind: Kind, ledger: Ledger, rounds: Sequence[Round]
) -> Iterator[Comparison]:
    """Only a task's first answer is compared, since later ones go to the images that seem to be wrong."""
    firsts = {task: found.votes[0] for task, found in tasks.items() if found.votes}
    firsts = {task: vote for task, vote in firsts.items() if not (vote.sheet or vote.imported or vote.overrules)}
    shown: dict[int, tuple[int, str]] = {}
    hidden, stratum, n_picks = {}, 0, 0
    for made in rounds:
        shown |= {task: (stratum, text) for task, text in made.guesses.items()}
        n_picks = n_picks + len(made.guesses)
        stratum, n_picks = (stratum + 1, 0) if n_picks >= PICKS_PER_STRATUM else (stratum, n_picks)
    for audit in ledger.audits:
        for task in audit.sample.keys() & firsts.keys():
            # A label that was frozen after the answer is that answer itself, and no pre-label.
            if datetime.fromisoformat(firsts[task].at) >= audit.at:
                hidden[task] = audit.number, audit.sample[task].prelabel
    for task, vote in firsts.items():
        # The hidden pre-label of a pick is as good as that of a drawn task, but the two are not equally hard.
        for source, prelabels in enumerate([shown] if vote.saw_prelabel else [hidden, shown]):
            if task in prelabels:
                stratum, text = prelabels[task]
                agrees = kind.agrees(kind.form.answer.from_text(text), vote.answer)
                yield Comparison(vote.annotator, (source, stratum), vote.saw_prelabel, agrees)
                break


def _findings(
    record: AnnotatorRecord, found: Mapping[str | None, Habits], copied: Copying | None, names: Names
) -> Iterator[str]:
    name, own = names[record.name], found[record.name]
    if copied and copied.is_clear:
        (kept, others_kept), (blind, others_blind) = (
            (each.n_agreed / each.n, each.n_others_agreed / each.n_others) for each in (copied.in_view, copied.hidden)
        )
        yield (
            f"{name} seems to accept whatever is pre-selected. They keep {kept:.0%} of the pre-labels that they see, "
            f"and their colleagues keep {others_kept:.0%}. With the pre-label hidden, they agree with {blind:.0%}, "
            f"and their colleagues with {others_blind:.0%}."
        )
    if better := own.better:
        word, pace = "careless", ""
        if own.is_hasty:
            word, pace = (
                "hasty",
                f" They take {own.seconds:.1f} s for an answer, against {found[better.name].seconds:.1f} s.",
            )
        yield (
            f"{name} seems {word}: about {record.accuracy.value:.0%} of their answers are right, against "
            f"{better.accuracy.value:.0%} for {names[better.name]}.{pace}"
        )
    for habit in own.confused:
        images = count(len(habit.items), "image")
        yield f"{name} {_habit_words(habit)} far more often than their colleagues do: on {images} so far."


def _habit_words(habit: Habit) -> str:
    names = [name or "none of these" for name in habit.classes]
    return f"confuses {names[0]} and {names[1]}" if len(names) > 1 else f"is wrong about {names[0]}"
