"""Turn a command into stages of steps and locks. Planning is pure, and the plan is frozen into the job."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from onelane.jobs.commands.format import line
from onelane.jobs.commands.parsing import parse
from onelane.jobs.commands.verbs import VERBS
from onelane.jobs.config.schema import DEFAULT_TIME_LIMIT, DEFAULT_WAIT, CommonSettings, Config, Do, RunSettings, Target
from onelane.jobs.model.access import Person, Right
from onelane.jobs.model.command import Command, Refusal
from onelane.jobs.model.job import Plan, Stage
from onelane.jobs.model.steps import (
    AnyStep,
    Clone,
    Confirm,
    Deploy,
    Evict,
    Gate,
    Prompt,
    Pull,
    Push,
    Release,
    Rollback,
    Script,
    Shell,
    Shelve,
)

AnyRelease = TypeVar("AnyRelease", bound=Release)

_LONGEST_PLAN = 1000


def plan(command: Command, config: Config, requester: Person, change: int = 0, *, opening: bool = True) -> Plan:
    """Plan a command's job. One on a change has its project filled in, and `opening` says if it needs a worktree."""
    may_insist = requester.may(Right.INSIST)
    planner = Planner(config, insists=may_insist and bool(command.yes or command.ref))
    steps, levels = _mark_beside_shell(planner.steps(command)), _levels(command, config)
    own = (f"change:{change}",) if change else ()
    # One order for all jobs, so that no two wait for each other: projects first, then the rest, each by name.
    locks = tuple(sorted({*planner.projects, *planner.locks, *own}, key=lambda key: (key not in config.projects, key)))
    stages = [Stage(locks, steps)]
    if isinstance(steps[-1], Prompt):  # an agent is slow, so it holds only its change
        stages = [*([Stage(locks, steps[:-1])] if opening else []), Stage(own, steps[-1:], agent=True)]
    return Plan(
        stages=tuple(stages),
        wait=_first((level.wait for level in levels), DEFAULT_WAIT),
        time_limit=_first((level.time_limit for level in levels), DEFAULT_TIME_LIMIT),
        projects=tuple(sorted(planner.projects)),
        folders={name: str(config.projects[name].path) for name in sorted(planner.projects)},
        passes_freeze=may_insist and VERBS[command.verb].passes_freeze,
        users=tuple(dict.fromkeys(planner.users)),
        withheld=config.secret_names(),
        reentrant=command.reentrant,
    )


