"""Where onelane keeps its files.

The place never depends on TMPDIR or XDG_*: cron and a login shell disagree on those, and would use different locks.
"""

import os
from pathlib import Path


def home() -> Path:
    """Return $ONELANE_HOME, or ~/.onelane. Nothing is created."""
    return Path(os.path.abspath(os.path.expanduser(os.environ.get("ONELANE_HOME") or "~/.onelane")))
