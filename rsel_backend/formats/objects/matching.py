"""Find the image that each entry is about."""

import re

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Album
from rsel_backend.formats.objects.entries import ImageEntry
from rsel_backend.formats.objects.notes import Notes
from rsel_backend.formats.path_finder import Name, NoSuchImage


class EntryMatcher:
    def __init__(self, album: Album) -> None:
        self._finder = album.finder

    def is_image(self, stem: str) -> bool:
        return self._finder.has_stem(stem)

    def match(self, entries: list[ImageEntry], notes: Notes) -> list[tuple[int, ImageEntry]]:
        found, note = self._finder.match([entry.names for entry in entries], any_folder=True)
        if all(isinstance(each, NoSuchImage) for each in found) and any(entry.origin for entry in entries):
            found, note = self._finder.match([_without_task(entry) for entry in entries], any_folder=True)
        if all(isinstance(each, NoSuchImage) for each in found):
            raise InputError(
                f"{entries[0].where}: neither this nor any other entry is about one of the images: {found[0]}"
            )
        if note:
            notes.say(note)
        matched = []
        for each, entry in zip(found, entries, strict=True):
            if isinstance(each, NoSuchImage):
                notes.tally("image", "Passed over the boxes of {} that the folder lacks", entry.where)
            elif isinstance(each, InputError):
                raise InputError(f"{entry.where}: {each}")
            else:
                matched.append((each, entry))
        return matched


def _without_task(entry: ImageEntry) -> list[Name]:
    """Our export to a folder puts the task's number before a name. Another tool's number may be part of the name."""
    return [name._replace(path=re.sub(r"(^|/)\d+-(?=[^/]*$)", r"\1", name.path)) for name in entry.names]
