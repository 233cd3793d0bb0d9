"""Every key of `onelane.toml`, as a field with its type, how it is read, and its default.

To add a key, add its field: `load.py` reads whatever stands here. A required key has an example, and no default.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, NamedTuple, cast
from zoneinfo import ZoneInfo

from msgspec import Struct, field
from msgspec.structs import replace

from onelane.jobs.config import cron, values
from onelane.jobs.config.values import one_or_more, several
from onelane.jobs.model import CiRule, Clone, Command, ForgeKind, ForgeSettings, Hours, MergeMethod, Person
from onelane.jobs.model.access import AGENTS
from onelane.locking.directory import home as default_home

DEFAULT_WAIT = 3600.0
DEFAULT_TIME_LIMIT = 3600.0
MERGED = ("projects", "tasks", "schedules", "scheduled")  # the tables that a host takes from the others
_MOST_OFFERED = 5
_UTC = cast(ZoneInfo, UTC)  # stands in while `timezone` has a fault. A machine without tzdata has no ZoneInfo("UTC").


class Value(NamedTuple):
    """A key that one function reads, which raises ValueError with the remedy."""

    parse: Callable[[object], object]
    example: str = ""  # shown when a required key is missing
    if_absent: Callable[[], object] | None = None  # finds a default that depends on the machine


class Table(NamedTuple):
    """A table whose keys are a struct's fields."""

    struct: type[Struct]
    shorthand: Value | None = None  # reads a plain value that stands for the whole table


class Named(NamedTuple):
    """A table whose keys are names that the user chooses."""

    name: Callable[[object], str]
    entry: Value | Table
    any_case: bool = True  # people type these names in commands, so no two may differ only in case


class Do(Struct, frozen=True):
    """A built-in command among a task's steps."""

    do: str


def _task_step(value: object) -> str | Do:
    if not isinstance(value, dict):
        return values.shell_line(value)
    if list(value) != ["do"]:
        raise ValueError('a step is a shell line in quotes, or a built-in command such as { do = "sync" }.')
    return Do(values.text(value["do"]))


class CommonSettings(Struct, frozen=True, kw_only=True):
    """What projects, targets and tasks may all set. None leaves it to the level above."""

    secrets: Annotated[tuple[str, ...], Value(several(values.secret))] = ()
    users: Annotated[tuple[str, ...] | None, Value(several(values.user_or_agents))] = None
    time_limit: Annotated[float | None, Value(values.time_limit)] = None
    wait: Annotated[float | None, Value(values.duration)] = None


class RunSettings(CommonSettings, frozen=True, kw_only=True):
    """What targets and tasks may both set."""

    env: Annotated[dict[str, str], Named(values.variable, Value(values.literal_or_number), any_case=False)] = {}
    locks: Annotated[tuple[str, ...], Value(several(values.name))] = ()
    confirm: Annotated[bool, Value(values.switch)] = False
    approvers: Annotated[tuple[str, ...], Value(one_or_more(values.user))] = ()


class Target(RunSettings, frozen=True, kw_only=True):
    steps: Annotated[tuple[str, ...], Value(one_or_more(values.shell_line), example='"./deploy.sh"')]
    health: Annotated[str | None, Value(values.url)] = None
    health_wait: Annotated[float, Value(values.duration)] = 60.0
    path: Annotated[Path | None, Value(values.folder)] = None
    copy: Annotated[tuple[str, ...], Value(several(values.inner_path))] = ()
    branch: Annotated[str | None, Value(values.branch)] = None
    after: Annotated[str | None, Value(values.name)] = None  # it takes only commits that were good on that target
    check: Annotated[tuple[str, ...] | None, Value(several(values.shell_line))] = None  # None: the project's
    paths: Annotated[tuple[str, ...], Value(values.patterns)] = ()
    ci: Annotated[tuple[str, ...] | bool | None, Value(values.checks)] = None  # None: the project's
    ci_ignore: Annotated[tuple[str, ...] | None, Value(several(values.text))] = None
    on_push: Annotated[bool, Value(values.switch)] = False
    rollback: Annotated[tuple[str, ...] | bool, Value(values.rollback)] = True  # True: deploy the older commit again
    auto_rollback: Annotated[bool, Value(values.switch)] = False
    hours: Annotated[str | None, Value(values.hours)] = None
    preview: Annotated[bool, Value(values.switch)] = False  # it takes agents' changes that have not landed

    def __post_init__(self) -> None:
        if self.preview and (self.after or self.branch):
            key = "after" if self.after else "branch"
            raise ValueError(f"has both preview = true and {key}, which no preview could meet. Take one of them out.")
        if self.auto_rollback and not self.health:
            raise ValueError(
                'auto_rollback needs to know what is unhealthy. Add health = "https://example.com/healthz".'
            )
        if self.auto_rollback and not self.rollback:
            raise ValueError("has both auto_rollback = true and rollback = false. Take one of them out.")


