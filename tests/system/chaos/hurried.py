"""Launch onelane with its pacing lifted. At Slack's 50 updates a minute, thousands of cards would take hours."""

import sys

from onelane.bot import cli
from onelane.bot.slack import rate_limit

if __name__ == "__main__":
    rate_limit.POSTS_A_MINUTE = rate_limit.UPDATES_A_MINUTE = 3000
    del sys.argv[0]
    sys.exit(cli.main())
