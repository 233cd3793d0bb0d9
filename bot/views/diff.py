"""`diff`: uncommitted, unpushed and undeployed work. It only reads, so it takes no lock."""

from pathlib import Path
from typing import NamedTuple

from onelane.bot.reply import Aside, File, Heading, Output, Part, Reply, Text, buttons
from onelane.bot.views.words import count, shorten
from onelane.jobs import repo
from onelane.jobs.config.settings import Config, Project
from onelane.jobs.masking import Masker
from onelane.jobs.model.command import Offer
from onelane.jobs.secrets import keeps_secrets, masker_for
from onelane.jobs.store import Store

LARGEST_PATCH = 2_000_000
_FITS_A_MESSAGE = 1500
_LISTED = 10


class _Work(NamedTuple):
    """Lines as git prints them, masked."""

    uncommitted: list[str]
    unpushed: list[str]
    undeployed: dict[str, list[str]]  # for each target that onelane has deployed to
    patch: str


def diff(name: str, config: Config, store: Store) -> Reply:
    targets = config.projects[name].targets
    masker = masker_for(name, config, store)
    try:
        files, unpushed, undeployed, text = _read(name, config.projects[name], masker, store)
    except repo.RepoError as error:
        return Reply(f"The folder of {name} cannot be read: {masker.mask(str(error))}", code=1)

    lists = {count(len(files), "uncommitted file"): files, count(len(unpushed), "unpushed commit"): unpushed}
    lists |= {f"{count(len(log), 'commit')} not deployed to {target}": log for target, log in undeployed.items()}
    parts: list[Part] = []
    for heading, items in lists.items():
        if items:
            more = [f"… and {len(items) - _LISTED:,} more"] if items[_LISTED:] else []
            parts += [Heading(heading), Output("\n".join([*(shorten(item, 120) for item in items[:_LISTED]), *more]))]
    parts += [Text(f"onelane has not deployed to {target} yet.") for target in targets if target not in undeployed]

    long = len(text) > _FITS_A_MESSAGE
    parts += [Output(text)] if text and not long else []
    if any(file.startswith("??") for file in files):  # nobody has chosen to share them yet
        parts.append(Aside("Files marked ?? are new, and their content is not shown."))
    if files or unpushed:
        parts += buttons(Offer("Sync", f"sync {name}"), *([Offer("Ship", f"ship {name}")] if targets else []))
    elif any(undeployed.values()):
        parts += buttons(Offer("Deploy", f"deploy {name}"))
    summary = ", ".join(heading for heading, items in lists.items() if items) or "nothing uncommitted or unpushed"
    data = {"project": name, "uncommitted": files, "unpushed": unpushed, "undeployed": undeployed}
    return Reply(f"{name} has {summary}.", tuple(parts), file=File(f"{name}.diff", text) if long else None, data=data)


def _read(name: str, project: Project, masker: Masker, store: Store) -> _Work:
    def lines(*arguments: str) -> list[str]:
        return masker.mask(repo.read(project.path, *arguments, limit=LARGEST_PATCH)).splitlines()

    def commits(*revisions: str) -> list[str]:
        try:
            return lines("log", "--format=%h %s", "--no-show-signature", *revisions, "--")
        except repo.RepoError:  # there is no commit yet, or the deployed one is gone
            return []

    files = lines("status", "--porcelain", "--untracked-files=all")
    unpushed = commits("HEAD", "--not", "--remotes") if lines("remote") else []
    undeployed = {}
    for target, settings in project.targets.items():
        if last := store.deploys.current(name, target):
            # After a rollback HEAD is the deployed commit, and the next deploy would take the branch.
            tip = last.branch if last.branch and not settings.path else "HEAD"
            undeployed[target] = commits(f"{last.commit}..{tip}")
    return _Work(files, unpushed, undeployed, patch(project.path, masker, "HEAD") if files and commits("-1") else "")


def patch(folder: Path, masker: Masker, *commits: str) -> str:
    """A masked patch. Files that keep secrets are left out, since nothing knows their old values any more."""
    tracked = repo.read(folder, "ls-files", "--full-name", "--with-tree=HEAD", "-z").split("\0")
    paths = (".", *(f":(top,exclude,literal){path}" for path in tracked if keeps_secrets(path)))
    text = repo.read(folder, "diff", "--no-ext-diff", "--no-textconv", *commits, "--", *paths, limit=LARGEST_PATCH)
    if len(text.encode()) >= LARGEST_PATCH:  # at a line's end, since half a secret would not be masked
        text = text.rpartition("\n")[0] + f"\n[cut at {LARGEST_PATCH // 1_000_000} MB]"
    return masker.mask(text)
