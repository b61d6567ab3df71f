"""Small data sets that need no download."""

import io

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220), "grey": (128, 128, 128)}


def blobs(n_classes=5, size=40, dimensions=16, spread=0.15, seed=0):
    """Well separated classes, in a shuffled order."""
    rng = np.random.default_rng(seed)
    classes = rng.permutation(np.repeat(np.arange(n_classes), size))
    centres = rng.standard_normal((n_classes, dimensions))
    features = centres[classes] + spread * rng.standard_normal((len(classes), dimensions))
    return features.astype(np.float32), np.array([f"class {code}" for code in classes])


def encoded(image, image_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def swatch(colour, seed):
    noise = np.random.default_rng(seed).integers(-25, 25, (4, 4, 3))
    return encoded(Image.fromarray((np.array(COLOURS[colour]) + noise).astype(np.uint8)))


def photo_crops(count, seed=0):
    """Yield (class, JPEG bytes): random crops of three parts of scikit-learn's two sample photographs."""
    china, flower = (Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg"))
    parts = {"pagoda": (china, 110, 110), "lake": (china, 420, 180), "flower": (flower, 230, 130)}
    rng = np.random.default_rng(seed)
    for number in range(count):
        name = list(parts)[number % len(parts)]
        photo, left, top = parts[name]
        x, y, side = left + rng.integers(-30, 30), top + rng.integers(-30, 30), rng.integers(110, 170)
        yield name, encoded(photo.crop((x, y, x + side, y + side)), "JPEG")


def framed_crops(count):
    """As `photo_crops`, each in the middle of a grey picture twice its size."""
    for seed, (name, data) in enumerate(photo_crops(count)):
        (frame := scenery(seed)).paste(Image.open(io.BytesIO(data)).resize((100, 100)), (50, 50))
        yield name, encoded(frame, "JPEG")


def scenery(seed, colour="grey"):
    """Soft shapes on a colour, unlike those of any other seed."""
    shapes = np.random.default_rng(seed).integers(-30, 30, (12, 12, 1)) + np.array(COLOURS[colour])
    return Image.fromarray(shapes.astype(np.uint8)).resize((200, 200), Image.Resampling.BICUBIC)


def near_copy(image, seed):
    """JPEG bytes: cropped a little, and made smaller by another share in each direction."""
    image, rng = Image.open(io.BytesIO(image)) if isinstance(image, bytes) else image, np.random.default_rng(seed)
    margins = rng.uniform(0, 0.03, 4) * np.tile(image.size, 2)
    size = (rng.uniform(0.6, 1, 2) * np.array(image.size)).astype(int).tolist()
    return encoded(image.resize(size, box=(*margins[:2], *(image.size - margins[2:]))), "JPEG", quality=80)


class PixelEncoder:
    """Stands in for the pretrained model where a test is about something else."""

    key, side = "pixels", 2

    def __init__(self, *_, **__):
        self.n_encoded = 0

    def prepare(self, image):
        return np.asarray(image.resize((self.side, self.side)))

    def encode(self, pixels):
        self.n_encoded += len(pixels)
        return np.stack(pixels).reshape(len(pixels), -1).astype(np.float32) / 255
