"""One thing that `doctor` has found."""

from enum import Enum, auto
from typing import NamedTuple


class Level(Enum):
    FINE = auto()
    WARNING = auto()  # it may be meant
    FAULT = auto()


class Finding(NamedTuple):
    level: Level
    text: str  # with its remedy


def fault(text: str) -> Finding:
    return Finding(Level.FAULT, text)


def warning(text: str) -> Finding:
    return Finding(Level.WARNING, text)
