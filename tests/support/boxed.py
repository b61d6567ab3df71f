"""Images with coloured squares on them, and their boxes as Label Studio has them."""

from html import escape

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from rsel_backend.detection import examples, network, training, training_set
from rsel_backend.encoders.encoder import shared_encoder
from rsel_backend.encoders.graphs.onnx_graph import Output, graph_input, op, serialise
from rsel_backend.encoders.pretrained.patches import PatchEncoder
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.jobs.encoding import Encoders
from tests.support.data import COLOURS, encoded
from tests.support.models import InProcess

MIDDLE = (0.25, 0.25, 0.75, 0.75)


def boxes_config(classes, *, pair=False):
    labels = "".join(f'<Label value="{escape(name)}"/>' for name in classes)
    tag, shape = ("Labels", '<Rectangle name="shape" toName="shot"/>') if pair else ("RectangleLabels", "")
    return f'<View><{tag} name="scene" toName="shot">{labels}</{tag}>{shape}<Image name="shot" value="$photo"/></View>'


def boxes_result(boxes, *, pair=False):
    """Each box is a class and its edges, as shares."""
    items, key = [], "labels" if pair else "rectanglelabels"
    for number, (name, left, top, right, bottom) in enumerate(boxes, 1):
        numbers = (round(100 * each, 3) for each in (left, top, right - left, bottom - top, 0))
        value = dict(zip(("x", "y", "width", "height", "rotation"), numbers, strict=True))
        item = {"id": f"box-{number}", "to_name": "shot"}
        items += [item | {"from_name": "shape", "type": "rectangle", "value": value}] * pair
        items.append(item | {"from_name": "scene", "type": key, "value": value | {key: [name]}})
    return items


def painted(boxes, seed, size=(64, 64)):
    noise = np.random.default_rng(seed).integers(0, 40, (8, 8, 1)).repeat(3, axis=2)
    image = Image.fromarray(noise.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
    for name, *edges in boxes:
        ImageDraw.Draw(image).rectangle((np.multiply(edges, size * 2) - (0, 0, 1, 1)).tolist(), COLOURS[name])
    return image


def one_square(colour, seed):
    return encoded(painted([(colour, *MIDDLE)], seed))


def scattered(seed, names=("red", "green"), counts=(0, 1, 2, 2, 3)):
    """Boxes that do not touch."""
    rng, boxes = np.random.default_rng(seed), []
    for cell in rng.permutation(9)[: rng.choice(counts)]:
        left, top = (np.array(divmod(cell, 3)) * 21 + rng.integers(0, 5, 2)).tolist()
        edges = left, top, left + int(rng.integers(11, 15)), top + int(rng.integers(11, 15))
        boxes.append((str(rng.choice(names)), *(round(each / 64, 4) for each in edges)))
    return boxes


def fixed_yolo(file, output, **metadata):
    """An ONNX file like Ultralytics', which gives that output for any image of 64 x 64 pixels."""
    image = graph_input("images", shape=[1, 3, 64, 64])
    result = op("ReduceMean", image, keepdims=0) * 0.0 + np.array([output], np.float32)
    file.write_bytes(serialise({"output0": Output(result)}, **({"names": "{0: 'red', 1: 'green'}"} | metadata)))
    return file


def see_colours(monkeypatch, n_steps=120):
    """Patches are then their colours and those around, and the real heads learn them in seconds. Returns `Encoders`."""

    def tokens(_, tiles):
        means = np.reshape(tiles, (-1, 16, 2, 16, 2, 3)).mean(axis=(2, 4)) / 64
        own = np.concatenate([means, gaussian_filter(means, (0, 2, 2, 0)), means], axis=-1).reshape(-1, 256, 9)
        return np.concatenate([own[:, :1], own], axis=1).astype(np.float32)

    shared_encoder.cache_clear()  # An encoder that an earlier test has loaded would keep its own folder and config.
    config = {"patch_size": 2, "hidden_size": 3, "num_hidden_layers": 4}
    for name, value in {"folder": None, "_config": config, "_tokens": tokens, "load": lambda _: None}.items():
        monkeypatch.setattr(PatchEncoder, name, value)
    monkeypatch.setattr(training_set, "AUGMENTATIONS", examples.AUGMENTATIONS[:3])
    monkeypatch.setattr(network, "WIDTH", 32)
    monkeypatch.setattr(network, "FINE_WIDTH", 16)
    for name, value in {"MOST_STEPS": n_steps, "PATCHES_PER_STEP": 600, "DROPPED_FEATURES": 0}.items():
        monkeypatch.setattr(training, name, value)
    monkeypatch.setattr("rsel_backend.cli.folder_campaign.WorkerProcess", InProcess)
    return Encoders(MediaSettings(), InProcess())
