"""The configuration of a storm on one machine. Each project has every feature."""

import json
import shlex
import sys

from tests.support.project import AGENT_STAND_IN, toml
from tests.system.chaos.records import HERE, step

SCHEDULES = ["p0", "p1"]

# A worktree is named after its change, so each change adds one file of its own.
AGENT_WORK = """
change=$(basename "$PWD") draft=$TEST_WORLD/draft-$$
mkdir -p changes && echo end >"$draft" && sleep 0.1 && mv "$draft" "changes/$change.txt"
"""


def configure(storm, *, schedules):
    world = storm.world
    (world.root / "agent.json").write_text(json.dumps({"": {"shell": AGENT_WORK}}))
    tables = [_task(storm, "overrun", storm.projects[-1].name, time_limit="1s")]
    for number, project in enumerate(storm.projects):
        name = project.name
        tables += [_project(storm, project, checks=number % 2)]
        tables += [_task(storm, f"{name}-work", name), _task(storm, f"{name}-both", name, "shared")]
    for name in SCHEDULES if schedules else ():
        tables.append(f"[schedules.{name}]\n" + toml(cron="* * * * *", command=f"deploy {name} to staging"))
    world.configure("\n".join(tables), {_token(project): project.forge.token for project in storm.projects})


def _project(storm, project, checks):
    name = project.name
    agent = shlex.join([sys.executable, "-IS", AGENT_STAND_IN, "plain"])
    deploy = f"bash {HERE / 'deploy.sh'} {storm.deploys} {storm.records / name}"
    return f"[projects.{name}]\n" + toml(
        path=str(project.folder),
        forge=project.forge.settings | {"token": _token(project)},
        ci=["test"],
        poll="2s",
        agent={"command": agent, "sandbox": False},  # the stand-in keeps its records outside the worktree
        check=[step(storm.records, "quick", "check-$ONELANE_JOB-$$", name)] if checks else [],
        targets={
            "staging": {"steps": deploy},
            "production": {"steps": deploy, "after": "staging"},
            "latest": {"steps": deploy, "on_push": True},
        },
    )


def _task(storm, name, project, *locks, **settings):
    steps = step(storm.records, "$ONELANE_PARAM_KIND", "$ONELANE_JOB", project, *locks)
    params = {"kind": "text", "token": "text"}
    return f"[tasks.{name}]\n" + toml(project=project, locks=list(locks), params=params, steps=steps, **settings)


def _token(project):
    return f"{project.name.upper()}_FORGE_TOKEN"
