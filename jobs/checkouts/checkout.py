"""A checkout for checks or for a target: a repository of its own, which onelane moves to exactly one commit."""

import os
import re
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from onelane.jobs.checkouts import inherit
from onelane.jobs.checkouts.copies import Copies
from onelane.jobs.checkouts.files import Aside, Files, Spared, UsersFiles
from onelane.jobs.checkouts.mirror import BY_ID, DEPLOYED, Mirror, clear_locks, deepening
from onelane.jobs.errors import explained
from onelane.jobs.git import submodules
from onelane.jobs.git.command import FETCH, GitError, error_message, one_per_line, stderr_summary
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import events
from onelane.jobs.text import short

# Whatever the user's settings say, every file is written, and every change to one is seen.
_EXACT = {
    **dict.fromkeys(("core.sparseCheckout", "core.ignoreStat", "core.fsmonitor", "core.splitIndex"), "false"),
    "core.trustCtime": "true",
    "core.checkStat": "default",
    "core.hooksPath": "/dev/null",
}
_TAGS = "refs/tags/*:refs/tags/*"


class Checkout:
    """Opens or makes a checkout with the settings of `source`. Nothing may be lost in one that is `user_owned`.

    A submodule keeps its repository in `store`. It has an `origin` if `source` is only the project around it.
    """

    def __init__(
        self,
        source: Repository,
        folder: Path,
        *,
        user_owned: bool = False,
        aside: Aside | None = None,
        store: Path | None = None,
        origin: str = "",
    ) -> None:
        self.folder, self._source, self._user_owned, self._aside = folder, source, user_owned, aside
        if not (folder / ".git").is_file() and not (folder / ".git/objects/pack").exists():
            (store or folder).parent.mkdir(parents=True, exist_ok=True)
            apart = [f"--separate-git-dir={store}"] if store else []
            source.run("init", "--quiet", "--template=", f"--object-format={source.object_format}", *apart, str(folder))
        self.repository = found = source.open(folder)  # as steps and hooks find it
        # With `git worktree add`, the user may have made it from the project's folder, or that folder from it.
        related = found.common_directory == source.common_directory
        self._shares_refs = found.git_directory != found.common_directory or (related and found.root != source.root)
        if not user_owned:
            clear_locks(found.git_directory)
        settings = found.settings() if related or self._shares_refs else self._inherit(origin)
        self._filters = inherit.strict_filters(settings)
        # Git LFS looks beside an alternate for content, which the folder may have and the remote not yet.
        lfs = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(source.common_directory / "objects"), "GIT_LFS_SKIP_SMUDGE": "0"}
        self._git = found.with_settings(_EXACT | self._filters)
        self.files = (UsersFiles if user_owned else Files)(self._git, lfs, aside)
        self._previous = self._git.head()
        self._on: str | None = None  # the branch that HEAD is to be on

    def move_to(self, mirror: Mirror, commit: str, copies: Copies, spared: Spared = lambda _: False) -> None:
        """Make the checkout exactly this commit, with the copies and without untracked files that are not spared."""
        tip = mirror.tip
        self._fetch(mirror, commit, tip)
        if any(not key.startswith(("filter.lfs.", "lfs.")) for key in self._filters):  # one may need a copied key
            copies.put(self._git, commit, self.files.keep, user_owned=self._user_owned)
        branch = None if self._shares_refs else mirror.branch
        self._check_out(commit, tip, lambda path: copies.covers(path) or spared(path), branch)
        # A step may push the branch, so it always names the commit. A tool must not take a feature for it, though.
        self._on = branch if tip and mirror.is_ancestor(commit, tip) else None
        self._attach()
        copies.put(self._git, commit, self.files.keep, user_owned=self._user_owned)

    def run_post_checkout(self, commit: str) -> None:
        if os.access(self.repository.hooks_folder() / "post-checkout", os.X_OK):
            result = self.repository.run_hook("post-checkout", self._previous or "0" * len(commit), commit, "1")
            if result.code:
                raise GitError(f"The post-checkout hook failed in {self.folder}. {stderr_summary(result)}".strip())
            self.restore(commit)

    def restore(self, commit: str) -> None:
        """Undo changes to the commit's own files."""
        self.files.replace(commit, (), lambda _: True)
        self.files.publish_index()
        self._attach()

    def _attach(self) -> None:
        if self._on:
            self._git.output("symbolic-ref", "HEAD", f"refs/heads/{self._on}")

    def _inherit(self, origin: str) -> dict[str, str]:
        inherit.inherit_keys(self._source, self.repository)
        if not origin:
            inherit.inherit_rules(self._source, self.repository, keep_own=self._user_owned)
            inherit.inherit_hooks(self._source, self.repository, keep_own=self._user_owned)
        return inherit.inherit_settings(self._source, self.repository, origin)

    def _fetch(self, mirror: Mirror, commit: str, tip: str | None) -> None:
        git, source = self._git, ("--update-shallow", "--end-of-options", str(mirror.git_directory))
        if self._shares_refs:  # they are not onelane's to change, so it only adds the tags that are missing
            git.run(*BY_ID, *FETCH, *source, commit, tip or commit)
            git.capture(*FETCH, *source, _TAGS)
            return
        if self._user_owned:
            self._save_tags(mirror)
        branch = f"+refs/heads/{mirror.branch}*:refs/remotes/{mirror.remote or 'origin'}/{mirror.branch}*"
        git.run(*BY_ID, *FETCH, "--prune", *deepening(git), *source, commit, branch, f"+{_TAGS}")

    def _check_out(self, commit: str, tip: str | None, spared: Spared, branch: str | None = None) -> None:
        refs = ["HEAD", *([f"refs/heads/{branch}"] if branch else [])]
        recorded = submodules.recorded(self._git, commit)
        try:
            if self._user_owned:
                self._save_commits(commit, refs, branch)
            # What is in a submodule is judged by that one's own rules.
            inside = tuple(f"{path}/" for path in (*recorded, *self._empty_submodules(recorded, spared)))
            self.files.replace(commit, {self._previous, tip} - {commit}, lambda p: p.startswith(inside) or spared(p))
        except (GitError, OSError) as error:
            why = explained(error)
            why += " If the filter needs an ignored file, list that in `copy`." if "filter" in why else ""
            raise GitError(f"{short(commit)} could not be checked out in {self.folder}. {why}") from error
        updates = one_per_line(f"update {ref} {commit}" for ref in (*refs[1:], f"{DEPLOYED}/{commit}"))
        self._git.output("update-ref", "--stdin", stdin=updates)
        self.files.publish_index()
        if recorded:
            tips = submodules.recorded(self._git, tip)
            for name, path, address in self._declared(commit):
                if path in recorded:
                    inner = self._submodule(name, path, address, recorded[path])
                    inner._check_out(recorded[path], inner._git.resolve(tips.get(path, "HEAD")), _below(path, spared))

    def _empty_submodules(self, staying: Container[str], spared: Spared) -> list[str]:
        """Turn the submodules that are leaving into plain folders, with only their ignored files. Return those folders.

        Git would leave all their files behind, in the way of what the next commit has there.
        """
        present = submodules.recorded(self._git, self._previous) if (self.folder / ".gitmodules").exists() else {}
        leaving = [path for path in present if path not in staying and not (self.folder / path / ".git").is_dir()]
        for path in leaving:
            if (link := self.folder / path / ".git").exists():  # its repository stays, in this one's `.git`
                inner = self._open_submodule(path, address=path)
                inner._check_out(inner._git.unsigned_commit(inner._git.empty_tree()), None, _below(path, spared))
                link.unlink()
                with suppress(OSError):  # unless it has ignored files
                    os.removedirs(link.parent)
            self.files.forget(path)
        return leaving

    def _open_submodule(self, path: str, address: str, store: Path | None = None) -> "Checkout":
        """A submodule's checkout, with the settings of the folder's own copy if there is one."""
        theirs = submodules.inner_repository(self._source, path)
        source, origin = (theirs, "") if theirs else (self._source, address)
        aside = self._aside and self._aside._replace(folder=self._aside.folder / path)
        folder = self.folder / path
        return Checkout(source, folder, user_owned=self._user_owned, aside=aside, store=store, origin=origin)

    def _declared(self, commit: str) -> list[tuple[str, str, str]]:
        """The name, path and address of each submodule that git would check out."""
        declared, settings = self._git.settings("--blob", f"{commit}:.gitmodules"), self._git.settings()
        names = (found[1] for key in declared if (found := re.fullmatch(r"submodule\.(.+)\.path", key)))
        base = settings.get(f"remote.{settings.get('remote.lfsdefault', 'origin')}.url", self._source.root)
        return [
            (name, declared[f"submodule.{name}.path"], _resolved(declared.get(f"submodule.{name}.url", ""), base))
            for name in names
            if (declared | settings).get(f"submodule.{name}.update") != "none" and ".." not in name.split("/")
        ]

    def _submodule(self, name: str, path: str, address: str, commit: str) -> "Checkout":
        """A submodule's checkout, with the commit fetched: from the folder's own copy, or from where that came from."""
        chosen = self._git.settings().get(f"submodule.{name}.url", address)
        inner = self._open_submodule(path, chosen, self._git.git_directory / "modules" / name)
        git, theirs, fault = inner._git, None if inner._source is self._source else inner._source, ""
        for source in dict.fromkeys([*([theirs.root] if theirs else []), chosen, address]):
            if not git.resolve(commit):
                # An address from a commit is not the user's own, so git restricts its protocols.
                trust = {} if theirs and source == theirs.root else {"GIT_PROTOCOL_FROM_USER": "0"}
                options = (*BY_ID, *FETCH, "--progress", "--update-shallow", "--end-of-options", source)
                fault = error_message(git.try_remote(f"The remote of {path}", *options, commit, f"+{_TAGS}", env=trust))
        if not git.resolve(commit):
            raise GitError(f"The submodule {path} could not be fetched at {short(commit)}. {fault}")
        if not self._shares_refs:
            self._git.output("config", f"submodule.{name}.active", "true")
        return inner

    def _save_commits(self, commit: str, refs: list[str], branch: str | None) -> None:
        """Keep what only HEAD, the branch or git's own index has."""
        git = self._git
        others = (*([f"--exclude={branch}"] if branch else []), "--branches", "--remotes", "--glob=refs/onelane")
        tips = [tip for tip in map(git.resolve, refs) if tip]
        if tips and git.output("rev-list", "-1", *tips, "--not", commit, "--tags", *others, "--"):
            git.save(f"{tips[0]}^{{tree}}", "commits", [], tips)
        staged = tips and git.output_list("diff-index", "--cached", "--name-only", "-z", tips[0], "--")
        if staged and not (tree := git.capture("write-tree")).code:  # a conflict cannot be stored, but its file is
            git.save(tree.stdout.strip(), "staged", staged, tips)

    def _save_tags(self, mirror: Mirror) -> None:
        """Keep the tags that a fetch from the mirror would move or prune."""
        git = self._git
        if own := sorted(git.refs("refs/tags").items() - mirror.refs("refs/tags").items()):
            tags = {ref.removeprefix("refs/tags/"): tagged for ref, tagged in own}
            place = f"refs/onelane/saved-tags/{git.caller.number}"
            git.run("update-ref", "--stdin", stdin=one_per_line(f"update {place}/{tag} {tags[tag]}" for tag in tags))
            git.caller.note(events.Note("tags", events.Names.of(list(tags)), str(self.folder), place))


def _resolved(address: str, base: str) -> str:
    """A submodule's whole address. It may be given relative to `base`, the project's own."""
    while address.startswith(("./", "../")):
        step, _, address = address.partition("/")
        base = re.sub(r"[^/:]*/*$", "", base, count=1) if step == ".." else base.rstrip("/") + "/"
        if not address.startswith(("./", "../")):
            return base + address
    return address


def _below(folder: str, spared: Spared) -> Spared:
    return lambda path: spared(f"{folder}/{path}")
