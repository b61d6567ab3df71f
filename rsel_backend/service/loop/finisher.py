"""Keep a project's queue on its plan: freeze the pre-labels, draw and mend, go back, and accept at the end."""

import logging
from contextlib import suppress

import numpy as np

from rsel_backend.core.certify.plan import Goal, Situation, Stage
from rsel_backend.kinds.kind import Use
from rsel_backend.service.actions import acceptance
from rsel_backend.service.actions.auditing import freeze
from rsel_backend.service.actions.finishing import conclude
from rsel_backend.service.actions.serving import added_since
from rsel_backend.service.actions.standing import Begun, Scene, last_attempt, reopened, situation_of
from rsel_backend.service.actions.visit import Visit
from rsel_backend.service.loop.intake import Intake
from rsel_backend.service.loop.outlook import counted_down, outlooks, pace, usual_goal
from rsel_backend.service.loop.planner import Planned, Planner
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import Reading
from rsel_backend.service.state import sheet_book
from rsel_backend.service.state.audit_book import Overtaken
from rsel_backend.service.state.audits import Audit, Draw, FrozenPrelabels, State, Terms
from rsel_backend.service.state.records import Outlook, now
from rsel_backend.studio.project import Project
from rsel_backend.studio.tasks import count_untouched

logger = logging.getLogger(__name__)


