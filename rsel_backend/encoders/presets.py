"""The built-in encoders. docs/reference/benchmarks.md has their speed and accuracy."""

from typing import NamedTuple

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Preset(NamedTuple):
    model: str  # the hub id of a DINOv2
    side: int  # in pixels
    in_8_bits: bool = True  # when it runs on a CPU


PRESETS = {
    "fast": Preset("facebook/dinov2-small", 126),
    "balanced": Preset("facebook/dinov2-small", 154),
    # Rounding costs the base model over 15 points of accuracy.
    "accurate": Preset("facebook/dinov2-base", 168, in_8_bits=False),
}

# The default models are loaded at these commits, so that a change on the hub cannot change anyone's results.
REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
}
