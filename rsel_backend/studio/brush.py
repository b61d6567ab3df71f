"""Label Studio's run-length encoding of a brush's mask, which is unrelated to COCO's.

It packs the RGBA bytes of the whole image, row by row, into a stream of bits. The header has the number of bytes, the
size of a value, and the sizes of four kinds of count. Each packet then has one bit that says whether it repeats one
value or lists several, two bits that choose the kind of its count, that count less one, and its values.
"""

import numpy as np
from numba import njit

from rsel_backend.core.rle import expanded
from rsel_backend.labels.masks import Mask, Size

N_CHANNELS = 4
COUNT_BITS = (3, 4, 8, 16)  # as the editor has them
LONGEST_RUN = 2 ** COUNT_BITS[-1]
# The editor smooths a stroke's edge and the eraser's, so an erased stroke can leave a rim of up to this opacity.
FAINT = 64


def encode(mask: Mask | None) -> list[int]:
    """With no mask, it encodes one clear pixel. Only the mask's own rectangle is ever held as pixels."""
    edges = np.array([0, 1])
    if mask:
        rows, columns = np.nonzero(np.diff(mask.crop, axis=1, prepend=False, append=False))
        edges = np.r_[0, (rows + mask.top) * mask.width + columns + mask.left, mask.width * mask.height]
    runs = np.diff(edges) * N_CHANNELS
    n_packets = -(-runs // LONGEST_RUN)
    counts = np.full(n_packets.sum(), LONGEST_RUN)
    counts[n_packets.cumsum()[runs > 0] - 1] = (runs[runs > 0] - 1) % LONGEST_RUN + 1
    values = np.repeat(np.arange(len(runs)) % 2 * 255, n_packets)
    header = [_bits(runs.sum(), 32), _bits(8 - 1, 5), _bits(np.subtract(COUNT_BITS, 1), 4)]
    packets = _bits(0b111 << 24 | (counts - 1) << 8 | values, 27)
    return np.packbits(np.concatenate([*header, packets])).tolist()


def decode(data: bytes, size: Size | None) -> Mask | None:
    """Returns None if nothing is painted. Raises a `ValueError` if the data is broken, or is of another size."""
    stream, n_values = np.frombuffer(data, np.uint8), int.from_bytes(data[:4])
    if (n_runs := _opacity_runs(stream, np.empty((0, 2), np.int64))) < 0:
        raise ValueError("not a brush's run-length encoding")
    _opacity_runs(stream, runs := np.empty((n_runs, 2), np.int64))
    ends, opacities = runs.T
    if not len(painted := np.flatnonzero(is_painted(opacities))):
        return None
    if size is None or n_values != size[0] * size[1] * N_CHANNELS:
        raise ValueError("a brush's mask is not of its image's size")
    starts, ends, width = np.r_[0, ends][painted], ends[painted], size[0]
    top, bottom = starts[0] // width, -(-ends[-1] // width)
    lengths = np.diff(np.r_[top * width, np.column_stack([starts, ends]).ravel(), bottom * width])
    return Mask.of(expanded(lengths).reshape(-1, width), size, (0, top))


def is_painted(opacities: np.ndarray) -> np.ndarray:
    """A stroke that is thinner than a pixel is nowhere opaque, so the threshold follows the strongest value."""
    strongest = int(opacities.max(initial=0))
    return opacities > (strongest // 2 if strongest > FAINT else FAINT)


def _bits(numbers: np.ndarray | int, width: int) -> np.ndarray:
    return (np.reshape(numbers, (-1, 1)) >> np.arange(width)[::-1] & 1).astype(np.uint8).ravel()


@njit(cache=True, nogil=True)
def _read(stream: np.ndarray, at: int, width: int) -> int:
    """Bits beyond the end read as zeros."""
    number = 0
    for place in range(at, at + width):
        number = number << 1 | (int(stream[place >> 3]) >> (7 - (place & 7)) & 1 if place >> 3 < len(stream) else 0)
    return number


@njit(cache=True, nogil=True)
def _opacity_runs(stream: np.ndarray, runs: np.ndarray) -> int:
    """Count the runs of the alpha channel, and put the end and the value of each in `runs` if it has room.

    Returns -1 for a broken stream.
    """
    n_values, at, n_read, n_runs = _read(stream, 0, 32), 53, 0, 0
    if _read(stream, 32, 5) + 1 != 8:
        return -1
    while n_read < n_values:
        repeats, width = _read(stream, at, 1), _read(stream, 37 + 4 * _read(stream, at + 1, 2), 4) + 1
        count, at = _read(stream, at + 3, width) + 1, at + 3 + width
        n_listed, step = (1, count) if repeats else (count, 1)
        if at + 8 * n_listed > 8 * len(stream):
            return -1
        for _ in range(n_listed):
            end = min(n_read + step, n_values)
            if end // N_CHANNELS > n_read // N_CHANNELS:  # Alpha is the last of a pixel's values.
                if n_runs < len(runs):
                    runs[n_runs, 0], runs[n_runs, 1] = end // N_CHANNELS, _read(stream, at, 8)
                n_runs += 1
            n_read, at = end, at + 8
    return n_runs
