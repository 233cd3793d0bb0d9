"""The process that runs a job of the MCP server's while there is no bot. It is a terminal with nobody at it."""

import os
import sys

from onelane.bot.terminal.output import Printer
from onelane.bot.terminal.run import Terminal
from onelane.jobs.waiting import catch_signals

if __name__ == "__main__" and not os.fork():  # it has inherited the job's ownership, and is now nobody's child
    Terminal(Printer(sys.stdout)).run_job(int(sys.argv[1]), catch_signals())
