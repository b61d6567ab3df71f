"""The shape that is a set of pixels, the answer that is made of such shapes, and their form in the Python interface."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from PIL import Image
from pycocotools import mask as coco

from rsel_backend.core.boxes import geometry
from rsel_backend.core.checks import as_label
from rsel_backend.core.polygons import filled, traced
from rsel_backend.core.rle import decoded, run_lengths
from rsel_backend.errors import InputError
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance, Rect, Shape

MAX_PIXELS = 200_000_000  # of an image that has masks
MOST_MEASURED = 100_000  # pixels whose distances are taken, to merge one object

Size = tuple[int, int]  # width and height


class Mask(NamedTuple):
    """Only the rectangle around its pixels is stored, so a small object in a large photo is cheap to work on."""

    left: int
    top: int
    right: int
    bottom: int
    width: int  # of the upright image
    height: int
    counts: str  # the pixels of that rectangle, in COCO's run-length encoding

    @classmethod
    def of(cls, pixels: np.ndarray, size: Size | None = None, corner: tuple[int, int] = (0, 0)) -> "Mask | None":
        """Returns None if no pixel is set. `pixels` may be a part of an image of that `size`, from `corner` on."""
        (x, y), (width, height) = corner, size or pixels.shape[::-1]
        pixels = pixels[max(-y, 0) : max(height - y, 0), max(-x, 0) : max(width - x, 0)]
        if not len(rows := np.flatnonzero(pixels.any(axis=1))):
            return None
        columns = np.flatnonzero(pixels[rows[0] : rows[-1] + 1].any(axis=0))
        crop = np.asfortranarray(pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], bool)
        left, top = int(max(x, 0) + columns[0]), int(max(y, 0) + rows[0])
        counts = coco.encode(crop.view(np.uint8))["counts"].decode()
        return cls(left, top, left + crop.shape[1], top + crop.shape[0], int(width), int(height), counts)

    @classmethod
    def of_polygons(cls, polygons: Sequence[np.ndarray], size: Size) -> "Mask | None":
        """The union of polygons, each of which is (points, 2) in pixels. They are filled as pycocotools fills them."""
        pixels, corner = filled(polygons, size)
        return cls.of(pixels, size, corner)

    @classmethod
    def from_stored(cls, values: Sequence[Any]) -> "Mask":
        *numbers, counts = values[:7]
        left, top, right, bottom, width, height = map(int, numbers)
        mask = cls(left, top, right, bottom, width, height, counts)
        is_inside = 0 <= left < right <= width and 0 <= top < bottom <= height and width * height <= MAX_PIXELS
        if not (is_inside and isinstance(counts, str) and _is_encoding(counts, (right - left) * (bottom - top))):
            raise ValueError(f"{numbers!r} is no mask")
        return mask

    @classmethod
    def whole(cls) -> "Mask":
        return cls(0, 0, 1, 1, 1, 1, "01")

    @property
    def stored(self) -> Sequence[Any]:
        return self

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def crop(self) -> np.ndarray:
        """Whether each pixel of its rectangle is set."""
        return decoded(self.counts, self.bottom - self.top)

    @property
    def pixels(self) -> np.ndarray:
        """Whether each pixel of the image is set, of shape (height, width)."""
        return self.within(0, 0, self.width, self.height)

    @property
    def n_pixels(self) -> int:
        return int(coco.area({"size": [self.bottom - self.top, self.right - self.left], "counts": self.counts}))

    @property
    def area(self) -> float:
        return self.n_pixels / (self.width * self.height)

    @property
    def bounds(self) -> Rect:
        return self.left / self.width, self.top / self.height, self.right / self.width, self.bottom / self.height

    @property
    def rings(self) -> list[np.ndarray]:
        """The simplified outlines of its parts and of their holes, each as (points, 2) in pixels."""
        return [ring + np.array([self.left, self.top]) for ring in traced(self.crop)]

    @property
    def outline(self) -> str:
        return _outline(self)

    def within(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        """Whether each pixel of that rectangle is set."""
        found = np.zeros((bottom - top, right - left), bool)
        x, y, to_x, to_y = max(left, self.left), max(top, self.top), min(right, self.right), min(bottom, self.bottom)
        if x < to_x and y < to_y:
            own = self.crop[y - self.top : to_y - self.top, x - self.left : to_x - self.left]
            found[y - top : to_y - top, x - left : to_x - left] = own
        return found

    def resized(self, size: Size) -> "Mask | None":
        """The same shape in an image of another size. Each pixel takes the value that lies under its middle."""
        if size == self.size:
            return self
        columns, rows = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(size, self.size, strict=True))
        (x, to_x), (y, to_y) = columns.searchsorted([self.left, self.right]), rows.searchsorted([self.top, self.bottom])
        return self.of(self.crop[np.ix_(rows[y:to_y] - self.top, columns[x:to_x] - self.left)], size, (x, y))

    def moved(self, across: float, down: float) -> "Mask | None":
        corner = self.left + round(across * self.width), self.top + round(down * self.height)
        return self.of(self.crop, self.size, corner)

    @classmethod
    def intersections(cls, first: Sequence["Mask"], second: Sequence["Mask"]) -> np.ndarray:
        rects = (np.reshape([each.bounds for each in masks], (-1, 4)) for masks in (first, second))
        shared = geometry.intersections(*rects)
        for row, column in zip(*shared.nonzero(), strict=True):
            shared[row, column] = _shared_area(first[row], second[column])
        return shared

    @classmethod
    def merge(cls, versions: Sequence["Mask"]) -> "Mask | None":
        """Keep the pixels that most versions have. Those on which they are evenly split go to the nearer side."""
        if len(set(versions)) == 1:
            return versions[0]
        size = max(each.size for each in versions)
        masks = [mask for each in versions if (mask := each.resized(size))]
        edges = np.array([each[:4] for each in masks])
        (left, top), (right, bottom) = edges[:, :2].min(axis=0) - 1, edges[:, 2:].max(axis=0) + 1
        lead = 2 * sum(each.within(left, top, right, bottom).astype(np.int16) for each in masks) - len(masks)
        kept = np.greater(lead, 0)
        if kept.any() and (is_tied := np.equal(lead, 0)).any():
            kept |= is_tied & _is_nearer(kept, np.less(lead, 0))
        return cls.of(kept, size, (left, top))


def _is_nearer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each pixel is as near to the first pixels as to the second. A large area is measured on a coarse grid."""
    from scipy.ndimage import distance_transform_edt

    step = 1 + int((first.size / MOST_MEASURED) ** 0.5)
    to_first, to_second = (
        distance_transform_edt(~np.asarray(Image.fromarray(each).convert("L").reduce(step), bool))
        for each in (first, second)
    )
    lead = Image.fromarray((to_second - to_first).astype(np.float32))
    whole = 0, 0, first.shape[1] / step, first.shape[0] / step
    return np.asarray(lead.resize(first.shape[::-1], Image.Resampling.BILINEAR, whole)) >= 0