class Task(RunSettings, frozen=True, kw_only=True):
    steps: Annotated[tuple[str | Do, ...], Value(one_or_more(_task_step), example='"./script.sh"')]
    project: Annotated[str | None, Value(values.text)] = None
    params: Annotated[dict[str, tuple[str, ...] | None], Named(values.variable, Value(values.choices))] = {}


class Agent(Struct, frozen=True, kw_only=True):
    """The program that does the work of `ask`: a preset or a shell line."""

    preset: Annotated[str | None, Value(values.preset)] = None
    command: Annotated[str | None, Value(values.shell_line)] = None
    secrets: Annotated[tuple[str, ...], Value(several(values.secret))] = ()  # beside a preset's own
    sandbox: Annotated[bool, Value(values.switch)] = True
    allow: Annotated[tuple[Path, ...], Value(several(values.folder))] = ()  # open to it, beside its worktree
    model: Annotated[str | None, Value(values.model)] = None
    budget: Annotated[float | None, Value(values.dollars)] = None  # for each change

    def __post_init__(self) -> None:
        if bool(self.preset) == bool(self.command):
            raise ValueError('give either command = "…" or preset = "claude", and not both.')
        if self.model and self.command:
            raise ValueError("has a command, which chooses its own model. Name the model there, and remove model.")
        if self.budget and self.preset != "claude":
            raise ValueError("has a budget, which only claude can keep to. Remove it, and use time_limit instead.")


class Forge(Struct, frozen=True, kw_only=True):
    """The site that has a project's pull requests and CI."""

    kind: Annotated[ForgeKind, Value(values.forge_kind, example='"github"')]
    api: Annotated[str | None, Value(values.api)] = None
    repository: Annotated[str | None, Value(values.repository)] = None
    token: Annotated[str | None, Value(values.token_name)] = None
    merge: Annotated[MergeMethod | None, Value(values.merge_method)] = None

    @property
    def settings(self) -> ForgeSettings:
        token = self.token or f"{self.kind.upper()}_TOKEN"
        return ForgeSettings(self.kind, token, self.api, self.repository, self.merge)


class Project(CommonSettings, frozen=True, kw_only=True):
    path: Annotated[Path, Value(values.folder, example='"~/code/site"')]
    branch: Annotated[str | None, Value(values.branch)] = None
    channel: Annotated[str | None, Value(values.channel)] = None
    check: Annotated[tuple[str, ...], Value(several(values.shell_line))] = ()
    protected: Annotated[bool, Value(values.switch)] = False
    agent: Annotated[Agent | None, Table(Agent, shorthand=Value(lambda name: Agent(preset=values.preset(name))))] = None
    setup: Annotated[tuple[str, ...], Value(several(values.shell_line))] = ()
    copy: Annotated[tuple[str, ...], Value(several(values.inner_path))] = ()
    forge: Annotated[Forge | None, Table(Forge, Value(lambda kind: Forge(kind=values.forge_kind(kind))))] = None
    ci: Annotated[tuple[str, ...] | bool | None, Value(values.checks)] = None  # None: all checks, if it has a forge
    ci_ignore: Annotated[tuple[str, ...] | None, Value(several(values.text))] = None
    poll: Annotated[float, Value(values.poll)] = 30.0
    targets: Annotated[dict[str, Target], Named(values.name, Table(Target))] = {}

    @property
    def first_targets(self) -> list[str]:
        """The targets to offer for a commit that has run nowhere yet. Those with `after` get it by a promotion."""
        return [name for name, target in self.targets.items() if not target.after][:_MOST_OFFERED]

    @property
    def preview_targets(self) -> list[str]:
        return [name for name, target in self.targets.items() if target.preview]


