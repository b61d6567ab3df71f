"""The base of every type of answer."""

from typing import NamedTuple, TypeVar


class Answer:
    """What a person or a model says of a task. Each kind has a frozen subclass, and only the kind looks inside."""

    __slots__ = ()


A = TypeVar("A", bound=Answer)


class Prelabel(NamedTuple):
    answer: Answer
    confidence: float  # the chance that it is right
