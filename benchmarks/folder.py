"""Git in a project's folder: a `sync` beside a script, and the memory that commands take beside a huge file."""

import os
import subprocess
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.measuring import MB, Target, figure, seconds_for, table
from benchmarks.worlds import scratch, timed_job
from tests.support.memory import peak_memory

ROUNDS = 21
SCRIPT = "git add --all && git commit -qm Update && git pull -q --rebase && git push -q"
SIZE = 500  # MB
MEGABYTE = {
    "text": lambda: os.urandom(MB // 2 - 12_500).hex("\n", 20).encode() + b"\n",
    "binary": lambda: os.urandom(MB),
}


def sync() -> Iterator[Target]:
    with scratch() as world:
        site, plain = world.project("site").colleague(), world.project("plain").colleague()
        world.configure(f'projects.site.path = "{site}"')
        world.serve(rate_limits=False)

        def from_slack() -> float:
            return timed_job(world, "sync site")[1]

        def with_git() -> float:
            return seconds_for(lambda: subprocess.run(SCRIPT, shell=True, cwd=plain.path, env=world.env, check=True))

        ways = {"onelane, from Slack": (site, from_slack), "a script": (plain, with_git)}
        times: dict[str, list[float]] = {name: [] for name in ways}
        for turn in range(ROUNDS):
            for name, (folder, way) in ways.items():
                folder.write("index.html", f"{turn}\n")
                time.sleep(0.5)  # for the bot to finish the last card
                times[name].append(way())
                assert folder.published() == str(turn)

    middle = {name: median(samples) for name, samples in times.items()}
    print(table(("", "ms"), ((name, figure(1000 * seconds)) for name, seconds in middle.items())), end="\n\n")
    ours, script = middle.values()
    yield Target("`sync` of one file from Slack, over the same git commands in a script", ours / script, 4)


def huge_file() -> Iterator[Target]:
    rows = [(kind, *row) for kind in MEGABYTE for row in beside_a_huge_file(kind)]
    shown = ((kind, f"`{line}`", end, figure(peak / MB), figure(seconds)) for kind, line, end, peak, seconds in rows)
    print(table(("File", "Command", "It", "Peak, MB", "Seconds"), shown), end="\n\n")
    for verb in ("diff", "shelve", ""):
        peak = max(peak for _, line, _, peak, _ in rows if line.startswith(verb))
        what = f"`{verb}`" if verb else "Any command"
        yield Target(f"{what} with a tracked, edited {SIZE} MB file: memory", peak / MB, 100, " MB")


def beside_a_huge_file(kind: str) -> Iterator[tuple[str, str, str, int, float]]:
    """Yield each command, with how it ended, its peak memory and its time."""
    with scratch() as world:
        site = world.project()

        def measured(line: str, *, refused: bool = False) -> tuple[str, str, int, float]:
            start = time.perf_counter()
            peak, printed = peak_memory(world, line)
            seconds = time.perf_counter() - start
            done = "it is not shown" if line.startswith("diff") else "✅"
            assert ("is over 100 MB" if refused else done) in printed, printed
            return line, "refuses" if refused else "succeeds", peak, seconds

        with (site.path / "huge").open("wb") as file:
            file.writelines(MEGABYTE[kind]() for _ in range(SIZE))
        # In a pack, as in a clone. Compressing it would only make this slow.
        site.git("config", "--global", "core.compression", "0")
        site.git("-c", "core.bigFileThreshold=1m", "add", "huge")
        site.commit({}, push=True)
        site.configure_agent({"": {"shell": "echo edited >> huge"}}, production={"steps": "true"})
        world.succeeds("deploy site")

        with (site.path / "huge").open("r+b") as file:  # its size stays, so git has to read it to see the edit
            file.write(b"edited")
        site.colleague().commit({"index.html": "to pull\n"}, push=True)
        yield measured("diff site")
        yield from (measured(f"{verb} site", refused=True) for verb in ("shelve", "commit", "sync", "ship"))
        yield from map(measured, ("pull site", "deploy site", "ask site edit"))
        yield measured(f"land {world.store.jobs.history(None, 1)[0].id}", refused=True)
        site.git("-c", "core.bigFileThreshold=1m", "commit", "-qam", "By hand")
        yield measured("push site", refused=True)


PARTS = (sync, huge_file)
