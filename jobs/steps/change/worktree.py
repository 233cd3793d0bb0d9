"""A change's worktree. The work is whatever its files hold, whether or not anyone has committed them there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from onelane.jobs.model.change import Change
from onelane.jobs.model.command import Offer
from onelane.jobs.model.steps import Checkout, Script
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.git import submodules
from onelane.jobs.steps.git.index import ScratchIndex, scratch_index
from onelane.jobs.steps.git.repository import NO_HOOKS, Repository, complaint, listed
from onelane.jobs.steps.halts import Failure
from onelane.jobs.steps.shell import run_script


class Work(NamedTuple):
    """The difference between a commit and a tree."""

    base: str
    tree: str


class Worktree:
    """It is on no branch, and its refs are outside refs/heads, so that no push of the project's can publish it."""

    def __init__(self, checkout: Checkout, context: Context) -> None:
        self.context = context
        self.project = Repository(checkout, context)
        self.number = context.job.change or 0
        self.folder = str(self.change.folder(context.store.home))
        self.work_ref = f"refs/onelane/changes/{self.number}"
        self._setup_ref = f"refs/onelane/setup/{self.number}"  # the files as `setup` left them

    @property
    def change(self) -> Change:
        return self.context.store.changes[self.number]

    @property
    def exists(self) -> bool:
        # Without its .git file, git would take the folder for part of whatever repository lies above it.
        return os.path.isfile(os.path.join(self.folder, ".git"))

    @property
    def ready(self) -> bool:
        """Whether it has been set up, so that its files are the work."""
        return self.exists and bool(self.project.resolve(self._setup_ref))

    @cached_property
    def repository(self) -> Repository:
        """An agent can edit what git's hooks and filters run here, so they get none of the project's secrets."""
        if not self.exists:
            raise self.missing()
        return Repository(replace(self.project.checkout, secrets=()), self.context, self.folder)

    def missing(self) -> Failure:
        again = Offer("Bring it back", f"revise {self.number}: Carry on from where you stopped.")
        return Failure(f"The worktree of change #{self.number} is gone, or not set up. Its last diff is kept.", again)

    def refuse_ended(self) -> None:
        if self.change.ended:
            raise Failure(self.change.ending)

    def make(self, base: str) -> None:
        self.remove()
        self.project.run(*NO_HOOKS, "worktree", "add", "--quiet", "--force", "--force", "--detach", self.folder, base)
        # Tools such as python-dotenv load the nearest .env above their folder, which would be onelane's own.
        Path(self.folder).with_name(".env").touch()

    def repair(self) -> None:
        """Link the folder to the repository again, if its .git file was lost. Its files may be newer than any diff."""
        if not self.exists:
            self.project.capture("worktree", "repair")

    def set_up(self, script: Script | None) -> None:
        """Run `setup` before any kept work is put back, since it gets secrets that unreviewed code must not."""
        head = self.repository.read("rev-parse", "HEAD")
        if script:
            with self.context.mark("setup"):
                try:
                    run_script(script, self.folder, self.context)
                except Failure as failure:
                    raise Failure(f"The setup failed, so the agent did not start: {failure}") from failure
        prepared = self._commit(Work(head, self._everything()))
        if kept := self.project.resolve(self.work_ref):
            self._check_out(head, kept)
        self.project.run("update-ref", self._setup_ref, prepared)

    def keep(self) -> Work:
        """Take the work as it now stands, and put it where it outlasts the worktree."""
        base = self._base()
        with scratch_index(self.repository) as index:
            nested = self._stage(index) + submodules.edited(self.repository)
            self._leave_out_setup(index, base)
            work = Work(base, index.tree())
        if nested:
            note = f"Left out, as a git repository of its own: {listed(nested)}. Edits there end with the worktree."
            self.context.progress.notes += [note] if note not in self.context.progress.notes else []
        self.project.run("update-ref", "--create-reflog", self.work_ref, self._commit(work))
        self.context.insist(self.context.store.changes.note, self.number, base=base)
        return work

    def carried(self, work: Work, onto: str) -> tuple[Work, list[str]]:
        """The same difference on another commit, and the paths in which it conflicts. No file changes."""
        if onto == work.base:
            return work, []
        # Both sides get the base for a parent, so nothing else comes along even if the branch was rewritten.
        sides = self._commit(Work(work.base, f"{onto}^{{tree}}")), self._commit(work)
        result = self.project.capture("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *sides)
        if result.code not in (0, 1) or not result.stdout:
            raise Failure(complaint(result))
        tree, *conflicts = os.fsdecode(result.stdout).split("\0")[:-1]
        return Work(onto, tree), conflicts or ["a renamed folder"] * result.code

    def catch_up(self, work: Work, onto: str) -> list[str]:
        """Move the work onto another commit, and return the paths that it leaves in conflict."""
        work, conflicts = self.carried(work, onto)
        with self.context.undoing():
            self._check_out(onto, work.tree, holding=self.work_ref)
            self.context.insist(self.context.store.changes.note, self.number, base=onto)
        return conflicts

    @contextmanager
    def visiting(self, commit: str, staged: str) -> Iterator[None]:
        """Be on a commit with a tree staged for a while, beside what `setup` made, and then put every file back."""
        head, files = self.repository.read("rev-parse", "HEAD"), self._everything()
        found = None
        try:
            self._check_out(commit, staged, holding=self.work_ref)
            found = self._everything()
            yield
        finally:
            with self.context.undoing():
                if (left := self._everything()) != found:
                    self.context.log(f"What was written in the worktree meanwhile is undone. Git has it as {left}.")
                self._check_out(head, files, holding=left)
                self.repository.run("read-tree", "--reset", self.work_ref)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.project.capture("worktree", "remove", "--force", "--force", self.folder)  # git may not know of it
        self.project.run("update-ref", "-d", self._setup_ref)

    def forget(self) -> None:
        self.project.run("update-ref", "-d", self.work_ref)

    def _base(self) -> str:
        """Someone may have pulled or rebased in the worktree. What that brought in is no part of the work."""
        change = self.change
        base = change.base or ""
        shared = self.repository.capture("merge-base", "HEAD", change.upstream).stdout.decode().strip()
        return shared if shared and self.project.is_ancestor(base, shared) else base

    def _stage(self, index: ScratchIndex) -> list[str]:
        nested = [path for path in index.untracked() if path.endswith("/")]
        index.add_all(but=nested)
        return nested

    def _everything(self) -> str:
        with scratch_index(self.repository) as index:
            self._stage(index)
            return index.tree()

    def _leave_out_setup(self, index: ScratchIndex, base: str) -> None:
        """What `setup` wrote is no part of the work, unless it has been edited since."""
        if written := set(self.project.changed(f"{self._setup_ref}^", self._setup_ref)):
            written.difference_update(self.project.changed(self._setup_ref, index.tree()))
        if written:
            reset = ("--literal-pathspecs", "reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", base)
            self.repository.run(*reset, env=index.env, stdin=os.fsencode("\0".join(written)))

    def _check_out(self, head: str, tree: str, holding: str = "HEAD") -> None:
        """Put a tree's files in place of those of `holding`."""
        self.repository.run("read-tree", "--reset", holding)
        self.repository.run(*NO_HOOKS, "read-tree", "--reset", "-u", tree)
        self.repository.run(*NO_HOOKS, "update-ref", "--no-deref", "HEAD", head)

    def _commit(self, work: Work) -> str:
        message = f"Change #{self.number}"
        return self.project.read("commit-tree", "--no-gpg-sign", "-m", message, "-p", work.base, work.tree)
