"""Every command, defined once: how it is written, its help, who may give it, and the steps of its job."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from msgspec.structs import replace

from onelane.jobs.model import Command, Offer, Refusal, Right
from onelane.jobs.model.steps import (
    AnyStep,
    Commit,
    Discard,
    Land,
    OpenChange,
    Preview,
    Propose,
    Pull,
    Push,
    Revert,
    Shelve,
)

if TYPE_CHECKING:
    from onelane.jobs.commands.planner import Planner

Argument = Literal[
    "project",
    "target",  # `to staging`
    "targets",  # beside "target": `to web and api`
    "source",  # beside "target": `staging to production`
    "ref",  # `at v1.2`, or `v1.2 to staging`
    "commit",  # `3f2a9c1`
    "pr",  # `pr 123`, or its link. It is required unless the verb takes a "ref" in its place.
    "time",  # `at 17:00`, `in 2 hours` or `on friday 9:00`
    "verb",  # a command's name
    "job",  # a job's number
    "from job",  # `from 41`, on a Rollback button
    "pin",  # `at …`, by which a button names the question or the freeze that it is for
    "task",
    "params",  # `name=value …`
    "schedule",
    "lock",
    "duration",  # `for 2h`, or `until monday 9:00`
    "message",  # after a colon
    "prompt",  # the rest of the line, with or without a colon
]
Switch = Literal["yes", "reentrant", "despite-freeze", "despite-ci", "if-changed"]
Option = Switch | Literal["limit", "from", "since"]
SWITCHES = {name: name.replace("-", "_") for name in get_args(Switch)}  # each with its field in a command


class OptionHelp(NamedTuple):
    help: str
    value: str = ""  # what follows it, unless it is a switch
    short: tuple[str, ...] = ()


OPTIONS: dict[Option, OptionHelp] = {
    "yes": OptionHelp("Confirm in advance. This never answers for approvers.", short=("-y",)),
    "reentrant": OptionHelp("Share a lock that the calling program holds."),
    "despite-freeze": OptionHelp("Ask to pass a freeze, which then stays."),
    "despite-ci": OptionHelp("Ask to go on although CI is not green."),
    "if-changed": OptionHelp("Run no steps if the target has nothing to gain."),
    "since": OptionHelp("Go back to this time, such as tuesday or 3d.", "TIME"),
    "limit": OptionHelp("How many to list.", "N"),
    "from": OptionHelp("Count from this time instead of now.", "ISO-TIME"),
}


@dataclass(frozen=True)
class Verb:
    usage: str  # its first word is the verb's name
    summary: str
    _: KW_ONLY
    details: str = ""  # what its own help adds to the summary
    examples: tuple[str, ...] = ("",)  # of what follows the name
    synonyms: tuple[str, ...] = ()  # what people say for it. These are offered, never run.

    takes: tuple[Argument, ...] = ()  # in the order in which they are written
    optional: bool = False  # its project or job may be left out, and is then not inferred
    optional_target: bool = False  # likewise for its target
    options: tuple[Option, ...] = ()  # beside those that every job has

    right: Right = Right.RUN
    # Whose `users` must list the sender, beside `slack.users`. A plan has the lists of all that its job touches.
    users_of: Literal["plan", "project", "job", "schedule", "question", "nothing"] = "plan"
    action: str = ""  # completes "You may not …", if its name does not

    plan: Callable[["Planner"], list[AnyStep]] | None = None  # None if it starts no job
    in_tasks: bool = False  # `{ do = "…" }` may give it
    repeatable: bool = False  # the same command, sent while the first still waits, is meant twice
    passes_freeze: bool = False  # after a question, if a person gives it
    ignores_freeze: bool = False  # it touches neither the project's branch nor a target

    # What it does with an agent's change. One that "ignores" it is refused in the change's thread, as it would mislead.
    change: Literal["opens", "revises", "publishes", "ends", "shows", "ignores"] | None = None
    previews: bool = False  # its target is one with `preview = true`, and may be left out if there is only one
    style: Literal["primary", "danger"] | None = None  # of its button, when that is the first in a row
    answers_in_thread: bool = False  # of the card that its button is on

    @property
    def name(self) -> str:
        return self.usage.partition(" ")[0]

    @property
    def all_options(self) -> tuple[Option, ...]:
        if not self.plan:
            return self.options
        despite: tuple[Option, ...] = () if self.ignores_freeze or "lock" in self.takes else ("despite-freeze",)
        gated = not {"target", "task"}.isdisjoint(self.takes) and not (self.passes_freeze or self.previews)
        return ("yes", "reentrant", *despite, *(("despite-ci",) if gated else ()), *self.options)

    @property
    def reads(self) -> bool:
        return self.right is Right.READ

    @property
    def prompts(self) -> bool:
        """Whether it sets an agent to work, with the rest of its line for a prompt."""
        return "prompt" in self.takes

    @property
    def on_a_change(self) -> bool:
        """Whether it acts on a change that exists, which it names by the number of one of its jobs."""
        return self.change in ("revises", "publishes", "ends")

    @property
    def heeds_colon(self) -> bool:
        """Whether a colon starts prose. Elsewhere it may be part of a word, as in `evict change:7`."""
        return not {"project", "message", "prompt"}.isdisjoint(self.takes)


def _sync(planner: "Planner") -> list[AnyStep]:
    return [Commit(planner.clone(), planner.command.text), Push(planner.clone(), planner.check(), rebase=True)]


def _ship(planner: "Planner") -> list[AnyStep]:
    planner.require_open_to_new_commit()
    return [*_sync(planner), *planner.deploys()]


def _revert(planner: "Planner") -> list[AnyStep]:
    command, first = planner.command, tuple(planner.project.first_targets)
    return [Revert(planner.clone(), command.ref or "", planner.check(), command.text, first)]


def _agent_turn(planner: "Planner") -> list[AnyStep]:
    return [OpenChange(planner.clone()), planner.prompt()]


def _land(planner: "Planner") -> list[AnyStep]:
    command = planner.command
    if (clone := planner.clone()).protected:
        instead = Offer("Propose", Command("propose", job=command.job, text=command.text))
        raise Refusal(f"{clone.project} is protected, so a change goes in by pull request.", instead)
    planner.require_open_to_new_commit()
    land = Land(clone, command.job or 0, planner.check(), command.text, command.yes)
    return [land, planner.deploy()] if command.target else [land]


def _preview(planner: "Planner") -> list[AnyStep]:
    command = planner.command
    able = planner.project.preview_targets
    if not able:
        raise Refusal(f"No target of {command.project} takes previews. Give one `preview = true` in onelane.toml.")
    if command.target not in able:
        fault = f"{command.target} does not have `preview = true`." if command.target else "Preview it where?"
        others = (Offer(f"Preview on {name}", Command("preview", job=command.job, target=name)) for name in able)
        raise Refusal(fault, *others)
    deploy = replace(planner.deploy(), preview=True, same_commit=True, ci=None, followed_by=(), other_targets=())
    return [Preview(planner.clone(), command.job or 0, command.yes), deploy]


def _propose(planner: "Planner") -> list[AnyStep]:
    return [Propose(planner.clone(), planner.command.job or 0, planner.check(), planner.command.text)]


# fmt: off
_ALL = (
    Verb(
        "status [project] [target]", "Show the lock, the queue, the freezes and what each target has.",
        details="To count the commits that a target is behind, it asks the remote, for up to five seconds.",
        takes=("project", "target"), examples=("", "site production"), synonyms=("queue", "locks"),
        optional=True, optional_target=True, right=Right.READ, users_of="nothing",
    ),
    Verb(
        "diff [project] [target]", "Show uncommitted and undeployed work.",
        details="With a target, it lists only the commits by which that differs from its branch.",
        takes=("project", "target"), examples=("site", "site production"), optional_target=True,
        right=Right.READ, users_of="project", action="read the work in", change="shows", answers_in_thread=True,
    ),
    Verb(
        "pull [project]", "Bring in the remote's commits.",
        takes=("project",), examples=("site",),
        plan=lambda planner: [Pull(planner.clone())], in_tasks=True,
    ),
    Verb(
        "commit [project] [: message]", "Commit everything.",
        takes=("project", "message"), examples=("site: fix the footer", 'site -m "Fix the footer"'),
        plan=lambda planner: [Commit(planner.clone(), planner.command.text)], in_tasks=True, change="ignores",
    ),
    Verb(
        "push [project]", "Check, then push.",
        takes=("project",), examples=("site",),
        plan=lambda planner: [Push(planner.clone(), planner.check())], in_tasks=True, change="ignores",
    ),
    Verb(
        "sync [project] [: message]", "Commit, rebase, check and push.",
        takes=("project", "message"), examples=("site", "site: fix the footer"),
        plan=_sync, in_tasks=True, change="ignores",
    ),
    Verb(
        "deploy [project] [to target] [at REF]", "Deploy what is pushed.",
        details="It takes the latest commit of the project's branch, or the branch, tag, commit or pull request that "
        "you name. It asks if the target requires that, runs the check and the target's steps, and waits for its "
        "health. Work that is not pushed is left out, and `ship` includes it. With a time, its commit is fixed and "
        "approved now.",
        takes=("project", "target", "targets", "ref", "time", "pr"), options=("if-changed",),
        examples=("site to staging", "site to production at v1.2 --yes",
                  "site pr 123 to staging", "site to production at 17:00",
                  "site to staging and production --if-changed"),
        synonyms=("release", "publish", "roll out"),
        plan=lambda planner: planner.deploys(), in_tasks=True, change="ignores",
    ),
    Verb(
        "ship [project] [to target] [: message]", "Sync, then deploy.",
        details="It commits everything in the project's folder, rebases, checks and pushes, and deploys that very "
        "commit. No other job comes between.",
        takes=("project", "target", "targets", "message"), options=("if-changed",),
        examples=("site to staging: fix the footer",),
        plan=_ship, in_tasks=True, change="ignores",
    ),
    Verb(
        "promote [project] [source] to target", "Deploy the commit that another target has.",
        details="It takes the commit that the source has when you send it, which must have been good there. A target "
        "with `after` needs no source. Its questions, check and steps are those of a deploy.",
        takes=("project", "target", "targets", "source", "ref", "time"), options=("if-changed",),
        examples=("site staging to production", "site staging to production on friday 9:00"),
        plan=lambda planner: planner.deploys(), in_tasks=True, change="ignores", style="primary",
    ),
    Verb(
        "merge [project] pr N [to target]", "Merge a pull request, and deploy it if a target is named.",
        details="It brings the pull request up to date with its base, waits until CI is green on that, and merges. "
        "Merges take turns. Whatever the deploy must ask or would refuse comes before the merge.",
        takes=("project", "target", "targets", "pr", "pin"), examples=("site pr 123", "site pr 123 to staging"),
        optional_target=True, plan=lambda planner: planner.merge(), style="primary", answers_in_thread=True,
    ),
    Verb(
        "rollback [project] [target]", "Go back to the last good deploy, and freeze the target.",
        takes=("project", "target", "from job"), examples=("site production",),
        synonyms=("revert", "undo", "roll back"),
        plan=lambda planner: [planner.rollback()], in_tasks=True, passes_freeze=True, style="danger",
    ),
    Verb(
        "revert [project] COMMIT [: message]", "Push a commit that undoes an earlier one.",
        details="It reverts the commit on the remote's branch, checks the result and pushes it, or on a protected "
        "project proposes it. Work in the project's folder is left alone. It deploys nothing: `rollback` does that.",
        takes=("project", "commit", "message"), examples=("site 3f2a9c1",),
        plan=_revert, change="ignores",
    ),
    Verb(
        "shelve [project]", "Move local work to a branch, and match the remote.",
        takes=("project",), examples=("site",), synonyms=("stash",),
        plan=lambda planner: [Shelve(planner.clone())], in_tasks=True,
    ),
    Verb(
        "run TASK [name=value …]", "Run a configured task.",
        takes=("task", "params", "time"), examples=("reindex scope=all why=synonyms", "reindex why=synonyms at 23:00"),
        plan=lambda planner: planner.task(), in_tasks=True, repeatable=True,
    ),
    Verb(
        "ask [project] TEXT", "Have a coding agent make a change for review.",
        takes=("project", "prompt"), examples=('site "Make the footer sticky"',),
        plan=_agent_turn, ignores_freeze=True, change="opens",
    ),
    Verb(
        "changes [project]", "List the changes that wait for review.",
        takes=("project",), examples=("site",),
        optional=True, right=Right.READ, users_of="nothing",
    ),
    Verb(
        "revise N TEXT", "Have the agent work on a change again.",
        takes=("job", "prompt"), examples=('42 "Only on wide screens"',),
        plan=_agent_turn, repeatable=True, ignores_freeze=True, change="revises", answers_in_thread=True,
    ),
    Verb(
        "preview N [to target]", "Deploy a change without landing it.",
        details="The target must have `preview = true`. Nothing is pushed, and CI is not asked. A preview is never "
        "promoted, and no rollback goes back to it.",
        takes=("job", "target"), examples=("42", "42 to staging"),
        plan=_preview, change="publishes", previews=True, answers_in_thread=True,
    ),
    Verb(
        "land N [to target] [: message]", "Push a change, and deploy it if a target is named.",
        takes=("job", "target", "message"), examples=("42", "42 to staging"), synonyms=("merge",),
        plan=_land, change="publishes", style="primary", answers_in_thread=True,
    ),
    Verb(
        "propose N [: message]", "Push a change to a branch, and open or update its pull request.",
        takes=("job", "message"), examples=("42",),
        plan=_propose, ignores_freeze=True, change="publishes", answers_in_thread=True,
    ),
    Verb(
        "discard N", "Drop a change.",
        takes=("job",), examples=("42",),
        plan=lambda planner: [Discard(planner.clone())], ignores_freeze=True,
        change="ends", style="danger", answers_in_thread=True,
    ),
    Verb(
        "freeze [project] [target] [for 2h | until monday 9:00] [: reason]", "Keep schedules and other people out.",
        takes=("project", "target", "duration", "message"), synonyms=("lock", "hold"),
        examples=("site", "site for 2h: the demo is on", "site production until monday 9:00"),
        optional_target=True, right=Right.STEER, users_of="project",
    ),
    Verb(
        "unfreeze [project] [target]", "Lift a target's freeze, or all of a project's.",
        takes=("project", "target", "pin"), examples=("site", "site production"), synonyms=("unlock", "thaw"),
        optional_target=True, options=("yes",), right=Right.STEER, users_of="project",
    ),
    Verb(
        "approve N", "Say yes to a job's question.",
        takes=("job", "pin"), examples=("42",), synonyms=("confirm",),
        options=("yes",), right=Right.APPROVE, users_of="question", style="primary",
    ),
    Verb(
        "decline N", "Say no to a job's question.",
        takes=("job", "pin"), examples=("42",), synonyms=("deny", "reject"),
        right=Right.STEER, users_of="question",
    ),
    Verb(
        "cancel [N]", "Stop a job, or your only unfinished one.",
        takes=("job",), examples=("", "42"), synonyms=("stop", "abort", "kill"),
        optional=True, users_of="job",
    ),
    Verb(
        "retry N", "Run a job's command again.",
        takes=("job",), examples=("42",), synonyms=("rerun",),
        options=("yes", "reentrant", "despite-freeze", "despite-ci"), users_of="job",
    ),
    Verb(
        "logs N", "Show a job's output.",
        takes=("job",), examples=("42",),
        right=Right.READ, users_of="job", action="read the log of", answers_in_thread=True,
    ),
    Verb(
        "history [project] [target] [--since TIME]", "List the latest jobs, or a target's deploys.",
        takes=("project", "target"), examples=("site --limit 5", "site production --since tuesday"), synonyms=("jobs",),
        optional=True, optional_target=True, options=("since", "limit"), right=Right.READ, users_of="nothing",
    ),
    Verb(
        "evict LOCK", "Stop a lock's holder that is not a job.",
        takes=("lock",), examples=("site",),
        plan=lambda planner: [planner.evict()], right=Right.STEER, style="danger",
    ),
    Verb(
        "schedules [--from ISO-TIME]", "List the timed jobs, and the schedules with their next runs.",
        examples=("", "--from 2030-01-31T09:00"),
        options=("from",), right=Right.READ, users_of="nothing",
    ),
    Verb(
        "pause NAME", "Stop a schedule from running.",
        takes=("schedule",), examples=("nightly",),
        right=Right.STEER, users_of="schedule",
    ),
    Verb(
        "resume NAME", "Let a paused schedule run again.",
        takes=("schedule",), examples=("nightly",), synonyms=("unpause",),
        right=Right.STEER, users_of="schedule",
    ),
    Verb(
        "help [command]", "List the commands, projects and tasks, or explain one command.",
        takes=("verb",), examples=("", "deploy"),
        right=Right.READ, users_of="nothing",
    ),
    Verb(
        "whoami", "Show your ID.",
        right=Right.READ, users_of="nothing",
    ),
)
# fmt: on
VERBS = {verb.name: verb for verb in _ALL}
SYNONYMS = {word: verb.name for verb in _ALL for word in verb.synonyms}
TERMINAL_ONLY = ("init", "doctor", "serve", "service", "join", "hosts", "integrate", "mcp", "demo", "completion")
