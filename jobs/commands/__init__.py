"""Commands: `verbs.py` defines them, `parse` reads a line, `line` writes one, and `plan` turns one into steps."""

from onelane.jobs.commands.format import line, offer, title
from onelane.jobs.commands.parsing import NotACommand, parse
from onelane.jobs.commands.planner import plan
from onelane.jobs.commands.verbs import VERBS

__all__ = ["VERBS", "NotACommand", "line", "offer", "parse", "plan", "title"]
