"""What differs between two releases. An image is known by its content, so a renamed file is the same image."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.snapshot import Entry


class Change(NamedTuple):
    before: Entry | None
    after: Entry | None

    @property
    def entry(self) -> Entry:
        """The image as it was last seen."""
        entry = self.after or self.before
        assert entry
        return entry


class Diff(NamedTuple):
    """One image can be in several of the last four lists."""

    added: list[Change]
    removed: list[Change]
    relabelled: list[Change]
    moved: list[Change]  # between splits
    renamed: list[Change]
    modified: list[Change]  # The task has kept its image and its label, but the file has other bytes.

    @property
    def n_changed_of_both(self) -> int:
        """Count the images that both releases have, and that differ in any way."""
        return len({each.entry.task for own in self[2:] for each in own})


# Images are paired by each of these in turn. Among identical files, the same task or path is the likeliest match.
_KEYS: tuple[Callable[[Entry], Hashable], ...] = (
    lambda entry: entry.content and (entry.content, entry.task),
    lambda entry: (entry.task, checksum(entry.image)),
    lambda entry: entry.content and (entry.content, entry.path),
    lambda entry: entry.content,
)


def diff(before: Sequence[Entry], after: Sequence[Entry]) -> Diff:
    removed, added = {each.task: each for each in before}, {each.task: each for each in after}
    pairs: list[tuple[Entry, Entry]] = []
    for key in _KEYS:
        waiting = defaultdict[Hashable, deque[Entry]](deque)
        for old in removed.values():
            waiting[key(old)].append(old)
        for new in list(added.values()):
            if (own := key(new)) and waiting.get(own):
                pairs.append((removed.pop(waiting[own].popleft().task), added.pop(new.task)))
    pairs.sort(key=lambda pair: pair[1].task)
    return Diff(
        added=[Change(None, each) for each in added.values()],
        removed=[Change(each, None) for each in removed.values()],
        relabelled=[Change(old, new) for old, new in pairs if old.answer != new.answer],
        moved=[Change(old, new) for old, new in pairs if old.split != new.split],
        renamed=[Change(old, new) for old, new in pairs if old.path != new.path],
        modified=[Change(old, new) for old, new in pairs if "" != old.content != new.content != ""],
    )


def label_words(entry: Entry) -> str:
    """Describe a label for people. A caption alone would hide that it says nothing of some class."""
    unknown = f" (unknown: {', '.join(sorted(entry.answer.unknown))})" if entry.answer.unknown else ""
    return entry.answer.caption + unknown