class Planner:
    """Builds steps from the configuration, for the functions in `verbs.py`.

    It gathers the projects, locks and lists of users that a command touches, through any depth of `do`.
    """

    def __init__(self, config: Config, insists: bool) -> None:
        self.projects: set[str] = set()
        self.locks: set[str] = set()
        self.users: list[tuple[str, ...]] = []
        self._config = config
        self._insists = insists
        self._tasks: list[str] = []  # those that are being planned, the outermost first

    def steps(self, command: Command) -> list[AnyStep]:
        if not (plan_steps := VERBS[command.verb].plan):
            raise Refusal(f"`{command.verb}` does not start a job.")
        levels = _levels(command, self._config)
        self.users += [level.users for level in levels if level.users is not None]
        self.locks.update(key for level in levels if isinstance(level, RunSettings) for key in level.locks)
        self.projects.update(filter(None, [command.project]))
        return plan_steps(command, self)

    def clone(self, command: Command) -> Clone:
        project = self._config.projects[name := command.project or ""]
        return Clone(
            name, str(project.path), project.branch, project.protected, project.secrets, project.setup, project.copy
        )

    def check(self, command: Command) -> Script | None:
        project = self._config.projects[command.project or ""]
        return Script(project.check, secrets=project.secrets) if project.check else None

    def deploy(self, command: Command) -> Deploy:
        target, check = self._target(command), self.check(command)
        own = {"ref": command.ref, "only_branch": target.branch, "check": check, "insists": self._insists}
        return self._release(Deploy, "deploy", command, target.steps, own)

    def rollback(self, command: Command) -> Rollback:
        if not (target := self._target(command)).rollback:
            name = f"{command.project} {command.target}"
            raise Refusal(f"{name} has `rollback = false`. Ship a fix, or deploy at an older commit.")
        lines = target.steps if target.rollback is True else target.rollback
        own = {"undoes": command.job, "yes": command.yes, "in_task": bool(self._tasks)}
        return self._release(Rollback, "rollback", command, lines, own)

    def prompt(self, command: Command) -> Prompt:
        project = self._config.projects[command.project or ""]
        if not (agent := project.agent):
            raise Refusal(f'{command.project} has no agent. Add `agent = "claude"` to it in onelane.toml.')
        return Prompt(
            self.clone(command),
            command.text or "",
            preset=agent.preset,
            command=agent.command,
            secrets=agent.secrets,
            withheld=project.secrets + tuple(name for target in project.targets.values() for name in target.secrets),
            setup=Script(project.setup, secrets=project.secrets) if project.setup else None,
            sandbox=agent.sandbox,
            allow=tuple(map(str, agent.allow)),
            hidden=tuple(map(str, self._config.folders())),
        )

    def evict(self, command: Command) -> Evict:
        """Plan an eviction, which the `users` of the project or task that the lock is named after may ask for."""
        key = command.name or ""
        owners = (self._config.projects.get(key), self._config.tasks.get(key))
        self.users += [owner.users for owner in owners if owner and owner.users is not None]
        return Evict(key, None if command.yes else Gate(f"evict {key}"))

    def task(self, command: Command) -> list[AnyStep]:
        task = self._config.tasks[name := command.name or ""]
        if name in self._tasks:
            raise Refusal(f"The task {name} runs itself: {' → '.join([*self._tasks, name])}. Take one `do` out.")
        clone = self.clone(command) if task.project else None
        if not clone:
            self.locks.add(name)
        env = task.env | {f"ONELANE_PARAM_{key.upper().replace('-', '_')}": v for key, v in command.params.items()}
        folder, secrets = (clone.path, clone.secrets + task.secrets) if clone else (str(Path.home()), task.secrets)

        steps: list[AnyStep] = []
        self._tasks.append(name)
        for number, step in enumerate(task.steps, 1):
            if isinstance(step, Do):
                steps += self._do(parse(step.do, self._config, task.project), yes=command.yes)
            else:
                label = name if len(task.steps) == 1 else f"{name} {number}/{len(task.steps)}"
                steps.append(Shell(label, folder, Script((step,), env, secrets)))
            if len(steps) > _LONGEST_PLAN:
                raise Refusal(f"The task {name} has over {_LONGEST_PLAN:,} steps. Move some into a script.")
        self._tasks.pop()

        if not (gate := _gate(task, name, line(replace(command, yes=False, reentrant=False)), command.yes)):
            return steps
        return [Confirm(gate, clone), *(_held_to(gate, step, last=step is steps[-1]) for step in steps)]

    def _do(self, command: Command, *, yes: bool) -> list[AnyStep]:
        if not VERBS[command.verb].in_tasks:
            possible = ", ".join(name for name, verb in VERBS.items() if verb.in_tasks)
            raise Refusal(f"A task cannot do `{command.verb}`. It can do: {possible}.")
        return self.steps(replace(command, yes=command.yes or yes))

    def _target(self, command: Command) -> Target:
        targets = self._config.projects[command.project or ""].targets
        if target := targets.get(command.target or ""):
            return target
        raise Refusal(f"{command.project} has no target {command.target}. It has: {', '.join(targets) or 'none'}.")

    def _release(
        self, kind: type[AnyRelease], action: str, command: Command, lines: tuple[str, ...], own: dict[str, Any]
    ) -> AnyRelease:
        """A deploy or a rollback, with the fields that they share and its `own`."""
        target, clone = self._target(command), self.clone(command)
        return kind(
            replace(clone, branch=target.branch or clone.branch) if target.path else clone,
            command.target or "",
            Script(lines, target.env, clone.secrets + target.secrets),
            path=str(target.path) if target.path else None,
            copy=target.copy,
            gate=_gate(target, command.target or "", f"{action} {command.project} {command.target}", command.yes),
            health=target.health,
            health_wait=target.health_wait,
            can_roll_back=bool(target.rollback),
            **own,
        )


def _levels(command: Command, config: Config) -> list[CommonSettings]:
    """The task, the target and the project whose settings apply to a command, the nearest first."""
    project = config.projects.get(command.project or "")
    task = config.tasks[command.name or ""] if "task" in VERBS[command.verb].takes else None
    target = project.targets.get(command.target or "") if project else None
    return [level for level in (task, target, project) if level]


def _first(values: Iterable[float | None], default: float) -> float:
    return next((value for value in values if value is not None), default)


def _gate(settings: RunSettings, name: str, subject: str, yes: bool) -> Gate | None:
    return Gate(subject, settings.approvers, name) if settings.approvers or (settings.confirm and not yes) else None


def _mark_beside_shell(steps: list[AnyStep]) -> tuple[AnyStep, ...]:
    """Mark the deploys of a project in whose folder the job also runs shell lines."""
    folders = {step.folder for step in steps if isinstance(step, Shell)}
    return tuple(
        replace(step, beside_shell=step.clone.path in folders) if isinstance(step, Deploy) else step for step in steps
    )


def _held_to(gate: Gate, step: AnyStep, *, last: bool) -> AnyStep:
    """Have a step of a task ask again before the task goes on with a commit that its question did not name."""
    if isinstance(step, Deploy) and step.ref:  # an earlier step may be what makes or moves that ref
        return replace(step, task_gates=(*step.task_gates, replace(gate, subject=f"{gate.subject} at {step.ref}")))
    if isinstance(step, Confirm | Pull | Push | Shelve) and not last:
        return replace(step, task_gates=(*step.task_gates, gate))
    return step
