"""Turn a command into stages of steps and locks. Planning is pure, and the plan is frozen into the job."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from onelane.jobs.commands import line, parse
from onelane.jobs.config.schema import DEFAULT_TIME_LIMIT, DEFAULT_WAIT, CommonSettings, Config, Do, RunSettings
from onelane.jobs.model.access import Person
from onelane.jobs.model.change import Discard, Land, OpenChange, Prompt, Propose
from onelane.jobs.model.command import Command, Offer, Refusal
from onelane.jobs.model.job import AnyStep, Plan, Stage
from onelane.jobs.model.steps import (
    Clone,
    Commit,
    Confirm,
    Deploy,
    Evict,
    Gate,
    Pull,
    Push,
    Rollback,
    Script,
    Shell,
    Shelve,
)

IN_TASKS = ("pull", "commit", "push", "sync", "deploy", "ship", "rollback", "shelve", "run")
_LONGEST_PLAN = 1000


def plan(command: Command, config: Config, requester: Person, change: int = 0, *, opening: bool = True) -> Plan:
    """Plan a job command. One on a change has its project filled in, and `opening` says if it needs a worktree made."""
    draft = _Draft(config, insists=bool(command.yes or command.ref) and requester.role != "schedule")
    stages = draft.stages(command, change, opening)
    levels = draft.levels(command)
    return Plan(
        stages=stages,
        wait=_first((rules.wait for rules in levels), DEFAULT_WAIT),
        time_limit=_first((rules.time_limit for rules in levels), DEFAULT_TIME_LIMIT),
        projects=tuple(sorted(draft.projects)),
        folders={name: str(config.projects[name].path) for name in sorted(draft.projects)},
        passes_freeze=command.verb == "rollback" and requester.role != "schedule",
        users=tuple(dict.fromkeys(draft.users)),
        withheld=config.secret_names(),
        reentrant=command.reentrant,
    )


def _first(values: Iterable[float | None], default: float) -> float:
    return next((value for value in values if value is not None), default)


class _Draft:
    """Gathers the projects, locks and lists of users that a command touches, through any depth of `do`."""

    def __init__(self, config: Config, insists: bool) -> None:
        self.config = config
        self._insists = insists
        self.projects: set[str] = set()
        self.users: list[tuple[str, ...]] = []
        self._locks: set[str] = set()

    def levels(self, command: Command) -> list[CommonSettings]:
        """Whose settings apply, the nearest first."""
        project = self.config.projects.get(command.project or "")
        task = self.config.tasks[command.name or ""] if command.verb == "run" else None
        target = project.targets.get(command.target or "") if project else None
        return [rules for rules in (task, target, project) if rules]

    def stages(self, command: Command, change: int, opening: bool) -> tuple[Stage, ...]:
        if command.verb == "evict":
            key = command.name or ""
            self.users += [rules.users for rules in self._owners(key) if rules.users is not None]
            return (Stage((), (Evict(key, None if command.yes else Gate(f"evict {key}")),)),)
        steps = _beside_shell(self._steps(command, ()))
        own = (f"change:{change}",) if change else ()
        self._locks.update(own)
        if command.verb in ("ask", "revise"):
            working = Stage(own, steps[1:], agent=True)
            return (Stage(self._ordered_locks(), steps[:1]), working) if opening else (working,)
        return (Stage(self._ordered_locks(), steps),)

    def _owners(self, key: str) -> list[CommonSettings]:
        return [rules for rules in (self.config.projects.get(key), self.config.tasks.get(key)) if rules]

    def _ordered_locks(self) -> tuple[str, ...]:
        """One order for all jobs, so that no two wait for each other: projects first, then the rest, each by name."""
        return tuple(sorted(self.projects | self._locks, key=lambda key: (key not in self.config.projects, key)))

    def _steps(self, command: Command, within: tuple[str, ...]) -> list[AnyStep]:
        for rules in self.levels(command):
            if rules.users is not None:
                self.users.append(rules.users)
            if isinstance(rules, RunSettings):
                self._locks.update(rules.locks)
        if command.project:
            self.projects.add(command.project)
        if command.verb == "run":
            return self._task(command, within)

        clone, check = self._checkout(command.project or ""), self._check(command.project or "")
        sync: list[AnyStep] = [Commit(clone, command.text), Push(clone, check, rebase=True)]
        match command.verb:
            case "pull":
                return [Pull(clone)]
            case "commit":
                return sync[:1]
            case "push":
                return [Push(clone, check)]
            case "sync":
                return sync
            case "shelve":
                return [Shelve(clone)]
            case "deploy" | "rollback":
                return [self._deploy(command)]
            case "ship":
                return [*sync, self._deploy(command)]
            case "ask" | "revise":
                return [OpenChange(clone), self._prompt(command, clone)]
            case "land":
                if clone.protected:
                    offer = Offer("Propose", Command("propose", job=command.job, text=command.text))
                    raise Refusal(f"{clone.project} is protected, so a change goes in by pull request.", offer)
                land = Land(clone, command.job or 0, check, command.text, command.yes)
                return [land, self._deploy(command)] if command.target else [land]
            case "propose":
                return [Propose(clone, command.job or 0, check, command.text)]
            case "discard":
                return [Discard(clone)]
        raise Refusal(f"`{command.verb}` does not start a job.")

    def _checkout(self, name: str) -> Clone:
        project = self.config.projects[name]
        return Clone(
            name, str(project.path), project.branch, project.protected, project.secrets, project.setup, project.copy
        )

    def _check(self, name: str) -> Script | None:
        project = self.config.projects[name]
        return Script(project.check, secrets=project.secrets) if project.check else None

    def _gate(self, work: RunSettings, subject: str, yes: bool) -> Gate | None:
        return Gate(subject, work.approvers) if work.approvers or (work.confirm and not yes) else None

    def _deploy(self, command: Command) -> Deploy | Rollback:
        name = command.project or ""
        project = self.config.projects[name]
        if not (target := project.targets.get(command.target or "")):
            raise Refusal(f"{name} has no target {command.target}. It has: {', '.join(project.targets) or 'none'}.")
        rollback = command.verb == "rollback"
        if rollback and target.rollback is False:
            raise Refusal(f"{name} {command.target} has `rollback = false`. Ship a fix, or deploy at an older commit.")
        clone = self._checkout(name)
        if target.path:
            clone = replace(clone, branch=target.branch or project.branch)
        script = Script(target.steps, target.env, project.secrets + target.secrets)
        shared: dict[str, Any] = dict(  # noqa: C408
            path=str(target.path) if target.path else None,
            copy=target.copy,
            gate=self._gate(target, f"{command.verb if rollback else 'deploy'} {name} {command.target}", command.yes),
            health=target.health,
            health_wait=target.health_wait,
            can_roll_back=target.rollback is not False,
        )
        if rollback:
            script = replace(script, lines=target.rollback) if isinstance(target.rollback, tuple) else script
            return Rollback(clone, command.target or "", script, undoes=command.job, yes=command.yes, **shared)
        return Deploy(
            clone,
            command.target or "",
            script,
            ref=command.ref,
            only_branch=target.branch,
            check=self._check(name),
            insists=self._insists,
            **shared,
        )

    def _prompt(self, command: Command, clone: Clone) -> Prompt:
        project = self.config.projects[clone.project]
        if not (agent := project.agent):
            raise Refusal(f'{clone.project} has no agent. Add `agent = "claude"` to it in onelane.toml.')
        setup = Script(project.setup, secrets=project.secrets) if project.setup else None
        withheld = project.secrets + tuple(name for target in project.targets.values() for name in target.secrets)
        return Prompt(
            clone,
            command.text or "",
            preset=agent.preset,
            command=agent.command,
            secrets=agent.secrets,
            withheld=withheld,
            setup=setup,
            sandbox=agent.sandbox,
            allow=tuple(map(str, agent.allow)),
            hidden=tuple(map(str, self.config.folders())),
        )

    def _task(self, command: Command, within: tuple[str, ...]) -> list[AnyStep]:
        name = command.name or ""
        if name in within:
            raise Refusal(f"The task {name} runs itself: {' → '.join([*within, name])}. Take one `do` out.")
        task = self.config.tasks[name]
        clone = self._checkout(task.project) if task.project else None
        if not clone:
            self._locks.add(name)
        env = task.env | {f"ONELANE_PARAM_{key.upper().replace('-', '_')}": v for key, v in command.params.items()}
        secrets = (clone.secrets if clone else ()) + task.secrets
        gate = self._gate(task, line(replace(command, yes=False, reentrant=False)), command.yes)
        steps: list[AnyStep] = []
        for number, step in enumerate(task.steps, 1):
            if isinstance(step, Do):
                inner = parse(step.do, self.config, task.project)
                if inner.verb not in IN_TASKS:
                    raise Refusal(f"A task cannot do `{inner.verb}`. It can do: {', '.join(IN_TASKS)}.")
                steps += self._steps(replace(inner, yes=inner.yes or command.yes), (*within, name))
            else:
                label = name if len(task.steps) == 1 else f"{name} {number}/{len(task.steps)}"
                steps.append(Shell(label, clone.path if clone else str(Path.home()), Script((step,), env, secrets)))
            if len(steps) > _LONGEST_PLAN:
                raise Refusal(f"The task {name} has over {_LONGEST_PLAN:,} steps. Move some into a script.")
        if not gate:
            return steps
        return [Confirm(gate, clone), *(_held_to(gate, step, last=step is steps[-1]) for step in steps)]


def _beside_shell(steps: list[AnyStep]) -> tuple[AnyStep, ...]:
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
