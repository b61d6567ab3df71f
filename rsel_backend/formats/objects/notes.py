"""Tell the user of each oddity once, however often it occurs."""

from collections import Counter


class Notes:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._first: dict[tuple[str, str, str], object] = {}
        self._plain: dict[str, None] = {}

    def say(self, text: str) -> None:
        self._plain[text] = None

    def tally(self, noun: str, what: str, where: object, advice: str = "") -> None:
        """`what` has `{}` in the place of the count and its noun."""
        self._counts[noun, what, advice] += 1
        self._first.setdefault((noun, what, advice), where)

    @property
    def lines(self) -> list[str]:
        lines = list(self._plain)
        for (noun, what, advice), where in self._first.items():
            number = self._counts[noun, what, advice]
            counted = f"{number:,} {noun}" + ("es" if noun.endswith("x") else "s") * (number > 1)
            lines.append(f"{what.format(counted)} ({'first: ' * (number > 1)}{where}). {advice}".strip())
        return lines
