"""Turn class names into prompts for an image-text model."""

import re

TEMPLATES = ("this is a photo of {}.", "{}")
# Some regions are similar to any text at all. So a name's score is taken relative to these and to the other names.
ANYTHING = (
    *("an object", "a thing", "an animal", "a plant", "a building", "a tool", "a machine", "a landscape"),
    *("food", "furniture", "clothes", "a vehicle", "a wall", "the ground", "the sky", "a pattern"),
)
# A name that has only these words, numbers and single letters says nothing about how the class looks.
_EMPTY_WORDS = {"class", "type", "category", "label", "group", "cluster", "kind", "grade", "level", "id", "nr", "cls"}


def words_for(name: str, description: str = "") -> str | None:
    """Return the phrase that describes a class to the model, or None if neither argument says anything."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_-]+", " ", ", ".join(reversed(name.split(" > ")))).strip()
    meaningful = [
        word
        for word in re.findall(r"[^\W\d]+", spaced)
        if word.casefold() not in _EMPTY_WORDS and (len(word) > 1 or not word.isascii())
    ]
    return ", ".join(filter(None, [spaced if meaningful else "", description.strip()])) or None
