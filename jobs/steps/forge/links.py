"""Link a card to the forge's pages, and list in a question the pull requests that it is about.

These only inform, so nothing here fails a job.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from onelane.jobs import forges
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.errors import ConfigError
from onelane.jobs.forges import verdict
from onelane.jobs.git.pull_request import pull_request_url
from onelane.jobs.git.repository import Repository, write_whole
from onelane.jobs.model import CiRule, Deploy, ForgeAddress, Link, PullRequest, Release, VerdictKind
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.stopping import NeedsAnswer
from onelane.jobs.text import excerpt, short

_LISTED = 8
_SEARCHED = 200
_ASKING_LIMIT = 10  # seconds, all of them under the project's lock
_CACHED = 500
_CI: dict[VerdictKind, str] = {
    "green": "CI green",
    "failed": "CI red",
    "pending": "CI pending",
    "blocked": "CI blocked",
    "skipped": "CI skipped",
    "missing": "no CI",
}
# What GitHub, Gitea and GitLab write in a merge commit, and what the first two write in a squash.
_MESSAGES = (
    r"Merge pull request #(?P<number>\d{1,9}) from \S+\n+(?P<title>.*)",
    r"Merge pull request '(?P<title>.*)' \(#(?P<number>\d{1,9})\) from ",
    r"Merge branch .*\n+(?P<title>.*)(?s:.*)\nSee merge request \S*!(?P<number>\d{1,9})$",
    r"(?P<title>.*) \(#(?P<number>\d{1,9})\)$",
)


class _Entry(Struct, frozen=True):
    """A pull request in a question's list."""

    number: int
    title: str
    author: str
    ci: VerdictKind = "unknown"


def link_commit(
    repository: Repository, commit: str, context: Context, replaced: str | None = None, called: str = "Commit"
) -> None:
    """Link the card to a commit that the remote has, and to how it differs from the one that it replaces."""
    _add(context, *_commit_links(repository, commit, replaced, called))


def link_pull_request(pull: PullRequest, context: Context) -> None:
    _add(context, Link(_label(_Entry(pull.number, pull.title, pull.author), context), pull.url))


def link_opening_page(repository: Repository, branch: str, printed: str, context: Context) -> None:
    """Offer the page on which to ask for `branch` to be merged into the project's. `printed` is from `push_commit`."""
    address = repository.output_or_none("config", f"remote.{repository.remote}.url") or ""
    if url := pull_request_url(address, repository.branch, branch, printed):
        context.progress.links.append(Link("Open a pull request", url))


@contextmanager
def in_question(
    step: Release, mirror: Mirror, commit: str, context: Context, pull: PullRequest | None = None
) -> Iterator[None]:
    """Give its links to a question that this block asks about a commit, which may be the head of a pull request."""
    try:
        yield
    except NeedsAnswer as asking:
        if not (isinstance(step, Deploy) and step.preview) and (address := _address(mirror)):
            current = context.store.deploys.current(step.clone.project, step.target)
            replaced = current.commit if current and not current.preview_of and mirror.resolve(current.commit) else None
            rule = (step.ci if isinstance(step, Deploy) else None) or CiRule()
            lookup = _Lookup(mirror, address, CiRule(ignore=rule.ignore), context)  # a push may run other checks
            entries = [lookup.entry(pull, since=time.time())] if pull else []
            if replaced and isinstance(step, Deploy):  # a rollback must not wait for a forge
                entries += _merged(mirror, commit, replaced, lookup)
            lookup.save()
            links = [_listed(entry, address, context) for entry in entries]
            links += _commit_links(mirror, commit, replaced)
            asking.question = replace(asking.question, links=(*links, *asking.question.links))
        raise


def _add(context: Context, *links: Link) -> None:
    known = {link.url for link in context.progress.links}
    context.progress.links += [link for link in links if link.url not in known]


def _address(repository: Repository) -> ForgeAddress | None:
    project = repository.project if isinstance(repository, Mirror) else repository
    with suppress(ConfigError):
        return forges.locate(project) if project.clone.forge else None
    return None


