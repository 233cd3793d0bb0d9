"""Text to a typed command, and back."""

from onelane.jobs.commands.arguments import from_arguments, take_options
from onelane.jobs.commands.parts import split_verb
from onelane.jobs.commands.prompts import is_verdict
from onelane.jobs.commands.reading import NotACommand, parse
from onelane.jobs.commands.verbs import JOB_VERBS, VERBS
from onelane.jobs.commands.writing import line, offer, title

__all__ = [
    "JOB_VERBS",
    "VERBS",
    "NotACommand",
    "from_arguments",
    "is_verdict",
    "line",
    "offer",
    "parse",
    "split_verb",
    "take_options",
    "title",
]
