"""Text to a typed command, and back."""

from onelane.jobs.commands.format import line, offer, title
from onelane.jobs.commands.parsing import NotACommand, parse
from onelane.jobs.commands.prompts import is_verdict
from onelane.jobs.commands.tokenize import split_verb
from onelane.jobs.commands.verbs import JOB_VERBS, VERBS

__all__ = [
    "JOB_VERBS",
    "VERBS",
    "NotACommand",
    "is_verdict",
    "line",
    "offer",
    "parse",
    "split_verb",
    "title",
]
