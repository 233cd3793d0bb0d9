"""Ask git about one folder, and run git in it, from inside a job."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from stat import S_ISDIR

from onelane.jobs.git import silence
from onelane.jobs.model.command import Command, Offer
from onelane.jobs.model.steps import Clone
from onelane.jobs.process.program import Listener
from onelane.jobs.steps.context import Captured, Context, Finished
from onelane.jobs.steps.errors import StepFailed
from onelane.jobs.text import listed, short, span

Variables = Mapping[str, str] | None

NO_HOOKS = ("-c", "core.hooksPath=/dev/null")

_SETTINGS = (
    # A detached clean-up would outlive the job, and hold its lock.
    *("-c", "gc.autoDetach=false", "-c", "maintenance.autoDetach=false"),
    *("-c", "color.ui=false", "-c", "core.quotePath=false", "-c", "log.showSignature=false"),
    *("-c", "submodule.recurse=false"),
)
LOOK_ONLY = {"GIT_OPTIONAL_LOCKS": "0"}
_EDITORS_NEED = 2  # seconds, for which an editor may hold index.lock


class Unreachable(StepFailed):
    """The remote did not answer."""


class Repository:
    """A project's checkout or, given `folder`, another work tree of it. Git always runs at the top of the work tree.

    Arguments are git's own, and may start with `-c NAME=VALUE`. Commits are full IDs. Text that a person typed must
    go through `resolve` or `stdin`, and never straight into the arguments.
    """

    def __init__(self, clone: Clone, context: Context, folder: str | None = None) -> None:
        self.clone = clone
        self.context = context
        self.folder = self.root = folder or clone.path
        self.options: tuple[str, ...] = ()  # git's own, for every command
        self.env: dict[str, str] = {}
        facts = ("--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
        self.root, own, shared, self.object_format = self.read("rev-parse", "--path-format=absolute", *facts).split(
            "\n"
        )
        self.git_directory = Path(own)  # this work tree's own
        self.common_directory = Path(shared)
        if not os.path.samefile(self.root, self.folder):  # git has found a repository further up
            raise StepFailed(f"{self.folder} is no longer a git repository. Put its .git back, or clone it again.")

    def with_settings(self, settings: Mapping[str, str]) -> "Repository":
        """The same repository, with these in place of the user's for every command."""
        other = copy(self)
        other.options = self.options + tuple(
            word for key in sorted(settings) for word in ("-c", f"{key}={settings[key]}")
        )
        return other

    def command(self, *arguments: str) -> list[str]:
        return ["git", *_SETTINGS, *self.options, *arguments]

    def variables(self, env: Variables = None) -> dict[str, str]:
        return self.context.secrets(self.clone.secrets, required=False) | self.env | dict(env or {})

    def read(self, *arguments: str, env: Variables = None, stdin: bytes = b"", listen: Listener | None = None) -> str:
        """What git prints, less its last newline, with nothing logged. `listen` takes the bytes instead."""
        result = self.capture(*arguments, env=env, stdin=stdin, listen=listen)
        if result.code:
            raise StepFailed(complaint(result))
        return os.fsdecode(result.stdout).removesuffix("\n")

    def find(self, *arguments: str, env: Variables = None) -> str | None:
        """Like `read`, for a question that git answers with "no" by exiting with 1. That gives None."""
        result = self.capture(*arguments, env=env)
        if result.code not in (0, 1):
            raise StepFailed(complaint(result))
        return None if result.code else os.fsdecode(result.stdout).removesuffix("\n")

    def entries(self, *arguments: str, env: Variables = None) -> list[str]:
        """Like `read`, for a command that was given `-z`."""
        return self.read(*arguments, env=env).split("\0")[:-1]

    def capture(
        self, *arguments: str, env: Variables = None, stdin: bytes = b"", listen: Listener | None = None
    ) -> Captured:
        """Like `read`, but with raw bytes, and the exit code left to the caller."""
        variables = LOOK_ONLY | self.variables(env)
        return self.context.read(self.command(*arguments), folder=self.root, env=variables, stdin=stdin, listen=listen)

    def run(self, *arguments: str, env: Variables = None, stdin: bytes = b"") -> Finished:
        """Run a git command that changes something, with its output in the log. Fail with git's own message."""
        result = self.attempt(*arguments, env=env, stdin=stdin)
        if result.code:
            raise StepFailed(complaint(result))
        return result

    def attempt(self, *arguments: str, env: Variables = None, stdin: bytes = b"") -> Finished:
        """Like `run`, but with the exit code left to the caller."""
        return self.context.run(self.command(*arguments), folder=self.root, env=self.variables(env), stdin=stdin)

    def contact(self, remote: str, *arguments: str, env: Variables = None, output: bytearray | None = None) -> Finished:
        """Like `attempt`, for a command that talks to a remote. Give it `--progress`. `output` takes its stdout."""
        with silence.watched() as watch:
            result = self.context.run(
                self.command(*arguments),
                folder=self.root,
                env=self.variables(env) | watch.variables,
                listen=None if output is None else output.extend,
                until=watch.too_long,
                sift=watch.hear,
            )
        if result.code and watch.gave_up:
            doubt = " The push may have arrived all the same." if "push" in arguments else ""
            raise Unreachable(f"{remote} did not answer for {span(silence.PATIENCE)}, so onelane gave up on it.{doubt}")
        return result

    def hook(self, name: str, *arguments: str) -> bool:
        """Run the user's hook, for a command that ran with NO_HOOKS. False if there is one and it failed."""
        return self.attempt("hook", "run", "--ignore-missing", name, "--", *arguments).code == 0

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
        return Path(self.root, self.read("rev-parse", "--git-path", "hooks"))

    def settings(self) -> dict[str, str]:
        """Git's configuration as it holds here: each key's last value."""
        return dict(entry.partition("\n")[::2] for entry in self.entries("config", "--list", "-z"))

    @cached_property
    def remote(self) -> str | None:
        """The name of the remote: the one that the branch follows, else origin, else the only one."""
        remotes = self.read("remote").splitlines()
        if len(remotes) < 2:
            return choose_remote(remotes, None)
        followed = self.find("config", f"branch.{self.clone.branch or self.current_branch()}.remote")
        if chosen := choose_remote(remotes, followed):
            return chosen
        raise StepFailed(
            f"{self.clone.project} has the remotes {listed(remotes)}, and its branch follows none of them. "
            "Choose one in its folder, with `git push --set-upstream`."
        )

    @cached_property
    def branch(self) -> str:
        """The project's branch: the configured one, else the remote's default, else the one checked out."""
        if name := self.clone.branch or self._default_branch() or self.current_branch():
            return name
        raise StepFailed(
            f"The folder of {self.clone.project} is on no branch (a detached head). "
            "Check out its branch there, and try again."
        )

    def _default_branch(self) -> str | None:
        if not self.remote:
            return None
        prefix = f"refs/remotes/{self.remote}/"
        if known := self.find("symbolic-ref", "--quiet", f"{prefix}HEAD"):
            return known.removeprefix(prefix)
        # Only a clone records the default branch.
        named = re.match(r"ref: refs/heads/(\S+)\tHEAD\n", self.ask_remote("HEAD"))
        return named[1] if named else None

    def ask_remote(self, *patterns: str) -> str:
        """What `git ls-remote` says of these refs."""
        remote, output = self.remote or "", bytearray()
        result = self.contact(remote, "ls-remote", "--symref", "--end-of-options", remote, *patterns, output=output)
        if result.code:
            raise Unreachable(f"{remote} could not be reached. {complaint(result)}")
        return os.fsdecode(bytes(output))

    def current_branch(self) -> str | None:
        """The branch that is checked out, or None for a detached head."""
        ref = self.find("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    def head(self) -> str | None:
        """The commit that is checked out, or None before the first one."""
        return self.resolve("HEAD")

    def local_tip(self) -> str | None:
        """The latest commit of the project's branch here. HEAD will not do: someone may have just switched away."""
        return self.resolve(f"refs/heads/{self.branch}")

    def empty_tree(self) -> str:
        return self.read("hash-object", "-t", "tree", os.devnull)

    def has(self, tree: str, path: str) -> bool:
        return self.find("rev-parse", "--quiet", "--verify", f"{tree}:{path}") is not None

    def ignored(self, paths: Iterable[str], env: Variables = None) -> list[str]:
        """Those of the paths that git ignores."""
        stdin = nul_separated(f"./{path}" for path in paths)  # a name may start like a pathspec's magic
        result = self.capture("check-ignore", "-z", "--stdin", env=env, stdin=stdin)
        if result.code not in (0, 1):
            raise StepFailed(complaint(result))
        return [path.removeprefix("./") for path in os.fsdecode(result.stdout).split("\0")[:-1]]

    def resolve(self, name: str) -> str | None:
        """The commit that a name stands for here, or None. The name can be any text."""
        if name.startswith("-"):
            return None
        return self.find("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")

    def is_ancestor(self, older: str, newer: str) -> bool:
        """Whether `newer` contains `older`. A commit contains itself."""
        return older == newer or self.find("merge-base", "--is-ancestor", older, newer) is not None

    def count(self, *revisions: str) -> int:
        return int(self.read("rev-list", "--count", *revisions, "--"))

    def describe(self, commit: str) -> str:
        """A commit for people: 9c41e07 "New tiers"."""
        subject = self.context.masker.mask(self.read("log", "-1", "--format=%s", commit, "--"))
        return f'{short(commit)} "{subject if len(subject) <= 72 else subject[:71] + "…"}"'

    def changed(self, old: str | None, new: str) -> list[str]:
        """The paths that differ between two commits or trees. None stands for the empty one."""
        if not old:
            return self.entries("ls-tree", "-r", "-z", "--name-only", new)
        return self.entries("diff-tree", "-r", "-z", "--name-only", "--ignore-submodules=none", old, new, "--")

    def uncommitted(self, *, untracked: bool = True) -> list[str]:
        """The paths that differ from the last commit, staged or not. Ignored files never count."""
        which = ("--untracked-files=all", "--ignore-submodules=none")
        if not untracked:
            which = ("--untracked-files=no", "--ignore-submodules=untracked")
        return [entry[3:] for entry in self.entries("status", "--porcelain", "-z", "--no-renames", *which)]

    def stamp(self, path: str) -> str | None:
        """Something that changes whenever a file does. None if there is no such file."""
        try:
            status = Path(self.root, path).lstat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return None if S_ISDIR(status.st_mode) else f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"

    def unmerged(self) -> list[str]:
        return sorted({entry.partition("\t")[2] for entry in self.entries("ls-files", "--unmerged", "-z")})

    def offer(self, label: str, verb: str) -> Offer:
        return Offer(label, Command(verb, self.clone.project))

    def refuse_unfinished(self) -> None:
        """Fail if someone is halfway through a merge, a rebase or the like here."""
        folder = f"The folder of {self.clone.project}"
        for name, command in _UNFINISHED.items():
            if (self.git_directory / name).exists():
                raise StepFailed(f"{folder} is in the middle of a `git {command}`. Finish or abort it there first.")
        if unmerged := self.unmerged():
            raise StepFailed(f"{folder} has an unresolved conflict in {listed(unmerged)}. Resolve it there first.")

    def wait_for_index(self) -> None:
        """Return when nobody holds index.lock, or fail if someone keeps it."""
        lock = self.git_directory / "index.lock"
        for _ in range(_EDITORS_NEED * 10):
            if not lock.exists():
                return
            self.context.sleep(0.1)
        raise StepFailed(f"Another git command is running, or one crashed. If none is running, delete {lock}.")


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


def choose_remote(remotes: Sequence[str], followed: str | None) -> str | None:
    """The remote that the project's branch follows, else origin, else the only one. None if that does not decide."""
    only = remotes[0] if len(remotes) == 1 else None
    return next((name for name in (followed, "origin") if name in remotes), only)


def nul_separated(entries: Iterable[str]) -> bytes:
    """For the stdin of a command that was given `-z`."""
    return os.fsencode("".join(f"{entry}\0" for entry in entries))


def complaint(result: Captured | Finished) -> str:
    """Git's own reason for failing, as a sentence or two."""
    if result.code == 127:
        return "git was not found. Install it, or add its folder to PATH."
    return f"Git says: {words}." if (words := said(result)) else f"git exited with {result.code}."


def said(result: Captured | Finished) -> str:
    """The gist of what git or a hook printed, on one line."""
    lines = [line.strip()[:300] for line in result.stderr.splitlines() if line.strip() and not line.startswith("hint:")]
    if len(lines) > 7:  # git gives its reason first, and a hook last
        lines[3:-3] = ["…"]
    return " ".join(re.sub(r"^(fatal|error): ", "", line) for line in lines).rstrip(".")
