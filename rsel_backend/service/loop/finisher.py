"""Feed a project's state to the plan's driver, and carry out its steps in the store and the queue."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from rsel_backend.core.certify.agreement import Agreement
from rsel_backend.core.certify.driver import PlanDriver
from rsel_backend.core.certify.plan import Goal, Stage
from rsel_backend.core.certify.steps import Action, Attempt
from rsel_backend.kinds.kind import Use
from rsel_backend.labels.answer import Prelabel
from rsel_backend.labels.reliability import Reliability
from rsel_backend.service.actions import acceptance
from rsel_backend.service.actions.auditing import cancel, freeze
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.evidence import cases_of
from rsel_backend.service.actions.finishing import conclude, plan_warning
from rsel_backend.service.actions.plan_inputs import PlanInputs
from rsel_backend.service.actions.releasing import is_due
from rsel_backend.service.actions.serving import added_since
from rsel_backend.service.loop.forecaster import Forecaster
from rsel_backend.service.loop.look_supply import LookSupply
from rsel_backend.service.loop.planner import Planned, Planner
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.loop.task_pool import TaskPool
from rsel_backend.service.state.audit_book import Overtaken
from rsel_backend.service.state.audits import Audit, FrozenPrelabels, State, StoredPlan, Terms
from rsel_backend.service.state.coverage import Coverage
from rsel_backend.service.state.records import EffortEstimate, now
from rsel_backend.service.state.sheet_book import PLAN_HOLD_SECONDS
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.project import Project

logger = logging.getLogger(__name__)

# A plan takes in arrivals this many times. Later ones wait, or a steady stream would put its end off for ever.
MOST_EXTENSIONS = 5


class Finisher:
    def __init__(self, resources: Resources, project: Project, pool: TaskPool, planner: Planner) -> None:
        self._resources, self._project, self._pool, self._planner = resources, project, pool, planner
        self._book, self._sheets = resources.store.audit_book(project), resources.store.sheet_book(project)
        self._forecaster, self._releases = Forecaster(), resources.store.releases(project)
        self._supply = LookSupply()
        self.stage = Stage.TEACHING
        self.warning: str | None = None  # why the plan cannot reach its goal, or may not
        self.outlooks: list[EffortEstimate] = []
        self._drafted: set[int] = set()  # the tasks that had a draft when we last tried to accept the labels
        self._on_sheets: set[int] = set()  # the tasks that sheets held when the last driver was made
        self._unremovable: list[int] = []  # the tasks whose accepted annotations we last failed to remove
        self._fitted: tuple[object, Reliability] | None = None
        self._acted_on: tuple[SyncedProject, Planned] | None = None

    def advance(self, synced: SyncedProject) -> bool:
        """Take the plan's next step, and return whether the loop must act on it before it does anything else."""
        if cut_short := [each for each in synced.ledger.audits if each.is_planned and each.state is State.WRITING]:
            acceptance.write(self._context(), cut_short[-1])
            return True
        plan, planned = synced.ledger.plan, self._current(synced)
        if plan is None:
            self.stage, self.warning = Stage.TEACHING, None
        if plan is None or planned is None:
            return False
        if self._acted_on and self._acted_on[0] is synced and self._acted_on[1] is planned:
            return False
        # The last proof's release comes first, because the plan is about to change its labels.
        if is_due(synced.ledger.audits, self._releases):
            return False
        try:
            is_urgent = self._fix_cohort(synced, plan) or self._take_step(synced, planned, plan.goal)
        except Overtaken:
            return True
        self._acted_on = synced, planned
        return is_urgent

    def is_outpaced(self, synced: SyncedProject) -> bool:
        """Whether people have run out of looks while the plan is proving, and are being served other tasks."""
        return synced.ledger.plan is not None and self._supply.is_outpaced(synced)

    def restore_proof(self, synced: SyncedProject, covered: Coverage) -> bool:
        """Ask for looks at the labels that have changed since a plan ended, until its proof holds again.

        That waits until every task has a label, because so many may be new that another plan is cheaper.
        """
        if covered.proof is None or covered.n_waiting or synced.ledger.plan:
            return False
        tasks, ledger = synced.tasks, synced.ledger
        passed, n_free = set(ledger.owed(tasks)), max(synced.options.batch_size - len(ledger.awaited(tasks)), 0)
        wanted = [task for task in covered.proof.to_settle if task in tasks and task not in passed]
        return self._request(synced, wanted[:n_free])

    def foresee(self, synced: SyncedProject, *, is_idle: bool) -> None:
        if (planned := self._current(synced)) is None or Use.AUDIT in synced.kind.refusals or self.stage is Stage.STUCK:
            self.outlooks = []
        else:
            self.outlooks = self._forecaster.outlooks(
                synced, planned, lambda goal: self._driver(synced, planned, goal)[0], is_idle=is_idle
            )

    def _current(self, synced: SyncedProject) -> Planned | None:
        """The last round, if it is for today's config and every image has been embedded."""
        planned = self._planner.planned
        return planned if planned and planned.kind == synced.kind and not self._pool.n_waiting else None

    def _driver(self, synced: SyncedProject, planned: Planned, goal: Goal) -> tuple[PlanDriver, Agreement]:
        tasks, ledger, checkpoint = synced.tasks, synced.ledger, planned.checkpoint
        left_out, audit = self._drafted | {each.task for each in self._pool.failures}, ledger.last_attempt
        inputs = PlanInputs.under(ledger, self._book, synced.kind, tasks, left_out)
        items, agreement = inputs.items(goal, audit, self._reliability(synced, planned))
        self._on_sheets = self._sheets.held()
        items = items._replace(
            prelabels={
                task: prelabel
                for task, prelabel in planned.estimate.prelabels.items()
                if task in tasks and planned.images.get(task) == tasks[task].image
            },
            # A sheet's verdict is drawn like any other label. Only a sheet that is yet to give one is in the way.
            exposed={task for task in self._on_sheets if task in tasks and not tasks[task].votes},
            held={task for task in self._sheets.held(PLAN_HOLD_SECONDS) if task in tasks and not tasks[task].votes},
            queued={*ledger.awaited(tasks), *self._planner.requested(synced)},
            is_outpaced=self.is_outpaced(synced),
            can_pick=bool(checkpoint.round.picks or not checkpoint.copies),  # Copies are never picked.
            has_new_class=bool(audit and added_since(synced.added, audit.at)),
            worst_share=planned.estimate.worst_share,
        )
        return inputs.driver(goal, items, audit), agreement

    def _reliability(self, synced: SyncedProject, planned: Planned) -> Reliability:
        """It is fitted again only when a vote or the model has changed, and not for each step."""
        inputs = cases_of(synced.tasks, None), len(synced.kind.classes), planned.estimate.opinions
        if self._fitted is None or self._fitted[0] != inputs:
            self._fitted = inputs, Reliability(*inputs)
        return self._fitted[1]

    def _fix_cohort(self, synced: SyncedProject, plan: StoredPlan) -> bool:
        """Limit the plan to today's tasks if it has often been extended, and return whether that was done."""
        unaccepted = takewhile(lambda audit: audit.is_planned and not audit.attempts, reversed(synced.ledger.audits))
        n_extensions = sum(each.terms.extends is not None for each in unaccepted)
        if plan.goal.cohort.members is not None or n_extensions < MOST_EXTENSIONS:
            return False
        cohort = self._releases.next_cohort(synced.tasks)
        self._book.set_plan(synced.ledger, plan._replace(goal=replace(plan.goal, cohort=cohort)))
        logger.info("Project %d: tasks keep arriving, so any more will wait for the next plan", self._project.id)
        return True

    def _take_step(self, synced: SyncedProject, planned: Planned, goal: Goal) -> bool:
        (driver, agreement), ledger = self._driver(synced, planned, goal), synced.ledger
        if not driver.is_under_way or driver.needs_extension:  # While the model trains, every pick is of use.
            self._supply = LookSupply()
        size = self._supply.size(synced)
        step, audit = driver.next_step(size, self._resources.generators), ledger.last_attempt
        if self._take_back(synced, keeps_proof=driver.is_under_way and step.action is not Action.GO_BACK):
            return True
        if step.stage is not Stage.PROVEN:
            self.stage = step.stage
        self.warning = plan_warning(goal, driver.items, agreement, is_stuck=step.stage is Stage.STUCK)
        if step.action in (Action.FREEZE, Action.EXTEND) and step.attempt:
            self._freeze(synced, planned, driver, step.attempt, audit if step.action is Action.EXTEND else None)
        elif step.action is Action.GO_BACK and audit and audit.state.is_blind:
            cancel(self._book, ledger, audit, synced.tasks)
            logger.info("Project %d: the plan goes back to training the model", self._project.id)
        elif step.action is Action.ASK:
            if step.attempt and audit:
                self._book.add_draws(ledger, audit, step.attempt, step.drawn, step.chosen, self._on_sheets)
            self._request(synced, step.chosen)
            self._supply.note_asked(synced, [*step.drawn, *step.chosen])
        elif step.stage is Stage.PROVEN and audit:
            return not self._sheets.unwritten() and self._conclude(audit)
        else:
            # The rounds go on queueing the model's picks, so training needs only its second looks. A quick team makes
            # room for more of those at every step, so no round would ever be published if they were urgent.
            self._request(synced, step.chosen[: max(size - len(driver.items.queued), 0)])
            return False
        return True

    def _request(self, synced: SyncedProject, tasks: Sequence[int]) -> bool:
        """Ask for one more look at each task, and return whether that is news."""
        if tasks:
            self._book.request_looks({task: synced.tasks[task] for task in tasks})
        return bool(tasks) and self._book.revision() != synced.ledger.revision

    def _take_back(self, synced: SyncedProject, *, keeps_proof: bool) -> bool:
        """Take back the accepted labels that the plan does not cover or asks about, and return whether any went."""
        tasks, ledger = synced.tasks, synced.ledger
        if not keeps_proof and any(each.state.is_accepted for each in ledger.audits):
            logger.info("Project %d: the plan takes back the accepted labels, to prove them anew", self._project.id)
            acceptance.undo(self._context())
            return True
        kept, asked = ledger.proven_tasks(tasks), {*ledger.audited, *ledger.requests}
        unwanted = [task for task, each in tasks.items() if each.accepted and (task in asked or task not in kept)]
        # An annotation can outlast its withdrawal, through a crash or somebody's draft.
        unwanted += [task for task in asked if task in tasks and tasks[task].no_label is NoLabel.WITHDRAWN]
        if not unwanted or unwanted == self._unremovable:
            return False
        self._unremovable = [] if acceptance.withdraw(self._context(), unwanted).n_removed else unwanted
        return True

    def _freeze(
        self, synced: SyncedProject, planned: Planned, driver: PlanDriver, attempt: Attempt, extended: Audit | None
    ) -> None:
        goal, ledger, earlier = driver.goal, synced.ledger, {}
        if extended:
            earlier = self._book.frozen(extended).entries()
            if extended.state.is_blind:
                self._book.cancel(ledger, extended, unused=False)
                ledger = self._book.ledger()
        labels = dict(planned.estimate.prelabels)
        for task, label in zip(attempt.items, attempt.labels, strict=True):
            if unsettled := driver.items.unsettled.get(task):
                labels[task] = Prelabel(label, 1 - unsettled.p_wrong)
        new = freeze([task for task in attempt.items if task not in earlier], labels, synced.tasks, synced.kind)
        frozen = FrozenPrelabels.of(attempt, earlier | new.entries())
        extends = extended.number if extended else None
        terms = Terms(goal.promise, goal.each_class, turn=attempt.number, extends=extends, scope=goal.scope)
        made_in, n_frozen = planned.checkpoint.round.number, len(frozen.tasks)
        audit = Audit(len(ledger.audits) + 1, State.DRAWN, now(), made_in, n_frozen, [], {}, terms=terms)
        self._book.draw(ledger, audit, frozen, attempt=attempt)
        logger.info("Project %d: the plan has frozen %d labels, and starts to prove", self._project.id, len(new.tasks))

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
