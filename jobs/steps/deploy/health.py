"""Wait until a target's health address answers well, or the time is up."""

import json
import sys
from collections.abc import Mapping

from onelane.jobs.model.records import Deployment
from onelane.jobs.model.steps import Release
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.errors import StepFailed
from onelane.jobs.text import span

_PROBE = (sys.executable, "-P", "-m", "onelane.jobs.health_probe")


def await_health(
    step: Release,
    attempt: Deployment,
    previous: Deployment | None,
    folder: str,
    env: Mapping[str, str],
    context: Context,
) -> None:
    """Fail unless the target becomes healthy. `folder` and `env` are those of its steps, for their proxy and CA."""
    assert step.health
    # If the previous deploy did not take effect either, what is live is the last good one.
    replaced = {each.commit for each in (previous, context.store.deploys.way_back(attempt)) if each} - {attempt.commit}
    probe = {"url": step.health, "wait": step.health_wait, "commit": attempt.commit, "replaced": sorted(replaced)}
    shown = step.health.partition("?")[0]  # a query may hold a key
    faults: list[str] = []

    def hear(output: bytes) -> None:
        for fault in output.decode(errors="replace").splitlines():
            faults.append(fault)
            context.log(f"{shown} {fault}")

    # The target's settings for Python are meant for its own.
    env = {name: value for name, value in env.items() if not name.startswith("PYTHON")}
    with context.activity("health"):
        result = context.read(_PROBE, folder=folder, env=env, stdin=json.dumps(probe).encode(), listen=hear)
        if result.code and faults:
            raise StepFailed(f"{shown} {faults[-1]}, after {span(step.health_wait)} of trying.")
        if result.code:
            context.log(result.stderr)
            raise StepFailed(f"{shown} could not be asked: the health check exited with {result.code}. See the log.")
