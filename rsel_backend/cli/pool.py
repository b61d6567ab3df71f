"""A set's images as a campaign sees them: one for each group of copies."""

from rsel_backend.cli.inputs import ImageSet
from rsel_backend.cli.text import note
from rsel_backend.copies.sharing import group_sizes, sharing_of
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.text import count


class Pool:
    """An image is known by its position among the set's paths, and a campaign's row by its place in `positions`."""

    def __init__(
        self, images: ImageSet, encoder: str | None, labels: dict[int, str], merge_copies: bool | None
    ) -> None:
        features, read = images.features(encoder)
        merged = MediaSettings().merge_copies if merge_copies is None else merge_copies
        groups = [[read[row] for row in group] for group in images.copies(read)] if merged else []
        grouped = {position for group in groups for position in group}
        # An archive has no files to compare, but identical files have identical features.
        contents = {position: features[row].tobytes() for row, position in enumerate(read) if position in grouped}
        self.originals, self.chances, unpicked = sharing_of(groups, contents, labels, can_share=not images.kind.drawn)
        kept = [row for row, position in enumerate(read) if position not in self.originals]
        self.features, self.positions = features[kept] if self.originals else features, [read[row] for row in kept]
        self.paths = [images.paths[position] for position in self.positions]
        own = {position: row for row, position in enumerate(self.positions)}
        self.rows = {position: own[self.originals.get(position, position)] for position in read}
        """By position, for each image that was read. A copy has its original's."""
        self.unshared = {own[position]: own[first] for position, first in unpicked.items()}
        """By the row of a copy that has a pre-label of its own: the row that is picked in its place."""
        self.source = {row: labels[position] for position, row in own.items() if position in labels}
        self.sizes = sizes = {own[position]: size for position, size in group_sizes(self.originals).items()}
        if sizes:
            note(
                f"Found {count(len(sizes), 'group')} of copies, with {sum(sizes.values()):,} images. "
                "Each counts as one image, and shares a label. --no-merge-copies keeps them apart."
            )
        if unpicked:
            note(f"{count(len(unpicked), 'image')} will not be picked, being near-copies. See --no-merge-copies.")

    def by_row(self, by_position: dict[int, str]) -> dict[int, str]:
        return {self.rows[position]: each for position, each in by_position.items() if position in self.rows}
