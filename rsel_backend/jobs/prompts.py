"""Class names as sentences for an image-text model."""

import re

TEMPLATES = ("this is a photo of {}.", "{}")
# With only these, numbers and single letters, a name says nothing of what is seen.
_EMPTY_WORDS = {"class", "type", "category", "label", "group", "cluster", "kind", "grade", "level", "id", "nr", "cls"}


def words_for(name: str, description: str = "") -> str | None:
    """What to ask the model about a class; None if there is nothing to go by."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_-]+", " ", ", ".join(reversed(name.split(" > ")))).strip()
    telling = [
        word
        for word in re.findall(r"[^\W\d]+", spaced)
        if word.casefold() not in _EMPTY_WORDS and (len(word) > 1 or not word.isascii())
    ]
    return ", ".join(filter(None, [spaced if telling else "", description.strip()])) or None
