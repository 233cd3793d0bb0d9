"""Refuse to commit or push secrets, `.env` files, conflict markers, huge files and installed packages.

It reads git's objects themselves, so no diff setting, text conversion or `binary` attribute hides anything from it.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from onelane.jobs.git.command import HUGE, LARGE, GitError, excluding, nul_separated, one_per_line, over
from onelane.jobs.git.index import GITLINK
from onelane.jobs.git.repository import Repository
from onelane.jobs.secrets.detect import is_issued
from onelane.jobs.secrets.known import contains_value, describe_secret, is_env_file, keeps_secrets, secret_values
from onelane.jobs.secrets.mask import KEY_HEADER, TOKEN_SHAPES
from onelane.jobs.text import counted, listed, short

_ALLOW = "onelane-allow"  # a git attribute

_LARGEST_SETTINGS = 1 << 20
_COMMITS_AT_ONCE = 200
_MOST_CLUES = 2000
_MOST_LISTED = 20
_AS_STORED = {"GIT_NO_REPLACE_OBJECTS": "1"}  # a push sends the real objects, whatever `git replace` shows
_RAW = ("diff-tree", "-r", "--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none")

_ENV_FILE, _HUGE, _MARKERS = "is a .env file", f"is {over(HUGE)}", "has conflict markers"
_KEY = "holds a private key"
_REMEDIES = {
    _ENV_FILE: "Add a .env file to .gitignore, and unstage it if it is staged.",
    _HUGE: "Keep a huge file in Git LFS, or add it to .gitignore and `git rm --cached` it if it is tracked.",
    _MARKERS: "Finish resolving the conflict.",
}
_TAKE_IT_OUT = "Take the secret out, or add its file to .gitignore."
_EDIT_THE_COMMIT = "A later commit cannot take it back: edit that one in the folder, with `git rebase -i`."

_TOKENS = [(f"holds {name}", re.compile(shape.encode())) for name, shape in TOKEN_SHAPES]
_MARKER_LINES = [re.compile(rb"\n(" + sign * 7 + rb" [^\r\n\0]{0,200})") for sign in (b"<", b">")]
# Code that only names the header has no key after it. A real one may be quoted, indented or written with `\n`.
_KEY_BLOCK = re.compile(
    KEY_HEADER.encode()
    + rb"""(?:\\{1,2}[rn]|[\s"'`,#*>\\]|\+\s|//\s|[A-Za-z-]{4,12}: [^\n\\]{0,80}){0,200}+"""
    + rb"([A-Za-z0-9+/]{40}[^-]{0,4000})"
)
_KEY_LINE = re.compile(rb"[A-Za-z0-9+/]{20,}")
# Not `vendor` itself, which Go and PHP projects often commit on purpose.
_PACKAGES = re.compile(
    r"(?:.*?/)??(?:node_modules|bower_components|jspm_packages|\.pnpm-store|\.venv|site-packages|__pypackages__"
    r"|\.tox|\.nox|\.terraform|vendor/bundle)(?=/)",
    re.DOTALL,
)

Clues = dict[bytes, str]  # each piece of text that shows a fault, with that fault
# Given a folder, the values that are known to be secret, each with where it came from.
SecretsIn = Callable[[str], Mapping[str, str]]


class _File(NamedTuple):
    path: str
    blob: str
    new_name: bool
    new_content: bool
    former_blobs: list[str]


class _Diff(NamedTuple):
    commit: str | None  # None for one that is about to be made
    parents: Sequence[str]
    files: list[_File]
    deleted_blobs: list[str]


class _Finding(NamedTuple):
    path: str | None  # None for a commit's message
    fault: str
    commit: str | None = None

    def __str__(self) -> str:
        if not self.commit:
            return f"{self.path} {self.fault}"
        where = f"{self.path} in commit" if self.path else "The message of"
        return f"{where} {short(self.commit)} {self.fault}"


def refuse_in_commits(repository: Repository, secrets_in: SecretsIn, ours: str, theirs: str | None) -> None:
    """Fail if pushing `ours` over `theirs` would send what must not be pushed, in a commit's files or message."""
    unpublished = (ours, "--not", theirs or f"--remotes={repository.remote}", "--")
    listing = repository.output("rev-list", "--reverse", "--topo-order", "--parents", *unpublished, env=_AS_STORED)
    lines, known = listing.splitlines(), _as_clues(secrets_in(repository.root))
    findings: list[_Finding] = []
    for start in range(0, len(lines), _COMMITS_AT_ONCE):
        parents = {commit: rest for commit, *rest in map(str.split, lines[start : start + _COMMITS_AT_ONCE])}
        # For a merge, `-c` lists the files that differ from every parent: what the merge itself adds.
        raw = repository.output(*_RAW, "--root", "-c", "--stdin", env=_AS_STORED, stdin=one_per_line(parents))
        commits = _by_commit(raw)
        added = (path for _, changes in commits for change, path in changes if not change.split()[-1].strip("A"))
        refuse_dependencies(repository, added, theirs, "pushed")
        diffs = [_diff(changes, commit, parents[commit]) for commit, changes in commits]
        findings += _in_diffs(repository, diffs, known)
        findings += _in_messages(repository, parents, known)
    _refuse(repository, findings)


def refuse_in_tree(repository: Repository, secrets_in: SecretsIn, tree: str, base: str | None) -> list[str]:
    """Fail if a tree adds to `base` what must not be committed. Return the paths in which they differ."""
    raw = repository.output(*_RAW, base or repository.empty_tree(), tree, env=_AS_STORED)
    changes = [change for _, each in _by_commit(raw) for change in each]
    if paths := [path for _, path in changes]:
        refuse_dependencies(repository, paths, base, "committed")
        diff = _diff(changes, None, [base] if base else [])
        _refuse(repository, list(_in_diffs(repository, [diff], _as_clues(secrets_in(repository.root)))))
    return paths


def refuse_huge(repository: Repository, paths: Iterable[str]) -> None:
    """Fail if one of these files is huge. Call it before staging, which copies them and can fill the disk."""
    _refuse(repository, [_Finding(path, _HUGE) for path in huge_among(repository, paths)])


def huge_among(repository: Repository, paths: Iterable[str]) -> list[str]:
    """Those of the folder's files that are huge, and neither allowed nor filtered."""
    huge = [path for path in paths if repository.size_in_folder(path) > HUGE]
    filters, allowed = _attribute(repository, "filter", huge), _allowed_among(repository, huge)  # LFS commits a pointer
    return [path for path in huge if filters[path] in ("unspecified", "unset") and path not in allowed]


def refuse_dependencies(repository: Repository, paths: Iterable[str], base: str | None, verb: str) -> None:
    """Fail if these paths lie in a folder of installed packages that `base` lacks. `verb` is what was not done."""
    paths = list(paths)
    virtualenvs = [path.removesuffix("pyvenv.cfg") for path in paths if path.endswith("/pyvenv.cfg")]
    folders = defaultdict(list)
    for path in paths:
        named = _PACKAGES.match(path)
        if folder := next((top[:-1] for top in virtualenvs if path.startswith(top)), named and named[0]):
            folders[folder].append(path)
    new = [folder for folder in folders if not base or not repository.has_path(base, folder)]
    if refused := [folder for folder in new if not _folder_allowed(repository, folder, folders[folder])]:
        files = counted(sum(len(folders[folder]) for folder in refused), "file")
        remedy = "Take it out of its commit, with `git rebase -i`" if verb == "pushed" else "Add it to .gitignore"
        raise GitError(
            f"{listed([f'{folder}/' for folder in refused])} holds installed packages ({files}), so nothing was "
            f"{verb}. {remedy}. If it belongs there, add `{refused[0]}/** {_ALLOW}` to .gitattributes."
        )


def _folder_allowed(repository: Repository, folder: str, files: list[str]) -> bool:
    allowed = _allowed_among(repository, [f"{folder}/", *files])
    return f"{folder}/" in allowed or allowed.issuperset(files)


def _refuse(repository: Repository, findings: Sequence[_Finding]) -> None:
    if not findings:
        return
    pushing = bool(findings[0].commit)
    remedies = [_EDIT_THE_COMMIT] if pushing else [_REMEDIES.get(each.fault, _TAKE_IT_OUT) for each in findings]
    if any(finding.path for finding in findings):
        remedies.append(f"If a file belongs there, give it the attribute `{_ALLOW}` in .gitattributes.")
    outcome, advice = f"nothing was {'pushed' if pushing else 'committed'}", " ".join(dict.fromkeys(remedies))
    if len(findings) == 1:
        raise GitError(f"{findings[0]}, so {outcome}. {advice}")
    lines = [f"• {finding}" for finding in findings]
    if len(lines) > _MOST_LISTED:
        repository.caller.log("\n".join(lines))
        lines[_MOST_LISTED:] = [f"• {counted(len(lines) - _MOST_LISTED, 'other')}, which the log lists"]
    raise GitError("\n".join([f"{outcome.capitalize()}, because:", *lines, advice]))


def _as_clues(secrets: Mapping[str, str]) -> Clues:
    return {value.encode(errors="replace"): f"holds {describe_secret(origin)}" for value, origin in secrets.items()}


def _in_messages(repository: Repository, commits: Collection[str], known: Clues) -> Iterator[_Finding]:
    """Search commits' messages. The rest of a commit is IDs and names, any of which a `.env` may hold."""
    for commit, content in _contents(repository, commits).items():
        if faults := [fault for _, fault in _clues(content.partition(b"\n\n")[2], known) if fault != _MARKERS]:
            yield _Finding(None, faults[0], commit)


def _by_commit(raw: str) -> Collection[tuple[str, list[tuple[str, str]]]]:
    changes: dict[str, list[tuple[str, str]]] = defaultdict(list)
    fields, commit = iter(raw.split("\0")[:-1]), ""
    for field in fields:
        if field.startswith(":"):
            changes[commit].append((field, next(fields)))
        else:
            commit = field
    return changes.items()


def _diff(changes: Sequence[tuple[str, str]], commit: str | None, parents: Sequence[str]) -> _Diff:
    """Read one commit's raw diff. A change is its modes, its blobs and a status, each with the parents' first."""
    sides, diff = max(1, len(parents)), _Diff(commit, parents, [], [])
    earlier = {blob for change, _ in changes for blob in change.split()[sides + 1 : -2]}
    for change, path in changes:
        fields = change.split()
        mode, blob, status = fields[sides], fields[-2], fields[-1]
        former = [each for each in fields[sides + 1 : -2] if each.strip("0")]
        if mode.startswith("100"):  # not deleted, and no link or submodule
            diff.files.append(_File(path, blob, not status.strip("AT"), blob not in earlier, former))
        elif not change.lstrip(":").startswith(GITLINK):
            diff.deleted_blobs.extend(former)
    return diff


def _in_diffs(repository: Repository, diffs: Sequence[_Diff], known: Clues) -> Iterator[_Finding]:
    found = _in_contents(repository, [file for diff in diffs for file in diff.files if file.new_content], known)

    def is_suspect(file: _File) -> bool:
        return _is_new_env_file(file) or (file.path, file.blob) in found

    allowed = _allowed_among(repository, {file.path for diff in diffs for file in diff.files if is_suspect(file)})
    for diff in diffs:
        suspects = [file for file in diff.files if is_suspect(file) and file.path not in allowed]
        clues = {file.path: found.get((file.path, file.blob), {}) for file in suspects if file.new_content}
        nearby = [*(blob for file in suspects for blob in file.former_blobs), *diff.deleted_blobs]
        in_text = {clue for each in clues.values() for clue, fault in each.items() if fault != _HUGE}
        new = _new_clues(repository, in_text, nearby, diff.parents)
        for file in suspects:
            faults = [fault for clue, fault in clues.get(file.path, {}).items() if clue in new or fault == _HUGE]
            if faults or _is_new_env_file(file):
                yield _Finding(file.path, _ENV_FILE if _is_new_env_file(file) else faults[0], diff.commit)


def _is_new_env_file(file: _File) -> bool:
    return file.new_name and is_env_file(os.path.basename(file.path))


def _in_contents(repository: Repository, files: Sequence[_File], known: Clues) -> dict[tuple[str, str], Clues]:
    """What is wrong in each of these files that has anything wrong, by its path and its blob."""
    sizes = repository.sizes((file.blob for file in files), _AS_STORED)
    in_blobs = _search(repository, [blob for blob, size in sizes.items() if size <= HUGE], known)
    keepers = {file.path for file in files if keeps_secrets(file.path)}
    small = {file.blob for file in files if file.path in keepers and sizes[file.blob] <= _LARGEST_SETTINGS}
    settings, found = _contents(repository, small), {}
    for path, blob, *_ in files:
        clues = {blob.encode(): _HUGE} if sizes[blob] > HUGE else in_blobs.get(blob, {})
        if path in keepers and blob in settings:
            clues = _written_secrets(path, settings[blob]) | clues
        if clues:
            found[path, blob] = clues
    return found


def _written_secrets(path: str, content: bytes) -> Clues:
    """The secrets in a file of settings, but only as they are written there, which is how a parent would have them."""
    clues = _as_clues(secret_values(path, content))
    return {value: fault for value, fault in clues.items() if value in content and b"\n" not in value}


def _new_clues(repository: Repository, clues: set[bytes], nearby: Sequence[str], parents: Sequence[str]) -> set[bytes]:
    """The clues that no parent has. The others are published already, or the commit that added them is refused.

    They are nearly always in the `nearby` blobs, which saves a search of every file for every clue.
    """
    if parents and clues:
        clues = clues - _present(repository, clues, nearby)
    for parent in parents:
        if clues:
            clues = clues - _present(repository, clues, _blobs_to_search(repository, clues, parent))
    return clues


def _blobs_to_search(repository: Repository, clues: set[bytes], commit: str) -> list[str]:
    """A commit's blobs in which `git grep` finds a clue, and the large ones, each of which it would hold whole."""
    entries = (entry.partition("\t") for entry in repository.output_list("ls-tree", "-r", "-z", commit, env=_AS_STORED))
    blobs = {path: about.split()[2] for about, _, path in entries}
    sizes = repository.sizes(blobs.values(), _AS_STORED)
    large = [path for path, blob in blobs.items() if sizes[blob] > LARGE]
    grep = ("grep", "--files-with-matches", "-z", "--text", "--no-textconv", "--fixed-strings", "-f", "-")
    names = repository.capture(*grep, commit, "--", *excluding(large), env=_AS_STORED, stdin=b"\n".join(clues)).stdout
    return [blobs[name.removeprefix(f"{commit}:")] for name in names.split("\0")[:-1]] + [blobs[path] for path in large]


def _present(repository: Repository, clues: set[bytes], blobs: Iterable[str]) -> set[bytes]:
    """Those of the clues that stand in any of the blobs. Huge ones are not searched, and so excuse nothing."""
    searched = [blob for blob, size in repository.sizes(blobs, _AS_STORED).items() if size <= HUGE]
    by_shape = {clue for clue in clues if clue in dict(_clues(clue, {}))}  # any search finds these
    found = _search(repository, searched, dict.fromkeys(clues - by_shape, ""))
    return {clue for each in found.values() for clue in each}


def _allowed_among(repository: Repository, paths: Collection[str]) -> set[str]:
    """The paths that have the attribute _ALLOW."""
    return {path for path, value in _attribute(repository, _ALLOW, paths).items() if value == "set"}


def _attribute(repository: Repository, name: str, paths: Collection[str]) -> dict[str, str]:
    if not paths:
        return {}
    fields = repository.output("check-attr", "-z", "--stdin", name, stdin=nul_separated(paths)).split("\0")
    return dict(zip(paths, fields[2::3], strict=True))


def _contents(repository: Repository, objects: Collection[str]) -> dict[str, bytes]:
    pieces = defaultdict[str, list[bytes]](list)
    _stream(repository, objects, lambda name, piece: pieces[name].append(piece))
    return {name: b"".join(each) for name, each in pieces.items()}


def _search(repository: Repository, objects: Collection[str], known: Clues) -> dict[str, Clues]:
    """The clues in each of these objects that has any. They pass through a window of fixed size."""
    found = defaultdict[str, Clues](dict)
    overlap, current, window = max([8192, *map(len, known)]), "", b""

    def look(name: str, piece: bytes) -> None:
        nonlocal current, window
        current, window = name, (window[-overlap:] if name == current else b"\n") + piece
        for text in {window, window.replace(b"\0", b"")}:  # UTF-16 has a zero beside each ASCII letter
            for clue, fault in _clues(text, known):
                # Past the limit, the object's name stands for the rest, as a clue that no parent has.
                found[name][clue if len(found[name]) < _MOST_CLUES else name.encode()] = fault

    _stream(repository, objects, look)
    return found


def _stream(repository: Repository, objects: Collection[str], take: Callable[[str, bytes], object]) -> None:
    """Pass on each object's content in pieces, with its name. Git adds a newline to each."""
    header, name, left = b"", "", 0

    def split(data: bytes) -> None:
        nonlocal header, name, left
        while data:
            if left:
                piece, data = data[:left], data[left:]
                left -= len(piece)
                take(name, piece)
            else:
                piece, newline, data = data.partition(b"\n")
                header += piece
                if newline:
                    name, *_, size = header.decode().split()
                    header, left = b"", 0 if size == "missing" else int(size) + 1  # a submodule's commit is missing

    if objects:
        repository.output("cat-file", "--batch", "--buffer", env=_AS_STORED, stdin=one_per_line(objects), listen=split)


def _clues(text: bytes, known: Clues) -> Iterator[tuple[bytes, str]]:
    yield from ((value, fault) for value, fault in known.items() if contains_value(text, value))
    for fault, pattern in _TOKENS:
        yield from ((token, fault) for token in pattern.findall(text) if is_issued(token.decode()))
    for body in _KEY_BLOCK.findall(text):
        yield from ((line, _KEY) for line in _KEY_LINE.findall(body))
    for pattern in _MARKER_LINES:
        yield from ((line, _MARKERS) for line in pattern.findall(text))
