"""What may be a name, and which name a word spells or misspells."""

import re
from collections.abc import Collection
from difflib import get_close_matches

# These have a meaning of their own where a command expects a project or a target.
RESERVED = ("to", "at", "for", "please")

_NAME = re.compile(r"\w[\w.-]{0,99}")
_REF = re.compile(r"\w[\w./+@#=-]{0,254}")
_NEVER_IN_REF = re.compile(r"\.\.|//|/\.|\.lock(/|$)|[./]$")


def is_name(text: str) -> bool:
    """Whether this may be a name. A leading `-` would read as an option, and a final `.` as the end of a sentence."""
    return bool(_NAME.fullmatch(text)) and not text.endswith(".")


def is_ref(text: str) -> bool:
    """Whether this could be a branch, tag or commit, and could never be an option, a range or a forced refspec."""
    return bool(_REF.fullmatch(text)) and not _NEVER_IN_REF.search(text)


def find(word: str, names: Collection[str]) -> str | None:
    """The name that a word spells, in any case."""
    folded = word.casefold()
    return next((name for name in names if name.casefold() == folded), None)


def nearest(word: str, names: Collection[str]) -> str | None:
    """The name that a word probably misspells or shortens."""
    typed = word[:200].casefold()
    folded = {name.casefold(): name for name in names}
    longer = [name for name in folded if len(typed) > 2 and name.startswith(typed)]
    matches = get_close_matches(typed, folded, n=1, cutoff=0.7) or longer
    return folded[matches[0]] if matches else None
