"""Decide which commit a deploy takes, without moving the folder."""

import re
from typing import NamedTuple

from onelane.jobs.model.command import Offer
from onelane.jobs.model.steps import Deploy
from onelane.jobs.steps.git import agreement, proposal
from onelane.jobs.steps.git.remote import fetch
from onelane.jobs.steps.git.repository import Repository, counted, short
from onelane.jobs.steps.halts import Failure

_FETCH = ("fetch", "--quiet", "--no-prune", "--no-tags", "--no-recurse-submodules", "--refmap=")
_COMMIT_ID = re.compile(r"[0-9a-fA-F]{4,64}")


class Choice(NamedTuple):
    commit: str
    tip: str | None  # of the checkout's branch, on the remote if there is one


def choose(step: Deploy, repository: Repository) -> Choice:
    local = repository.resolve(f"refs/heads/{repository.branch}")
    tip = fetch(repository, accept_rewrite=bool(step.ref)) if repository.remote else local
    commit = _named(step.ref, repository) if step.ref else _latest(step, repository, local, tip)
    if step.only_branch:
        accepted = tip if step.only_branch == repository.branch else _branch_tip(step.only_branch, repository)
        if not _contains(repository, accepted, commit):
            raise Failure(f"{step.target} takes only commits of {step.only_branch}, and {short(commit)} is not on it.")
    return Choice(commit, tip)


def _latest(step: Deploy, repository: Repository, local: str | None, tip: str | None) -> str:
    """The branch's tip, unless the job has pushed, deployed or had approved an earlier commit of it."""
    settled = agreement.settled(repository)
    if settled and not _contains(repository, tip, settled):
        raise _not_on_branch(step, repository, settled)
    if local and not _contains(repository, tip, local) and not squashed_in(repository, local, tip):
        unpushed = repository.count(local, *([f"^{tip}"] if tip else []))
        raise unfinished_work(step, counted(unpushed, "unpushed commit"))
    if not tip:
        raise Failure(f"{step.checkout.project} has no commit on {repository.branch} yet. Ship makes the first.")
    return settled or tip


def squashed_in(repository: Repository, local: str | None, tip: str | None) -> bool:
    """Whether the folder's own commits are exactly a pull request that the remote has taken in under other IDs."""
    proposed = proposal.latest(repository) if repository.checkout.protected else None
    return bool(tip and proposed and proposed.commit == local and proposal.is_merged(repository, proposed, tip))


def unfinished_work(step: Deploy, work: str) -> Failure:
    """What goes out must be exactly a commit that everyone can see."""
    project = step.checkout.project
    if step.own_checkout:
        return Failure(f"The checkout of {step.target} has {work}. Clear that in {step.checkout.path}, and try again.")
    shelve = Offer("Shelve it", f"shelve {project}")
    if not step.takes_latest:
        return Failure(f"{project} has {work}. Shelve keeps it safe on a branch, and clears the folder.", shelve)
    ship = Offer("Ship it", f"ship {project} to {step.target}")
    return Failure(f"{project} has {work}. Ship it too, or shelve it to deploy without it.", ship, shelve)


def _contains(repository: Repository, tip: str | None, commit: str) -> bool:
    return bool(tip and repository.resolve(commit) and repository.is_ancestor(commit, tip))


def _not_on_branch(step: Deploy, repository: Repository, commit: str) -> Failure:
    project, branch = step.checkout.project, repository.branch
    offer = Offer(f"Deploy {branch}", f"deploy {project} to {step.target}")
    if step.checkout.protected:
        return Failure(f"{project} is protected, so {short(commit)} has to be merged into {branch} first.", offer)
    return Failure(f"{step.target} deploys from {branch}, and {short(commit)} is not on it.", offer)


def _named(ref: str, repository: Repository) -> str:
    """What a branch, tag or commit ID stands for on the remote. A local branch or tag of that name may be stale."""
    if not (remote := repository.remote):
        if commit := repository.resolve(ref):
            return commit
        raise Failure(f"{repository.checkout.project} has no branch, tag or commit {ref}.")
    refs = _remote_refs(repository, "refs/heads/*", "refs/tags/*")
    names = (ref, f"refs/heads/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref.removeprefix(f'{remote}/')}")
    commits = {_fetched(repository, name, refs[name]) for name in names if name in refs}
    if len(commits) > 1:
        raise Failure(f"{ref} is both a branch and a tag on {remote}. Say refs/heads/{ref} or refs/tags/{ref}.")
    if commits:
        return commits.pop()
    if _COMMIT_ID.fullmatch(ref) and refs:
        repository.run(*_FETCH, "--stdin", "--end-of-options", remote, stdin="\n".join(refs).encode())
        if (commit := repository.resolve(ref)) and commit.startswith(ref.lower()):
            published = "".join(f"^{target}\n" for target in refs.values()).encode()
            if not repository.read("rev-list", "-1", "--ignore-missing", commit, "--stdin", stdin=published):
                return commit
    raise Failure(f"{remote} has no branch, tag or commit {ref}. If it is only on this machine, push it first.")


def _branch_tip(branch: str, repository: Repository) -> str | None:
    name = f"refs/heads/{branch}"
    if not repository.remote:
        return repository.resolve(name)
    target = _remote_refs(repository, name).get(name)
    return target and _fetched(repository, name, target)


def _remote_refs(repository: Repository, *patterns: str) -> dict[str, str]:
    rows = (line.split("\t") for line in repository.ask_remote(*patterns).splitlines() if not line.startswith("ref:"))
    return {name: target for target, name in rows if not name.endswith("^{}")}


def _fetched(repository: Repository, name: str, target: str) -> str:
    """The commit that a ref of the remote points to. It is fetched without making a branch or a tag here."""
    repository.run(*_FETCH, "--end-of-options", repository.remote or "", name)
    if commit := repository.resolve(target):
        return commit
    raise Failure(f"{name} on {repository.remote} is not a commit, or has just been replaced.")
