"""Feed a project's state to the plan's driver, and carry out its steps in the store and the queue."""

import logging
from functools import partial

from rsel_backend.core.certify.driver import PlanDriver
from rsel_backend.core.certify.plan import Goal, Stage
from rsel_backend.core.certify.steps import Action, Attempt
from rsel_backend.kinds.kind import Use
from rsel_backend.service.actions import acceptance
from rsel_backend.service.actions.auditing import cancel, freeze
from rsel_backend.service.actions.finishing import conclude
from rsel_backend.service.actions.plan_inputs import PlanInputs, reopened
from rsel_backend.service.actions.serving import added_since
from rsel_backend.service.actions.visit import Visit
from rsel_backend.service.loop.intake import Intake
from rsel_backend.service.loop.outlook import Forecaster
from rsel_backend.service.loop.planner import Planned, Planner
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import Reading
from rsel_backend.service.state.audit_book import Overtaken
from rsel_backend.service.state.audits import Audit, State, Terms
from rsel_backend.service.state.records import Outlook, now
from rsel_backend.service.state.sheet_book import PLAN_HOLD_SECONDS
from rsel_backend.studio.project import Project

logger = logging.getLogger(__name__)


class Finisher:
    def __init__(self, resources: Resources, project: Project, intake: Intake, planner: Planner) -> None:
        self._resources, self._project, self._intake, self._planner = resources, project, intake, planner
        self._book, self._sheets = resources.store.audit_book(project), resources.store.sheet_book(project)
        self._forecaster = Forecaster()
        self.stage = Stage.TEACHING
        self.outlooks: list[Outlook] = []
        self._drafted: set[int] = set()  # the tasks that had a draft when we last tried to accept the labels
        self._acted_on: tuple[Reading, Planned] | None = None

    def advance(self, reading: Reading) -> bool:
        """Take the plan's next step, and return whether that changed anything."""
        if cut_short := [each for each in reading.ledger.audits if each.is_planned and each.state is State.WRITING]:
            acceptance.write(self._visit(), cut_short[-1])
            return True
        plan, planned = reading.ledger.plan, self._current(reading)
        if plan is None or planned is None:
            return False
        if self._acted_on and self._acted_on[0] is reading and self._acted_on[1] is planned:
            return False
        try:
            changed = self._take_step(reading, planned, plan.goal)
        except Overtaken:
            return True
        self._acted_on = reading, planned
        return changed

    def foresee(self, reading: Reading, *, is_idle: bool) -> None:
        if (planned := self._current(reading)) is None or Use.AUDIT in reading.kind.refusals:
            self.outlooks = []
        else:
            driver_for = partial(self._driver, reading, planned)
            self.outlooks = self._forecaster.outlooks(reading, planned, driver_for, is_idle=is_idle)

    def _current(self, reading: Reading) -> Planned | None:
        """The last round, if it is for today's config and every image has been embedded."""
        planned = self._planner.planned
        return planned if planned and planned.kind == reading.kind and not self._intake.n_waiting else None

    def _driver(self, reading: Reading, planned: Planned, goal: Goal) -> PlanDriver:
        tasks, audit, checkpoint = reading.tasks, reading.ledger.last_attempt, planned.checkpoint
        if not reading.ledger.plan:  # This is for a forecast, and a plan would start by taking back accepted labels.
            tasks = reopened(tasks, {task for task, each in tasks.items() if each.accepted})
        left_out = self._drafted | {each.task for each in self._intake.failures}
        inputs = PlanInputs(self._book, reading.kind, tasks, left_out)
        sampled = {task for task in reading.ledger.audited if task in tasks and tasks[task].untouched}
        items = inputs.items()._replace(
            prelabels={
                task: prelabel
                for task, prelabel in planned.estimate.prelabels.items()
                if task in tasks and planned.images.get(task) == tasks[task].image
            },
            exposed=self._sheets.held(),
            held=self._sheets.held(PLAN_HOLD_SECONDS),
            queued=sampled.union(self._planner.requested(reading)),
            can_pick=bool(checkpoint.round.picks or not checkpoint.copies),  # Copies are never picked.
            has_new_class=bool(audit and added_since(reading.added, audit.at)),
            worst_share=planned.estimate.worst_share,
        )
        return inputs.driver(goal, items, audit)

    def _take_step(self, reading: Reading, planned: Planned, goal: Goal) -> bool:
        driver, ledger = self._driver(reading, planned, goal), reading.ledger
        step, audit = driver.next_step(reading.options.batch_size, self._resources.generators), ledger.last_attempt
        if step.action is not Action.STOP:
            self.stage = step.stage
        if step.action is Action.FREEZE and step.attempt:
            self._freeze(reading, planned, goal, step.attempt)
        elif step.action is Action.GO_BACK and audit:
            cancel(self._book, ledger, audit, reading.tasks)
            logger.info("Project %d: the plan goes back to training the model", self._project.id)
        elif step.action is Action.ASK and audit:
            if step.attempt:
                self._book.extend(ledger, audit, step.attempt, step.drawn, step.chosen, driver.items.exposed)
            self._planner.request(step.chosen)
        elif step.stage is Stage.PROVEN and audit:
            return not self._sheets.unwritten() and self._conclude(audit)
        else:  # The rounds go on queueing the model's picks, which is all that training needs.
            return False
        return True

    def _freeze(self, reading: Reading, planned: Planned, goal: Goal, attempt: Attempt) -> None:
        frozen = freeze(attempt.items, planned.estimate.prelabels, reading.tasks, reading.kind)
        frozen = frozen.model_copy(update={"cohort": attempt.cohort})
        number, terms = len(reading.ledger.audits) + 1, Terms(goal.promise, goal.each_class, turn=attempt.number)
        made_in, n_frozen = planned.checkpoint.round.number, len(frozen.tasks)
        audit = Audit(number, State.DRAWN, now(), made_in, n_frozen, [], {}, terms=terms)
        self._book.draw(reading.ledger, audit, frozen)
        logger.info("Project %d: the plan has frozen %d pre-labels, and starts to prove", self._project.id, n_frozen)

    def _conclude(self, audit: Audit) -> bool:
        visit = self._visit()
        if (n := conclude(visit, audit)) is None:
            self._drafted = visit.drafted
            return False
        self._drafted = set()
        logger.info("Project %d: finished. The whole set is proven, with %d labels accepted", self._project.id, n)
        return True

    def _visit(self) -> Visit:
        return Visit(self._resources.settings, self._resources.client, self._project.id)
