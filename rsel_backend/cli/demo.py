"""The demo's images: the handwritten digits that come with scikit-learn (UCI, by Alpaydin and Kaynak)."""

from pathlib import Path

import numpy as np
from PIL import Image

from rsel_backend.files import atomic

CLASSES = [str(digit) for digit in range(10)]
SIDE = 256


def write_digits(folder: Path) -> Path:
    """Write the digits as PNG files. They are named by number, so that a name gives no label away."""
    from sklearn.datasets import load_digits

    folder.mkdir(parents=True, exist_ok=True)
    for number, ink in enumerate(load_digits().images):
        if not (file := folder / f"{number:04}.png").exists():
            digit = Image.fromarray(np.pad(255 - ink * 255 / 16, 1, constant_values=255).astype(np.uint8))
            with atomic(file, durable=False) as partial:
                digit.resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(partial, compress_level=1)
    return folder
