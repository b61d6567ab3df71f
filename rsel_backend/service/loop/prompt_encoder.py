"""Encode a project's images for prompts in the background: those that were clicked, then the head of the queue."""

import logging
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rsel_backend.encoders.cache import digest
from rsel_backend.errors import RselError, explain
from rsel_backend.labels.masks import MaskedObjects
from rsel_backend.prompting.preference import Preference
from rsel_backend.prompting.prompter import Prompter
from rsel_backend.service.loop.resources import Resources

logger = logging.getLogger(__name__)

# An encoding takes seconds from the training. After this many with no click, people evidently do without clicks.
MOST_UNUSED = 40
# The preference is learnt again once the labels of encoded images have grown by this factor.
GROWTH = 1.5
N_BEFORE_LEARNING = 3  # So many images at the head of the queue come before that.
RETRY_SECONDS, STOP_SECONDS = 300, 5


class Shot(NamedTuple):
    """A task's image."""

    task: int
    image: str


class PromptEncoder:
    """Its one thread runs only while there is work. Any thread may call its methods, and only `wait_for` waits."""

    def __init__(self, resources: Resources, prompter: Prompter, project_id: int) -> None:
        self._fetcher, self._clock, self._prompter = resources.fetcher, resources.clock, prompter
        self._project_id = project_id
        self.preference = Preference()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._contents: dict[Shot, bytes] = {}  # The digests of the images that have been encoded.
        self._failed_at: dict[Shot, float] = {}
        self._clicked: list[Shot] = []
        self._head: Sequence[Shot] = ()
        self._labels: Mapping[bytes, MaskedObjects] = {}
        self._is_new, self._n_learnt, self._n_unused, self._is_closed, self._error = False, 0, 0, False, ""

    @property
    def busy(self) -> bool:
        return self._thread is not None

    def follow(self, head: Sequence[Shot], labels: Mapping[bytes, MaskedObjects] | None) -> None:
        """`labels` is None if they are as before."""
        with self._changed:
            self._head = head
            if labels is not None:
                self._labels, self._is_new = labels, True
            self._start()

    def wait_for(self, shot: Shot, seconds: float) -> bytes | None:
        """Return the image's digest once it is encoded, or None if that fails or takes longer."""
        if (content := self._contents.get(shot)) and not self._prompter.has(content):
            self._contents.pop(shot, None)
        with self._changed:
            self._n_unused = 0
            if shot not in self._contents and shot not in self._clicked:
                self._clicked.append(shot)
            self._start()
            self._changed.wait_for(lambda: shot not in self._clicked or self._is_closed, seconds)
            return self._contents.get(shot)

    def close(self) -> None:
        with self._changed:
            self._is_closed, thread = True, self._thread
            self._changed.notify_all()
        if thread:
            thread.join(STOP_SECONDS)

    def _start(self) -> None:
        if self._thread is None and not self._is_closed and (self._is_new or self._next(self._head)):
            self._thread = threading.Thread(target=self._run, name="rsel-prompts", daemon=True)
            self._thread.start()

    def _next(self, head: Sequence[Shot]) -> Shot | None:
        if self._clicked:
            return self._clicked[0]
        retried = self._clock() - RETRY_SECONDS
        due = (each for each in head if each not in self._contents and self._failed_at.get(each, retried) <= retried)
        return next(due, None) if self._n_unused < MOST_UNUSED else None

    def _run(self) -> None:
        while True:
            with self._changed:
                shot = self._next(self._head[:N_BEFORE_LEARNING] if self._is_new else self._head)
                if self._is_closed or not (shot or self._is_new):
                    self._thread = None
                    return
                self._is_new &= shot is not None
            try:
                self._encode(shot) if shot else self._learn()
            except Exception as error:
                self.report(error)

    def _encode(self, shot: Shot) -> None:
        content = None
        try:
            data = self._fetcher.fetch(*shot)
            self._prompter.encode(key := digest(data), data)
            content = key
        finally:
            with self._changed:
                self._n_unused += 1
                if content:
                    self._contents[shot] = content
                else:
                    self._failed_at[shot] = self._clock()
                self._clicked = [each for each in self._clicked if each != shot]
                self._changed.notify_all()

    def _learn(self) -> None:
        labels = self._labels
        n_usable = sum(bool(each.instances) and self._prompter.has(content) for content, each in labels.items())
        if n_usable and not self._n_learnt / GROWTH < n_usable < self._n_learnt * GROWTH:
            self._n_learnt, self.preference = n_usable, self._prompter.learn(labels)

    def report(self, error: Exception) -> None:
        """The editor shows no error of ours, so the log is where people can learn why a click did nothing."""
        expected = isinstance(error, RselError | OSError)
        if (message := explain(error) if expected else f"unexpected {type(error).__name__}: {error}") != self._error:
            logger.warning("Project %d: a click gives no mask: %s", self._project_id, message, exc_info=not expected)
        self._error = message
