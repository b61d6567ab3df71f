"""The verdicts of sheets that make no whole answer, and so are in the store alone."""

from collections import defaultdict

from rsel_backend.service.loop.sync import Reading
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.sheet_book import SheetBook


class Hearer:
    def __init__(self, book: SheetBook) -> None:
        self._book, self._verdicts = book, list[tuple[int, int, str]]()
        self._read_at: object = None

    def claims(self, reading: Reading) -> dict[int, list[str]]:
        """By task, oldest first, while the task has no answer and shows the same image."""
        kind = reading.kind
        if (stamp := (self._book.stamp(), kind)) != self._read_at:
            claims, self._read_at = kind.claims, stamp
            self._verdicts = [each for each in self._book.verdicts() if claims.settled(each[2], None) is None]
        found = defaultdict(list)
        for task, image, claim in self._verdicts:
            if (now := reading.served.get(task)) and not now.votes and checksum(now.image) == image:
                found[task].append(claim)
        return dict(found)
