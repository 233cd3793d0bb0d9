"""One repository: its branch and remote, its refs and commits, and the state of its work tree."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from stat import S_ISDIR
from typing import NamedTuple

from onelane.jobs.git.command import (
    NO_HOOKS,
    Git,
    GitError,
    Unreachable,
    Variables,
    error_message,
    nul_separated,
    one_per_line,
)
from onelane.jobs.model import Clone, events
from onelane.jobs.process.executor import DirectExecutor, Executor, Finished
from onelane.jobs.text import listed, short, shorten

_UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "REVERT_HEAD": "revert",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "sequencer": "cherry-pick",
    "BISECT_LOG": "bisect",
}
# Neither a missing identity nor a signing key may stand in the way of keeping work.
_AUTHOR = {f"GIT_{role}_{part}": "onelane" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


class LocalWorkError(GitError):
    """Work in a project's folder keeps git from going on."""

    def __init__(self, project: str, message: str) -> None:
        super().__init__(message)
        self.project = project


class Summary(NamedTuple):
    subject: str
    author: str


class Caller(NamedTuple):
    """Whom git works for. One who only reads can leave it all out."""

    number: int = 0  # names the refs under which files are saved
    label: str = ""  # for the reflog
    secrets: Mapping[str, str] = {}  # variables for git and its hooks
    note: Callable[[events.Note], object] = id  # hears at once of what was saved or left, since a failure may follow
    log: Callable[[str], object] = id
    mask: Callable[[str], str] = str