@lru_cache(maxsize=2**16)
def _is_encoding(counts: str, n_pixels: int) -> bool:
    return bool((runs := run_lengths(counts)).sum() == n_pixels and runs[1::2].any())


@lru_cache(maxsize=2**17)  # Settling, checks and audits compare the same drawings again and again.
def _shared_area(first: Mask, second: Mask) -> float:
    first, smaller = sorted((first, second), key=lambda each: each.size, reverse=True)
    if not (other := smaller.resized(first.size)):
        return 0.0
    return np.count_nonzero(first.crop & other.within(*first[:4])) / (first.width * first.height)


@lru_cache(maxsize=2**14)
def _outline(mask: Mask) -> str:
    rings = ((ring / mask.size).round(4).tolist() for ring in mask.rings)
    return "".join("M" + "L".join(f"{x} {y}" for x, y in ring) + "Z" for ring in rings)


@dataclass(frozen=True)
class PixelMask(Sequence):
    """A mask as Python callers see it. It unpacks as `(label, pixels, score)`."""

    label: str
    """Its class."""
    score: float
    """The probability that it is right, which is 1 for a person's."""
    mask: Mask = field(repr=False)

    @property
    def pixels(self) -> np.ndarray:
        """A boolean array of the upright image's height and width. It is made when asked for, since it is large."""
        return self.mask.pixels

    @property
    def area(self) -> int:
        """Its number of pixels."""
        return self.mask.n_pixels

    def __len__(self) -> int:
        return 3

    def __iter__(self) -> Iterator[Any]:
        return iter((self.label, self.pixels, self.score))

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]


