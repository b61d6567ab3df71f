"""Works out what the values in a data set's mask files mean: one class, class numbers, colours or instance numbers."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.formats.objects.entries import Warnings
from rsel_backend.formats.objects.mask_parts import parts_of
from rsel_backend.formats.objects.mask_pixels import WHITE, MaskFile
from rsel_backend.formats.objects.parsing import at, class_name
from rsel_backend.formats.objects.value_names import ValueNames
from rsel_backend.text import first_few

UNNAMED = "object"
# No mask has this many classes that are each in one piece.
MANY_INSTANCES = 32


class Meaning(NamedTuple):
    """With no `label`, each value is a class in `names`."""

    names: ValueNames
    label: str | None = None
    are_instances: bool = False  # whether each value is one object, and not each connected part
    void: int | None = None  # a value that marks pixels which nobody judged

    def label_of(self, mask: MaskFile, value: int) -> str | None:
        return None if value == self.void else self.label or self.names.name_of(mask, value)


def meaning_of(masks: Sequence[MaskFile], names: ValueNames, warnings: Warnings) -> Meaning:
    """All the files are judged together, since one that has only the value 1 could mean anything."""
    first = {value: mask for mask in reversed(masks) for value in mask.regions}
    is_binary = all(len(mask.regions) < 2 for mask in masks) and (len(first) < 2 or first.keys() == {1, WHITE})
    void = None
    stands_apart = not is_binary and WHITE in first and max(first.keys() - {WHITE}) < WHITE // 2
    if stands_apart and names.name_of(first[WHITE], WHITE) is None:
        void = WHITE
        warnings.add(f"Took the value 255 for background, as it marks pixels to ignore ({first.pop(WHITE).file}).")
    unnamed = {value: mask for value, mask in sorted(first.items()) if names.name_of(mask, value) is None}
    if not unnamed:
        if first and not names.by_colour:
            meanings = [f"{value} for {names.by_number[value] or 'the background'!r}" for value in sorted(first)]
            warnings.add(f"By the names in {names.source}, took 0 for the background, {first_few(meanings, 10)}.")
        return Meaning(names, void=void)
    is_binary = is_binary or len(first) == 1
    if len(names.classes) > 1:
        raise InputError(_lacks_name(*next(iter(unnamed.items())), names, is_binary))
    if not (is_binary or names.classes or _have_instances(masks)):
        value, mask = next(iter(unnamed.items()))
        raise InputError(
            f"{mask.file}: the masks have {len(first):,} values, such as {mask.spelt(value)}, which may be classes "
            f"or single objects. For classes, {_advice(mask, value)}. For single objects, name their one class."
        )
    label = only_class(names, warnings)
    if not is_binary:
        warnings.add(f"Took each value in a mask for one object of the class {label!r}. If they are classes, name all.")
    return Meaning(names, label, not is_binary, void)


def meaning_for_class(mask: MaskFile, label: str, names: ValueNames, warnings: Warnings) -> Meaning:
    """For a file whose path gives its class. If it has several values, each is one object."""
    others = mask.regions.keys() - {WHITE}
    has_void = mask.type != "colour" and WHITE in mask.regions and 0 < max(others, default=0) < WHITE // 2
    if has_void:
        warnings.count("mask file", "Took the value 255 for background in {}, as it marks pixels to ignore", mask.file)
    with at(mask.file):
        return Meaning(names, class_name(label), len(mask.regions) - has_void > 1, WHITE if has_void else None)


def only_class(names: ValueNames, warnings: Warnings) -> str:
    if len(names.classes) > 1:
        raise InputError(
            f"instance numbers do not say which of the {len(names.classes):,} classes of {names.source} an object has. "
            "Put masks of class numbers in masks/, beside their folder."
        )
    if not names.classes:
        warnings.add(f"The masks name no class, so it is called {UNNAMED!r}. Name it in a classes.txt beside them.")
    return next(iter(names.classes), UNNAMED)


def _lacks_name(value: int, mask: MaskFile, names: ValueNames, is_binary: bool) -> str:
    listed = f"{names.source} has {len(names.classes):,} classes"
    if is_binary:
        return (
            f"{mask.file}: the masks have only one value, {mask.spelt(value)}, but {listed}. Put them in a folder for "
            f"each class, such as masks/{names.classes[0]}/, or name their one class in a classes.txt beside them."
        )
    return (
        f"{mask.file}: {mask.spelt(value)} has no name, and {listed}. To name it, {_advice(mask, value)}. "
        "If the values number single objects, put the masks in a folder for each class."
    )


def _advice(mask: MaskFile, value: int) -> str:
    if mask.type == "colour":
        return f"put a labelmap.txt beside the masks, with lines such as `crack:{mask.spelt(value)}`"
    return f"put a classes.txt beside the masks, with a name on each line from 1 on, or lines such as `{value} crack`"


def _have_instances(masks: Sequence[MaskFile]) -> bool:
    """Whether nearly every value is in one piece, in files that have room or need for many numbers."""
    if not any(mask.type == "16-bit" or len(mask.regions) >= MANY_INSTANCES for mask in masks):
        return False
    sample = list(islice((region for mask in masks for region in mask.regions.values()), 200))
    return sum(len(list(islice(parts_of(region), 2))) == 1 for region in sample) >= 0.8 * len(sample)