class Finisher:
    def __init__(self, resources: Resources, project: Project, intake: Intake, planner: Planner) -> None:
        self._resources, self._project, self._intake, self._planner = resources, project, intake, planner
        self._book, self._sheets = resources.store.audit_book(project), resources.store.sheet_book(project)
        self.stage = Stage.TEACHING
        self.outlooks: list[Outlook] = []
        self._frozen: tuple[int, FrozenPrelabels] | None = None
        self._drafted: set[int] = set()  # as of the last try to conclude
        self._acted_on: tuple[Reading, Planned] | None = None
        self._foreseen: object = None
        self._forecast: list[Outlook] = []
        self._goal: Goal | None = None  # that it is for
        self._n_open = 0  # tasks that no person had answered then
        self._counted: Reading | None = None

    def advance(self, reading: Reading) -> bool:
        """Returns whether it changed anything."""
        if cut_short := [each for each in reading.ledger.audits if each.is_planned and each.state is State.WRITING]:
            visit = self._visit()
            acceptance.write(visit, cut_short[-1], acceptance.unwritten(visit, cut_short[-1]).tasks)
            return True
        plan, planned = reading.ledger.plan, self._current(reading)
        if plan is None or planned is None:
            return False
        if self._acted_on and self._acted_on[0] is reading and self._acted_on[1] is planned:
            return False
        with suppress(Overtaken):
            changed = self._advance(reading, planned, plan.goal)
            self._acted_on = reading, planned
            return changed
        return True

    def foresee(self, reading: Reading, *, is_idle: bool) -> None:
        """Forecast for each round and each step of a proof. Between those, each answer takes one off.

        Unless the loop `is_idle`, annotators come first, and the forecast is made anew only once it is of no more use.
        """
        if (planned := self._current(reading)) is None or Use.AUDIT in reading.kind.refusals:
            self.outlooks, self._counted = [], None
            return
        key = planned.checkpoint, reading.ledger.revision
        if reading is self._counted and key == self._foreseen and self.outlooks:
            return
        n_open = sum(each.untouched or bool(each.accepted) for each in reading.tasks.values())
        goal, n_made = usual_goal(reading.ledger), self._n_open - n_open
        is_used_up = any(
            0 < each.decisions <= n_made for each in self._forecast if each.accuracy == goal.promise.precision
        )
        is_outworn = goal != self._goal or n_made >= reading.options.batch_size or is_used_up
        if is_outworn or (is_idle and (key != self._foreseen or n_made < 0)):
            is_taught = bool(planned.checkpoint.round.n_labels and planned.estimate.prelabels)
            self._forecast = outlooks(self._situation(reading, planned, goal)[0], is_taught=is_taught)
            self._foreseen, self._goal, self._n_open, n_made = key, goal, n_open, 0
        seconds, self._counted = pace(reading.tasks), reading
        # With more tasks than it was made for, it is wrong.
        self.outlooks = [counted_down(each, n_made, seconds) for each in self._forecast if n_made >= 0]

    def _current(self, reading: Reading) -> Planned | None:
        planned = self._planner.planned
        return planned if planned and planned.kind == reading.kind and not self._intake.n_waiting else None

    def _advance(self, reading: Reading, planned: Planned, goal: Goal) -> bool:
        situation, strays, scene, begun = self._situation(reading, planned, goal)
        if begun and begun.audit.state.is_blind and situation.dropped:  # the goal or the classes have changed
            return self._go_back(reading, begun.audit)
        if situation.attempt is None or begun is None:
            self.stage = Stage.TEACHING
            waiting = scene.waiting
            is_fresh = all(
                task in scene.prelabels and planned.images[task] == scene.tasks[task].image for task in waiting
            )
            # With only copies left, there is nothing more to pick.
            taught = situation.should_freeze() or bool(planned.checkpoint.copies and not planned.checkpoint.round.picks)
            if not (is_fresh and (waiting or situation.labelled) and taught):
                return False
            return self._freeze(reading, planned, scene, situation, goal)
        if situation.proven:
            return not self._sheets.unwritten() and self._conclude(begun.audit)
        n_drawn, requested = count_untouched(reading.tasks, begun.audit.sample), set(self._planner.requested(reading))
        self.stage = Stage.MENDING if requested and not n_drawn else Stage.PROVING
        # More is drawn before the last is done, so that nobody waits.
        if n_drawn + len(requested) > reading.options.batch_size // 2:
            return False
        if situation.should_go_back():
            return self._go_back(reading, begun.audit)
        tasks, attempt = np.array(begun.frozen.tasks, int), situation.attempt
        # Each that has left the draw with no answer uses up one of the errors allowed, so it is asked for soon.
        passed = {*requested, *begun.audit.sample, *self._sheets.held(sheet_book.PLAN_HOLD_SECONDS)}
        owed = [*strays, *tasks[attempt.kept & ~attempt.trial.waiting].tolist()]
        if self._request([task for task in owed if task not in passed], reading):
            return True
        # With no seed, nobody can know the sample before it is drawn.
        trial, chosen, drawn = situation.ask(reading.options.batch_size, np.random.default_rng())
        if len(drawn):
            left = np.flatnonzero(attempt.trial.waiting & ~trial.waiting).tolist()
            draws = {int(tasks[at]): Draw(trial.times[at], trial.rates[at], attempt.doubts[at]) for at in left}
            self._book.extend(reading.ledger, begun.audit, draws, begun.frozen.sampled(drawn.tolist()), scene.on_sheets)
        return self._request([task for task in tasks[chosen].tolist() if task not in requested], reading) or bool(
            len(drawn)
        )

    def _situation(
        self, reading: Reading, planned: Planned, goal: Goal
    ) -> tuple[Situation, list[int], Scene, Begun | None]:
        left_out = self._drafted | {each.task for each in self._intake.failures}
        estimate, tasks = planned.estimate, reading.tasks
        if not reading.ledger.plan:  # one would begin by taking back the accepted labels
            tasks = reopened(tasks, {task for task, each in tasks.items() if each.accepted})
        scene = Scene(tasks, reading.kind, estimate.prelabels, left_out, self._sheets.held(), estimate.worst_share)
        if (audit := last_attempt(reading.ledger.audits)) is None:
            return *situation_of(goal, scene, None), scene, None
        if self._frozen is None or self._frozen[0] != audit.number:
            self._frozen = audit.number, self._book.frozen(audit)
        begun = Begun(audit, self._frozen[1], self._book.draws(audit))
        over = not audit.state.is_blind or audit.terms.each_class != goal.each_class
        over |= bool(added_since(reading.added, audit.at))  # no frozen label can have such a class
        return *situation_of(goal, scene, begun, over=over), scene, begun

    def _freeze(self, reading: Reading, planned: Planned, scene: Scene, situation: Situation, goal: Goal) -> bool:
        order = sorted(scene.waiting, key=lambda task: -scene.prelabels[task].confidence)
        turn = situation.last.number + 1 if situation.last else 0
        number, terms = len(reading.ledger.audits) + 1, Terms(goal.promise, goal.each_class, turn=turn)
        audit = Audit(number, State.DRAWN, now(), planned.checkpoint.round.number, len(order), [], {}, terms=terms)
        self._book.draw(reading.ledger, audit, freeze(order, scene.prelabels, scene.tasks, scene.kind))
        logger.info("Project %d: the plan has frozen %d pre-labels, and starts to prove", self._project.id, len(order))
        return True

    def _go_back(self, reading: Reading, audit: Audit) -> bool:
        self._book.cancel(
            reading.ledger, audit, unused=count_untouched(reading.tasks, audit.sample) == len(audit.sample)
        )
        logger.info("Project %d: the plan goes back to teaching the model", self._project.id)
        return True

    def _request(self, tasks: list[int], reading: Reading) -> bool:
        self._planner.request(tasks[: reading.options.batch_size])
        return bool(tasks)

    def _conclude(self, audit: Audit) -> bool:
        visit = self._visit()
        if (n_accepted := conclude(visit, audit)) is None:
            self._drafted = visit.drafted
            return False
        self._drafted = set()
        logger.info(
            "Project %d: finished. The whole set is proven, with %d labels accepted", self._project.id, n_accepted
        )
        return True

    def _visit(self) -> Visit:
        return Visit(self._resources.settings, self._resources.client, self._project.id)