class Repository(Git):
    """A project's folder or, given `folder`, another repository that onelane uses for the project.

    Commits are full IDs. Text that a person typed goes through `resolve` or `stdin`, and never into the arguments.
    """

    _resolved_index: str | None = None  # the stamp of an index that had no conflict

    def __init__(self, clone: Clone, executor: Executor, caller: Caller, folder: str = "") -> None:
        super().__init__(executor, folder or clone.path, caller.secrets)
        self.clone = clone
        self.caller = caller
        facts = ("--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
        top, own, common, self.object_format = self.output("rev-parse", "--path-format=absolute", *facts).split("\n")
        if not os.path.samefile(top, self.root):  # git has found a repository further up
            raise GitError(f"{self.root} is no longer a git repository. Put its .git back, or clone it again.")
        self.root = top
        self.git_directory = Path(own)  # this work tree's own
        self.common_directory = Path(common)

    def open(self, folder: str | Path, *, secrets: bool = True) -> "Repository":
        """The repository in another folder, for the same project and caller."""
        caller = self.caller if secrets else self.caller._replace(secrets={})
        return Repository(self.clone, self.executor, caller, str(folder))

    def run_hook(self, name: str, *arguments: str, env: Variables = None) -> Finished:
        """Run the user's hook, for a command that git ran without it. One that is missing succeeds."""
        return self.try_run("hook", "run", "--ignore-missing", name, "--", *arguments, env=env)

    def may_have_hooks(self, *names: str) -> bool:
        """False only if git surely has none of these hooks. Its settings can name another folder, or define hooks."""
        configured = any(key == "core.hookspath" or key.startswith("hook.") for key in self._keys_set)
        return configured or any(os.path.lexists(self.common_directory / "hooks" / name) for name in names)

    def filters_in_place(self) -> dict[str, str]:
        """Settings with which each filter runs in this folder, among its scripts and keys, for another work tree."""
        here = f'cd {shlex.quote(self.root)} && export GIT_WORK_TREE="$PWD" && '
        return {
            # Git expands % in a command for one file, and not in a long-running one.
            key: (here if key.endswith(".process") else here.replace("%", "%%")) + command
            for key, command in self.settings().items()
            if re.fullmatch(r"filter\..*\.(clean|smudge|process)", key) and command
        }

    def hooks_folder(self) -> Path:
        return Path(self.root, self.output("rev-parse", "--git-path", "hooks"))

    def settings(self, *source: str) -> dict[str, str]:
        """The last value of each key in git's configuration here, or in a `source` such as `--blob NAME`."""
        return dict(entry.partition("\n")[::2] for entry in self.output_list("config", *source, "--list", "-z"))

    @cached_property
    def _keys_set(self) -> set[str]:
        """The keys that have a value here. Like `git commit`, a step reads them once, before any hook runs."""
        return set(self.settings())

    def traced_settings(self) -> list[tuple[str, str, str, str]]:
        """Each setting in git's files here, in order: its scope, its file, its key and its value."""
        fields = self.output_list("config", "--list", "-z", "--show-scope", "--show-origin")
        rows = zip(fields[::3], fields[1::3], (entry.partition("\n") for entry in fields[2::3]), strict=True)
        return [
            (scope, file, key, value if has_value else "true")
            for scope, file, (key, has_value, value) in rows
            if scope != "command"
        ]

    @cached_property
    def first_settings(self) -> list[tuple[str, str, str, str]]:
        """The traced settings as they were when this was first used, so that a step's checkouts all get the same."""
        return self.traced_settings()

    @cached_property
    def remote(self) -> str | None:
        """The name of the remote: the only one, else the one that the branch follows, else origin."""
        remotes = self.output("remote").splitlines()
        if len(remotes) < 2:
            return next(iter(remotes), None)
        followed = self.output_or_none("config", f"branch.{self.clone.branch or self.current_branch()}.remote")
        if chosen := next((name for name in (followed, "origin") if name in remotes), None):
            return chosen
        raise GitError(
            f"{self.clone.project} has the remotes {listed(remotes)}, and its branch follows none of them. "
            "Choose one in its folder, with `git push --set-upstream`."
        )

    @cached_property
    def branch(self) -> str:
        """The project's branch: the named one, else the one checked out."""
        if name := self.named_branch() or self.current_branch():
            return name
        raise GitError(
            f"The folder of {self.clone.project} is on no branch (a detached head). "
            "Check out its branch there, and try again."
        )

    def named_branch(self) -> str | None:
        """The configured branch, else the remote's default."""
        if (known := self.recorded_branch()) or not self.remote:
            return known
        named = re.match(r"ref: refs/heads/(\S+)\tHEAD\n", self.ls_remote("HEAD"))
        return named[1] if named else None

    def recorded_branch(self) -> str | None:
        """The named branch, if it is known without asking the remote. Only a clone records the default one."""
        if self.clone.branch or not self.remote:
            return self.clone.branch
        prefix = f"refs/remotes/{self.remote}/"
        known = self.output_or_none("symbolic-ref", "--quiet", f"{prefix}HEAD")
        return known and known.removeprefix(prefix)

    def ls_remote(self, ref: str) -> str:
        """What the remote says of a ref right now."""
        remote, output = self.remote or "", bytearray()
        result = self.try_remote(remote, "ls-remote", "--symref", "--end-of-options", remote, ref, listen=output.extend)
        if result.code:
            raise Unreachable(f"{remote} could not be reached. {error_message(result)}")
        return os.fsdecode(bytes(output))

    def current_branch(self) -> str | None:
        """The branch that is checked out, or None for a detached head."""
        ref = self.output_or_none("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    def head(self) -> str | None:
        """The commit that is checked out, or None before the first one."""
        return self.resolve("HEAD")

    def is_at(self, branch: str | None, commit: str | None) -> bool:
        """Whether this commit is checked out, and on this branch if one is given."""
        if not (branch and commit):
            return self.head() == commit and (not branch or self.current_branch() == branch)
        ref = f"refs/heads/{branch}"
        return self.output("for-each-ref", "--format=%(HEAD) %(refname) %(objectname)", ref) == f"* {ref} {commit}"

    def local_tip(self) -> str | None:
        """The latest commit of the project's branch here. HEAD will not do: someone may have just switched away."""
        return self.resolve(f"refs/heads/{self.branch}")

    def refs(self, *which: str) -> dict[str, str]:
        """The IDs of refs, by their full names. `which` is the patterns and filters of `git for-each-ref`."""
        rows = self.output("for-each-ref", "--format=%(refname) %(objectname)", *which).split("\n")
        return dict(row.split(" ") for row in rows if row)

    def empty_tree(self) -> str:
        return self.output("hash-object", "-t", "tree", os.devnull)

    def has_path(self, tree: str, path: str) -> bool:
        return self.output_or_none("rev-parse", "--quiet", "--verify", f"{tree}:{path}") is not None

    def ignored(self, paths: Iterable[str], env: Variables = None) -> list[str]:
        """Those of the paths that git ignores."""
        stdin = nul_separated(f"./{path}" for path in paths)  # a name may start like a pathspec's magic
        found = self.output_or_none("check-ignore", "-z", "--stdin", env=env, stdin=stdin) or ""
        return [path.removeprefix("./") for path in found.split("\0")[:-1]]

    def resolve(self, name: str) -> str | None:
        """The commit that a name stands for here, or None. The name can be any text."""
        if name.startswith("-"):
            return None
        return self.output_or_none("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")

    def is_ancestor(self, older: str, newer: str) -> bool:
        """Whether `newer` contains `older`. A commit contains itself."""
        return older == newer or self.output_or_none("merge-base", "--is-ancestor", older, newer) is not None

    def count(self, *revisions: str) -> int:
        return int(self.output("rev-list", "--count", *revisions, "--"))

    def describe(self, commit: str) -> str:
        """A commit for people: 9c41e07 "New tiers"."""
        return f'{short(commit)} "{self.subject(commit)}"'

    def subject(self, commit: str) -> str:
        return self.summaries([commit])[commit].subject

    def summaries(self, commits: Collection[str]) -> dict[str, Summary]:
        """The subjects and authors of commits, by ID and in the order given. One that is missing is left out.

        A subject is masked before it is shortened, since half a secret would not be recognised.
        """
        if not commits:  # git would show HEAD
            return {}
        options = ("--no-walk=unsorted", "--ignore-missing", "--encoding=UTF-8", "-z", "--format=%H%n%aN%n%s")
        rows = (row.split("\n", 2) for row in self.output_list("log", *options, "--end-of-options", *commits, "--"))
        mask = self.caller.mask
        return {commit: Summary(shorten(mask(subject), 72), mask(author)) for commit, author, subject in rows}

    def changed(self, old: str | None, new: str) -> list[str]:
        """The paths that differ between two commits or trees. None stands for the empty one."""
        if not old:
            return self.output_list("ls-tree", "-r", "-z", "--name-only", new)
        return self.output_list("diff-tree", "-r", "-z", "--name-only", "--ignore-submodules=none", old, new, "--")

    def sizes(self, objects: Iterable[str], env: Variables = None) -> dict[str, int]:
        """The objects' sizes in bytes, without reading them. One that is missing, like a submodule's commit, has 0."""
        if not (names := list(dict.fromkeys(objects))):
            return {}
        rows = self.output("cat-file", "--batch-check=%(objectsize)", env=env, stdin=one_per_line(names)).split("\n")
        return {name: int(row) if row.isdigit() else 0 for name, row in zip(names, rows, strict=True)}

    def changed_sizes(self, *diff: str) -> dict[str, int]:
        """The paths that a diff command lists, each with the size of the larger of the versions that git has stored."""
        fields = self.output_list(*diff, "--raw", "-z", "--no-abbrev", "--no-renames", "--")
        versions = {path: raw.split()[2:4] for raw, path in zip(fields[::2], fields[1::2], strict=True)}
        sizes = self.sizes(blob for pair in versions.values() for blob in pair if blob.strip("0"))
        return {path: max(sizes.get(blob, 0) for blob in pair) for path, pair in versions.items()}

    def size_in_folder(self, path: str) -> int:
        """A file's size in the work tree, or 0 if it is not there."""
        with suppress(OSError):
            return Path(self.root, path).lstat().st_size
        return 0

    def uncommitted(self, *, untracked: bool = True) -> list[str]:
        """The paths that differ from the last commit, staged or not. Ignored files never count."""
        which = ("--untracked-files=all", "--ignore-submodules=none")
        if not untracked:
            which = ("--untracked-files=no", "--ignore-submodules=untracked")
        return [entry[3:] for entry in self.output_list("status", "--porcelain", "-z", "--no-renames", *which)]

    def unmerged(self) -> list[str]:
        return sorted({entry.partition("\t")[2] for entry in self.output_list("ls-files", "--unmerged", "-z")})

    def refuse_unfinished(self) -> None:
        """Fail if someone is halfway through a merge, a rebase or the like here."""
        folder = f"The folder of {self.clone.project}"
        for name, command in _UNFINISHED.items():
            if (self.git_directory / name).exists():
                raise GitError(f"{folder} is in the middle of a `git {command}`. Finish or abort it there first.")
        index = stamp(self.git_directory / "index")
        if index != self._resolved_index and (unmerged := self.unmerged()):
            raise GitError(f"{folder} has an unresolved conflict in {listed(unmerged)}. Resolve it there first.")
        self._resolved_index = index

    def signing(self) -> list[str]:
        """The option with which `commit-tree` signs if `git commit` would."""
        setting = "commit.gpgsign" in self._keys_set and self.output_or_none("config", "--type=bool", "commit.gpgsign")
        return ["--gpg-sign"] if setting == "true" else []

    def unsigned_commit(self, tree: str, parents: Iterable[str | None] = ()) -> str:
        """Make a commit for onelane's own use, which is never pushed."""
        options = [word for parent in dict.fromkeys(parents) if parent for word in ("-p", parent)]
        message = f"Kept by onelane, job {self.caller.number}"
        return self.output("commit-tree", "--no-gpg-sign", "-m", message, *options, tree, env=_AUTHOR)

    def save(self, tree: str, kind: events.SavedKind, paths: Sequence[str], parents: Iterable[str | None]) -> None:
        """Keep a tree and these commits under the caller's ref, whose history has its earlier saves, and tell it so."""
        ref = f"refs/onelane/saved/{self.caller.number}"
        self.run(*NO_HOOKS, "update-ref", ref, self.unsigned_commit(tree, [*parents, self.resolve(ref)]))
        self.caller.note(events.Note(kind, events.Names.of(paths), self.root, ref))


def stamp(file: Path) -> str | None:
    """Something that changes whenever a file does. None if there is no such file."""
    try:
        status = file.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return None if S_ISDIR(status.st_mode) else f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"


def write_whole(file: Path, content: bytes) -> None:
    """Write a file of onelane's own, as in a `.git` folder, so that no crash or reader finds half of it."""
    draft = file.with_name(f"onelane-draft-{file.name}")
    draft.touch(0o600)  # settings may hold a password
    with draft.open("wb") as opened:
        opened.write(content)
        opened.flush()
        os.fsync(opened)
    draft.replace(file)


def top_folder(path: Path) -> Path:
    """The top of the work tree that holds a folder."""
    return Path(Git(DirectExecutor(), "/").output("-C", str(path.absolute()), "rev-parse", "--show-toplevel"))


def folder_fault(path: Path) -> str | None:
    """Why a folder cannot be a project's, with the remedy. None if it can."""
    if os.path.exists(path / ".git"):
        return None
    if not os.path.isdir(path):
        return f"There is no folder {path}. Clone the repository there, or correct `path` in onelane.toml."
    if top := next((parent for parent in path.parents if os.path.exists(parent / ".git")), None):
        return f"{path} is only a folder inside the repository {top}. Use that as `path`, and cd in steps."
    return f"{path} is not a git repository with files. Give the folder of a clone as `path`, or run `git init` there."
