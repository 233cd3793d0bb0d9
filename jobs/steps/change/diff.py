"""Show a change's diff, its start on the card and the whole beside the log, and find what that leaves unseen."""

import re
from typing import NamedTuple

from onelane.jobs import paths
from onelane.jobs.git.command import LARGE, excluding, over
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import Review
from onelane.jobs.run import logs
from onelane.jobs.secrets.known import keeps_secrets
from onelane.jobs.steps.change import subject
from onelane.jobs.steps.change.worktree import Work, Worktree
from onelane.jobs.steps.context import Context
from onelane.jobs.store.records import Changes
from onelane.jobs.text import and_more

_ON_RECORD = 5000  # more than a card shows, so that a card can tell when there is more
_LISTED = 10
_MOST_BINARIES_READ, _SAMPLE = 100, 8000
_BINARY, _TOO_LARGE = "binary", over(LARGE)
CUT = f"\n[cut at {logs.KEPT // logs.PART} MB]\n"
_DIFF = ("--no-replace-objects", "diff-tree", "-r", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
_NEXT_FILE = re.compile(r"\n(?=diff --git )")
_PATHS = re.compile(r"diff --git a/(.*) b/(.*)")
_INVISIBLE = re.compile(
    r"\r(?!\n|$)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060-\u2069\U000e0000-\U000e007f]"
)


class _File(NamedTuple):
    path: str
    change: str  # "+3 -1", _BINARY or _TOO_LARGE


def show_diff(worktree: Worktree, work: Work, said: str = "") -> int:
    """Make this job the one that shows the change, and return how many files differ. `said` is the agent's subject."""
    context = worktree.context
    project = worktree.project  # in the worktree, an agent's .gitattributes could pass text off as binary
    context.learn_secrets(worktree.folder)
    files = _files(project, work)
    if files:
        lines = [f"{path}  {change}" for path, change in files[:_LISTED]]
        lines += and_more(len(files), _LISTED)
        patch = _show_patch(project, work, files, context)
        title = subject.choose(worktree, work, [file.path for file in files], said)
        context.progress.review = Review(base=work.base, tree=work.tree, files=tuple(lines), patch=patch, subject=title)
        context.progress.changed = True
    worktree.update(Changes.show, "open" if files else "empty", context.job.id)
    context.save()
    return len(files)


def unseen(worktree: Worktree, work: Work, job: int) -> list[str]:
    """The paths that hold more than a job's diff showed of them."""
    project, shown = worktree.project, logs.document(worktree.context.home, job, logs.DIFF)
    files = _files(project, work)
    return _left_out(files, _patch(project, work, files)[0], shown)


def _show_patch(project: Repository, work: Work, files: list[_File], context: Context) -> str:
    """Store the masked patch and return its start. Record every file that holds more than it shows."""
    patch, cut = _patch(project, work, files)
    # A control code can split a secret, so it is looked for with the codes taken out as well as spelled out.
    parts = (part if context.masker.holds_secret(part) else _visible(part) for part in _NEXT_FILE.split(patch))
    shown = _visible(context.masker.mask("\n".join(parts))) + (CUT if cut else "")
    if left_out := _left_out(files, patch, shown):
        context.note("not in diff", *left_out)
    return store_document(context, logs.DIFF, shown)


def _files(project: Repository, work: Work) -> list[_File]:
    sizes = project.changed_sizes(*_DIFF, *work)
    small = excluding(path for path, size in sizes.items() if size > LARGE)
    counts = (entry.split("\t", 2) for entry in project.output_list(*_DIFF, "--numstat", "-z", *work, "--", *small))
    changes = {path: _BINARY if plus == "-" else f"+{plus} -{minus}" for plus, minus, path in counts}
    return [_File(path, changes.get(path, _TOO_LARGE)) for path in sizes]


def _patch(project: Repository, work: Work, files: list[_File]) -> tuple[str, bool]:
    """The patch, and whether it was cut.

    It lacks large files, and those that keep secrets, since nothing knows their old values.
    """
    patch = bytearray()

    def collect(data: bytes) -> None:
        if len(patch) <= logs.KEPT:
            patch.extend(data)

    hidden = [path for path, change in files if change == _TOO_LARGE or keeps_secrets(path)]
    doubtful = [path for path, change in files if change == _BINARY and path not in hidden][:_MOST_BINARIES_READ]
    text = [path for path in doubtful if _is_text(project, work, path)]
    if text:
        project.output("--literal-pathspecs", *_DIFF, "--patch", "--text", *work, "--", *text, listen=collect)
    project.output(*_DIFF, "--patch", "--find-renames", *work, "--", *excluding(hidden + text), listen=collect)
    if cut := len(patch) > logs.KEPT:
        del patch[patch.rfind(b"\n", 0, logs.KEPT) :]  # between lines, since half a secret would not be recognised
    return patch.decode(errors="backslashreplace").removesuffix("\n") + "\n", cut


def _is_text(project: Repository, work: Work, path: str) -> bool:
    """Whether a person can read a file that git takes for binary, as it does at one NUL byte or by an attribute."""
    start = bytearray()
    project.capture(
        "cat-file", "blob", f"{work.tree}:{path}", listen=lambda data: start.extend(data[: _SAMPLE - len(start)])
    )
    sample = start.decode(errors="replace")
    odd = sample.count("\0") + sample.count("\N{REPLACEMENT CHARACTER}")
    return bool(sample) and odd <= max(2, len(sample) // 20)


def _visible(text: str) -> str:
    """Spell out each character that takes no room, or that ends a comment for a compiler and not for the eye."""

    def spelled(found: re.Match[str]) -> str:
        code = ord(found[0])
        return chr(0x2400 + code) if code < 0x20 else f"<U+{code:04X}>"

    return _INVISIBLE.sub(spelled, text)


def _left_out(files: list[_File], patch: str, shown: str) -> list[str]:
    """The paths of those files whose part of the patch is not in `shown`, line for line."""
    intact = {part.rstrip("\n") for part in _NEXT_FILE.split(shown)}
    whole: set[str] = set()
    partial: set[str] = set()
    for part in _NEXT_FILE.split(patch):
        if header := _PATHS.match(part):
            opaque = "\nBinary files " in part and "\ndeleted file mode " not in part
            (whole if _visible(part).rstrip("\n") in intact and not opaque else partial).update(header.groups())
    # A file that becomes a link has two parts.
    return [path for path, _ in files if path not in whole or path in partial]


def store_document(context: Context, suffix: str, masked: str) -> str:
    """Keep a text beside the job's log, and return as much of it as the job's record holds."""
    with open(paths.log(context.home, context.job.id, suffix), "wb") as file:
        file.write(masked.encode(errors="replace"))
    return masked[:_ON_RECORD]
