"""What imported labels are taken for. The commands' flags use it, so it imports nothing that is slow to load."""

from enum import StrEnum


class Trust(StrEnum):
    trusted = "trusted"
    suggestions = "suggestions"
    predictions = "predictions"
