"""`rsel train`."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from rsel_backend.api.campaign import Campaign
from rsel_backend.cli.folder_campaign import NICENESS, class_descriptions
from rsel_backend.cli.folder_flags import TrainFlags
from rsel_backend.cli.inputs import ImageSet
from rsel_backend.cli.label_files.merging import labels_of
from rsel_backend.cli.releases import open_releases
from rsel_backend.cli.text import note
from rsel_backend.errors import InputError
from rsel_backend.formats.folder_classes import tested_on
from rsel_backend.formats.layout import LabelFile
from rsel_backend.jobs.worker import WorkerProcess
from rsel_backend.kinds import training
from rsel_backend.kinds.from_pixels import described_words
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.registry import kind_named
from rsel_backend.labels.answer import OneClass
from rsel_backend.labels.consensus import Consensus
from rsel_backend.labels.rulings import can_compare
from rsel_backend.media.sources import read_file
from rsel_backend.model.card import headline
from rsel_backend.model.description import CARD
from rsel_backend.model.folder import copy_model, replacing
from rsel_backend.model.gathering import SourceImage, gather
from rsel_backend.model.training_set import TrainingLabel, TrainingSet
from rsel_backend.service.actions.context import open_project
from rsel_backend.service.actions.release_model import train_release
from rsel_backend.service.actions.training import train_project
from rsel_backend.service.settings import Settings, load_settings


def train(flags: TrainFlags) -> None:
    source = flags.source
    recipe = training.Recipe(flags.best, flags.held_out, flags.seed, flags.in_8_bits)
    is_project = source.isdecimal() and (flags.release is not None or not Path(source).is_dir())
    if is_project and (flags.labels or flags.kind or flags.classes or flags.described or flags.sampled):
        raise InputError("a project has its own labels, kind and classes: leave out the flags that give those")
    if flags.release is not None:
        if not is_project:
            raise InputError(f"only a project has releases: give its id in place of {source}, or leave out --release")
        if recipe != training.Recipe():
            raise InputError(
                "a release has one model, which is measured on its val and test: leave out --best, --small, "
                "--int8, --hold-out and --seed, or export the release with --split and train on that folder"
            )
        return _write_release_model(int(source), flags.release, flags)
    with replacing(flags.output, flags.force) as folder, closing(WorkerProcess(NICENESS)) as executor:
        if is_project:
            with open_project(int(source), flags.data_dir) as context:
                model = train_project(context, recipe, executor, folder, note)
        else:
            settings, own = load_settings(data_dir=flags.data_dir), kind_named(flags.kind or "classes")
            training_set = _of_folder(flags, own, settings)
            model = training.train(own, training_set, recipe, settings, executor, folder, note)
    for line in [f"Accuracy: {headline(model)}", *model.caveats]:
        note(line)
    note(f"Wrote a model of {model.kind} to {flags.output}. {CARD} there says how to run it.")


def _write_release_model(project_id: int, number: int, flags: TrainFlags) -> None:
    settings, book = open_releases(project_id, flags.data_dir)
    with replacing(flags.output, flags.force) as folder, closing(WorkerProcess(NICENESS)) as executor:
        model = train_release(settings, book, book.numbered(number), executor, note)
        copy_model(model.folder, folder)
    note(model.text)
    note(f"Wrote the model of release {number} to {flags.output}. {CARD} there says how to run it.")


def _with_model(given: LabelFile, images: ImageSet) -> Mapping[int, Consensus]:
    """Rule on a file's votes for one class again, with the opinions of a model of the first encoder's features."""
    if images.kind.form_type.answer is not OneClass or not can_compare(given.cases):
        return given.cases
    features, read = images.features(None)
    state = Campaign(features).state
    state.take_votes({row: given.cases[at].votes for row, at in enumerate(read) if at in given.cases}, given.team)
    return {**given.cases, **{read[row]: case for row, case in state.cases.items()}}


def _of_folder(flags: TrainFlags, kind: type[Kind], settings: Settings) -> TrainingSet:
    folder, file, classes = Path(flags.source), flags.labels, flags.classes
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a model learns from pixels: give a folder of images")
    images = ImageSet(folder, kind, classes)
    given = images.read_labels(file or folder)
    labels = {position: TrainingLabel.accepted(*each) for position, each in given.accepted.items()}
    cases = _with_model(given, images)
    for at, answer in (labels_of(cases) if cases else given.labels).items():
        is_withheld = at in cases and cases[at].is_withheld
        labels[at] = TrainingLabel(answer, is_settled=at in given.settled, is_withheld=is_withheld)
    if not labels:
        raise InputError(f"{file or folder} has no labels: give --labels, or a folder for each class")
    used = sorted({name for each in labels.values() for name in each.answer.classes})
    words = described_words(class_descriptions(classes, flags.described or [], [*images.listed, *used]))
    reserved = tested_on(images.paths)
    sources = [
        SourceImage(path, partial(read_file, folder / path), labels.get(position), reserved=position in reserved)
        for position, path in enumerate(images.paths)
    ]
    training_set = gather(sources, settings.data_dir, note)
    return training_set._replace(
        sample="random" if flags.sampled else training_set.sample,
        source=folder.resolve().name,
        scope=f"{folder.resolve()} model",
        words=words,
        listed=bool(classes),
        standard=kind.standard_in(vars(settings)),
    )
