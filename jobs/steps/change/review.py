"""Put an agent's diff and answer before people: their start on the job's card, and the whole beside its log."""

import re

from onelane.jobs import logs
from onelane.jobs.model.change import Review
from onelane.jobs.secrets import keeps_secrets
from onelane.jobs.steps.change.worktree import Work, Worktree
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.git.repository import Repository, listed

_ON_RECORD = 5000  # more than a card shows, so that a card can tell when there is more
_LISTED = 10
_LIMIT = f"{logs.KEPT // logs.PART} MB"
_CUT = f"\n[cut at {_LIMIT}]\n"
_DIFF = ("--no-replace-objects", "diff-tree", "-r", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
_NEXT_FILE = re.compile(r"\n(?=diff --git )")
_PATHS = re.compile(r"diff --git a/(.*) b/(.*)")
_HIDDEN_BREAK = re.compile("\r(?!\n)|[\u2028\u2029]")  # it ends a comment for a compiler, and not for the eye


def show_diff(worktree: Worktree, work: Work) -> int:
    """Make this job the one that shows the change, and return how many files differ."""
    context = worktree.context
    project = worktree.project  # in the worktree, an agent's .gitattributes could pass text off as binary
    context.learn_secrets(worktree.folder)
    files = [entry.split("\t", 2) for entry in project.entries(*_DIFF, "--numstat", "-z", *work, "--")]
    if files:
        lines = [f"{path}  {'binary' if plus == '-' else f'+{plus} -{minus}'}" for plus, minus, path in files[:_LISTED]]
        lines += [f"… and {len(files) - _LISTED:,} more"] if files[_LISTED:] else []
        patch = _show_patch(project, work, [path for *_, path in files])
        context.progress.review = Review(base=work.base, tree=work.tree, files=tuple(lines), patch=patch)
        context.progress.changed = True
    context.insist(
        context.store.changes.supersede, worktree.number, state="open" if files else "empty", shown_by=context.job.id
    )
    context.save()
    return len(files)


def show_answer(context: Context, answer: str) -> None:
    masked = context.masker.mask(answer)
    shown = masked if len(masked) <= logs.KEPT else masked[: logs.KEPT] + _CUT
    context.progress.answer = _file(context, logs.ANSWER, shown).strip()


def _show_patch(project: Repository, work: Work, paths: list[str]) -> str:
    """Return the patch's start. Whoever lands it must be told of every file that holds more than it shows."""
    context = project.context
    patch, cut = _patch(project, work, paths)
    shown = _HIDDEN_BREAK.sub("␍", context.masker.mask(patch)) + (_CUT if cut else "")
    whole = _shown_whole(patch, shown)
    if unseen := [path for path in paths if path not in whole]:
        context.progress.notes.append(
            f"⚠️ More would land than the diff shows, in {listed(unseen, _LISTED)}. "
            f"It leaves out binary and .env files, secrets, control codes and anything past {_LIMIT}."
        )
    return _file(context, logs.DIFF, shown)


def _patch(project: Repository, work: Work, paths: list[str]) -> tuple[str, bool]:
    """The patch, and whether it was cut. It has no `.env` files, whose old values are secrets that nothing knows."""
    patch = bytearray()

    def hear(data: bytes) -> None:
        if len(patch) <= logs.KEPT:
            patch.extend(data)

    hidden = [f":(exclude,literal){path}" for path in paths if keeps_secrets(path)]
    project.read(*_DIFF, "--patch", "--find-renames", *work, "--", ".", *hidden, listen=hear)
    if cut := len(patch) > logs.KEPT:
        del patch[patch.rfind(b"\n", 0, logs.KEPT) :]  # between lines, since half a secret would not be recognised
    return patch.decode(errors="replace"), cut


def _shown_whole(patch: str, shown: str) -> set[str]:
    """The paths whose every line is in `shown` just as it is in the patch."""
    intact = set(_NEXT_FILE.split(shown))
    whole: set[str] = set()
    partial: set[str] = set()
    for part in _NEXT_FILE.split(patch):
        if header := _PATHS.match(part):
            (whole if part in intact and "\nBinary files " not in part else partial).update(header.groups())
    return whole - partial  # a file that becomes a link has two parts


def _file(context: Context, suffix: str, masked: str) -> str:
    """Keep a text beside the job's log, and return as much of it as the job's record holds."""
    logs.path_of(context.store.home, context.job.id).with_suffix(suffix).write_bytes(masked.encode(errors="replace"))
    return masked[:_ON_RECORD]
