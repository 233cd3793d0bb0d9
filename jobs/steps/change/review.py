"""Put an agent's diff and answer before people: their start on the job's card, and the whole beside its log."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onelane.jobs import logs
from onelane.jobs.model.change import Review
from onelane.jobs.secrets import is_env_file
from onelane.jobs.steps.change.worktree import Work, Worktree
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.git.repository import Repository

_ON_RECORD = 5000  # more than a card shows, so that a card can tell when there is more
_LISTED = 10
_PIECE = 1 << 16
_DIFF = ("diff-tree", "-r", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")


def show_diff(worktree: Worktree, work: Work) -> int:
    """Make this job the one that shows the change, and return how many files differ."""
    context = worktree.context
    project = worktree.project  # in the worktree, an agent's .gitattributes could pass text off as binary
    context.learn_secrets(worktree.folder)
    files = [entry.split("\t", 2) for entry in project.entries(*_DIFF, "--numstat", "-z", *work, "--")]
    if files:
        lines = [f"{path}  {'binary' if plus == '-' else f'+{plus} -{minus}'}" for plus, minus, path in files[:_LISTED]]
        lines += [f"… and {len(files) - _LISTED:,} more"] if files[_LISTED:] else []
        patch = _patch(project, work, [path for *_, path in files])
        context.progress.review = Review(base=work.base, tree=work.tree, files=tuple(lines), patch=patch)
        context.progress.changed = True
    context.store.changes.supersede(worktree.number, state="open" if files else "empty", shown_by=context.job.id)
    context.save()
    return len(files)


def show_answer(context: Context, answer: str) -> None:
    with _document(context, logs.ANSWER) as write:
        for start in range(0, len(answer), _PIECE):
            write(answer[start : start + _PIECE].encode(errors="replace"))
    context.progress.answer = logs.document(context.store.home, context.job.id, logs.ANSWER, _ON_RECORD).strip()


def _patch(project: Repository, work: Work, paths: list[str]) -> str:
    """`.env` files are only listed, since their old values are secrets that nothing knows any more."""
    context = project.context
    hidden = [f":(exclude,literal){path}" for path in paths if is_env_file(os.path.basename(path))]
    with _document(context, logs.DIFF) as write:
        project.read(*_DIFF, "--patch", "--find-renames", *work, "--", ".", *hidden, listen=write)
    return logs.document(context.store.home, context.job.id, logs.DIFF, _ON_RECORD)


@contextmanager
def _document(context: Context, suffix: str) -> Iterator[Callable[[bytes], None]]:
    """Mask and write as it comes, so that its size does not matter."""
    stream = context.masker.stream()
    with logs.path_of(context.store.home, context.job.id).with_suffix(suffix).open("wb") as file:

        def write(data: bytes) -> None:
            if file.tell() < logs.KEPT:
                file.write(stream.feed(data).encode())

        yield write
        last = stream.close() if file.tell() < logs.KEPT else f"\n[cut at {logs.KEPT // logs.PART} MB]\n"
        file.write(last.encode())
