"""Launch onelane with its pacing lifted. At Slack's 50 updates a minute, thousands of cards would take hours.

A storm's queues are short, so the store is also told to treat a few jobs as it would a long queue.
"""

import sys

from onelane.bot import cli
from onelane.bot.slack import ordering
from onelane.jobs.store import jobs

if __name__ == "__main__":
    ordering.POSTS_A_MINUTE = ordering.UPDATES_A_MINUTE = 3000
    jobs.LONG_QUEUE = 4
    del sys.argv[0]
    sys.exit(cli.main())
