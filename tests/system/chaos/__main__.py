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


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.system.chaos", description=__doc__)
    parser.add_argument("--hosts", action="store_true", help="three hosts and two guests, on PostgreSQL")
    for names, default in {"--seed": 1, "--commands": 5000, "--faults --kills": 300, "--minutes": 40}.items():
        parser.add_argument(*names.split(), type=int, default=default, help=f"default: {default}")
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
    if not problems:
        shutil.rmtree(root)
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
