"""Have the promptable model outline boxes, in the worker process."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

from joblib import cpu_count

from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import UnreadableImage
from rsel_backend.jobs.encoding import Encoders, Fetch, fetched, prefetched
from rsel_backend.labels.masks import Mask
from rsel_backend.labels.shapes import Rect
from rsel_backend.prompting import Prompt, Prompter


def is_on(encoders: Encoders) -> bool:
    return encoders.settings.prompt_model.lower() != "none"


def outlines(
    encoders: Encoders, files: Mapping[bytes, Fetch], boxes: Mapping[bytes, Sequence[Rect]]
) -> Iterator[tuple[bytes, list[Mask | None]]]:
    """Yield a mask, or None, for each box of each image that has some and can be read."""
    wanted = [content for content, own in boxes.items() if own]
    settings = encoders.settings.data_dir, encoders.settings.prompt_model
    for batch in prefetched(partial(fetched, files), wanted, cpu_count()):
        ready = [(content, data, boxes[content]) for content, data in batch if data]
        found = encoders.executor.run(outline_each, settings, ready)
        yield from ((content, masks) for (content, *_), masks in zip(ready, found, strict=True) if masks)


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
