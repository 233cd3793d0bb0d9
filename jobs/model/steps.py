"""Steps as data. Each carries all that it needs from the configuration, which a running job never reads.

An unknown field in a stored plan may be a newer version's safeguard, so every class in a plan forbids them.
"""

from collections.abc import Sequence

from msgspec import Struct, field

from onelane.jobs.model.barriers import Hours, scope_of
from onelane.jobs.model.ci import CiRule
from onelane.jobs.model.command import Command
from onelane.jobs.model.forge import ForgeSettings


class Clone(Struct, frozen=True, forbid_unknown_fields=True):
    """A project's folder, and what onelane's own checkouts of it need."""

    project: str
    path: str
    branch: str | None = None  # None: the remote's default branch, else the one checked out
    protected: bool = False
    secrets: tuple[str, ...] = ()  # the project's own, for its hooks
    setup: tuple[str, ...] = ()
    copy: tuple[str, ...] = ()
    forge: ForgeSettings | None = None


class Script(Struct, frozen=True, forbid_unknown_fields=True):
    """Shell lines, with the variables that they get."""

    lines: tuple[str, ...]
    env: dict[str, str] = {}
    secrets: tuple[str, ...] = ()


class Gate(Struct, frozen=True, forbid_unknown_fields=True):
    """A question that must be answered first: by one of the approvers or, without any, by whoever may run the job."""

    subject: str
    approvers: tuple[str, ...] = ()
    name: str = ""  # its task or target, which the machine's owner types to override the approvers
    takes_yes: bool = True  # whether `--yes` can answer it in advance


class Step(Struct, frozen=True, tag=True, kw_only=True, forbid_unknown_fields=True):
    """Stored plans name a step by its class, so a class keeps its name and a new field has a default."""


class InProject(Step, frozen=True):
    """A step that works with one project."""

    clone: Clone = field(name="checkout")


class Fetching(InProject, frozen=True, kw_only=True):
    """A step that fetches. If it finds commits that the approval of its task did not cover, it asks again."""

    task_gates: tuple[Gate, ...] = ()  # these are then asked again


class Shell(Step, frozen=True):
    name: str
    folder: str
    script: Script


class Confirm(Step, frozen=True):
    """Ask before a task runs. With a clone, the question names its commit."""

    gate: Gate
    clone: Clone | None = field(default=None, name="checkout")
    task_gates: tuple[Gate, ...] = ()  # of the tasks around this one


class Postpone(Step, frozen=True):
    """The first stage of a timed job. It fixes the commits and asks the questions of some of the plan's steps."""

    settles: tuple[int, ...] = ()  # their places in the plan


class Commit(InProject, frozen=True):
    message: str | None = None


class Pull(Fetching, frozen=True):
    """Bring the remote's commits in, under any local ones."""


class Push(Fetching, frozen=True):
    check: Script | None = None
    rebase: bool = False  # rebase on the remote first, and again if it moves before the push


class Shelve(Fetching, frozen=True):
    """Move all local work to a branch that stays on this machine, and make the folder match the remote."""


class Revert(InProject, frozen=True):
    """Push a commit that undoes one of the branch's."""

    commit: str  # its ID, or the start of that
    check: Script | None = None
    message: str | None = None
    targets: tuple[str, ...] = ()  # that the card offers to deploy it to


class PullRequestName(Struct, frozen=True, forbid_unknown_fields=True):
    """A pull request as a command gives it."""

    number: int
    link: str | None = None  # if it was pasted, which it may have been from another repository


class Merge(InProject, frozen=True):
    pull_request: PullRequestName
    head: str | None = None  # the commit, or the start of its ID, that a button has named
    check: Script | None = None
    ci: CiRule | None = None
    deployed_branches: tuple[str, ...] = ()  # those that targets name, beside the project's own


class Release(Fetching, frozen=True):
    """What deploys and rollbacks share: move the target's checkout to a commit, run its steps, and watch its health."""

    target: str
    script: Script
    path: str | None = None  # the target's, if the user gave it one
    copy: tuple[str, ...] = ()  # beside the project's
    gate: Gate | None = None
    health: str | None = None
    health_wait: float = 0
    can_roll_back: bool = True
    paths: tuple[str, ...] = ()  # patterns of the files that matter to the target

    @property
    def scope(self) -> str:
        """Its target in full, such as `site production`."""
        return scope_of(self.clone.project, self.target)

    @property
    def all_copy(self) -> tuple[str, ...]:
        """The project's `copy`, and the target's."""
        return self.clone.copy + self.copy


