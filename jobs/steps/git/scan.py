"""Refuse to commit or push secrets, `.env` files, conflict markers and huge files.

It reads git's objects themselves, so no diff setting, text conversion or `binary` attribute hides anything from it.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from onelane.jobs.masking import KEY_HEADER, TOKEN_SHAPES
from onelane.jobs.secrets import is_env_file
from onelane.jobs.steps.git.repository import Repository, short
from onelane.jobs.steps.halts import Failure

ALLOW = "onelane-allow"  # a git attribute

_LARGEST = 100 << 20
_COMMITS_AT_ONCE = 200
_MOST_CLUES = 2000
_AS_STORED = {"GIT_NO_REPLACE_OBJECTS": "1"}  # a push sends the real objects, whatever `git replace` shows
_RAW = ("diff-tree", "-r", "--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=all")

_ENV_FILE, _HUGE, _MARKERS = "is a .env file", "is over 100 MB", "has conflict markers"
_KEY, _KNOWN = "holds a private key", "holds a secret value from a .env file or the environment"
_REMEDIES = {
    _ENV_FILE: "Add it to .gitignore, and unstage it if it is staged.",
    _HUGE: "Add it to .gitignore, or keep it in Git LFS.",
    _MARKERS: "Finish resolving the conflict.",
}

_TOKENS = [(f"holds {name}", re.compile(shape.encode())) for name, shape in TOKEN_SHAPES]
_MARKER_LINES = [re.compile(rb"\n(" + sign * 7 + rb" [^\r\n\0]{0,200})") for sign in (b"<", b">")]
# Code that only names the header has no key after it. A real one may be quoted, indented or written with `\n`.
_KEY_BLOCK = re.compile(
    KEY_HEADER.encode()
    + rb"""(?:\\{1,2}[rn]|[\s"'`,#*>\\]|\+\s|//\s|[A-Za-z-]{4,12}: [^\n\\]{0,80}){0,200}+"""
    + rb"([A-Za-z0-9+/]{40}[^-]{0,4000})"
)
_KEY_LINE = re.compile(rb"[A-Za-z0-9+/]{20,}")

Clues = dict[str, set[bytes]]  # each fault, with the lines of text that show it


class _File(NamedTuple):
    path: str
    blob: str
    new_name: bool
    new_content: bool
    commit: str | None
    parents: Sequence[str]


def refuse_secrets(repository: Repository, *revisions: str) -> None:
    """Fail if any commit that `git rev-list REVISIONS` names adds what must not be pushed, if only to its message."""
    listing = repository.read("rev-list", "--reverse", "--topo-order", "--parents", *revisions, "--", env=_AS_STORED)
    lines = listing.splitlines()
    for start in range(0, len(lines), _COMMITS_AT_ONCE):
        parents = {commit: rest for commit, *rest in map(str.split, lines[start : start + _COMMITS_AT_ONCE])}
        # For a merge, `-c` lists the files that differ from every parent: what the merge itself adds.
        raw = repository.read(*_RAW, "--root", "-c", "--stdin", env=_AS_STORED, stdin=_lines(parents))
        _refuse_files(repository, [file for c, changes in _by_commit(raw) for file in _files(changes, c, parents[c])])
        for commit, clues in _search(repository, parents).items():
            if faults := sorted(clues.keys() - {_MARKERS}):
                raise Failure(
                    f"The message of {short(commit)} {faults[0]}, so nothing was pushed. "
                    "Reword that commit in the folder, with `git rebase -i`."
                )


def refuse_in_tree(repository: Repository, tree: str, base: str | None) -> None:
    """Fail if a tree that is about to be committed adds to `base` what must not be committed."""
    before = base or repository.read("hash-object", "-t", "tree", os.devnull)
    fields = repository.entries(*_RAW, before, tree, env=_AS_STORED)
    changes = list(zip(fields[::2], fields[1::2], strict=True))
    _refuse_files(repository, list(_files(changes, None, [base] if base else [])))


def refuse_huge(repository: Repository, paths: Iterable[str]) -> None:
    """Look at files before they are staged, which copies them into the repository and can fill the disk."""
    for path in paths:
        file = Path(repository.root, path)
        if file.is_file() and file.lstat().st_size > _LARGEST:
            filtered = _attribute(repository, path, "filter") not in ("unspecified", "unset")  # LFS commits a pointer
            if not filtered and not _allowed(repository, path):
                raise Failure(_refusal(path, _HUGE))


def _by_commit(raw: str) -> Iterable[tuple[str, list[tuple[str, str]]]]:
    changes: dict[str, list[tuple[str, str]]] = defaultdict(list)
    fields, commit = iter(raw.split("\0")[:-1]), ""
    for field in fields:
        if field.startswith(":"):
            changes[commit].append((field, next(fields)))
        else:
            commit = field
    return changes.items()


def _files(changes: Sequence[tuple[str, str]], commit: str | None, parents: Sequence[str]) -> Iterator[_File]:
    """Read one commit's raw diff. A change is its modes, its blobs and a status, each with the parents' first."""
    sides = max(1, len(parents))
    earlier = {blob for change, _ in changes for blob in change.split()[sides + 1 : -2]}
    for change, path in changes:
        fields = change.split()
        mode, blob, status = fields[sides], fields[-2], fields[-1]
        if mode.startswith("100"):  # not deleted, and no link or submodule
            yield _File(path, blob, not status.strip("AT"), blob not in earlier, commit, parents)


def _refuse_files(repository: Repository, files: Sequence[_File]) -> None:
    blobs = list(dict.fromkeys(file.blob for file in files if file.new_content))
    sizes = repository.read("cat-file", "--batch-check=%(objectsize)", env=_AS_STORED, stdin=_lines(blobs)).split()
    huge = {blob for blob, size in zip(blobs, sizes, strict=True) if int(size) > _LARGEST}
    found = _search(repository, [blob for blob in blobs if blob not in huge])
    for file in files:
        faults = [_ENV_FILE] if file.new_name and is_env_file(os.path.basename(file.path)) else []
        if file.new_content:
            faults += [_HUGE] if file.blob in huge else sorted(found.get(file.blob, ()))
        if faults and not _allowed(repository, file.path):
            for fault in faults:
                if not _inherited(repository, file, found.get(file.blob, {}).get(fault, set())):
                    raise Failure(_refusal(file.path, fault, file.commit))


def _allowed(repository: Repository, path: str) -> bool:
    return _attribute(repository, path, ALLOW) == "set"


def _attribute(repository: Repository, path: str, name: str) -> str:
    return repository.entries("check-attr", "-z", name, "--", path)[-1]


def _inherited(repository: Repository, file: _File, clues: set[bytes]) -> bool:
    """Whether a parent has the same text. Then it is published already, or the commit that added it is refused."""
    if not file.parents or not 0 < len(clues) < _MOST_CLUES:
        return False
    grep = ("grep", "--quiet", "--text", "--no-textconv", "--fixed-strings", "--all-match", "-f", "-")
    return repository.capture(*grep, *file.parents, "--", env=_AS_STORED, stdin=b"\n".join(clues)).code == 0


def _refusal(path: str, fault: str, commit: str | None = None) -> str:
    way_out = f"If it belongs there, give it the attribute `{ALLOW}` in .gitattributes."
    if commit:
        return (
            f"{path} in commit {short(commit)} {fault}, so nothing was pushed. A later commit cannot take "
            f"it back: edit that one in the folder, with `git rebase -i`. {way_out}"
        )
    remedy = _REMEDIES.get(fault, "Take it out, or add the file to .gitignore.")
    return f"{path} {fault}, so nothing was committed. {remedy} {way_out}"


def _search(repository: Repository, objects: Iterable[str]) -> dict[str, Clues]:
    """What is wrong in each of these objects that has anything wrong."""
    repository.context.learn_secrets(repository.folder, repository.root)  # a check or an agent may have added some
    reader = _Reader([os.fsencode(value) for value in repository.context.known])
    if names := _lines(objects):
        repository.read("cat-file", "--batch", "--buffer", env=_AS_STORED, stdin=names, listen=reader.feed)
    return reader.found


class _Reader:
    """Searches the output of `git cat-file --batch` as it comes, through a window of fixed size."""

    def __init__(self, known: Sequence[bytes]) -> None:
        self.found: dict[str, Clues] = {}
        self._known = known
        self._overlap = max([8192, *map(len, known)])
        self._header = self._window = b""
        self._object, self._left = "", 0

    def feed(self, data: bytes) -> None:
        while data:
            if self._left:
                piece, data = data[: self._left], data[self._left :]
                self._left -= len(piece)
                self._look(piece)
            else:
                piece, newline, data = data.partition(b"\n")
                self._header += piece
                if newline:
                    self._object, _, size = self._header.decode().split()
                    self._header, self._window, self._left = b"", b"\n", int(size) + 1  # git adds a newline

    def _look(self, piece: bytes) -> None:
        self._window = self._window[-self._overlap :] + piece
        for text in {self._window, self._window.replace(b"\0", b"")}:  # UTF-16 has a zero beside each ASCII letter
            for fault, clue in _clues(text, self._known):
                clues = self.found.setdefault(self._object, {}).setdefault(fault, set())
                if len(clues) < _MOST_CLUES:
                    clues.add(clue)


def _clues(text: bytes, known: Sequence[bytes]) -> Iterator[tuple[str, bytes]]:
    for fault, pattern in _TOKENS:
        yield from ((fault, token) for token in pattern.findall(text))
    for pattern in _MARKER_LINES:
        yield from ((_MARKERS, line) for line in pattern.findall(text))
    for body in _KEY_BLOCK.findall(text):
        yield from ((_KEY, line) for line in _KEY_LINE.findall(body))
    for value in known:
        # A short value turns up by chance inside longer words.
        if value in text and (len(value) >= 12 or re.search(rb"(?<!\w)%s(?!\w)" % re.escape(value), text)):
            yield from ((_KNOWN, line) for line in value.splitlines() if line)


def _lines(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()
