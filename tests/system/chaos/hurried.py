"""Launch onelane with its pacing lifted. At Slack's 50 updates a minute, thousands of cards would take hours."""

import sys

from onelane.bot import cli
from onelane.bot.slack import ordering

if __name__ == "__main__":
    ordering.POSTS_A_MINUTE = ordering.UPDATES_A_MINUTE = 3000
    del sys.argv[0]
    sys.exit(cli.main())