class Schedule(Struct, frozen=True):
    cron: Annotated[str, Value(values.cron_expression, example='"0 3 * * 1-5"')]
    command: Annotated[str, Value(values.text, example='"sync site"')]


class Webhook(Struct, frozen=True):
    command: Annotated[str, Value(values.text, example='"deploy site to staging --yes"')]
    secret: Annotated[str, Value(values.secret, example='"DEPLOY_HOOK", the name of a variable in .env')]


class Http(Struct, frozen=True):
    listen: Annotated[tuple[str, int] | None, Value(values.listen)] = None


class Slack(Struct, frozen=True, kw_only=True):
    channel: Annotated[str | None, Value(values.channel)] = None
    users: Annotated[tuple[str, ...], Value(several(values.user))] = ()


class Config(Struct, frozen=True, kw_only=True):
    host: Annotated[str | None, Value(values.name)] = None  # this machine's name among several
    keeps: Annotated[tuple[str, ...], Value(several(values.name))] = ()  # further locks whose queues are here
    workers: Annotated[int, Value(values.count)] = 4
    timezone: Annotated[ZoneInfo, Value(values.timezone, if_absent=values.local_timezone)] = _UTC
    slack: Annotated[Slack, Table(Slack)] = Slack()
    projects: Annotated[dict[str, Project], Named(values.name, Table(Project))] = {}
    tasks: Annotated[dict[str, Task], Named(values.name, Table(Task))] = {}
    schedules: Annotated[dict[str, Schedule], Named(values.name, Table(Schedule))] = {}
    http: Annotated[Http, Table(Http)] = Http()
    webhooks: Annotated[dict[str, Webhook], Named(values.name, Table(Webhook))] = {}
    home: Path = field(default_factory=default_home)  # no key: the home that it was read from
    scheduled: dict[str, Command] = {}  # no key: each schedule's command, which `bot/config.py` parses
    owners: dict[str, dict[str, str]] = {}  # no key: by heading and name, the host that has it, if there are several
    other_hosts: dict[str, "Config"] = {}  # no key: what each has published, if that has been merged into this one

    def of_host(self, host: str | None) -> "Config":
        """The configuration that has a host's own `timezone`, `slack` and `home`."""
        return self.other_hosts.get(host or "", self)

    def obeys(self, person: Person, host: str | None) -> bool:
        """Whether someone whom this host obeys is obeyed by that one too, and so may learn of its work."""
        return host not in self.other_hosts or person.is_obeyed(self.of_host(host).slack.users)

    def seen_by(self, person: Person) -> "Config":
        """The configuration without the projects, tasks and schedules of hosts that do not obey someone."""
        if not (hidden := [other for host, other in self.other_hosts.items() if not self.obeys(person, host)]):
            return self
        tables = {}
        for table in MERGED:
            theirs = {name for other in hidden for name in getattr(other, table)}
            tables[table] = {name: entry for name, entry in getattr(self, table).items() if name not in theirs}
        return replace(self, **tables)

    def owner(self, heading: str, name: str | None) -> str | None:
        """The host that has a project, task or schedule. None on one machine."""
        return self.owners.get(heading, {}).get(name or "")

    def is_elsewhere(self, project: str | None) -> bool:
        """Whether another host has a project, so that its folder is not on this machine."""
        return self.owner("projects", project) in self.other_hosts

    def keeper(self, lock: str | None) -> str | None:
        """The host that has a lock's queue: the one that keeps it, or else the only one that names it."""
        return self.owner("locks", lock) or self.owner("uses", lock)

    def is_project(self, name: str) -> bool:
        """Whether this host or another has a project of this name."""
        return name in self.projects or self.owner("projects", name) is not None

    def clone(self, name: str) -> Clone:
        """A project's folder, as steps and git know it."""
        project = self.projects[name]
        needs = (project.secrets, project.setup, project.copy, project.forge.settings if project.forge else None)
        return Clone(name, str(project.path), project.branch, project.protected, *needs)

    def ci_rule(self, name: str, target: str | None = None) -> CiRule | None:
        """The checks that a target's commits must pass or, without one, the project's. None if there is no gate."""
        project = self.projects[name]
        levels: list[Target | Project] = [project.targets[target], project] if target else [project]
        wanted = next((level.ci for level in levels if level.ci is not None), True)
        ignore = next((level.ci_ignore for level in levels if level.ci_ignore is not None), ())
        if not (project.forge and wanted):
            return None
        return CiRule(names=() if wanted is True else wanted, ignore=ignore, poll=project.poll)

    def channel_for(self, project: str | None) -> str | None:
        """Where a project's schedules and terminal jobs report."""
        found = self.projects.get(project or "")
        return (
            (found and found.channel)
            or self.of_host(self.owner("projects", project)).slack.channel
            or self.slack.channel
        )

    def project_of_channel(self, channel: str) -> str | None:
        """The project that has this channel to itself."""
        named = [name for name, project in self.projects.items() if project.channel == channel]
        return named[0] if len(named) == 1 else None

    def zone_of(self, person: Person) -> ZoneInfo:
        """The time zone in which someone gives and reads times."""
        with suppress(ValueError):  # Slack may know a zone that this machine does not
            return values.timezone(person.timezone)
        return self.timezone

    def hours(self, project: str, target: str) -> Hours | None:
        """When a target accepts deploys, unless it always does."""
        expression = self.projects[project].targets[target].hours
        return Hours(expression, str(self.of_host(self.owner("projects", project)).timezone)) if expression else None

    def on_push(self) -> list[tuple[str, str]]:
        """Each target that is deployed on push, with its project."""
        targets = ((name, *each) for name, project in self.projects.items() for each in project.targets.items())
        return [(project, name) for project, name, target in targets if target.on_push]

    def target_names(self) -> list[str]:
        return [name for project in self.projects.values() for name in project.targets]

    def kept_locks(self) -> list[str]:
        """The locks whose queues are here: each project's, that of each task without one, and those in `keeps`."""
        return [*self.projects, *(name for name, task in self.tasks.items() if not task.project), *self.keeps]

    def used_locks(self) -> list[str]:
        """Those that targets and tasks name in `locks`."""
        return [key for each in self._settings() if isinstance(each, RunSettings) for key in each.locks]

    def slots_after(self, schedule: str, moment: float) -> Iterator[datetime]:
        """The times at which a schedule fires."""
        zone = self.of_host(self.owner("schedules", schedule)).timezone
        return cron.times_after(self.schedules[schedule].cron, datetime.fromtimestamp(moment, zone))

    def folders(self) -> list[Path]:
        """Every project's folder, and every target's own."""
        return [each.path for each in self._settings() if isinstance(each, Project | Target) and each.path]

    def user_lists(self) -> list[tuple[str, ...]]:
        """Every list of user and group IDs."""
        lists = [self.slack.users, *(tuple(it for it in each.users or () if it != AGENTS) for each in self._settings())]
        lists += [other.slack.users for other in self.other_hosts.values()]
        return lists + [each.approvers for each in self._settings() if isinstance(each, RunSettings)]

    def secret_names(self) -> tuple[str, ...]:
        """Every name that some `secrets` lists, and those of the forges' tokens and the webhooks' secrets."""
        agents = [project.agent.secrets for project in self.projects.values() if project.agent]
        tokens = {project.forge.settings.token for project in self.projects.values() if project.forge}
        tokens |= {webhook.secret for webhook in self.webhooks.values()}
        return tuple(sorted(tokens.union(*agents, *(each.secrets for each in self._settings()))))

    def _settings(self) -> list[CommonSettings]:
        targets = [target for project in self.projects.values() for target in project.targets.values()]
        return [*self.projects.values(), *targets, *self.tasks.values()]
