"""Encode an image once, and then answer any number of prompts on it."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import cast
from weakref import WeakValueDictionary

import numpy as np

from rsel_backend.encoders.pretrained.patches import PatchMap
from rsel_backend.encoders.pretrained.sam import SamModel
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import InputError, RselError
from rsel_backend.labels.masks import Mask, MaskedObjects
from rsel_backend.prompting.clicks import simulated_click
from rsel_backend.prompting.encodings import Encodings
from rsel_backend.prompting.preference import Candidates, Preference, Trial
from rsel_backend.prompting.prompt import Prompt
from rsel_backend.prompting.upsampling import to_mask

# A preference is learnt from at most this many clicks, of which one object gets at most a few.
MOST_CLICKS, CLICKS_PER_OBJECT, MOST_IMAGES = 60, 3, 30
# A box does about as well at 448 pixels as at 896, in a fifth of the time. A click on a small object needs more.
# At these sides, unlike 512 and 1,024, the encoder's windows of attention fit the image with no padding.
SIDES_FOR_BOXES, SIDES_FOR_CLICKS = (448, 672, 896), (672, 896)
_UNLEARNT = Preference()


class NotEncoded(RselError):
    """The image was never encoded, or its encoding has been evicted since. Encode it, and ask again."""


class Prompter:
    """Several threads may use it at once. An image is named by its `content`, which is the digest of its file."""

    def __init__(self, settings: MediaSettings, *, for_boxes: bool = False) -> None:
        """One that is `for_boxes` encodes small images more cheaply, and keeps its encodings apart."""
        self.is_on = settings.takes_prompts
        self._model = SamModel(settings.prompt_model, SIDES_FOR_BOXES if for_boxes else SIDES_FOR_CLICKS)
        self._encodings = Encodings(settings.data_dir, "boxes" if for_boxes else "clicks")
        self._lock, self._being_encoded = threading.Lock(), WeakValueDictionary[bytes, threading.Lock]()

    def check_is_on(self) -> None:
        if not self.is_on:
            raise InputError("RSEL_PROMPT_MODEL is none, so no model can turn a click or a box into a mask.")

    def has(self, content: bytes) -> bool:
        return self.is_on and self._encodings.has(self._key(content))

    def encode(self, content: bytes, data: bytes) -> None:
        """This takes seconds on a CPU, unless the image is encoded already. The first call may download the model."""
        self.check_is_on()
        self._model.load()  # even for a cached image, so that the first click on it does not wait
        with self._lock:
            lock = self._being_encoded.setdefault(content, threading.Lock())
        with lock:
            if not self._encodings.get(key := self._key(content)):
                self._encodings.put(key, self._model.encode(data))

    def mask(self, content: bytes, prompt: Prompt, label: str, preference: Preference = _UNLEARNT) -> Mask | None:
        """Returns None if the model finds nothing there."""
        return self.scored_masks(content, [prompt], label, preference)[0][0]

    def masks(self, content: bytes, prompts: Sequence[Prompt]) -> list[Mask | None]:
        return [mask for mask, _ in self.scored_masks(content, prompts)]

    def scored_masks(
        self, content: bytes, prompts: Sequence[Prompt], label: str = "", preference: Preference = _UNLEARNT
    ) -> list[tuple[Mask | None, float]]:
        """Return each prompt's mask, with the IoU that the model expects of it."""
        if not (self.is_on and (patches := self._encodings.get(self._key(content)))):
            raise NotEncoded("the image has not been encoded for prompts.")
        size = int(patches.size[0]), int(patches.size[1])
        found: list[tuple[Mask | None, float]] = [(None, 0.0)] * len(prompts)
        usable = [at for at, prompt in enumerate(prompts) if prompt.points_at_something]
        for place, logits, ious in self._model.decode(patches, [prompts[at].tokens for at in usable]):
            at = usable[place]
            best = preference.choose(Candidates.of(logits, ious), label) if len(ious) > 1 else 0
            if mask := to_mask(logits[best], size, prompts[at]):
                found[at] = mask, float(ious[best])
        return found

    def learn(self, labels: Mapping[bytes, MaskedObjects]) -> Preference:
        """Click on the objects of those labelled images that are encoded, and learn which answers match them."""
        rng = np.random.default_rng(0)
        usable = (content for content in sorted(labels) if labels[content].instances and self.has(content))
        contents, trials = list(islice(usable, MOST_IMAGES)), list[Trial]()
        for content in contents:
            if patches := self._encodings.get(self._key(content)):
                trials += self._trials(patches, labels[content], MOST_CLICKS // len(contents), rng)
        areas = [(each.label, each.shape.area) for objects in labels.values() for each in objects.instances]
        return Preference.fit(trials, areas)

    def _trials(self, patches: PatchMap, objects: MaskedObjects, n: int, rng: np.random.Generator) -> Iterator[Trial]:
        chosen = [objects.instances[at] for at in np.tile(rng.permutation(objects.n_parts), CLICKS_PER_OBJECT)[:n]]
        truths = [cast(Mask, each.shape) for each in chosen]
        for at, logits, ious in self._model.decode(patches, [simulated_click(each, rng).tokens for each in truths]):
            if coarse := truths[at].resized(logits.shape[1:]):
                truth, given = coarse.pixels, logits > 0
                true_ious = (given & truth).sum(axis=(1, 2)) / (given | truth).sum(axis=(1, 2))
                yield Trial(chosen[at].label, Candidates.of(logits, ious), true_ious)

    def _key(self, content: bytes) -> str:
        return f"{self._model.key} {content.hex()}"
