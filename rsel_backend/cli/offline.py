"""`rsel embed`, `rsel select` and `rsel prelabel`: the loop's steps with no Label Studio."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from rsel_backend.api.campaign import Campaign
from rsel_backend.cli.folder_campaign import FolderCampaigns, note_copies, note_embeddings
from rsel_backend.cli.folder_flags import CampaignFlags, EmbedFlags, PrelabelFlags, SelectFlags
from rsel_backend.cli.inputs import ImageSet
from rsel_backend.cli.text import note, print_csv, print_files
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import InputError, RselError
from rsel_backend.files import atomic
from rsel_backend.formats.layout import Item, LabelFile, Layout
from rsel_backend.formats.safe_names import check_file_name
from rsel_backend.kinds.registry import kind_named
from rsel_backend.labels.answer import Answer
from rsel_backend.service.settings import load_settings
from rsel_backend.text import count

T = TypeVar("T")


def embed(flags: EmbedFlags) -> None:
    output = flags.output
    if flags.folder.is_file():
        raise InputError(f"{flags.folder} is a file: give a folder of images")
    check_file_name(output)
    if output.exists() and output.suffix.lower() != ".npz":
        raise InputError(f"will not write over {output}: give a name that ends in .npz")
    images = ImageSet(flags.folder)
    features, read = images.features(flags.encoder, ray=flags.ray)
    copies = np.full(len(read), -1)
    for number, group in enumerate(images.pixels(read, merge_copies=MediaSettings().merge_copies).copies):
        copies[group] = number
    with atomic(output) as partial, partial.open("wb") as file:
        np.savez(file, features=features, paths=np.array(images.paths)[read], copies=copies)
    note(f"Wrote the features of {count(len(read), 'image')} to {output}")


def select(flags: SelectFlags) -> None:
    image_set = ImageSet(flags.images, kind_named(flags.kind), flags.classes)
    given = image_set.read_labels(flags.labels)
    suggested = image_set.read_candidates(flags.candidates)
    with closing(_campaigns(flags, image_set, given.labels.values())) as campaigns:
        features, read = image_set.features(flags.encoder)
        pixels = image_set.pixels(read, merge_copies=campaigns.settings.merge_copies)
        campaign = campaigns.start(
            features, pixels, flags.selector.value, flags.seed, _by_row(suggested, read), picks_only=True
        )
        source, done = _label(campaign, given, read), _by_row(given.accepted, read)
        campaign.skip(done)
        copies = note_copies(campaign)
        n_labelled, n_done = len(source.keys() - copies), len(done.keys() - copies)
        n_left = len(read) - len(copies) - n_labelled - n_done
        also = f" and {n_done:,} accepted" if n_done else ""
        note(f"Selecting among {count(n_left, 'image')}, with {n_labelled:,} labelled{also}")
        picks = campaign.propose(flags.budget)
        sizes, prelabels = Counter(campaign.assign(picks).tolist()), campaign.state.loop.prelabel().labels
        note_embeddings(campaign)
    if len(picks) < flags.budget:
        note(f"The budget is {flags.budget:,}, but only {count(len(picks), 'image')} can be picked")
    # An answer that does not fit in a cell, such as boxes, is summarised.
    shown = attrgetter("caption" if image_set.kind.files.layouts else "text")
    rows = (
        (rank, image_set.paths[read[row]], sizes[row], prelabels[row] and shown(prelabels[row]))
        for rank, row in enumerate(picks.tolist(), 1)
    )
    print_csv(("rank", "path", "cluster_size", "prelabel"), rows)


def prelabel(flags: PrelabelFlags) -> None:
    labels, classes, candidates = flags.labels, flags.classes, flags.candidates
    image_set = ImageSet(flags.images, kind_named(flags.kind), classes)
    given = image_set.read_labels(labels)
    known, accepted = given.labels, given.accepted
    has_objects = image_set.kind.learner_type.needs_job
    if has_objects and not (candidates or any(label.classes for label in known.values())):
        raise InputError(f"there is nothing to learn {flags.kind} from: give --labels that hold some, or --candidates")
    if not (known or classes or candidates):
        remedy = f"label some images in {labels}" if labels else "give --labels"
        raise InputError(f"there is nothing to pre-label from: {remedy}, or name the classes with --classes")
    suggested = image_set.read_candidates(candidates)
    with closing(_campaigns(flags, image_set, known.values())) as campaigns:
        if unlisted := [name for name in image_set.suggested_classes if name not in campaigns.descriptions]:
            note(f"Warning: {candidates} has classes that are not ours, and are not drawn: {', '.join(unlisted[:10])}")
        if not (known or has_objects):
            campaigns.check_names()
        features, read = image_set.features(flags.encoder)
        source = _by_row(known, read)
        if known and not source:
            raise InputError(f"none of the images that {labels} labels can be read")
        if not campaigns.descriptions:
            raise InputError(f"no image in {labels} has any tag: label some that do, or name the tags with --classes")
        if len(set(source.values())) == 1 and not (classes or has_objects):
            note(f"Warning: {labels} has only one class, so every image gets it. Go by the confidence and novelty.")
        pixels = image_set.pixels(read, merge_copies=campaigns.settings.merge_copies)
        campaign = campaigns.start(features, pixels, seed=flags.seed, candidates=_by_row(suggested, read))
        unread = {position: known[position] for position in known.keys() - set(read)}
        known = unread | {read[row]: label for row, label in _label(campaign, given, read).items()}
        note_copies(campaign)
        result = campaign.state.loop.prelabel()
        note_embeddings(campaign)
    if not any(result.labels):
        if has_objects:
            raise InputError(f"no object in {candidates} has one of the classes: give --classes as it names them")
        raise RselError("the class names could not be read, for the reason above: fix that, or give --labels")
    lines: dict[int, tuple[Any, ...]] = {
        position: (result.labels[row], "pre-label", round(result.confidence[row], 4), round(result.novelty[row], 4))
        for row, position in enumerate(read)
    }
    lines |= {position: (label, "accepted", confidence, "") for position, (label, confidence) in accepted.items()}
    lines |= {position: (label, "person", 1.0, 0.0) for position, label in known.items()}
    if layout := next(iter(image_set.kind.files.layouts.values()), None):
        return _print_layout(image_set, layout, lines, list(campaigns.descriptions))
    rows = ((image_set.paths[at], label and label.text, *rest) for at, (label, *rest) in sorted(lines.items()))
    print_csv(("path", "label", "origin", "confidence", "novelty"), rows)


def _campaigns(flags: CampaignFlags, images: ImageSet, labels: Iterable[Answer]) -> FolderCampaigns:
    settings = load_settings(encoder=flags.encoder, tune=flags.tune, merge_copies=flags.merge_copies)
    return FolderCampaigns(images, labels, settings, flags.classes, flags.described or [], flags.tune)


def _label(campaign: Campaign, given: LabelFile, read: list[int]) -> dict[int, Answer]:
    """Give the campaign a file's votes, or its labels if it names no annotators. Return the labels that follow."""
    if given.cases:
        campaign.state.take_votes({row: case.votes for row, case in _by_row(given.cases, read).items()}, given.team)
    else:
        source = _by_row(given.labels, read)
        campaign.label(source.keys(), source.values())
    return {row: label for row, label in campaign.state.loop.answers.items() if label}


def _by_row(by_position: Mapping[int, T], read: list[int]) -> dict[int, T]:
    """Turn positions among all the paths into a campaign's rows, which are the images that could be `read`."""
    rows = {position: row for row, position in enumerate(read)} if by_position else {}
    return {rows[position]: each for position, each in by_position.items() if position in rows}


def _print_layout(images: ImageSet, layout: Layout, lines: dict[int, tuple[Any, ...]], classes: list[str]) -> None:
    """Print the labels in a format for objects. An image with no pre-label is left out, or it would look empty."""
    if n_blank := sum(not label for label, *_ in lines.values()):
        note(f"Left out {count(n_blank, 'image')} with no candidate of the classes. With --labels, none is left out.")
    index = images.index()
    items = [
        Item(position + 1, images.paths[position], index.size(position), label, origin, confidence)
        for position, (label, origin, confidence, _) in sorted(lines.items())
        if label
    ]
    print_files(layout.files(items, classes).values())
