"""Quick ways to a release."""

from rsel_backend.service.loop.sync import Wake
from tests.support.rig import AS_REVIEWER


def label_and_finish(rig, answer=None):
    """A reviewer labels every task that has no annotation, so that the plan has nothing to draw."""
    rig.settle(Wake.EVERYTHING)
    for task in [task for task, each in rig.studio.tasks.items() if not each["annotations"]]:
        (answer or rig.studio.annotate)(task)
    rig.run("finish", 1, "--accuracy", 0.8, *AS_REVIEWER)
    return rig.settle(Wake.EVERYTHING)


def next_release(rig, answer=None):
    n_before = len((book := rig.store.releases(rig.project())).numbers())
    label_and_finish(rig, answer)
    assert len(book.numbers()) == n_before + 1, rig.worker.loop(1).releaser.error
    return book.last()


def files_in(folder):
    return {each.relative_to(folder).as_posix(): each.read_bytes() for each in folder.rglob("*") if each.is_file()}
