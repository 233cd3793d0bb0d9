"""What every benchmark needs: targets, clocks, child processes, and tables in Markdown."""

import multiprocessing
import os
import platform
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

MB = 1_000_000


@dataclass(frozen=True)
class Target:
    """A measured figure, and the bound that it should keep."""

    what: str
    measured: float
    bound: float
    unit: str = "×"
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.measured >= self.bound if self.at_least else self.measured <= self.bound


Part = Callable[[], Iterator[Target]]


class Unavailable(Exception):
    """A part needs a program that is not installed."""


def targets_of(part: Part) -> list[Target]:
    return list(part())


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextmanager
def child(work: Callable[[Connection], object]) -> Iterator[tuple[BaseProcess, Connection]]:
    """Run `work` in a forked process, with a pipe to it. It is killed on leaving."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=work, args=(theirs,))
    process.start()
    theirs.close()
    try:
        yield process, ours
    finally:
        process.kill()
        process.join()
        ours.close()


def percentile(samples: Iterable[float], percent: float) -> float:
    ordered = sorted(samples)
    return ordered[min(len(ordered) - 1, int(len(ordered) * percent / 100))]


def figure(value: float) -> str:
    """As many digits as a run can be trusted for."""
    return f"{value:,.0f}" if value >= 10 or value == 0 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def verdicts(targets: Iterable[Target]) -> str:
    rows = (
        (
            target.what,
            figure(target.measured) + target.unit,
            f"{'at least' if target.at_least else 'at most'} {target.bound:g}{target.unit}",
            "met" if target.met else "MISSED",
        )
        for target in targets
    )
    return table(("", "Measured", "Target", ""), rows)


def machine() -> str:
    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return f"{system}, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f} at the start"
