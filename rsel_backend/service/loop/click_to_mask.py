"""Answer a click or a box in the editor with a mask."""

import logging
import threading
from itertools import chain, islice
from typing import cast

from rsel_backend.labels.masks import MaskedObjects, masked
from rsel_backend.prompting.prompt import Prompt
from rsel_backend.prompting.prompter import Prompter
from rsel_backend.service.loop.planner import Planned
from rsel_backend.service.loop.prompt_encoder import PromptEncoder, Shot
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.loop.task_pool import TaskPool
from rsel_backend.studio.form import Result
from rsel_backend.studio.smart_tools import MOST_GESTURES, Gesture, as_suggestion, has_several_people, read_gestures

logger = logging.getLogger(__name__)

N_AHEAD = 8  # images at the head of the queue, and as many of those that are owed a look
# A browser has six connections to Label Studio, and Submit needs one of them. So only two clicks on an image wait for
# its encoding, and not for long.
WAIT_SECONDS, MOST_PER_TASK, MOST_AT_ONCE = 20, 2, 12
MOST_REMEMBERED = 200


class ClickToMask:
    """A request gives only a task's id and its gestures. The image is the one that the loop has read for that task."""

    def __init__(self, resources: Resources, prompter: Prompter, project_id: int, pool: TaskPool) -> None:
        self._prompter, self._project_id, self._pool = prompter, project_id, pool
        self._logged: tuple[int, str] | None = None
        self.encoder = PromptEncoder(resources, prompter, project_id)
        self._synced: SyncedProject | None = None
        self._followed: object = None
        self._labelled: dict[int, object] = {}
        self._lock = threading.Lock()
        self._under_way: list[int] = []  # The task of each request.
        # The gestures of each task's last mask. The key has its number of votes, so the next person starts afresh.
        self._last: dict[tuple[int, int], list[Gesture]] = {}

    def follow(self, synced: SyncedProject, planned: Planned | None) -> None:
        self._synced = synced
        if self._followed == (stamp := (synced, id(planned), len(self._pool.images))):
            return
        self._followed, tasks = stamp, synced.tasks
        if not synced.kind.form.prompt_tools:
            return self.encoder.follow((), None)
        queued = chain(planned.queue.picks, planned.queue.reserve) if planned else ()
        untouched = (task for task in queued if task in tasks and tasks[task].untouched)
        owed = sorted(synced.owed, key=lambda task: synced.owed[task].rank)
        head = chain(owed[:N_AHEAD], islice(untouched, N_AHEAD))
        self.encoder.follow([Shot(task, tasks[task].image) for task in head], self._new_labels(synced))

    def answer(self, task: int, context: object, drafts: object) -> Result:
        """Return the suggestion, which is empty if there is none in time. It never raises."""
        synced = self._synced
        if not (synced and synced.kind.form.prompt_tools):
            return []
        if not (shot := _shot(synced, task)):
            return self._nothing(task, "the backend has not read this task yet")
        with self._lock:
            if len(self._under_way) >= MOST_AT_ONCE:
                return self._nothing(task, f"{MOST_AT_ONCE} other clicks are being answered")
            may_wait = self._under_way.count(task) < MOST_PER_TASK
            self._under_way.append(task)
        try:
            if not (gestures := read_gestures(context, drafts)):
                return []
            visit = task, len(synced.tasks[shot.task].votes)
            gestures = self._continued(visit, gestures, is_shared=has_several_people(drafts))
            return self._suggest(synced, shot, gestures, may_wait)
        except Exception as error:
            self.encoder.report(error)
            return []
        finally:
            with self._lock:
                self._under_way.remove(task)

    def _suggest(self, synced: SyncedProject, shot: Shot, gestures: list[Gesture], may_wait: bool) -> Result:
        form, boxes = synced.kind.form, [each.box for each in gestures if each.box]
        prompt = Prompt([each.point for each in gestures if each.point], boxes[-1] if boxes else None)
        chosen = {each.label for each in gestures if each.label in form.listed}
        if not prompt.points_at_something:
            return self._nothing(shot.task, "an Alt+click needs an earlier click that is known to be this person's")
        if len(names := sorted(chosen or form.listed)) > 1:
            return self._nothing(shot.task, "the clicks have different classes" if chosen else "no class is chosen")
        if not (content := self.encoder.wait_for(shot, WAIT_SECONDS if may_wait else 0)):
            late = f"the image was not encoded within {WAIT_SECONDS} s"
            return self._nothing(shot.task, late if may_wait else "earlier clicks are still waiting for the image")
        if not (mask := self._prompter.mask(content, prompt, names[0], self.encoder.preference)):
            return self._nothing(shot.task, "the model finds no object there")
        self._logged = None
        return as_suggestion(MaskedObjects.of([masked(names[0], mask)]), form, gestures)

    def _nothing(self, task: int, reason: str) -> Result:
        """The editor shows no error of ours, so the reason is logged, though not again for each repeated click."""
        if self._logged != (task, reason):
            logger.warning("Project %d, task %d: a click gives no mask: %s", self._project_id, task, reason)
        self._logged = task, reason
        return []

    def _continued(self, visit: tuple[int, int], gestures: list[Gesture], *, is_shared: bool) -> list[Gesture]:
        """A click that takes away cannot begin an object, so it goes on with the last one.

        The editor sends no box with a click, and with Auto-Accept no earlier click either. While several people work
        on the task, the last object may be somebody else's, so none is continued or remembered.
        """
        with self._lock:
            last = self._last.pop(visit, None)
            if gestures[0].takes_away and last and not is_shared:
                joined = {each.id: each for each in last} | {each.id: each._replace(label="") for each in gestures}
                gestures = list(joined.values())[:MOST_GESTURES]
            elif gestures[-1].box:
                gestures = gestures[-1:]
            if not is_shared:
                self._last[visit] = gestures
            if len(self._last) > MOST_REMEMBERED:
                del self._last[next(iter(self._last))]
        return gestures

    def _new_labels(self, synced: SyncedProject) -> dict[bytes, MaskedObjects] | None:
        images = self._pool.images
        labelled = {task: each.label for task, each in synced.tasks.items() if each.label and task in images}
        if labelled == self._labelled:
            return None
        self._labelled = dict(labelled)
        return {
            content: cast(MaskedObjects, labelled[task])
            for task, content in self._pool.contents(images).items()
            if task in labelled
        }


def _shot(synced: SyncedProject, task: int) -> Shot | None:
    """A temporary copy shows its original's image."""
    task = synced.temporary[task].original if task in synced.temporary else task
    return Shot(task, synced.tasks[task].image) if task in synced.tasks else None
