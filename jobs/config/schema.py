"""The configuration once it has been read and checked."""

from pathlib import Path
from zoneinfo import ZoneInfo

from msgspec import Struct

DEFAULT_WAIT = 3600.0
DEFAULT_TIME_LIMIT = 3600.0
DEFAULT_HEALTH_WAIT = 60.0


class Do(Struct, frozen=True):
    """A built-in command among a task's steps."""

    do: str


class CommonSettings(Struct, frozen=True, kw_only=True):
    """What projects, targets and tasks may all set. None leaves it to the level above."""

    secrets: tuple[str, ...] = ()
    users: tuple[str, ...] | None = None
    time_limit: float | None = None
    wait: float | None = None


class RunSettings(CommonSettings, frozen=True, kw_only=True):
    """What targets and tasks share."""

    env: dict[str, str] = {}
    locks: tuple[str, ...] = ()
    confirm: bool = False
    approvers: tuple[str, ...] = ()


class Target(RunSettings, frozen=True, kw_only=True):
    steps: tuple[str, ...]
    health: str | None = None
    health_wait: float = DEFAULT_HEALTH_WAIT
    path: Path | None = None
    copy: tuple[str, ...] = ()
    branch: str | None = None
    rollback: tuple[str, ...] | bool = True  # True: deploy the older commit again


class Task(RunSettings, frozen=True, kw_only=True):
    steps: tuple[str | Do, ...]
    project: str | None = None
    params: dict[str, tuple[str, ...] | None] = {}  # the choices, the first being the default; None takes any text


class Agent(Struct, frozen=True, kw_only=True):
    """A preset (`claude` or `codex`) or a shell line, and the names from `.env` that it gets beside a preset's own."""

    preset: str | None = None
    command: str | None = None
    secrets: tuple[str, ...] = ()
    sandbox: bool = True
    allow: tuple[Path, ...] = ()  # what it may read and write in its sandbox, beside its worktree


class Project(CommonSettings, frozen=True, kw_only=True):
    path: Path
    branch: str | None = None
    channel: str | None = None
    check: tuple[str, ...] = ()
    protected: bool = False
    agent: Agent | None = None
    setup: tuple[str, ...] = ()
    copy: tuple[str, ...] = ()
    targets: dict[str, Target] = {}


class Schedule(Struct, frozen=True):
    cron: str
    command: str


class Config(Struct, frozen=True, kw_only=True):
    timezone: ZoneInfo
    workers: int = 4
    channel: str | None = None  # slack.channel
    users: tuple[str, ...] = ()  # slack.users
    projects: dict[str, Project] = {}
    tasks: dict[str, Task] = {}
    schedules: dict[str, Schedule] = {}
    fault: str | None = None  # why the file no longer loads, if this is the last that did

    def channel_for(self, project: str | None) -> str | None:
        """Where a project's schedules and terminal jobs report."""
        found = self.projects.get(project or "")
        return (found and found.channel) or self.channel

    def project_of_channel(self, channel: str) -> str | None:
        named = [name for name, project in self.projects.items() if project.channel == channel]
        return named[0] if len(named) == 1 else None

    def folders(self) -> list[Path]:
        """Every project's folder, and every target's own."""
        targets = [target for project in self.projects.values() for target in project.targets.values()]
        return [project.path for project in self.projects.values()] + [target.path for target in targets if target.path]

    def user_lists(self) -> list[tuple[str, ...]]:
        """Every list of user and group IDs."""
        lists = [self.users, *(rules.users or () for rules in self._rules())]
        return lists + [rules.approvers for rules in self._rules() if isinstance(rules, RunSettings)]

    def secret_names(self) -> tuple[str, ...]:
        agents = [project.agent.secrets for project in self.projects.values() if project.agent]
        return tuple(sorted({name for names in (*agents, *(r.secrets for r in self._rules())) for name in names}))

    def _rules(self) -> list[CommonSettings]:
        targets = [target for project in self.projects.values() for target in project.targets.values()]
        return [*self.projects.values(), *targets, *self.tasks.values()]
