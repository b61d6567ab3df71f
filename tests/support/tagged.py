"""Images and features with several tags, and a fake project of them."""

import numpy as np
from PIL import Image

from rsel_backend.service.loop.sync import Wake
from tests.support.data import encoded
from tests.support.real_studio import result, tags_config

TAGS = ["red", "green", "blue"]


def tags_of(number):
    """Every eighth has none."""
    return {tag for place, tag in enumerate(TAGS) if number >> place & 1}


def striped(number, side=6):
    """A stripe for each tag, on grey."""
    pixels = np.full((3, 3, 3), 128)
    for place, tag in enumerate(TAGS):
        pixels[:, place] += (np.eye(3, dtype=int)[place] * 190 - 95) * (tag in tags_of(number))
    noise = np.random.default_rng(number).integers(-8, 8, (6, 6, 3))
    image = Image.fromarray((pixels.repeat(2, 0).repeat(2, 1) + noise).astype(np.uint8))
    return encoded(image.resize((side, side), Image.Resampling.NEAREST))


def mixtures(n=400, shares=(0.5, 0.3, 0.2, 0.1), noise=0.1, seed=0):
    """Features that are sums of their tags' directions, and each row's tags."""
    rng = np.random.default_rng(seed)
    ticked = rng.random((n, len(shares))) < shares
    features = 1 + ticked @ rng.standard_normal((len(shares), 24)) + noise * rng.standard_normal((n, 24))
    return features, [frozenset(f"tag {place}" for place in np.flatnonzero(row)) for row in ticked]


class TagRig:
    """Turns a rig's project into one of tags. People's answers differ from the picture in `odd[task]`."""

    def __init__(self, rig, n_tasks=200, config=None):
        self.rig, self.studio, self.odd = rig, rig.studio, {}
        self.studio.add_tasks(n_tasks - len(self.studio.tasks))
        self.studio.project["label_config"] = config or tags_config(TAGS)
        self.studio.files = {each["data"]["photo"]: striped(task) for task, each in self.studio.tasks.items()}

    def truth(self, task):
        task = self.studio.original(task)
        return tags_of(task) ^ self.odd.get(task, set())

    def answer(self, task, tags=None):
        return self.studio.annotate(task, result=result(*sorted(self.truth(task) if tags is None else tags)))

    def label(self, tasks):
        for task in tasks:
            self.answer(task)
        return self.rig.settle(Wake.CHANGES)

    def prelabels(self):
        shown = {task: each["result"] for task, each in self.studio.shown().items() if each["result"]}
        return {task: set(shown[task][0]["value"]["choices"]) for task in self.studio.stream() if task in shown}

    def exported(self, *arguments):
        lines = self.rig.export(*arguments)
        return {task: set(line["label"].split(";")) - {"(none)"} for task, line in lines.items()}
