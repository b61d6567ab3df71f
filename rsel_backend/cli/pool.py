"""A set's images as a campaign sees them: one for each group of copies."""

from rsel_backend.cli.inputs import ImageSet
from rsel_backend.cli.text import note
from rsel_backend.copies.sharing import group_sizes, originals_of
from rsel_backend.media.settings import MediaSettings
from rsel_backend.text import count


class Pool:
    """An image is known by its position among the set's paths, and a campaign's row by its place in `positions`."""

    def __init__(
        self, images: ImageSet, encoder: str | None, labels: dict[int, str], merge_copies: bool | None
    ) -> None:
        features, read = images.features(encoder)
        merged = MediaSettings().merge_copies if merge_copies is None else merge_copies
        groups = [[read[row] for row in group] for group in images.copies(read)] if merged else []
        originals = originals_of(groups, labels)
        self.originals = {} if images.kind.drawn else originals
        kept = [row for row, position in enumerate(read) if position not in self.originals]
        self.features, self.positions = features[kept] if self.originals else features, [read[row] for row in kept]
        self.paths = [images.paths[position] for position in self.positions]
        own = {position: row for row, position in enumerate(self.positions)}
        self.rows = {position: own[self.originals.get(position, position)] for position in read}
        """By position, for each image that was read. A copy has its original's."""
        self.unshared = [own[position] for position in originals if images.kind.drawn]
        """The rows of copies that need a label of their own. They are not picked."""
        self.source = {row: labels[position] for position, row in own.items() if position in labels}
        self.sizes = sizes = {own[position]: size for position, size in group_sizes(self.originals).items()}
        if sizes:
            note(
                f"Found {count(len(sizes), 'group')} of near-copies, with {sum(sizes.values()):,} images. "
                "Each counts as one image, and shares a label. --no-merge-copies keeps them apart."
            )
        if self.unshared:
            note(f"{count(len(self.unshared), 'image')} will not be picked, being near-copies. See --no-merge-copies.")

    def by_row(self, by_position: dict[int, str]) -> dict[int, str]:
        return {self.rows[position]: each for position, each in by_position.items() if position in self.rows}
