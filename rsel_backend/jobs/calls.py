"""The functions that an embedding job runs in the worker process. Models stay loaded from one call to the next."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rsel_backend.core.pool.threads import N_CORES
from rsel_backend.encoders.encoder import Prepared, shared_encoder
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder, RegionEncoder
from rsel_backend.errors import UnreadableImage
from rsel_backend.media.decoding import decode_image


def encode_files(
    encoder_type: type, name: str, portable: bool, options: Sequence[int], files: Sequence[bytes]
) -> list[np.ndarray | None]:
    """A file that cannot be read gets None."""
    encoder = shared_encoder(encoder_type, name, portable, *options)
    side = encoder.side  # It may load the model, which the threads must not each do.

    def prepare(data: bytes) -> Prepared | None:
        try:
            return encoder.prepare(decode_image(data, side))
        except UnreadableImage:
            return None

    # On one core, a large photo takes far longer to decode than a GPU takes to embed it.
    with ThreadPoolExecutor(N_CORES, "rsel-decode") as pool:
        prepared = {place: each for place, each in enumerate(pool.map(prepare, files)) if each is not None}
    vectors = dict(zip(prepared, encoder.encode(list(prepared.values())), strict=True)) if prepared else {}
    return [vectors.get(place) for place in range(len(files))]


def encode_boxes(name: str, files: Sequence[tuple[bytes, np.ndarray]]) -> list[np.ndarray]:
    """Each file comes with its rects, and is known to be readable."""
    encoder = shared_encoder(RegionEncoder, name, False)
    prepared = [encoder.prepare(decode_image(data, encoder.side)) for data, _ in files]
    return encoder.encode_boxes(prepared, [rects for _, rects in files]) if files else []


def encode_texts(name: str, texts: Sequence[str]) -> np.ndarray:
    return shared_encoder(ImageTextEncoder, name, True).encode_texts(texts)
