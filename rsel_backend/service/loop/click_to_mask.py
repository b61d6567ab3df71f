"""Answer a click or a box in the editor with a mask."""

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
from rsel_backend.studio.smart_tools import MOST_GESTURES, Gesture, as_suggestion, read_gestures

N_AHEAD = 8  # images at the head of the queue, and as many of those that are owed a look
# A browser has six connections to Label Studio, and Submit needs one of them. So only two clicks on an image wait for
# its encoding, and not for long.
WAIT_SECONDS, MOST_PER_TASK, MOST_AT_ONCE = 20, 2, 12
MOST_REMEMBERED = 200


class ClickToMask:
    """A request gives only a task's id and its gestures. The image is the one that the loop has read for that task."""

    def __init__(self, resources: Resources, prompter: Prompter, project_id: int, pool: TaskPool) -> None:
        self._prompter, self._pool = prompter, pool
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
        if not (synced and synced.kind.form.prompt_tools and (shot := _shot(synced, task))):
            return []
        with self._lock:
            if len(self._under_way) >= MOST_AT_ONCE:
                return []
            may_wait = self._under_way.count(task) < MOST_PER_TASK
            self._under_way.append(task)
        try:
            visit = task, len(synced.tasks[shot.task].votes)
            return self._suggest(synced, shot, self._continued(visit, read_gestures(context, drafts)), may_wait)
        except Exception as error:
            self.encoder.report(error)
            return []
        finally:
            with self._lock:
                self._under_way.remove(task)

    def _suggest(self, synced: SyncedProject, shot: Shot, gestures: list[Gesture], may_wait: bool) -> Result:
        form, boxes = synced.kind.form, [each.box for each in gestures if each.box]
        prompt = Prompt([each.point for each in gestures if each.point], boxes[-1] if boxes else None)
        names = [each.label for each in gestures if each.label in form.listed] or list(form.listed)
        if not prompt.points_at_something or len(set(names)) > 1:
            return []
        if not (content := self.encoder.wait_for(shot, WAIT_SECONDS if may_wait else 0)):
            return []
        mask = self._prompter.mask(content, prompt, names[0], self.encoder.preference)
        return as_suggestion(form.shown(MaskedObjects.of([masked(names[0], mask)])), form, gestures)

    def _continued(self, visit: tuple[int, int], gestures: list[Gesture]) -> list[Gesture]:
        """A click that takes away cannot begin an object, so it goes on with the last one.

        The editor sends no box with a click, and with Auto-Accept no earlier click either.
        """
        with self._lock:
            if gestures and gestures[0].takes_away and (last := self._last.get(visit)):
                joined = {each.id: each for each in last} | {each.id: each._replace(label="") for each in gestures}
                gestures = list(joined.values())[:MOST_GESTURES]
            elif gestures and gestures[-1].box:
                gestures = gestures[-1:]
            if gestures:
                self._last.pop(visit, None)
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
