"""How a data set is to be split into train, val and test."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rsel_backend.errors import InputError

SPLITS = ("train", "val", "test")


class Split(NamedTuple):
    shares: tuple[float, ...]  # The percentages for train, val and test.
    seed: int = 0
    fields: Sequence[str] = ()
    any_labels: bool = False

    @classmethod
    def of(cls, text: str, seed: int = 0, fields: Sequence[str] = (), any_labels: bool = False) -> "Split":
        try:
            shares = [float(each) for each in re.split(r"[\s,/:;]+", text.replace("%", "").strip())]
        except ValueError:
            shares = []
        scale = next((100 / whole for whole in (100, 1) if math.isclose(sum(shares), whole)), 0)
        if not (scale and len(shares) in (2, 3) and min(shares) >= 0 and 0 < shares[0] < sum(shares)):
            raise InputError(
                f"--split {text!r} will not do: give the shares of train, val and test, which add up to 100, "
                "as in 80,10,10 or 80,20"
            )
        return cls(tuple(round(scale * each, 6) for each in [*shares, 0][:3]), seed, sorted(set(fields)), any_labels)

    @classmethod
    def loaded(cls, saved: Mapping[str, Any]) -> "Split":
        """The inverse of `_asdict`, by way of JSON."""
        return cls(tuple(saved["shares"]), saved["seed"], saved["fields"], saved["any_labels"])

    @property
    def text(self) -> str:
        """The shares, as `--split` takes them."""
        return ",".join(f"{each:g}" for each in self.shares)

    def __str__(self) -> str:
        seed, fields = f" with seed {self.seed}" if self.seed else "", " and ".join(self.fields)
        return self.text + seed + (f", by {fields}" if fields else "") + (", of any labels" if self.any_labels else "")

    @property
    def key(self) -> str:
        """The name under which the split is stored. Other shares, or another seed, give a separate split."""
        return json.dumps([self.shares, self.seed])


USUAL_SPLIT = Split.of("80,10,10")
