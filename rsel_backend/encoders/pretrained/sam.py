"""SAM 2, which outlines whatever a click or a box points at. Its encoder is slow, and its decoder is quick."""

import json
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from rsel_backend.device import device, or_cpu
from rsel_backend.encoders.checkpoints.download import CONFIG, Pretrained, model_folder
from rsel_backend.encoders.pretrained.patches import PatchMap
from rsel_backend.errors import InputError
from rsel_backend.media.decoding import decode_with_size

if TYPE_CHECKING:
    from rsel_backend.encoders.pretrained.torch_sam import TorchSam

# What each point of a prompt is, in SAM's numbers. A box is given as two corners.
NEGATIVE, POSITIVE, TOP_LEFT, BOTTOM_RIGHT = range(4)


class SamModel(Pretrained):
    """Several threads may use it at once. It is loaded when it is first run."""

    sides: Sequence[int] = (1024,)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._lock, self._loaded = threading.Lock(), dict[str, "TorchSam"]()

    @property
    def key(self) -> str:
        return f"{self.version} prompts {self.sides}"

    def encode(self, data: bytes) -> PatchMap:
        image, size = decode_with_size(data, self.sides[-1])
        side = next((each for each in self.sides if each >= max(size)), self.sides[-1])
        pixels = np.array(image.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=3))
        return PatchMap.of(or_cpu(lambda: self._network().encode(pixels)), size)

    def decode(self, patches: PatchMap, points: np.ndarray, roles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Answer prompts of n points each. `points` is (prompts, n, 2) in fractions, and `roles` is (prompts, n).

        Returns logits of shape (prompts, answers, cells, cells), and the IoU that the model expects of each answer.
        A lone click is ambiguous and gets three answers. Any other prompt gets one.
        """
        return or_cpu(lambda: self._network().decode(patches, points, roles))

    def _network(self) -> "TorchSam":
        from rsel_backend.encoders.pretrained.torch_sam import TorchSam

        with self._lock:
            if (where := device()) not in self._loaded:
                config = json.loads((model_folder(self.pinned, [CONFIG]) / CONFIG).read_bytes())
                if config.get("model_type") not in ("sam2", "sam2_video"):
                    raise InputError(f"{self.name} is no SAM 2 or SAM 2.1: change RSEL_PROMPT_MODEL.")
                self._loaded = {where: TorchSam(self.folder, where)}
            return self._loaded[where]
