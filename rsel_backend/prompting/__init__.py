"""Turns clicks and boxes into masks with a promptable model. Importing it loads neither torch nor the model."""

from rsel_backend.prompting.preference import Preference
from rsel_backend.prompting.prompt import Prompt
from rsel_backend.prompting.prompter import NotEncoded, Prompter

__all__ = ["NotEncoded", "Preference", "Prompt", "Prompter"]
