"""Split an export into train, val and test, so that nothing in the test set has been trained on."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence

from rsel_backend.copies.related import contents_of, related_groups
from rsel_backend.core.splitting import TRAINING, SplitGroup, deal
from rsel_backend.errors import InputError
from rsel_backend.hints import worded
from rsel_backend.kinds.kind import Use
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.group_fields import field_values
from rsel_backend.service.actions.sampling import are_ours, sampled_tasks
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.snapshot import Entry
from rsel_backend.service.state.splits import SPLITS, Split
from rsel_backend.text import count, first_few

HUMAN_ORIGINS = ("person", "sheet", "imported")
MOST_NAMED = 5


def assign_splits(
    context: ProjectContext,
    entries: Sequence[Entry],
    split: Split,
    note: Callable[[str], None],
    *,
    for_release: bool = False,
) -> dict[int, str]:
    """Assign each task to train, val or test, and store that for later exports.

    A model's label that belongs with val or test is left out: it may not be tested on, and training on it would leak.

    Releases store their split apart, and take from the exports' split only the tasks that they have not placed yet.
    An export after a release can therefore still give val and test to a sample that has been labelled since.
    """
    by_task, tasks, sampled = {each.task: each for each in entries}, context.tasks, sampled_tasks(context)
    members, keys, lacking = _groups(context, split.fields, note)

    def classes(own: list[int], origins: Sequence[str] | None) -> list[set[str]]:
        found = (by_task[task] for task in own if task in by_task)
        return [set(each.answer.classes) for each in found if origins is None or each.origin in origins]

    for field, own in lacking.items():
        by_task = _without(by_task, own, field, note)
    members = [own for own in members if not by_task.keys().isdisjoint(own)]
    exported = context.store.splits(context.project, split.key) if for_release else {}
    with context.store.changing_splits(context.project, f"releases {split.key}" if for_release else split.key) as kept:
        earlier = {
            task: part
            for task, (part, image) in (exported | kept).items()
            if task in tasks and checksum(tasks[task].image) == image
        }
        groups = [
            SplitGroup(
                min(keys[task] for task in own),
                classes(own, None),
                classes(own, None if split.any_labels else HUMAN_ORIGINS),
                {earlier[task] for task in own if task in earlier},
                any(task in sampled and task in by_task for task in own),
            )
            for own in members
        ]
        parts = deal(groups, split.shares, split.seed)
        assigned = {task: part for own, part in zip(members, parts, strict=True) for task in own}
        kept.update({task: (part, checksum(tasks[task].image)) for task, part in assigned.items()})
    if n_moved := sum(earlier.get(task, part) != part for task, part in assigned.items()):
        note(f"Warning: moved {count(n_moved, 'task')} to train, which copies or a field now tie to another split.")
    if n_grouped := sum(len(own) for own in members if len(own) > 1):
        note(f"Kept {n_grouped:,} tasks together in {count(sum(len(own) > 1 for own in members), 'group')}.")
    splits = {
        task: SPLITS[assigned[task]]
        for task, each in by_task.items()
        if assigned[task] == TRAINING or split.any_labels or each.origin in HUMAN_ORIGINS
    }
    if n_left := len(by_task) - len(splits):
        remedy = worded("--any-labels keeps them.", "A download with no split has them.")
        note(f"Left out {count(n_left, 'label')} by a model, tied to val or test. {remedy}")
    _report(context, [each for each in entries if each.task in splits], splits, split, sampled, note)
    return splits


def _without(entries: dict[int, Entry], lacking: set[int], field: str, note: Callable[[str], None]) -> dict[int, Entry]:
    """Drop the tasks that have no value for `field`. They could belong to any group, so training on them could leak."""
    if not (left := sorted(lacking & entries.keys())):
        return entries
    named = first_few(left, MOST_NAMED)
    remedy = "Give those tasks a value in Label Studio, or export without --group-by."
    if len(left) == len(entries):
        raise InputError(f"no labelled task has a value for {field!r}, so none can be given a split. {remedy}")
    note(
        f"Warning: left out {len(left):,} of {count(len(entries), 'label')}, whose tasks have no value for {field!r} "
        f"and could leak across the split: {named}. {remedy}"
    )
    return {task: each for task, each in entries.items() if task not in lacking}


def _groups(
    context: ProjectContext, fields: Sequence[str], note: Callable[[str], None]
) -> tuple[list[list[int]], Mapping[int, bytes], dict[str, set[int]]]:
    """Group the tasks that must stay together. Unlabelled tasks count too, since they can link others.

    Return the groups, a stable key for each task, and for each field the tasks whose whole group has no value for it.
    """
    with context.images() as images:
        paths = {task: images.paths.get(task, "") for task in context.tasks}

        def warn(task: int, reason: str) -> None:
            note(f"Task {task}, {paths[task][:200]}: {reason}.")

        shared: list[Mapping[int, Hashable]] = [*(values := field_values(context.tasks, fields)).values()]
        shared.append({task: found.image or None for task, found in context.tasks.items()})
        # Videos are too large to fetch for this, and the search for near-copies does not handle them.
        is_still = Use.MODEL not in context.kind.refusals
        contents = contents_of(images.known, images.fetches, warn) if is_still else {}
        groups = related_groups(contents, paths, images.fetches, context.settings.data_dir, [*shared, images.known])
    alone = sorted(context.tasks.keys() - {task for own in groups for task in own})
    keys = {task: contents.get(task) or ascii(found.image).encode() for task, found in context.tasks.items()}
    groups = [*groups, *([task] for task in alone)]
    lacking = {
        field: {task for own in groups if known.keys().isdisjoint(own) for task in own}
        for field, known in values.items()
    }
    return groups, keys, lacking


def _report(
    context: ProjectContext,
    entries: Sequence[Entry],
    splits: Mapping[int, str],
    split: Split,
    sampled: set[int],
    note: Callable[[str], None],
) -> None:
    sizes = Counter(splits.values())
    wanted = {part: share for part, share in zip(SPLITS, split.shares, strict=True) if share}
    note(
        "Split into " + ", ".join(f"{sizes[part]:,} {part} ({sizes[part] / len(splits):.0%})" for part in wanted) + "."
    )
    if any(
        abs(sizes[part] - share * len(splits) / 100) > max(2, 0.3 * min(wanted.values()) * len(splits) / 100)
        for part, share in wanted.items()
    ):
        note("Warning: those are not the shares asked for: people's labels are few, classes small or groups large.")
    held = {(name, splits[each.task]) for each in entries for name in each.answer.classes}
    if rare := sorted({name for name, _ in held if any((name, part) not in held for part in wanted)}):
        named = first_few(rare, MOST_NAMED)
        note(
            f"Warning: some split lacks {named}. A loader that numbers class folders, as ImageFolder does, "
            "will number them differently there: go by their names."
        )
    tested = [each for each in entries if splits[each.task] != SPLITS[TRAINING]]
    picked = [each for each in tested if each.task not in sampled and each.origin in ("person", "sheet")]
    is_whole = all(found.answer for found in context.tasks.values())
    if picked and are_ours(tested) and not is_whole:
        size = max(len(tested), round(len(splits) * (1 - split.shares[TRAINING] / 100)))
        # A sample's classes and groups never fit the splits exactly, so it takes some more than are missing.
        size = max(size, len(sampled) + 2 * len(picked)) if sampled else size
        note(
            f"{len(picked):,} of the {len(tested):,} labels in val and test are our picks, which are harder than a "
            f"random sample, so scores on them will be too low."
            + worded(
                f" `rsel sample {context.project.id} --size {size}` queues a {'larger' if sampled else 'random'} one. "
                f"Tasks keep their splits, so once that is labelled, run `rsel export {context.project.id}` with a new "
                "--seed."
            )
        )
