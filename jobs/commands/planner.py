"""Turn a command into stages of steps and locks. Planning is pure, and the plan is frozen into the job."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from onelane.jobs.commands.format import line, offer
from onelane.jobs.commands.parsing import parse
from onelane.jobs.commands.verbs import VERBS
from onelane.jobs.config.schema import (
    DEFAULT_TIME_LIMIT,
    DEFAULT_WAIT,
    CommonSettings,
    Config,
    Do,
    Project,
    RunSettings,
    Target,
)
from onelane.jobs.model import CiRule, Command, Person, Plan, Refusal, Right, Stage
from onelane.jobs.model.steps import (
    AnyStep,
    Clone,
    Confirm,
    Deploy,
    Evict,
    Gate,
    InProject,
    Merge,
    Postpone,
    Prompt,
    Pull,
    PullRequestName,
    Push,
    Release,
    Rollback,
    Script,
    Shell,
    Shelve,
)

AnyRelease = TypeVar("AnyRelease", bound=Release)

_LONGEST_PLAN = 1000
_FOR_PEOPLE = "Only a person can use `--despite-{}`. Leave it out: the job that is stopped offers it to them."


def plan(command: Command, config: Config, requester: Person, change: int = 0, *, opening: bool = True) -> Plan:
    """Plan a command's job. For an agent's `change`, fill in the project. `opening`: its worktree must be made."""
    verb, may_insist = VERBS[command.verb], requester.may(Right.INSIST)
    if not requester.may(Right.OVERRULE):
        _refuse_overruling(command)
    # A promotion fills in its commit, and so do the buttons that overrule something or wait for a target to open.
    filled_in = command.source or command.despite_ci or command.despite_freeze or command.when
    names_commit = bool(command.ref and not filled_in)
    planner = Planner(command, config, insists=may_insist and (command.yes or names_commit))
    steps, levels = _mark_beside_shell(planner.steps()), planner.levels()
    own = (f"change:{change}",) if change else ()
    # One order for all jobs, so that no two wait for each other: projects first, then the rest, each by name.
    locks = tuple(sorted({*planner.projects, *planner.locks, *own}, key=lambda key: (not config.is_project(key), key)))
    stages = [Stage(locks, steps)]
    if isinstance(steps[-1], Prompt):  # an agent is slow, so it holds only its change
        stages = [*([Stage(locks, steps[:-1])] if opening else []), Stage(own, steps[-1:], agent=True)]
    if command.when:  # until its time it needs no lock, but for a moment that of each project whose commit it fixes
        settles = tuple(_settled_in_advance(steps))
        stages.insert(0, Stage(tuple(sorted(planner.projects)) if settles else (), (Postpone(settles),)))
    return Plan(
        stages=tuple(stages),
        wait=_first((level.wait for level in levels), DEFAULT_WAIT),
        time_limit=planner.time_limit(),
        projects=tuple(sorted(planner.projects)),
        folders={name: str(config.projects[name].path) for name in sorted(planner.projects)},
        passes_freeze=verb.ignores_freeze or (may_insist and verb.passes_freeze),
        despite_freeze=command.despite_freeze,
        users=tuple(dict.fromkeys(planner.users)),
        withheld=config.secret_names(),
        reentrant=command.reentrant,
        when=command.when,
    )


class Planner(Struct, frozen=True):
    """Builds one command's steps from the configuration, for the functions in `verbs.py`."""

    command: Command
    config: Config
    insists: bool
    within: tuple[str, ...] = ()  # the tasks that the command is a `do` of, the outermost first
    # All that the job touches. The planner of a `do` adds to the same three.
    projects: set[str] = set()
    locks: set[str] = set()
    users: list[tuple[str, ...]] = []

    @property
    def project(self) -> Project:
        return self.config.projects[self.command.project or ""]

    def steps(self) -> list[AnyStep]:
        if not (plan_steps := VERBS[self.command.verb].plan):
            raise Refusal(f"`{self.command.verb}` does not start a job.")
        levels = self.levels()
        self.users.extend(level.users for level in levels if level.users is not None)
        self.locks.update(key for level in levels if isinstance(level, RunSettings) for key in level.locks)
        self.projects.update(filter(None, [self.command.project]))
        return plan_steps(self)

    def levels(self) -> list[CommonSettings]:
        """The task, the targets and the project whose settings apply to the command, the nearest first."""
        project = self.config.projects.get(self.command.project or "")
        task = self.config.tasks[self.command.name or ""] if "task" in VERBS[self.command.verb].takes else None
        targets = [project.targets.get(name) for name in self.command.targets] if project else []
        return [level for level in (task, *targets, project) if level]

    def time_limit(self) -> float:
        """That of the nearest level. Several targets get the longest that any of them would get alone."""
        alone = self._for_each_target() or [self]
        return max(_first((each.time_limit for each in one.levels()), DEFAULT_TIME_LIMIT) for one in alone)

    def clone(self) -> Clone:
        return self.config.clone(self.command.project or "")

    def check(self) -> Script | None:
        return Script(self.project.check, secrets=self.project.secrets) if self.project.check else None

    def deploys(self) -> list[AnyStep]:
        """A deploy for each of the command's targets, in order, and all of one commit."""
        return [replace(each.deploy(), same_commit=number > 0) for number, each in enumerate(self._for_each_target())]

    def ci(self) -> CiRule | None:
        """The CI gate of the command's target or, if it has none, of its project."""
        rule = self.config.ci_rule(self.command.project or "", self.command.target)
        return rule and replace(rule, keeps_locks=bool(self.within), despite=self.command.despite_ci)

    def deploy(self) -> Deploy:
        command, target = self.command, self._target()
        project, name = self.project, command.target or ""
        own_check = Script(target.check, {"ONELANE_TARGET": name}, project.secrets) if target.check else None
        return replace(
            self._release(Deploy, "deploy", target.steps, {}),
            ref=command.ref,
            pull_request=self._pull_request() if command.pr else None,
            source=command.source,
            only_branch=target.branch,
            after=target.after,
            followed_by=tuple(other for other, settings in project.targets.items() if settings.after == name),
            other_targets=_other_targets(project, name),
            check=self.check() if target.check is None else own_check,
            ci=self.ci(),
            if_changed=command.if_changed,
            insists=self.insists,
            yes=self.insists and command.yes,
            hours=self.config.hours(command.project or "", name),
            auto_rollback=replace(self.rollback(), gate=None) if target.auto_rollback else None,
        )

    def require_open_to_new_commit(self) -> None:
        """Refuse, before anything is pushed, a target whose `after` would refuse the commit that the command makes."""
        command, takes = self.command, VERBS[self.command.verb].takes
        targets, named = self.project.targets, command.targets

        def way_to(name: str | None) -> tuple[str, ...]:
            return (*way_to(targets[name].after), name) if name in targets and name else ()

        for number, name in enumerate(named):
            if name in targets and (before := targets[name].after) and before not in named[:number]:
                first, *rest = dict.fromkeys(each for target in named for each in way_to(target))
                one = replace(command, project=command.project if "project" in takes else None, target=first, also=())
                instead = [one, replace(one, also=tuple(rest))] if "targets" in takes else [one]
                rule = f"{name} takes only commits that were good on {before}, and `{command.verb}` makes a new one."
                promote = Command("promote", command.project, name, source=before)
                remedy = f"Send it to {way_to(name)[0]} first, and promote it."
                raise Refusal(f"{rule} {remedy}", *map(offer, [*instead, promote]))

    def merge(self) -> list[AnyStep]:
        """A merge, and then a deploy of its commit to each target."""
        command, targets = self.command, self.project.targets
        self.require_open_to_new_commit()
        ci = replace(self, command=replace(command, target=None)).ci()
        merged = replace(self, command=replace(command, pr=None, ref=None), insists=self.insists and command.yes)
        branches = tuple(target.branch for target in targets.values() if target.branch)
        return [Merge(self.clone(), self._pull_request(), command.ref, self.check(), ci, branches), *merged.deploys()]

    def rollback(self) -> Rollback:
        if not (target := self._target()).rollback:
            name = f"{self.command.project} {self.command.target}"
            raise Refusal(f"{name} has `rollback = false`. Ship a fix, or deploy at an older commit.")
        lines = target.steps if target.rollback is True else target.rollback
        own = {"undoes": self.command.job, "yes": self.command.yes, "in_task": bool(self.within)}
        return self._release(Rollback, "rollback", lines, own)

    def prompt(self) -> Prompt:
        project = self.project
        if not (agent := project.agent):
            raise Refusal(f'{self.command.project} has no agent. Add `agent = "claude"` to it in onelane.toml.')
        return Prompt(
            self.clone(),
            self.command.text or "",
            preset=agent.preset,
            command=agent.command,
            secrets=agent.secrets,
            withheld=project.secrets + tuple(name for target in project.targets.values() for name in target.secrets),
            setup=Script(project.setup, secrets=project.secrets) if project.setup else None,
            sandbox=agent.sandbox,
            allow=tuple(map(str, agent.allow)),
            hidden=tuple(map(str, self.config.folders())),
            model=agent.model,
            budget=agent.budget,
            ci=self.ci(),
        )

    def evict(self) -> Evict:
        """Plan an eviction, which the `users` of the project or task that the lock is named after may ask for."""
        key = self.command.name or ""
        owners = (self.config.projects.get(key), self.config.tasks.get(key))
        self.users.extend(owner.users for owner in owners if owner and owner.users is not None)
        return Evict(key, None if self.command.yes else Gate(f"evict {key}"))

    def task(self) -> list[AnyStep]:
        command = self.command
        task = self.config.tasks[name := command.name or ""]
        if name in self.within:
            raise Refusal(f"The task {name} runs itself: {' → '.join([*self.within, name])}. Take one `do` out.")
        clone = self.clone() if task.project else None
        if not clone:
            self.locks.add(name)
        env = task.env | {f"ONELANE_PARAM_{key.upper().replace('-', '_')}": v for key, v in command.params.items()}
        folder, secrets = (clone.path, clone.secrets + task.secrets) if clone else (str(Path.home()), task.secrets)

        steps: list[AnyStep] = []
        for number, step in enumerate(task.steps, 1):
            if isinstance(step, Do):
                steps += self._do(parse(step.do, self.config, task.project), (*self.within, name))
            else:
                label = name if len(task.steps) == 1 else f"{name} {number}/{len(task.steps)}"
                steps.append(Shell(label, folder, Script((step,), env, secrets)))
            if len(steps) > _LONGEST_PLAN:
                raise Refusal(f"The task {name} has over {_LONGEST_PLAN:,} steps. Move some into a script.")

        if not (gate := _gate(task, name, line(replace(command, yes=False, reentrant=False)), command.yes)):
            return steps
        return [Confirm(gate, clone), *(_held_to(gate, step, last=step is steps[-1]) for step in steps)]

    def _do(self, command: Command, within: tuple[str, ...]) -> list[AnyStep]:
        if not VERBS[command.verb].in_tasks:
            possible = ", ".join(name for name, verb in VERBS.items() if verb.in_tasks)
            raise Refusal(f"A task cannot do `{command.verb}`. It can do: {possible}.")
        if command.when:
            raise Refusal("A task holds its locks throughout, so a `do` takes no time. Give the time to `run`.")
        _refuse_overruling(command)
        command = replace(command, despite_ci=self.command.despite_ci)
        return replace(self, command=replace(command, yes=command.yes or self.command.yes), within=within).steps()

    def _for_each_target(self) -> list["Planner"]:
        return [replace(self, command=replace(self.command, target=name, also=())) for name in self.command.targets]

    def _pull_request(self) -> PullRequestName:
        if not self.project.forge:
            remedy = 'Add forge = "github", "gitea" or "gitlab" to it in onelane.toml.'
            raise Refusal(f"{self.command.project} has no forge, so onelane cannot see its pull requests. {remedy}")
        return PullRequestName(self.command.pr or 0, self.command.link)

    def _target(self) -> Target:
        command, targets = self.command, self.project.targets
        if target := targets.get(command.target or ""):
            return target
        raise Refusal(f"{command.project} has no target {command.target}. It has: {', '.join(targets) or 'none'}.")

    def _release(self, kind: type[AnyRelease], action: str, lines: tuple[str, ...], own: dict[str, Any]) -> AnyRelease:
        """A deploy or a rollback, with the fields that they share and its `own`."""
        command, target, clone = self.command, self._target(), self.clone()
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
            paths=target.paths,
            **own,
        )