class Deploy(Release, frozen=True):
    """Choose a commit, ask if need be, check it, and release it."""

    ref: str | None = None  # None for the branch's latest
    pull_request: PullRequestName | None = None  # in place of `ref`
    only_branch: str | None = None  # the target accepts no commit that is not on this branch
    check: Script | None = None
    ci: CiRule | None = None
    beside_shell: bool = False  # its task also runs shell lines in the project's folder
    insists: bool = False  # a person typed `--yes` or `at`, so a commit that was rolled back goes out unasked
    other_targets: tuple[str, ...] = ()  # a question says on which of these the commit has not run
    hours: Hours | None = None
    auto_rollback: "Rollback | None" = None  # what follows at once if the target is unhealthy
    source: str | None = None  # the target that the commit is promoted from
    after: str | None = None  # the target accepts no commit that was not good on this one
    followed_by: tuple[str, ...] = ()  # the targets that come after it
    same_commit: bool = False  # as the step before it, for `to web and api`
    if_changed: bool = False
    yes: bool = False  # a person typed `--yes`, so it replaces another's branch or a newer commit unasked
    preview: bool = False  # its commit is the job's change, which the step before it has made

    @property
    def follows_branch(self) -> bool:
        """Whether it takes its commit from the project's branch, and not from somewhere that was named."""
        return not (self.ref or self.source or self.pull_request or self.preview)


def deploy_command(deploys: Sequence[Deploy], commit: str | None = None) -> Command:
    """The command that does only these deploys of a job, with the commit that the job chose."""
    first, also = deploys[0], tuple(each.target for each in deploys[1:])
    verb, pr = "promote" if first.source else "deploy", first.pull_request.number if first.pull_request else None
    project = first.clone.project
    return Command(verb, project, first.target, also, first.source, ref=commit, pr=pr, if_changed=first.if_changed)


class Rollback(Release, frozen=True):
    """Release the last good deploy again, and freeze the target."""

    undoes: int | None = None  # only if this job's deploy is still the latest
    yes: bool = False  # pass a freeze without asking
    in_task: bool = False


class Evict(Step, frozen=True):
    """Stop the program that holds a lock."""

    key: str
    gate: Gate | None = None


class OpenChange(InProject, frozen=True):
    """Make the worktree: at the remote's latest commit or, for work that is brought back, where that began."""


class Prompt(InProject, frozen=True):
    """Let the agent work, and keep what it did for review."""

    text: str
    preset: str | None = None
    command: str | None = None
    secrets: tuple[str, ...] = ()  # the agent's own
    withheld: tuple[str, ...] = ()  # the project's and its targets', even one with the name of a preset's key
    setup: Script | None = None
    sandbox: bool = True
    allow: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()  # the folders of all projects and targets
    ci: CiRule | None = None  # whose failures on the change's pull request the agent is told of
    model: str | None = None
    budget: float | None = None  # dollars, for the whole change


class Land(InProject, frozen=True):
    shown_by: int  # the job whose diff this is
    check: Script | None = None
    message: str | None = None  # in place of the subject that was shown
    yes: bool = False  # files that the diff did not show go in unasked


class Propose(InProject, frozen=True):
    shown_by: int  # the job whose diff this is
    check: Script | None = None
    message: str | None = None


class Preview(InProject, frozen=True):
    """Make the commit that a change would land as, for the deploy that follows. It is pushed nowhere."""

    shown_by: int  # the job whose diff this is
    yes: bool = False  # files that the diff did not show go out unasked


class Discard(InProject, frozen=True):
    """End a change and keep its work. Once that has been kept for long enough, this removes it."""


class Unknown(Step, frozen=True):
    """Never stored. It stands for each step of a job that only a newer onelane can read."""

    fault: str

    @property
    def explanation(self) -> str:
        return (
            f"A newer onelane stored it, and this one cannot read all of it ({self.fault}), so it went no further. "
            "Upgrade onelane and restart the bot, then send it again."
        )


AnyStep = (
    Shell | Confirm | Postpone | Commit | Pull | Push | Shelve | Revert | Deploy | Rollback | Evict
    | OpenChange | Prompt | Land | Propose | Preview | Discard | Merge | Unknown
)  # fmt: skip
