"""`diff`: uncommitted, unpushed, unpulled and undeployed work. It changes no file or branch, so it takes no lock."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from onelane.bot.reply import File, Footnote, Heading, Output, Part, Reply, Text, buttons
from onelane.bot.views.format import iso
from onelane.jobs import paths
from onelane.jobs.config.schema import Config, Project
from onelane.jobs.git import reader
from onelane.jobs.git.reader import Remote, Tips
from onelane.jobs.git.repository import choose_remote
from onelane.jobs.model.command import Command, Offer
from onelane.jobs.secrets.known import keeps_secrets, masker_for
from onelane.jobs.secrets.mask import Masker
from onelane.jobs.store import Store
from onelane.jobs.text import counted, shorten, span

LARGEST_PATCH = 2_000_000
_FITS_A_MESSAGE = 1500
_LISTED = 10


class _Work(NamedTuple):
    """Lines as git prints them, masked."""

    uncommitted: list[str]
    unpushed: list[str]
    unpulled: list[str]
    undeployed: dict[str, list[str]]  # for each target that onelane has deployed to
    patch: str
    as_of: float | None  # when the remote was last heard of, if it did not answer now


def diff(name: str, config: Config, store: Store, now: float) -> Reply:
    targets = config.projects[name].targets
    masker = masker_for(name, config, store.home)
    try:
        files, unpushed, unpulled, undeployed, text, as_of = _read(name, config.projects[name], masker, store)
    except reader.RepoError as error:
        return Reply(f"The folder of {name} cannot be read: {masker.mask(str(error))}", code=1)

    lists = {counted(len(files), "uncommitted file"): files, counted(len(unpushed), "unpushed commit"): unpushed}
    lists[f"{counted(len(unpulled), 'commit')} to pull"] = unpulled
    lists |= {f"{counted(len(log), 'commit')} not deployed to {target}": log for target, log in undeployed.items()}
    parts: list[Part] = []
    for heading, items in lists.items():
        if items:
            more = [f"… and {len(items) - _LISTED:,} more"] if items[_LISTED:] else []
            parts += [Heading(heading), Output("\n".join([*(shorten(item, 120) for item in items[:_LISTED]), *more]))]
    parts += [Text(f"onelane has not deployed to {target} yet.") for target in targets if target not in undeployed]

    long = len(text) > _FITS_A_MESSAGE
    parts += [Output(text)] if text and not long else []
    if any(file.startswith("??") for file in files):  # nobody has chosen to share them yet
        parts.append(Footnote("Files marked ?? are new, and their content is not shown."))
    if files or unpushed:
        parts += buttons(
            Offer("Sync", Command("sync", name)), *([Offer("Ship", Command("ship", name))] if targets else [])
        )
    elif any(undeployed.values()):
        parts += buttons(Offer("Deploy", Command("deploy", name)))
    elif unpulled:
        parts += buttons(Offer("Pull", Command("pull", name)))
    summary = ", ".join(heading for heading, items in lists.items() if items) or "nothing uncommitted or unpushed"
    data: dict[str, object] = {"project": name, "uncommitted": files, "unpushed": unpushed, "undeployed": undeployed}
    data |= {"unpulled": unpulled, "as_of": iso(as_of or now)}
    old = as_of and f" The remote did not answer, so what was pushed in the last {span(now - as_of)} may be missing."
    return Reply(
        f"{name} has {summary}.{old or ''}", tuple(parts), file=File(f"{name}.diff", text) if long else None, data=data
    )


def _read(name: str, project: Project, masker: Masker, store: Store) -> _Work:
    def lines(*arguments: str) -> list[str]:
        text = reader.read(project.path, *arguments, limit=LARGEST_PATCH, also=paths.mirror(store.home, name))
        return masker.mask(text).splitlines()

    def commits(*revisions: str) -> list[str]:
        return lines("log", "--format=%h %s", "--no-show-signature", "--ignore-missing", *revisions, "--")

    def ask(*arguments: str) -> str:
        with suppress(reader.RepoError):
            return reader.read(project.path, *arguments)
        return ""

    current = ask("branch", "--show-current")
    chosen = choose_remote(ask("remote").split(), ask("config", f"branch.{project.branch or current}.remote"))
    remote = Remote(project.path, chosen) if chosen else None
    deploys = {target: last for target in project.targets if (last := store.deploys.current(name, target))}
    known = project.branch or (remote.default_branch() if remote else None)
    main = known or next((last.branch for last in deploys.values()), current) or "main"
    branches = {target: (project.targets[target].path and project.targets[target].branch) or main for target in deploys}
    wanted = {main, *branches.values()}
    local = Tips({branch: f"refs/heads/{branch}" for branch in wanted}, None)
    refs, as_of = remote.tips(wanted) if remote else local

    files = lines("status", "--porcelain", "--untracked-files=all")
    return _Work(
        uncommitted=files,
        unpushed=commits("HEAD", "--not", "--remotes", refs[main]) if remote else [],
        unpulled=commits(refs[main], "--not", f"refs/heads/{main}"),
        undeployed={target: commits(refs[branches[target]], "--not", last.commit) for target, last in deploys.items()},
        patch=patch(project.path, masker, "HEAD") if files and commits("-1", "HEAD") else "",
        as_of=as_of,
    )


def patch(folder: Path, masker: Masker, *commits: str) -> str:
    """A masked patch. Files that keep secrets are left out, since nothing knows their old values any more."""
    tracked = reader.read(folder, "ls-files", "--full-name", "--with-tree=HEAD", "-z").split("\0")
    paths = (".", *(f":(top,exclude,literal){path}" for path in tracked if keeps_secrets(path)))
    text = reader.read(folder, "diff", "--no-ext-diff", "--no-textconv", *commits, "--", *paths, limit=LARGEST_PATCH)
    if len(text.encode()) >= LARGEST_PATCH:  # at a line's end, since half a secret would not be masked
        text = text.rpartition("\n")[0] + f"\n[cut at {LARGEST_PATCH // 1_000_000} MB]"
    return masker.mask(text)
