"""`make chaos`: one storm of any size, with its figures."""

import argparse
import io
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from tests.support.world import World
from tests.system.chaos.storm import Storm
from tests.system.chaos.verdict import Verdict


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.system.chaos", description=__doc__)
    for name, default in {"seed": 1, "commands": 5000, "kills": 300, "minutes": 40}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    root, began = Path(tempfile.mkdtemp(prefix="onelane-chaos-")), time.monotonic()
    print(f"Seed {options.seed}. If anything is wrong, the logs and records stay in {root}.", flush=True)
    with redirect_stdout(io.StringIO()), World(root) as world:  # a world prints the bot's whole log
        storm = Storm(world, options.seed, 60 * options.minutes)
        storm.run(options.commands, options.kills)
        verdict = Verdict(storm)
        problems = verdict.problems()
        figures = verdict.figures() | {"seconds": round(time.monotonic() - began), "problems": len(problems)}
        print(*(f"{name}: {value}" for name, value in figures.items()), *problems[:50], sep="\n", file=sys.__stdout__)
    if not problems:
        shutil.rmtree(root)
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