def _other_targets(project: Project, name: str | None) -> tuple[str, ...]:
    """Where a commit could have been tried first: not on a target that comes after this one, or has other `paths`."""
    targets = project.targets

    def follows(other: str | None) -> bool:
        return other is not None and (other == name or follows(targets[other].after))

    def overlaps(other: str) -> bool:
        own, theirs = targets[name or ""].paths, targets[other].paths
        return not (own and theirs and set(own).isdisjoint(theirs))

    return tuple(other for other in targets if not follows(other) and overlaps(other))


def _refuse_overruling(command: Command) -> None:
    if command.despite_freeze or command.despite_ci:
        raise Refusal(_FOR_PEOPLE.format("freeze" if command.despite_freeze else "ci"))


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


def _settled_in_advance(steps: Iterable[AnyStep]) -> Iterator[int]:
    """The places, after `Postpone`, of the questions and deploys whose commits the job's other steps cannot change."""
    moved: set[str] = set()
    after_shell = False  # which may be what makes a ref
    for place, step in enumerate(steps, 1):
        match step:
            case Shell():
                after_shell = True
            case Confirm() if not moved:
                yield place
            case Deploy() if not (step.clone.project in moved or step.beside_shell or (step.ref and after_shell)):
                yield place
            case InProject():
                moved.add(step.clone.project)


def _held_to(gate: Gate, step: AnyStep, *, last: bool) -> AnyStep:
    """Have a step of a task ask again before the task goes on with a commit that its question did not name."""
    if isinstance(step, Deploy) and not step.follows_branch:  # an earlier step may be what moves that ref or source
        named = f"pr {step.pull_request.number}" if step.pull_request else step.ref or step.source
        subject = f"{gate.subject} at {named}"
        return replace(step, task_gates=(*step.task_gates, replace(gate, subject=subject)))
    if isinstance(step, Confirm | Pull | Push | Shelve) and not last:
        return replace(step, task_gates=(*step.task_gates, gate))
    return step
