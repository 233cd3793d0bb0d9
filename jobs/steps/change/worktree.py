"""A change's worktree, from opening to removal. The work is whatever its files hold, committed there or not."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from onelane.jobs import paths
from onelane.jobs.git import submodules
from onelane.jobs.git.command import NO_HOOKS, nul_separated
from onelane.jobs.git.index import ScratchIndex, scratch_index
from onelane.jobs.git.move import move, recover
from onelane.jobs.git.rebase import applied
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import Change, ChangeState, Clone, Command, Offer, OpenChange, Script
from onelane.jobs.steps.context import Context, open_repository, perform
from onelane.jobs.steps.executor import Arguments
from onelane.jobs.steps.publish import latest
from onelane.jobs.steps.shell import run_script
from onelane.jobs.steps.stopping import StepFailed, reworded
from onelane.jobs.store.records import Changes
from onelane.jobs.text import short


class Work(NamedTuple):
    """The difference between a commit and a tree."""

    base: str
    tree: str


class Worktree:
    """The worktree of a job's change. It is on no branch, and has no ref in refs/heads, so no push can publish it."""

    def __init__(self, clone: Clone, context: Context) -> None:
        self.context = context
        self.project = open_repository(clone, context)
        self.number = context.job.change or 0
        self.folder = str(paths.worktree(context.home, self.number))
        self.work_ref = f"refs/onelane/changes/{self.number}"
        self.review_refs = f"refs/onelane/review/{self.number}"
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
        if not self.exists:
            raise self.missing()
        return self._open(self.folder)

    def _open(self, folder: str) -> Repository:
        """Open a folder so that git runs no hook or filter from it, since git is outside the agent's sandbox."""
        settings = {"core.hooksPath": os.devnull, "core.fsmonitor": "false", "diff.ignoreSubmodules": "dirty"}
        return self.project.open(folder, secrets=False).with_settings(settings | self.project.filters_in_place())

    def missing(self) -> StepFailed:
        again = Offer("Bring it back", Command("revise", job=self.number, text="Carry on from where you stopped."))
        gone = f"The worktree of change #{self.number} is gone, or not set up. Its last diff is kept."
        return StepFailed(gone, again)

    def update(self, transition: Callable[[Changes, int, *Arguments], None], *arguments: *Arguments) -> None:
        """Update the change in the store, waiting for that if need be."""
        self.context.retry_store(lambda: transition(self.context.store.changes, self.number, *arguments))

    def refuse_ended(self) -> None:
        if self.change.ended:
            raise StepFailed(self.change.ending)

    def make(self, base: str) -> None:
        self._remove()
        self.project.run(*NO_HOOKS, "worktree", "add", "--quiet", "--force", "--force", "--detach", self.folder, base)
        # Tools such as python-dotenv load the nearest .env above their folder, which would be onelane's own.
        Path(self.folder).with_name(".env").touch()

    def repair(self) -> None:
        """Link the folder to the repository again, if its .git file was lost. Its files may be newer than any diff."""
        if not self.exists:
            self.project.capture("worktree", "repair")

    def set_up(self, script: Script | None) -> None:
        """Run `setup` before any kept work is put back, since it gets secrets that unreviewed code must not."""
        head = self.repository.output("rev-parse", "HEAD")
        if script:
            with self.context.activity("setup"), reworded("The setup failed, so the agent did not start:"):
                run_script(script, self.folder, self.context)
        with scratch_index(self.repository) as index:
            self._stage(index)
            prepared = self.as_commit(Work(head, index.tree()))
        if kept := self.project.resolve(self.work_ref):
            self.repository.run(*NO_HOOKS, "read-tree", "--reset", "-u", kept)
        self.project.run("update-ref", self._setup_ref, prepared)

    def snapshot(self) -> Work:
        """Take the work as it now stands, and put it where it outlasts the worktree."""
        recover(self.repository)
        base = self._base()
        tree, nested = self._work_tree(self.repository, base)
        work = Work(base, tree)
        if nested:
            self.context.note("repository", *nested)
        self.project.run("update-ref", "--create-reflog", self.work_ref, self.as_commit(work))
        self.update(Changes.set_base, base)
        return work

    def rebased(self, work: Work, onto: str) -> tuple[Work, list[str]]:
        """The same difference on another commit, and the paths in which it conflicts. No file changes."""
        if onto == work.base:
            return work, []
        tree, conflicts = applied(self.project, work.base, work.tree, onto)
        return Work(onto, tree), conflicts

    def catch_up(self, work: Work, onto: str) -> list[str]:
        """Move the work onto another commit, and return the paths that it leaves in conflict."""
        moved, conflicts = self.rebased(work, onto)
        self.move(work, moved)
        return conflicts

    def move(self, work: Work, moved: Work) -> None:
        """Make the files, which hold `work`, hold `moved`."""
        with self.context.turn.uncancellable(), scratch_index(self.repository) as index:
            self.repository.run("read-tree", "--reset", work.tree, env=index.env)
            # What `setup` wrote gives way too. Anything else that the work lacks has only just been saved.
            written = set(self.project.changed(f"{self._setup_ref}^", self._setup_ref))
            written.difference_update(self.project.changed(*work))
            self._reset(index, self._setup_ref, written.intersection(self.project.changed(work.tree, moved.tree)))
            move(index, None, self.repository.head(), moved.base, (index.tree(), moved.tree))
            self.update(Changes.set_base, moved.base)

    def end(self, state: ChangeState, commit: str | None = None, shown_by: int | None = None) -> None:
        """Record how the change has ended, and remove the worktree. Only discarded work keeps its ref."""
        with self.context.turn.uncancellable():
            self.update(Changes.end, state, commit, shown_by)
            self.context.progress.changed = True
            if self.ready and (kept := self.project.resolve(self.work_ref)):
                self._remove_and_save(kept)
            else:
                self._remove()
            if state != "discarded":
                self.project.run("update-ref", "-d", self.work_ref)
                self.leave_review()

    def leave_review(self) -> None:
        """Forget the change's branch and pull request, if it has any."""
        if self.change.branch:
            self.update(Changes.leave_review)
            for ref in self.project.refs(self.review_refs):
                self.project.run("update-ref", "-d", ref)

    def _remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self._unregister()

    def _remove_and_save(self, kept: str) -> None:
        """Remove it, but first save what has been written there since the work was last kept."""
        aside = f"{self.folder}.ended-{self.context.job.id}"
        os.rename(self.folder, aside)  # an editor cannot reach it there
        there = self._open(aside)
        tree, _ = self._work_tree(there, f"{kept}^")
        if late := self.project.changed(kept, tree):
            self.project.save(tree, "late edits", late, [kept])
        if late and self._work_tree(there, f"{kept}^")[0] != tree:  # a program is at work inside it
            self.context.note("in use", aside)
            self.project.capture("worktree", "repair", aside)
        else:
            shutil.rmtree(aside, ignore_errors=True)
        self._unregister()
        if os.path.lexists(self.folder):  # an editor has made the folder again, to save in it
            self.context.note("just saved", self.folder)

    def _unregister(self) -> None:
        self.project.capture("worktree", "remove", "--force", "--force", self.folder)  # git may not know of it
        self.project.run("update-ref", "-d", self._setup_ref)

    def _base(self) -> str:
        """The commit that the work starts from. What someone has pulled into the worktree is no part of the work."""
        change = self.change
        base = change.base or ""
        shared = self.repository.capture("merge-base", "HEAD", change.upstream).stdout.strip()
        return shared if shared and self.project.is_ancestor(base, shared) else base

    def _stage(self, index: ScratchIndex) -> list[str]:
        """Stage all but nested repositories, and return those. `git add` would obey their settings, the agent's own."""
        nested, links = [path for path in index.untracked() if path.endswith("/")], index.submodules()
        index.add_all(but=nested + links)
        if links:
            index.add(links)
        return nested

    def _edited_submodules(self, repository: Repository) -> Iterator[str]:
        """The submodules with edits. One whose repository is not inside the project's counts as edited, unseen."""
        for path in submodules.recorded(repository, "HEAD"):
            if os.path.lexists(os.path.join(repository.root, path, ".git")):
                inner = self._open(os.path.join(repository.root, path))
                trusted = inner.git_directory.resolve().is_relative_to(self.project.common_directory)
                if not trusted or inner.output("status", "--porcelain", "--ignore-submodules=dirty"):
                    yield path

    def _work_tree(self, repository: Repository, base: str) -> tuple[str, list[str]]:
        """The work as a tree, and the repositories inside it. What `setup` wrote is left out, unless it was edited."""
        with scratch_index(repository) as index:
            nested = self._stage(index) + list(self._edited_submodules(repository))
            if written := set(self.project.changed(f"{self._setup_ref}^", self._setup_ref)):
                self._reset(index, base, written.difference(self.project.changed(self._setup_ref, index.tree())))
            return index.tree(), nested

    def _reset(self, index: ScratchIndex, tree: str, paths: set[str]) -> None:
        if paths:
            options = ("--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", tree)
            index.repository.run("--literal-pathspecs", "reset", *options, env=index.env, stdin=nul_separated(paths))

    def as_commit(self, work: Work) -> str:
        message = f"Change #{self.number}"
        return self.project.output("commit-tree", "--no-gpg-sign", "-m", message, "-p", work.base, work.tree)


@perform.register
def open_change(step: OpenChange, context: Context) -> None:
    with context.activity("worktree") as activity:
        worktree = Worktree(step.clone, context)
        change, project = worktree.change, worktree.project
        if change.state != "discarded":
            worktree.refuse_ended()
        base = change.base or latest(project)
        if change.base and not change.ended and os.path.isdir(worktree.folder):
            worktree.repair()
        else:
            worktree.make(base)
        upstream = f"refs/remotes/{project.remote}" if project.remote else "refs/heads"
        state = "open" if change.ended else change.state
        worktree.update(Changes.set_worktree, state, base, f"{upstream}/{project.branch}")
        activity.note = short(base)
