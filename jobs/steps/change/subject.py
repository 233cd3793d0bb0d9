"""The subject of a change's commit. Requests say what was wrong, so the agent is asked to say what the change does."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from onelane.jobs.steps.change.worktree import Work, Worktree
from onelane.jobs.text import counted, excerpt, inert, listed

BRIEF = (
    'Whenever the files differ from how you first found them, end your answer with a line "Subject: " and a commit '
    "subject of at most 72 characters, in the imperative, that describes the whole change as it now stands."
)
_LONGEST = 72
_LINE = re.compile(r"(?:^|\n)[*`]{0,2}Subject:\*{0,2} +(.+)\Z", re.I)


def split(answer: str) -> tuple[str, str]:
    """An agent's answer without the subject that ends it, and that subject."""
    if not (found := _LINE.search(answer.rstrip())):
        return answer, ""
    subject = re.sub(r"^([\"`])([^\"`]*)\1$", r"\2", found[1].strip(" *"))
    return answer[: found.start()], excerpt("".join(filter(str.isprintable, subject)), _LONGEST)


def choose(worktree: Worktree, work: Work, paths: Sequence[str], said: str) -> str:
    """The agent's subject, if it gave one. An earlier one, or the first request, holds only until it works again.

    What the agent has worded, or named, must not act on a forge. A person's words may.
    """
    job, change = worktree.context.job, worktree.change
    if said:
        return inert(said)
    if job.id == change.id:
        return change.title
    before = worktree.context.store.jobs[change.latest].progress.review
    if before and (before.tree == work.tree or not job.plan.has_agent):
        return before.subject or change.title
    named = f"Update {listed([PurePosixPath(path).name for path in paths])}"
    return inert(named) if len(named) <= _LONGEST and named.isprintable() else f"Update {counted(len(paths), 'file')}"


def shown(worktree: Worktree, job: int) -> str:
    """The subject that a job's card showed with its diff."""
    review = worktree.context.store.jobs[job].progress.review
    return (review and review.subject) or worktree.change.title
