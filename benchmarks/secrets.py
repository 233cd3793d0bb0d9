"""What looking for secrets costs in large folders."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.measuring import Target, figure, seconds_for, table
from benchmarks.worlds import scratch
from tests.support.credentials import RANDOM
from tests.support.world import World

ROUNDS = 5


def fill(top: Path, count: int) -> list[Path]:
    """Make so many files, a hundred to a folder, and each with other text."""
    files = [top / str(number // 100) / f"{number}.txt" for number in range(count)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{file.stem}\n")
    return files


def committing(world: World, edited: int, among: int) -> Callable[[], float]:
    """Publish a secret in some of a project's files. Return a timer of the step that commits an edit to each."""
    site = world.project()
    site.git("config", "gc.auto", "0")
    world.configure(f'projects.site.path = "{site}"', {"API_TOKEN": RANDOM})
    holders = fill(site.path, among)[:: among // edited]
    for file in holders:
        file.write_text(f"{file.stem} {RANDOM}\n")
    site.git("add", ".")
    site.git("commit", "-qm", "Publish a token")
    site.git("push", "-q")

    def timed() -> float:
        for file in holders:
            file.write_text(f"{file.read_text()}more\n")
        job = world.store.jobs[world.job("commit site")["id"]]
        (mark,) = job.progress.activities
        assert job.state == "succeeded" and mark.note.endswith(f"{edited} files"), job
        return mark.ended_at - mark.started_at

    return timed


def published_values() -> Iterator[Target]:
    with scratch() as small, scratch() as large:
        timers = committing(small, 50, 2_000), committing(large, 500, 20_000)
        few, many = map(median, zip(*([timer() for timer in timers] for _ in range(ROUNDS)), strict=True))
    rows = [("50 among 2,000", figure(few * 1e3)), ("500 among 20,000", figure(many * 1e3))]
    print(table(("Edited files that hold a published value", "Scan and commit, ms"), rows), "\n")
    yield Target("Scanning 500 edited files among 20,000, against 50 among 2,000", many / few, 12)


def acknowledging(world: World, ignored: int) -> Callable[[], float]:
    """Return a timer of 20 commands with a message, sent at once, until the last is acknowledged."""
    site = world.project(files={".gitignore": "build/\n.env\n"})
    site.write(".env", f"API_TOKEN={RANDOM}\n")
    fill(site.path / "build", ignored)
    world.configure(f'projects.site.path = "{site}"')
    slack = world.serve(rate_limits=False)

    def send() -> None:
        for delivery in [slack.command(f"freeze site: reason {number}", wait=False) for number in range(20)]:
            assert delivery.wait(60)

    def timed() -> float:
        time.sleep(0.3)  # for the bot to post its earlier answers
        return seconds_for(send)

    return timed


def ignored_folder() -> Iterator[Target]:
    with ExitStack() as stack:
        timers = [acknowledging(stack.enter_context(scratch()), ignored) for ignored in (0, 200_000)]
        without, beside = zip(*([timer() for timer in timers] for _ in range(4 * ROUNDS)), strict=True)
    rows = [
        (name, figure(times[0] * 1e3), figure(median(times) * 1e3))
        for name, times in (("None", without), ("200,000", beside))
    ]
    print(table(("Ignored files", "First 20 acknowledgements, ms", "Any 20, ms"), rows), "\n")
    yield Target("Acknowledgements beside 200,000 ignored files, against none", median(beside) / median(without), 1.5)


PARTS = (published_values, ignored_folder)
