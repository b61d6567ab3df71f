"""Have the promptable model outline boxes, in the worker process."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from joblib import cpu_count

from rsel_backend.detection.detections import json_as_floats
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import RselError, UnreadableImage, explain
from rsel_backend.jobs.encoding import Encoders, Fetch, fetched, prefetched
from rsel_backend.labels.masks import Mask
from rsel_backend.labels.shapes import Rect
from rsel_backend.prompting import Prompt, Prompter

Outlines = dict[bytes, list[Mask | None]]


class Outliner:
    """If the model fails, it adds a line to `warnings`, and outlines nothing from then on."""

    def __init__(self, encoders: Encoders, files: Mapping[bytes, Fetch], warnings: list[str]) -> None:
        self._encoders, self._files, self._warnings = encoders, files, warnings
        self.is_on = encoders.settings.takes_prompts

    def outline(self, boxes: Mapping[bytes, Sequence[Rect]]) -> Outlines:
        """Return a mask, or None, for each box of each image that has some and can be read."""
        wanted, found = [content for content, own in boxes.items() if own and self.is_on], Outlines()
        settings = self._encoders.settings.data_dir, self._encoders.settings.prompt_model
        try:
            for batch in prefetched(partial(fetched, self._files), wanted, cpu_count()):
                ready = [(content, data, boxes[content]) for content, data in batch if data]
                results = self._encoders.executor.run(outline_each, settings, ready)
                found |= {content: masks for (content, *_), masks in zip(ready, results, strict=True) if masks}
        except (RselError, OSError) as error:
            self._warnings.append(f"We cannot use the promptable model: {explain(error)}")
            self.is_on = False
        return found

    def outline_once(self, boxes: Mapping[bytes, Sequence[Rect]]) -> Outlines:
        """The same, for boxes that come again in every round. Their masks are cached."""
        with self._encoders.cache(f"outlines by {self._encoders.settings.prompt_model}") as cache:
            known = {content: _unpacked(cache.by_content(content)) for content in boxes}
            missing = {at: [rect for rect in own if repr(rect) not in known[at]] for at, own in boxes.items()}
            for content, masks in (new := self.outline(missing)).items():
                known[content] |= zip(map(repr, missing[content]), masks, strict=True)
            cache.put({content: json_as_floats(known[content]) for content in new})
        return {content: [known[content].get(repr(rect)) for rect in own] for content, own in boxes.items()}


def _unpacked(packed: np.ndarray | None) -> dict[str, Mask | None]:
    stored = {} if packed is None else json.loads(packed.tobytes())
    return {rect: mask and Mask(*mask) for rect, mask in stored.items()}


def outline_each(
    settings: tuple[Path, str], images: Sequence[tuple[bytes, bytes, Sequence[Rect]]]
) -> list[list[Mask | None]]:
    prompter = _prompter(settings)

    def one(content: bytes, data: bytes, boxes: Sequence[Rect]) -> list[Mask | None]:
        try:
            prompter.encode(content, data)
        except UnreadableImage:
            return []
        return prompter.masks(content, [Prompt(box=each) for each in boxes])

    with ThreadPoolExecutor(cpu_count(), "rsel-outline") as pool:
        return list(pool.map(lambda image: one(*image), images))


@lru_cache(maxsize=1)
def _prompter(settings: tuple[Path, str]) -> Prompter:
    data_dir, model = settings
    return Prompter(MediaSettings(data_dir=data_dir, prompt_model=model), for_boxes=True)
