"""`make chaos`: one storm of any size, with its figures."""

import argparse
import io
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from tests.support.postgres import INITDB, MISSING, Server
from tests.support.team import Team
from tests.support.world import World
from tests.system.chaos.hosts_storm import HostsStorm
from tests.system.chaos.hosts_verdict import HostsVerdict
from tests.system.chaos.storm import Storm
from tests.system.chaos.verdict import Verdict

SIZES = {False: {"commands": 20_000, "faults": 1000}, True: {"commands": 5000, "faults": 300}}  # by --hosts


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.system.chaos", description=__doc__)
    parser.add_argument("--hosts", action="store_true", help="three hosts and two guests, on PostgreSQL")
    parser.add_argument("--seed", type=int, default=1, help="default: 1")
    parser.add_argument("--commands", type=int, help="default: 20000, or 5000 with --hosts")
    parser.add_argument("--faults", "--kills", type=int, help="default: 1000, or 300 with --hosts")
    parser.add_argument("--minutes", type=int, default=90, help="give up after so many; default: 90")
    parser.add_argument("--keep", action="store_true", help="keep the logs and records even if nothing is wrong")
    parser.set_defaults(**SIZES[parser.parse_args().hosts])
    options = parser.parse_args()
    if options.hosts and not INITDB:
        parser.error(f"--hosts {MISSING}")
    root, began = Path(tempfile.mkdtemp(prefix="onelane-chaos-")), time.monotonic()
    print(f"Seed {options.seed}. If anything is wrong, the logs and records stay in {root}.", flush=True)
    with redirect_stdout(io.StringIO()), ExitStack() as stack:  # a world prints the bot's whole log
        if options.hosts:
            kind, judge, ground = HostsStorm, HostsVerdict, Team(root, stack.enter_context(Server()))
        else:
            kind, judge, ground = Storm, Verdict, World(root)
        storm = kind(stack.enter_context(ground), options.seed, 60 * options.minutes)
        storm.run(options.commands, options.faults)
        verdict = judge(storm)
        problems = verdict.problems()
        figures = verdict.figures() | {"seconds": round(time.monotonic() - began), "problems": len(problems)}
        print(*(f"{name}: {value}" for name, value in figures.items()), *problems[:50], sep="\n", file=sys.__stdout__)
    if not problems and not options.keep:
        shutil.rmtree(root)
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
