"""Text to a typed command, and back."""

from onelane.jobs.commands.arguments import from_arguments, take_options
from onelane.jobs.commands.reading import NotACommand, parse
from onelane.jobs.commands.verbs import JOB_VERBS, VERBS
from onelane.jobs.commands.writing import line, offer, title

__all__ = ["JOB_VERBS", "VERBS", "NotACommand", "from_arguments", "line", "offer", "parse", "take_options", "title"]
