"""The peak memory of a command, with the git processes that it starts."""

import sys
import time
from contextlib import suppress

import psutil

# A process's peak starts from its parent's size, so a small one stands between the caller and the command.
_LAUNCHER = """
import os, sys
*_, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[2], sys.argv[2:]), 0)
with open(sys.argv[1], "w") as file:
    print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), file=file)
"""


def peak_memory(world, line):
    """Run a command in a terminal, and return its peak resident size in bytes and all that it printed.

    The peak is the largest sum seen of onelane and git, or the system's own record of any one process if that is more.
    """
    record, printed, peak = world.root / "peak", world.root / "printed", 0
    with printed.open("w") as output:
        through = [sys.executable, "-ISc", _LAUNCHER, record]
        launcher = world.start(line, through=through, stdout=output, stderr=output)
        while launcher.poll() is None:
            with suppress(psutil.Error):
                for onelane in psutil.Process(launcher.pid).children():
                    gits = [child for child in onelane.children(recursive=True) if child.name().startswith("git")]
                    peak = max(peak, sum(process.memory_info().rss for process in (onelane, *gits)))
            time.sleep(0.05)
    return max(peak, int(record.read_text())), printed.read_text()
