"""A protected project's work, on its way through a pull request: which branch has it, and whether it is in yet."""

import re
from typing import NamedTuple
from urllib.parse import quote

from onelane.jobs.git.command import one_per_line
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
