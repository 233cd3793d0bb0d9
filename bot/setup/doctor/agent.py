"""Whether a project's agent is confined, found by starting a program in its sandbox."""

import subprocess
from collections.abc import Iterator

from onelane.bot.setup.doctor.finding import Finding, fault, warning
from onelane.bot.setup.doctor.surroundings import Surroundings
from onelane.jobs.agents import sandbox
from onelane.jobs.config.schema import Agent


def check(agent: Agent | None, around: Surroundings) -> Iterator[Finding]:
    def run(probe: list[str]) -> tuple[int, bytes, str]:
        done = subprocess.run(probe, cwd="/", env=around.variables, stdin=subprocess.DEVNULL, capture_output=True)
        return done.returncode, done.stdout, done.stderr.decode(errors="replace")

    if not agent:
        return
    if not agent.sandbox:
        yield warning("Its agent has `sandbox = false`, so whoever may `ask` can do all that the machine's user can.")
    elif found := sandbox.fault(agent.preset, agent.allow, around.home, around.variables, run):
        yield fault(found)
