"""A release's model. It is trained on first request, compared with the model before it, and then never changes."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from rsel_backend.core.splitting import TRAINING
from rsel_backend.errors import InputError, RselError
from rsel_backend.files import new_folder, write_bytes
from rsel_backend.jobs.worker import Executor
from rsel_backend.kinds import training
from rsel_backend.kinds.kind import Kind, Use
from rsel_backend.model.card import headline
from rsel_backend.model.description import Description, read_description
from rsel_backend.model.gathering import SourceImage
from rsel_backend.model.measuring import ImageScore
from rsel_backend.model.running import Runner
from rsel_backend.model.training_set import TrainingSet, hold_out
from rsel_backend.progress import Stages
from rsel_backend.service.actions.release_images import ReleaseImages
from rsel_backend.service.actions.training import training_labels, training_set_of
from rsel_backend.service.settings import Settings
from rsel_backend.service.state.releases import Release, ReleaseBook
from rsel_backend.service.state.splits import SPLITS
from rsel_backend.text import count, first_few

MODEL, COMPARISON = "model", "comparison.json"
MOST_NAMED = 5


class Comparison(BaseModel):
    """A new model beside the one before it. Users keep this, so a new field needs a default."""

    against: int  # the release that the earlier model was trained for
    n_images: int  # people's labels that neither was trained on
    score: float | None = None  # the share that is right, or for tags and boxes F1
    earlier_score: float | None = None
    replaces: bool
    text: str


class ReleaseModel(NamedTuple):
    folder: Path
    trained_for: int  # It is an earlier release if that one's model did better.
    description: Description
    comparison: Comparison | None

    @property
    def text(self) -> str:
        if self.comparison and not self.comparison.replaces:
            return f"{self.comparison.text} Its card describes release {self.trained_for}."
        compared = [self.comparison.text] if self.comparison else []
        return " ".join([f"Accuracy: {headline(self.description)}", *self.description.caveats, *compared])


def model_of(book: ReleaseBook, release: Release) -> ReleaseModel | None:
    """Return None if the release's model has not been asked for yet."""
    if not (own := release.folder / MODEL).is_dir():
        return None
    try:
        file = own / COMPARISON
        comparison = Comparison.model_validate_json(file.read_bytes()) if file.exists() else None
    except ValidationError:
        raise RselError(f"{file} is damaged: restore it from a backup") from None
    source = book.numbered(comparison.against) if comparison and not comparison.replaces else release
    return ReleaseModel(source.folder / MODEL, source.number, read_description(source.folder / MODEL), comparison)


def train_release(
    settings: Settings, book: ReleaseBook, release: Release, executor: Executor, note: Callable[[str], None]
) -> ReleaseModel:
    """Return the release's model, after training it on the train split if there is none yet."""
    if model := model_of(book, release):
        return model
    if refusal := (kind := release.snapshot.kind).refusals.get(Use.MODEL):
        raise InputError(refusal)
    with book.training(), closing(ReleaseImages(settings, book)) as images:
        if not (release.folder / MODEL).is_dir():  # Another process may have finished it before we took the lock.
            for left_by_a_kill in release.folder.glob(".partial-*"):
                shutil.rmtree(left_by_a_kill)
            data, recipe = _training_set(settings, release, images, note), training.Recipe()
            with new_folder(release.folder / MODEL) as folder:
                description = training.train(type(kind), data, recipe, settings, executor, folder, note)
                new = ReleaseModel(folder, release.number, description, None)
                earlier = (model_of(book, each) for each in reversed(book.all()) if each.number < release.number)
                if last := next(filter(None, earlier), None):
                    held_out = hold_out(data, recipe.held_out, recipe.seed).measured
                    unseen = _unseen(data, held_out, book.numbered(last.trained_for))
                    write_bytes(folder / COMPARISON, compare(kind, data, unseen, new, last).model_dump_json().encode())
    model = model_of(book, release)
    assert model
    return model


def compare(kind: Kind, data: TrainingSet, unseen: list[bytes], new: ReleaseModel, last: ReleaseModel) -> Comparison:
    """The new model replaces the last unless it scores lower. One with other classes always does, as it is needed."""
    other = f"the model of release {last.trained_for}"
    if not unseen or last.description.kind != kind.name:
        why = f"which is for {last.description.kind}" if unseen else "since no held-out label is new to both"
        text = f"It could not be compared with {other}, {why}."
        return Comparison(against=last.trained_for, n_images=0, replaces=True, text=text)
    with closing(Stages("Comparing models. ")) as stages:
        runners = (Runner(each.folder, each.description.classes) for each in (new, last))
        ours, theirs = (training.measure(type(kind), data, unseen, each, stages.update)[0] for each in runners)
    score, earlier_score = _f1(ours), _f1(theirs)
    differing = sorted(set(new.description.classes) ^ set(last.description.classes))
    if score >= earlier_score:
        outcome = "The new one replaces it."
    elif differing:
        outcome = (
            f"The new one replaces it all the same, since their classes differ: {first_few(differing, MOST_NAMED)}."
        )
    else:
        outcome = "This release therefore keeps that model."
    scored = "has an F1 of" if kind.form.answer.per_class else "is right on"
    text = (
        f"On {count(len(ours), 'label')} by people that neither was trained on, the new model {scored} {score:.1%}, "
        f"and {other} {scored} {earlier_score:.1%}. {outcome}"
    )
    return Comparison(
        against=last.trained_for,
        n_images=len(ours),
        score=round(score, 4),
        earlier_score=round(earlier_score, 4),
        replaces=score >= earlier_score or bool(differing),
        text=text,
    )


def _training_set(
    settings: Settings, release: Release, images: ReleaseImages, note: Callable[[str], None]
) -> TrainingSet:
    snapshot = release.snapshot
    entries = [each for each in snapshot.entries if each.split]
    labels = training_labels(snapshot.kind, entries)
    # No digest is given, so that each image is read now, and one that is lost is reported before any training.
    sources = [
        SourceImage(
            each.path or f"task {each.task}",
            partial(images.fetch, each),
            labels[each.task],
            sampled=each.is_sampled,
            reserved=each.split != SPLITS[TRAINING],
        )
        for each in entries
        if each.task in labels
    ]
    data = training_set_of(snapshot.kind, sources, entries, settings, note)
    if n_lost := len({each.content for each in entries if each.content and each.task in labels}) - len(data.files):
        note(f"Warning: the model is trained without {count(n_lost, 'image')} that could not be found as released.")
    # Each release tunes in its own scope, since an encoder tuned elsewhere may have seen its test labels.
    source = f"{snapshot.certificate['project']['title']}, release {release.number}"
    return data._replace(source=source, scope=f"{release.folder} model")


def _unseen(data: TrainingSet, held_out: Sequence[bytes], earlier: Release) -> list[bytes]:
    """Drop the images that an earlier release trained on, and their near-copies. Its split may have been another."""
    seen = {bytes.fromhex(each.content) for each in earlier.snapshot.entries if each.split == SPLITS[TRAINING]}
    seen |= {content for group in data.groups if not seen.isdisjoint(group) for content in group}
    return [content for content in held_out if content not in seen]


def _f1(scores: Sequence[ImageScore]) -> float:
    """With one class for each image, this is the share that is right."""
    tallies = [tally for each in scores for tally in each.tallies.values()]
    n_things = sum(each.n_given + each.n_true for each in tallies)
    return 2 * sum(each.n_right for each in tallies) / n_things if n_things else 1.0
