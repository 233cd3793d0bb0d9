"""Work on its way through a pull request: which branch has it, keeping that up to date, and whether it is in yet."""

import re
from typing import NamedTuple
from urllib.parse import quote

from onelane.jobs.git.command import FETCH, Unreachable, error_message, one_per_line
from onelane.jobs.git.rebase import conflict, merged_tree
from onelane.jobs.git.remote import web_address
from onelane.jobs.git.repository import Repository
from onelane.jobs.text import short

# Not the remote-tracking branches, which are pruned just when they are needed: after the merge.
_REFS = "refs/onelane/proposed/"
_PAGES = {
    "github": "compare/{base}...{branch}?expand=1",
    "gitlab": "-/merge_requests/new?merge_request%5Bsource_branch%5D={branch}&merge_request%5Btarget_branch%5D={base}",
    "bitbucket": "pull-requests/new?source={branch}&dest={base}",
}
_PRINTED = re.compile(r"^remote:.*?(https?://)(?:[^/\s]*@)?([^/\s]+/\S*(?:pull|merge|compare)\S*)", re.MULTILINE)


class Proposal(NamedTuple):
    branch: str
    commit: str


def new(repository: Repository, commit: str) -> Proposal:
    return Proposal(f"onelane/{repository.branch}-{short(commit)}", commit)


def latest(repository: Repository) -> Proposal | None:
    """The last proposal, if the folder's branch still holds it."""
    held = repository.refs(f"--merged=refs/heads/{repository.branch}", _REFS)
    return next((Proposal(ref.removeprefix(_REFS), commit) for ref, commit in held.items()), None)


def remember(repository: Repository, proposal: Proposal) -> None:
    """Record a proposal in place of any earlier one."""
    ref = _REFS + proposal.branch
    deletions = [f"delete {other}" for other in repository.refs(_REFS) if other != ref]
    repository.run("update-ref", "--stdin", stdin=one_per_line([f"update {ref} {proposal.commit}", *deletions]))


def is_merged(repository: Repository, proposal: Proposal, theirs: str) -> bool:
    """Whether the remote's branch has taken the work in, by a merge, a squash or a rebase."""
    if repository.is_ancestor(proposal.commit, theirs):
        return True
    # Later commits may have edited the same lines again, so look for any to which the work would add nothing.
    since = repository.output(
        "log", "--first-parent", "--reverse", "--format=%H %T", theirs, f"^{proposal.commit}", "--"
    )
    for commit, tree in map(str.split, since.splitlines()):
        if repository.output_or_none("merge-tree", "--write-tree", commit, proposal.commit) == tree:
            return True
    return False


def pull_request_url(address: str, base: str, branch: str, printed: str = "") -> str | None:
    """The page on a host of a known kind, else the one that the remote printed. It never holds credentials."""
    if web := web_address(address):
        host = web.site.partition("//")[2]
        for kind, page in _PAGES.items():
            if kind in host.split(".") and (kind != "bitbucket" or host == "bitbucket.org"):
                return f"{web.site}/{web.path}/{page.format(base=quote(base), branch=quote(branch))}"
    offered = _PRINTED.search(printed)
    return offered[1] + offered[2] if offered else None


def fetch_branch(repository: Repository, branch: str, ref: str) -> str:
    """Fetch a pull request's branch into a ref of onelane's own, and return its head."""
    remote = repository.remote or ""
    arguments = ("--progress", "--end-of-options", remote, f"+refs/heads/{branch}:{ref}")
    if (result := repository.try_remote(remote, *FETCH, *arguments)).code:
        raise Unreachable(f"{branch} could not be fetched from {remote}. {error_message(result)}")
    return repository.output("rev-parse", ref)


def merge_commit(repository: Repository, ours: str, theirs: str, message: bytes, resolved: str | None = None) -> str:
    """A merge of two commits, for which no file changes. If they conflict it has the tree `resolved`, else raises."""
    tree, conflicts = merged_tree(repository, ours, theirs)
    if conflicts and not resolved:
        raise conflict(repository, conflicts, ours, theirs)
    tree = resolved if conflicts and resolved else tree
    return repository.output("commit-tree", *repository.signing(), "-p", ours, "-p", theirs, tree, stdin=message)


def updates_since(repository: Repository, named: str, head: str, base: str) -> int | None:
    """How often the base has been merged into a pull request since its head was `named`. None if it has other news."""
    updates = 0
    while not head.startswith(named):
        if not repository.resolve(head):  # it was squashed, and its branch is gone
            return None
        tree, *parents = repository.output("log", "-1", "--format=%T %P", head, "--").split()
        if len(parents) != 2 or not repository.is_ancestor(parents[1], base):
            return None
        if merged_tree(repository, *parents) != (tree, []):
            return None
        head, updates = parents[0], updates + 1
    return updates
