"""Our image-text encoder on a CPU, beside stock transformers (float32, batches of 16), on the same decoded photos.

Loading is left out. Accuracy is that of the class names alone, with nothing learnt from the pool.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pools import print_header, print_row
from transformers import SiglipImageProcessorPil, SiglipVisionModel

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.jobs.prompts import TEMPLATES, words_for


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path, help="each with a folder for each class")
    options.add_argument("--images", type=int, default=300, help="from each")
    arguments = options.parse_args()
    encoder = ImageTextEncoder(MediaSettings().text_model, portable=True)
    model = SiglipVisionModel.from_pretrained(encoder.folder).eval()
    processor = SiglipImageProcessorPil.from_pretrained(encoder.name)  # the class's own default filter is another
    ways = {
        "stock": lambda images: model(**processor(images=images, return_tensors="pt")).pooler_output.numpy(),
        "ours": lambda images: encoder.encode(list(map(encoder.prepare, images))),
    }
    ways["ours"]([Image.new("RGB", (8, 8))])
    print_header(["", "Stock, a second", "Ours", "Speed", "Stock, right", "Ours", "Mean cosine"])
    for folder in arguments.folders:
        paths = sorted(folder.glob("*/*"))
        names = sorted({path.parent.name for path in paths})
        paths = [paths[row] for row in np.random.default_rng(0).permutation(len(paths))[: arguments.images]]
        images, truth = (
            [Image.open(path).convert("RGB") for path in paths],
            [names.index(path.parent.name) for path in paths],
        )
        meanings = normalise(encoder.encode_texts([TEMPLATES[0].format(words_for(name)) for name in names]))
        rates, features = [], []
        for encode in ways.values():
            start = time.perf_counter()
            with torch.inference_mode():
                features.append(
                    normalise(np.vstack([encode(images[at : at + 16]) for at in range(0, len(images), 16)]))
                )
            rates.append(len(images) / (time.perf_counter() - start))
        right = [100 * np.mean((each @ meanings.T).argmax(axis=1) == truth) for each in features]
        print_row(
            [
                folder.name,
                *rates,
                f"{rates[1] / rates[0]:.1f}x",
                *right,
                f"{np.prod(features, axis=0).sum(axis=1).mean():.3f}",
            ]
        )


if __name__ == "__main__":
    main()