@dataclass(frozen=True, slots=True)
class MaskedObjects(Objects):
    """All the objects in an image, each as a mask. Masks may overlap."""

    shape_type: ClassVar[type[Shape]] = Mask
    shape_name: ClassVar[str] = "mask"
    shapes_name: ClassVar[str] = "masks"

    @classmethod
    def from_python(cls, value: Any, name: str, image_size: Callable[[], Size]) -> Self:
        width, height = image_size()
        try:
            masks = [_from_pixels(each, (width, height)) for each in value]
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(
                f"{name} needs a list of (label, boolean array of shape ({height}, {width})): {error}"
            ) from None
        return cls._within_limit(masks, name, (width, height))

    def to_python(self) -> list[Any]:
        pairs = zip(self.with_scores, masks_of(self.instances), strict=True)
        return [PixelMask(each.label, score, mask) for (each, score), mask in pairs]


def numbered_masks(numbers: np.ndarray, size: Size, corner: tuple[int, int] = (0, 0)) -> Iterator[tuple[int, Mask]]:
    """Yields each number above 0 with its pixels, in rising order."""
    from scipy.ndimage import find_objects

    for number, at in enumerate(find_objects(numbers), 1):
        if at and (mask := Mask.of(numbers[at] == number, size, (corner[0] + at[1].start, corner[1] + at[0].start))):
            yield number, mask


def painted(masks: Iterable[tuple[int, Mask]], size: Size) -> np.ndarray:
    """The inverse of `numbered_masks`. Where masks overlap, the later one lies on top."""
    numbers = np.zeros(size[::-1], np.uint16)
    for number, mask in masks:
        numbers[mask.top : mask.bottom, mask.left : mask.right][mask.crop] = number
    return numbers


def masks_of(instances: Iterable[Instance]) -> list[Mask]:
    """Returns their shapes, or nothing if those are boxes."""
    return [each.shape for each in instances if isinstance(each.shape, Mask)]


def masked(label: str, mask: Mask | None) -> Instance | None:
    """Returns the object that has this mask, or None if there is no mask."""
    return Instance(label, mask) if mask else None


def _from_pixels(given: Sequence, size: Size) -> tuple[Instance, float]:
    if isinstance(given, str | np.ndarray) or len(given) not in (2, 3):
        raise ValueError(f"it has a {type(given).__name__} in place of such a pair")
    label, values, score = given if len(given) == 3 else (*given, 1)
    if (pixels := np.asarray(values)).shape != size[::-1]:
        raise ValueError(f"the array of {label!r} has the shape {pixels.shape}")
    if pixels.dtype != bool and (pixels.dtype.kind not in "iuf" or not np.isin(pixels, (0, 1, 255)).all()):
        raise ValueError(f"the array of {label!r} has values other than true and false")
    if (found := masked(as_label(label, "label"), Mask.of(pixels))) is None:
        raise ValueError(f"the array of {label!r} has no pixel set")
    if not 0 <= score <= 1:
        raise ValueError(f"the score of {label!r} is not from 0 to 1")
    return found, score
