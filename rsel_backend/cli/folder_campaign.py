"""Turn the flags of `rsel select`, `rsel prelabel` and `rsel simulate` into a `Campaign`."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from rsel_backend.api.campaign import Campaign
from rsel_backend.cli.inputs import ImageSet
from rsel_backend.cli.text import note, split_names, warn_of_spellings
from rsel_backend.copies.sharing import group_sizes
from rsel_backend.core.select.selectors import SelectorName
from rsel_backend.errors import InputError
from rsel_backend.jobs.worker import WorkerProcess
from rsel_backend.kinds.from_pixels import MAX_NAMES, PixelEstimator, PixelFit, Pixels, described_words
from rsel_backend.labels.answer import Answer
from rsel_backend.service.settings import Settings
from rsel_backend.text import count

# Someone is waiting for the command, so its worker process yields less than a backend's does.
NICENESS = 5


class FolderCampaigns:
    """Starts campaigns on a set of images. It checks the flags before any slow work, and must be closed."""

    def __init__(
        self,
        images: ImageSet,
        labels: Iterable[Answer],
        settings: Settings,
        classes: str | None = None,
        described: Sequence[str] = (),
        tune: bool | None = None,
    ) -> None:
        self._images, self.settings, self._is_listed = images, settings, bool(classes)
        listed = images.listed or ([] if classes else images.suggested_classes)
        used = [*listed, *(name for label in dict.fromkeys(labels) for name in sorted(label.classes))]
        self.descriptions = class_descriptions(classes, described, used)
        images.check_has_pixels()
        if images.kind.learner_type.needs_job:
            if described or tune is not None:
                raise InputError(f"--describe and --tune do nothing for {images.kind.name}: leave them out")
        elif (classes or described or tune) and images.location.is_file():
            raise InputError(
                f"--classes, --describe and --tune need the images, and {images.location} holds only features"
            )
        elif (classes or described or tune) and not self.settings.view_images:
            raise InputError("--classes, --describe and --tune do nothing with RSEL_VIEW_IMAGES=0: unset it")
        self._worker = WorkerProcess(NICENESS)

    def check_names(self) -> None:
        """Check that the class names alone can give pre-labels, with no labelled image."""
        if self.settings.text_model.lower() == "none":
            raise InputError("class names cannot be read with RSEL_TEXT_MODEL=none: unset it, or give --labels")
        empty = [name for name, words in described_words(self.descriptions).items() if not words]
        remedy = "Use --describe CLASS=TEXT once for each class, or give --labels"
        if len(self.descriptions) < (least := self._images.kind.least_classes()):
            raise InputError(
                f"--classes gives only {list(self.descriptions)}: put commas between two or more, as in cat,dog"
            )
        if len(self.descriptions) - len(empty) < least:
            classes = "two classes" if least > 1 else "classes"
            raise InputError(f"it takes {classes} whose names say what is seen, as in cat,dog. {remedy}")
        if empty:
            note(f"Warning: no image gets a class whose name says nothing, such as {empty[0]!r}. {remedy}.")
        note("With no labels, nothing checks that the names suit these images, and the confidence may be far too high.")

    def start(
        self,
        features: np.ndarray,
        pixels: Pixels,
        selector: SelectorName = "joint",
        seed: int = 0,
        candidates: Mapping[int, Answer] = {},
        *,
        picks_only: bool = False,
    ) -> Campaign:
        """Start the campaign that `Campaign.from_images` would, on images that are embedded already."""
        estimator = PixelEstimator(self._images.kind, pixels, self.settings, self.descriptions, self._is_listed)
        estimator.candidates, estimator.executor, estimator.picks_only = candidates, self._worker, picks_only
        estimator.warn = lambda warning: note(f"Warning: {warning}")
        return Campaign.with_estimator(features, estimator, sorted(self.descriptions), selector, seed)

    def close(self) -> None:
        self._worker.close()


def note_copies(campaign: Campaign) -> set[int]:
    """Tell the user which copies count as one image. It returns the rows that take another row's label."""
    if not isinstance(fit := campaign.state.loop.fit, PixelFit):
        return set()
    originals, _, unpicked = fit.learner.sharing
    if sizes := group_sizes(originals):
        note(
            f"Found {count(len(sizes), 'group')} of copies, with {sum(sizes.values()):,} images. "
            "Each counts as one image, and shares a label. --no-merge-copies keeps them apart."
        )
    if unpicked:
        note(f"{count(len(unpicked), 'image')} will not be picked, being near-copies. See --no-merge-copies.")
    return set(originals)


def note_embeddings(campaign: Campaign) -> None:
    """Tell the user what the campaign's job has made."""
    if isinstance(fit := campaign.state.loop.fit, PixelFit) and (result := fit.estimator.result):
        n_images = len({fit.estimator.pixels.contents.get(row) for row in fit.learner.placed})
        note(f"In use on {result.n_images:,} of {n_images:,} images: {', '.join(result.used)}")


def class_descriptions(classes: str | None, described: Sequence[str], used: Sequence[str]) -> dict[str, str]:
    """Return the classes of --classes and those that are `used`, each with its text from --describe."""
    descriptions = dict.fromkeys([*split_names(classes or ""), *used], "")
    if classes and len(descriptions) > MAX_NAMES:
        raise InputError(f"there are {len(descriptions):,} classes, and the limit for --classes is {MAX_NAMES:,}")
    spelt = {name.casefold(): name for name in used}
    for name in descriptions.keys() - set(used):
        if name.casefold() in spelt:
            other = spelt[name.casefold()]
            raise InputError(f"--classes has {name!r}, and the labels have {other!r}: spell them alike")
    warn_of_spellings("--classes", dict.fromkeys(split_names(classes or "")))
    for each in described:
        if not (names := [name for name in descriptions if each.startswith(f"{name}=")]):
            raise InputError(f"--describe {each!r} names no class: give CLASS=TEXT, spelt as in --classes")
        name = max(names, key=len)
        descriptions[name] = each.removeprefix(f"{name}=")
    return descriptions
