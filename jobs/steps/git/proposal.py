"""A protected project's work, on its way through a pull request: which branch has it, and whether it is in yet."""

from typing import NamedTuple

from onelane.jobs.steps.git.repository import Repository, short

# Not the remote-tracking branches, which are pruned just when they are needed: after the merge.
_REFS = "refs/onelane/proposed/"


class Proposal(NamedTuple):
    branch: str
    commit: str


def new(repository: Repository, commit: str) -> Proposal:
    return Proposal(f"onelane/{repository.branch}-{short(commit)}", commit)


def latest(repository: Repository) -> Proposal | None:
    """The last proposal, if the folder's branch still holds it."""
    found = repository.read(
        "for-each-ref", f"--merged=refs/heads/{repository.branch}", "--format=%(refname) %(objectname)", _REFS
    ).split()
    return Proposal(found[0].removeprefix(_REFS), found[1]) if found else None


def remember(repository: Repository, proposal: Proposal) -> None:
    """Record it in place of any earlier one."""
    ref = _REFS + proposal.branch
    others = [other for other in repository.read("for-each-ref", "--format=%(refname)", _REFS).split() if other != ref]
    lines = [f"update {ref} {proposal.commit}\n", *(f"delete {other}\n" for other in others)]
    repository.run("update-ref", "--stdin", stdin="".join(lines).encode())


def is_merged(repository: Repository, proposal: Proposal, theirs: str) -> bool:
    """Whether the remote's branch has taken the work in, by a merge, a squash or a rebase."""
    if repository.is_ancestor(proposal.commit, theirs):
        return True
    # Later commits may have edited the same lines again, so look for any to which the work would add nothing.
    since = repository.read("log", "--first-parent", "--reverse", "--format=%H %T", theirs, f"^{proposal.commit}", "--")
    for commit, tree in map(str.split, since.splitlines()):
        if repository.find("merge-tree", "--write-tree", commit, proposal.commit) == tree:
            return True
    return False
