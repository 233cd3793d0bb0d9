"""Measure onelane, and hold each figure to its target. The exit status is 1 if a target was missed or a part broke."""

import argparse
import multiprocessing
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

from benchmarks import backlog, deploys, folder, history, hook, hosts, jobs, locks, pushes, resources, secrets
from benchmarks.measuring import Part, Target, Unavailable, machine, targets_of, verdicts

PARTS = {
    f"{module.__name__.removeprefix('benchmarks.')}.{part.__name__}": part
    for module in (locks, hook, jobs, backlog, history, resources, folder, deploys, pushes, secrets, hosts)
    for part in module.PARTS
}


def chosen() -> list[str]:
    """The parts that the command line names, by themselves or by their module. With no names, all of them."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=f"Parts: {' '.join(PARTS)}")
    parser.add_argument("names", nargs="*", metavar="NAME", help="a part such as locks.hand_off, or all of locks")
    names = parser.parse_args().names or PARTS
    found = {name: [part for part in PARTS if name in (part, part.partition(".")[0])] for name in names}
    if unknown := [name for name, parts in found.items() if not parts]:
        parser.error(f"there is no part called {unknown[0]}. --help lists them.")
    return [part for parts in found.values() for part in parts]


def run(part: Part) -> list[Target]:
    """Run a part in a new process, so that no figure depends on what the parts before it loaded or left."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(targets_of, part).result()


def main() -> int:
    names, began = chosen(), time.monotonic()
    print(f"{machine()}.\n")
    targets: list[Target] = []
    broken, left_out = [], []
    for name in names:
        print(f"## {name}\n", flush=True)
        start = time.monotonic()
        try:
            found = run(PARTS[name])
        except Unavailable as reason:
            left_out.append(f"{name} was left out: it {reason}.")
        except Exception:
            traceback.print_exc()
            broken.append(f"{name} broke, so its targets were not measured.")
        else:
            targets += found
            print(f"{verdicts(found)}\n\nThis part took {time.monotonic() - start:.0f} s.\n")
    missed = [target for target in targets if not target.met]
    minutes = (time.monotonic() - began) / 60
    print(f"## {len(targets) - len(missed)} of {len(targets)} targets met, in {minutes:.1f} minutes\n")
    print(*([verdicts(missed)] if missed else []), *left_out, *broken, sep="\n\n")
    return 1 if missed or broken else 0


if __name__ == "__main__":
    sys.exit(main())