def _commit_links(repository: Repository, commit: str, replaced: str | None, called: str = "Commit") -> Iterator[Link]:
    if not (address := _address(repository)):
        return
    yield Link(f"{called} {short(commit)}", address.commit_url(commit))
    if replaced and replaced != commit and repository.resolve(replaced):
        # A comparison shows only what its second commit adds, which is nothing on the way back.
        old, new = (commit, replaced) if repository.is_ancestor(commit, replaced) else (replaced, commit)
        yield Link(f"Compare {short(old)}…{short(new)}", address.compare_url(old, new))


def _label(entry: _Entry, context: Context) -> str:
    title, author = excerpt(context.mask(entry.title), 72), excerpt(context.mask(entry.author))
    return f'PR {entry.number} "{title}" by {author}'


def _listed(entry: _Entry, address: ForgeAddress, context: Context) -> Link:
    return Link(f"{_label(entry, context)} · {_CI.get(entry.ci, 'CI unknown')}", address.pull_request_url(entry.number))


def _merged(mirror: Mirror, commit: str, replaced: str, lookup: "_Lookup") -> list[_Entry]:
    """The latest pull requests that a commit has and another lacks.

    Commits' messages name most of them, and are all there is to go by while the forge is away. Few of the other commits
    are looked up, since most were pushed directly.
    """
    tip = mirror.tip and mirror.output_or_none("merge-base", commit, mirror.tip)  # a branch has merged them into itself
    options = ("--first-parent", f"--max-count={_SEARCHED}", "-z", "--format=%H %B")
    entries: dict[int, _Entry] = {}
    unnamed = 0
    for row in mirror.output_list("log", *options, tip or commit, f"^{replaced}", "--"):
        merged, _, message = row.partition(" ")
        unnamed += not (named := _from_message(mirror, merged, message[:2000]))
        if (named or unnamed <= _LISTED) and (entry := lookup.of(merged, named)):
            entries.setdefault(entry.number, entry)
        if len(entries) == _LISTED:
            break
    return list(entries.values())


def _from_message(mirror: Mirror, commit: str, message: str) -> _Entry | None:
    if not (found := next(filter(None, (re.match(each, message, re.MULTILINE) for each in _MESSAGES)), None)):
        return None
    author = mirror.output("log", "-1", "--format=%an", mirror.resolve(f"{commit}^2") or commit, "--")
    return _Entry(int(found["number"]), found["title"], author)


class _Lookup:
    """Asks the forge about merged commits, until that fails or takes long. What can no longer change is kept."""

    def __init__(self, mirror: Mirror, address: ForgeAddress, rule: CiRule, context: Context) -> None:
        self._mirror, self._address, self._rule, self._context = mirror, address, rule, context
        self._deadline = time.monotonic() + _ASKING_LIMIT
        self._file = mirror.directory / "pull-requests.json"
        self._key = f" {rule.ignore}"  # another rule may come to another verdict
        self._cache: dict[str, _Entry | None] = {}
        with suppress(OSError, msgspec.DecodeError):
            self._cache = msgspec.json.decode(self._file.read_bytes(), type=dict[str, _Entry | None])

    def of(self, commit: str, named: _Entry | None) -> _Entry | None:
        """The pull request that brought a commit in, given what its message says of that."""
        if (key := commit + self._key) in self._cache:
            return self._cache[key]
        self._context.turn.raise_if_stopped()
        if time.monotonic() > self._deadline:
            return named
        try:
            pull = forges.connect(self._mirror.project, self._context.home).pull_request_of(commit)
        except forges.ForgeError as error:
            self._context.log(f"The pull requests could not be read. {error}")
            self._deadline = 0
            return named
        entry = self.entry(pull) if pull else None
        if (not entry and not named) or (entry and entry.ci == "green"):
            self._cache[key] = entry
        return entry

    def entry(self, pull: PullRequest, since: float = 0) -> _Entry:
        clone, home = self._mirror.clone, self._context.home
        ci = verdict.of_pull_request(pull, self._rule, clone, self._address, home, since).kind
        if ci == "unreachable":
            self._deadline = 0
        return _Entry(pull.number, self._context.mask(pull.title), pull.author, ci)

    def save(self) -> None:
        with suppress(OSError):
            write_whole(self._file, msgspec.json.encode(dict(list(self._cache.items())[-_CACHED:])))
