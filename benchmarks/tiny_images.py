"""The image-text encoder on tiny images, stretched to fill its view or enlarged on grey.

Each folder has a folder for each class. The probe is a kernel ridge classifier, scored by leave-one-out.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from pools import print_header, print_row, shuffled

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.checkpoints.siglip_config import letterboxed, squashed
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.jobs.prompts import TEMPLATES, words_for

RIDGE = 0.1


def probe(features: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return each row's class, as the other rows predict it."""
    points, targets = normalise(features - features.mean(axis=0)), np.eye(truth.max() + 1)[truth]
    inverse = np.linalg.inv(np.exp(points @ points.T - 1) + RIDGE * np.eye(len(points)))
    return (targets - inverse @ targets / inverse.diagonal()[:, None]).argmax(axis=1)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--images", type=int, default=200, help="from each")
    arguments, encoder = options.parse_args(), ImageTextEncoder(MediaSettings().text_model)
    print_header(["", "Names, stretched", "Names, on grey", "Probe, stretched", "Probe, on grey"])
    for folder in arguments.folders:
        paths = shuffled(folder)[: arguments.images]
        names, truth = np.unique([path.parent.name for path in paths], return_inverse=True)
        images = [Image.open(path).convert("RGB") for path in paths]
        tables = [encoder.encode([fit(each, encoder.side) for each in images]) for fit in (squashed, letterboxed)]
        meanings = normalise(encoder.encode_texts([TEMPLATES[0].format(words_for(name) or name) for name in names]))
        found = [*((each @ meanings.T).argmax(axis=1) for each in tables), *(probe(each, truth) for each in tables)]
        print_row([folder.name, *(100 * float(np.mean(each == truth)) for each in found)])


if __name__ == "__main__":
    main()
