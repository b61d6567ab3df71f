"""Feed a project's state to the plan's driver, and carry out its steps in the store and the queue."""

import logging
from functools import partial

from rsel_backend.core.certify.driver import PlanDriver
from rsel_backend.core.certify.plan import Goal, Stage
from rsel_backend.core.certify.steps import Action, Attempt
from rsel_backend.kinds.kind import Use
from rsel_backend.service.actions import acceptance
from rsel_backend.service.actions.auditing import cancel, freeze
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.finishing import conclude
from rsel_backend.service.actions.plan_inputs import PlanInputs, reopened
from rsel_backend.service.actions.serving import added_since
from rsel_backend.service.loop.forecaster import Forecaster
from rsel_backend.service.loop.planner import Planned, Planner
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.loop.task_pool import TaskPool
from rsel_backend.service.state import sheet_book
from rsel_backend.service.state.audit_book import Overtaken
from rsel_backend.service.state.audits import Audit, State, Terms
from rsel_backend.service.state.records import EffortEstimate, now
from rsel_backend.studio.project import Project

logger = logging.getLogger(__name__)


class Finisher:
    def __init__(self, resources: Resources, project: Project, pool: TaskPool, planner: Planner) -> None:
        self._resources, self._project, self._pool, self._planner = resources, project, pool, planner
        self._book, self._sheets = resources.store.audit_book(project), resources.store.sheet_book(project)
        self._forecaster = Forecaster()
        self.stage = Stage.TEACHING
        self.outlooks: list[EffortEstimate] = []
        self._drafted: set[int] = set()  # the tasks that had a draft when we last tried to accept the labels
        self._acted_on: tuple[SyncedProject, Planned] | None = None

    def advance(self, synced: SyncedProject) -> bool:
        """Take the plan's next step, and return whether that changed anything."""
        if cut_short := [each for each in synced.ledger.audits if each.is_planned and each.state is State.WRITING]:
            acceptance.write(self._context(), cut_short[-1])
            return True
        plan, planned = synced.ledger.plan, self._current(synced)
        if plan is None or planned is None:
            return False
        if self._acted_on and self._acted_on[0] is synced and self._acted_on[1] is planned:
            return False
        try:
            changed = self._take_step(synced, planned, plan.goal)
        except Overtaken:
            return True
        self._acted_on = synced, planned
        return changed

    def foresee(self, synced: SyncedProject, *, is_idle: bool) -> None:
        if (planned := self._current(synced)) is None or Use.AUDIT in synced.kind.refusals:
            self.outlooks = []
        else:
            driver_for = partial(self._driver, synced, planned)
            self.outlooks = self._forecaster.outlooks(synced, planned, driver_for, is_idle=is_idle)

    def _current(self, synced: SyncedProject) -> Planned | None:
        """The last round, if it is for today's config and every image has been embedded."""
        planned = self._planner.planned
        return planned if planned and planned.kind == synced.kind and not self._pool.n_waiting else None

    def _driver(self, synced: SyncedProject, planned: Planned, goal: Goal) -> PlanDriver:
        tasks, audit, checkpoint = synced.tasks, synced.ledger.last_attempt, planned.checkpoint
        if not synced.ledger.plan:  # This is for a forecast, and a plan would start by taking back accepted labels.
            tasks = reopened(tasks, {task for task, each in tasks.items() if each.accepted})
        left_out = self._drafted | {each.task for each in self._pool.failures}
        inputs = PlanInputs(self._book, synced.kind, tasks, left_out)
        sampled = {task for task in synced.ledger.audited if task in tasks and tasks[task].untouched}
        items = inputs.items()._replace(
            prelabels={
                task: prelabel
                for task, prelabel in planned.estimate.prelabels.items()
                if task in tasks and planned.images.get(task) == tasks[task].image
            },
            exposed=self._sheets.held(),
            held=self._sheets.held(sheet_book.PLAN_HOLD_SECONDS),
            queued=sampled.union(self._planner.requested(synced)),
            can_pick=bool(checkpoint.round.picks or not checkpoint.copies),  # Copies are never picked.
            has_new_class=bool(audit and added_since(synced.added, audit.at)),
            worst_share=planned.estimate.worst_share,
        )
        return inputs.driver(goal, items, audit)

    def _take_step(self, synced: SyncedProject, planned: Planned, goal: Goal) -> bool:
        driver, ledger = self._driver(synced, planned, goal), synced.ledger
        step, audit = driver.next_step(synced.options.batch_size, self._resources.generators), ledger.last_attempt
        if step.action is not Action.STOP:
            self.stage = step.stage
        if step.action is Action.FREEZE and step.attempt:
            self._freeze(synced, planned, goal, step.attempt)
        elif step.action is Action.GO_BACK and audit:
            cancel(self._book, ledger, audit, synced.tasks)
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

    def _freeze(self, synced: SyncedProject, planned: Planned, goal: Goal, attempt: Attempt) -> None:
        frozen = freeze(attempt.items, planned.estimate.prelabels, synced.tasks, synced.kind)
        frozen = frozen.model_copy(update={"cohort": attempt.cohort})
        number, terms = len(synced.ledger.audits) + 1, Terms(goal.promise, goal.each_class, turn=attempt.number)
        made_in, n_frozen = planned.checkpoint.round.number, len(frozen.tasks)
        audit = Audit(number, State.DRAWN, now(), made_in, n_frozen, [], {}, terms=terms)
        self._book.draw(synced.ledger, audit, frozen)
        logger.info("Project %d: the plan has frozen %d pre-labels, and starts to prove", self._project.id, n_frozen)

    def _conclude(self, audit: Audit) -> bool:
        context = self._context()
        if (n := conclude(context, audit)) is None:
            self._drafted = context.drafted
            return False
        self._drafted = set()
        logger.info("Project %d: finished. The whole set is proven, with %d labels accepted", self._project.id, n)
        return True

    def _context(self) -> ProjectContext:
        return ProjectContext(self._resources.settings, self._resources.client, self._project.id)
