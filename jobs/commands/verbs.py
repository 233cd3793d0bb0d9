"""Every verb: how it is written, what it does, and what it takes."""

from typing import Literal

from msgspec import Struct


class Verb(Struct, frozen=True):
    """`takes` names the parts that may follow the verb, in the order in which they are written."""

    usage: str
    summary: str
    takes: tuple[str, ...] = ()
    kind: Literal["reads", "acts", "job"] = "reads"

    @property
    def heeds_colon(self) -> bool:
        """Whether a colon starts prose. Elsewhere it may be part of a word, as in `evict change:7`."""
        return not {"project", "message", "prompt"}.isdisjoint(self.takes)


VERBS = {
    "status": Verb("status [project]", "Show the lock, the queue, the freeze and the last deploys.", ("project",)),
    "diff": Verb("diff [project]", "Show uncommitted and undeployed work.", ("project",)),
    "pull": Verb("pull [project]", "Bring in the remote's commits.", ("project",), "job"),
    "commit": Verb("commit [project] [: message]", "Commit everything.", ("project", "message"), "job"),
    "push": Verb("push [project]", "Check, then push.", ("project",), "job"),
    "sync": Verb("sync [project] [: message]", "Commit, rebase, check and push.", ("project", "message"), "job"),
    "deploy": Verb(
        "deploy [project] [to target] [at REF]", "Deploy what is pushed.", ("project", "target", "ref"), "job"
    ),
    "ship": Verb(
        "ship [project] [to target] [: message]", "Sync, then deploy.", ("project", "target", "message"), "job"
    ),
    "rollback": Verb(
        "rollback [project] [target]",
        "Go back to the last good deploy, and freeze.",
        ("project", "target", "from"),
        "job",
    ),
    "shelve": Verb("shelve [project]", "Move local work to a branch, and match the remote.", ("project",), "job"),
    "run": Verb("run TASK [name=value …]", "Run a configured task.", ("task", "params"), "job"),
    "ask": Verb("ask [project] TEXT", "Have a coding agent make a change for review.", ("project", "prompt"), "job"),
    "changes": Verb("changes [project]", "List the changes that wait for review.", ("project",)),
    "revise": Verb("revise N TEXT", "Have the agent work on a change again.", ("job", "prompt"), "job"),
    "land": Verb(
        "land N [to target] [: message]",
        "Push a change, and deploy it if a target is named.",
        ("job", "target", "message"),
        "job",
    ),
    "propose": Verb(
        "propose N [: message]", "Push a change to a branch, for a pull request.", ("job", "message"), "job"
    ),
    "discard": Verb("discard N", "Drop a change.", ("job",), "job"),
    "freeze": Verb(
        "freeze [project] [for 2h] [: reason]",
        "Keep schedules and other people's jobs off a project.",
        ("project", "duration", "message"),
        "acts",
    ),
    "unfreeze": Verb("unfreeze [project]", "Lift a freeze.", ("project", "pin"), "acts"),
    "approve": Verb("approve N", "Say yes to a job's question.", ("job", "pin"), "acts"),
    "decline": Verb("decline N", "Say no to a job's question.", ("job", "pin"), "acts"),
    "cancel": Verb("cancel [N]", "Stop a job, or your only unfinished one.", ("job",), "acts"),
    "retry": Verb("retry N", "Run a job's command again.", ("job",), "acts"),
    "logs": Verb("logs N", "Show a job's output.", ("job",)),
    "history": Verb("history [project] [--limit N]", "List the latest jobs.", ("project",)),
    "evict": Verb("evict LOCK", "Stop a lock's holder that is not a job.", ("lock",), "job"),
    "schedules": Verb("schedules [--from ISO-TIME]", "List the schedules and their next runs."),
    "pause": Verb("pause NAME", "Stop a schedule from running.", ("schedule",), "acts"),
    "resume": Verb("resume NAME", "Let a paused schedule run again.", ("schedule",), "acts"),
    "help": Verb("help", "List the commands, projects and tasks."),
    "whoami": Verb("whoami", "Show your ID."),
}

JOB_VERBS = frozenset(name for name, verb in VERBS.items() if verb.kind == "job")

TERMINAL_ONLY = ("init", "doctor", "serve", "service", "demo", "completion")

# The verbs that each option goes with.
OPTIONS = {
    "yes": JOB_VERBS | {"retry", "approve", "unfreeze"},
    "reentrant": JOB_VERBS | {"retry"},
    "limit": frozenset({"history"}),
    "from": frozenset({"schedules"}),
}

# What people say for a verb. These are offered, never run.
SYNONYMS = {
    **dict.fromkeys(("lock", "hold"), "freeze"),
    **dict.fromkeys(("unlock", "thaw"), "unfreeze"),
    **dict.fromkeys(("stop", "abort", "kill"), "cancel"),
    **dict.fromkeys(("revert", "undo"), "rollback"),
    **dict.fromkeys(("release", "publish"), "deploy"),
    **dict.fromkeys(("queue", "locks"), "status"),
    **dict.fromkeys(("deny", "reject"), "decline"),
    "confirm": "approve",
    "jobs": "history",
    "merge": "land",
    "rerun": "retry",
    "roll back": "rollback",
    "roll out": "deploy",
    "stash": "shelve",
    "unpause": "resume",
}
