"""Encode an image once, and then answer any number of prompts on it."""

import threading
from collections import defaultdict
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
_BATCH = 4
_UNLEARNT = Preference()


class NotEncoded(RselError):
    """The image was never encoded, or its encoding has been evicted since. Encode it, and ask again."""


class Prompter:
    """Several threads may use it at once. An image is named by its `content`, which is the digest of its file."""

    def __init__(self, settings: MediaSettings) -> None:
        self.is_on = settings.prompt_model.lower() != "none"
        self._model, self._encodings = SamModel(settings.prompt_model), Encodings(settings.data_dir)
        self._lock, self._being_encoded = threading.Lock(), WeakValueDictionary[bytes, threading.Lock]()

    def has(self, content: bytes) -> bool:
        return self.is_on and self._encodings.has(self._key(content))

    def encode(self, content: bytes, data: bytes) -> None:
        """This takes seconds on a CPU, unless the image is encoded already. The first call may download the model."""
        if not self.is_on:
            raise InputError("RSEL_PROMPT_MODEL is none, so no model can turn a click or a box into a mask.")
        with self._lock:
            lock = self._being_encoded.setdefault(content, threading.Lock())
        with lock:
            if not self._encodings.get(self._key(content)):
                patches = self._model.encode(data)  # The key may change with this, once the revision is known.
                self._encodings.put(self._key(content), patches)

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
        for at, logits, ious in self._answers(patches, prompts):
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
        for at, logits, ious in self._answers(patches, [simulated_click(each, rng) for each in truths]):
            if coarse := truths[at].resized(logits.shape[1:]):
                truth, given = coarse.pixels, logits > 0
                true_ious = (given & truth).sum(axis=(1, 2)) / (given | truth).sum(axis=(1, 2))
                yield Trial(chosen[at].label, Candidates.of(logits, ious), true_ious)

    def _answers(self, patches: PatchMap, prompts: Sequence[Prompt]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each prompt's place, logits and expected IoUs. Prompts with as many points are decoded together."""
        alike = defaultdict(list)
        for at, prompt in enumerate(prompts):
            if prompt.points_at_something:
                alike[len(prompt.tokens)].append(at)
        for places in alike.values():
            for batch in (places[start : start + _BATCH] for start in range(0, len(places), _BATCH)):
                tokens = np.array([prompts[at].tokens for at in batch], float)
                logits, ious = self._model.decode(patches, tokens[..., :2].clip(0, 1), tokens[..., 2].astype(int))
                yield from zip(batch, logits, ious, strict=True)

    def _key(self, content: bytes) -> str:
        return f"{self._model.key} {content.hex()}"
