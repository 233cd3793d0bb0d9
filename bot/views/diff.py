"""`diff`: uncommitted, unpushed, unpulled and undeployed work. It changes no file or branch, so it takes no lock."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from onelane.bot.reply import File, Footnote, Heading, Output, Part, Reply, Text, buttons
from onelane.bot.views.disks import reads_disk
from onelane.bot.views.format import iso
from onelane.bot.views.targets import catch_up, comparison, forge_address, open_reader, own_branch
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import EXPECTED
from onelane.jobs.git.command import Unreachable
from onelane.jobs.git.reader import Reader
from onelane.jobs.git.repository import folder_fault
from onelane.jobs.model import Deployment, Offer
from onelane.jobs.secrets.known import known_for
from onelane.jobs.secrets.mask import Masker
from onelane.jobs.store import Store
from onelane.jobs.text import and_more, counted, listed, short, shorten, span

_FITS_A_MESSAGE = 1500
_LISTED = 10


class _Deployed(NamedTuple):
    """What a target has, and the branch that it deploys from."""

    deploy: Deployment
    branch: str
    tip: str


class _Remote(NamedTuple):
    """Refs for what the remote has."""

    branch: str  # the project's
    tip: str
    targets: dict[str, _Deployed]  # those that onelane has deployed to
    as_of: float | None  # when the remote was last heard of, if it did not answer now

    def caveat(self, now: float) -> str:
        if self.as_of is None:
            return ""
        return f" The remote did not answer, so what was pushed in the last {span(now - self.as_of)} may be missing."


@reads_disk
def diff(config: Config, store: Store, name: str, target: str | None) -> Reply:
    """Show the project's work, and what its targets lack. With a target, show only what that one lacks."""
    masker, now = known_for(name, config).masker, time.time()
    try:
        if target:
            return _of_target(name, target, config, masker, store, now)
        return _of_project(name, config, masker, store, now)
    except EXPECTED as error:
        cause = folder_fault(config.projects[name].path) or masker.mask(str(error))
        return Reply(f"The folder of {name} cannot be read. {cause}", code=1)


def _of_project(name: str, config: Config, masker: Masker, store: Store, now: float) -> Reply:
    targets = config.projects[name].targets
    reader = open_reader(name, config)
    remote = _ask_remote(reader, targets, config, store)
    files = masker.mask(reader.status()).splitlines()
    text = masker.mask(reader.patch()) if files and reader.head() else ""
    unpushed = _masked(reader.commits("HEAD", "--not", "--remotes", remote.tip), masker) if reader.remote else []
    unpulled = _masked(reader.commits(remote.tip, "--not", f"refs/heads/{remote.branch}"), masker)
    undeployed = {
        target: _masked(reader.commits(tip, f"^{deploy.commit}", paths=targets[target].paths), masker)
        for target, (deploy, _, tip) in remote.targets.items()
    }

    lists = {counted(len(files), "uncommitted file"): files, counted(len(unpushed), "unpushed commit"): unpushed}
    lists[f"{counted(len(unpulled), 'commit')} to pull"] = unpulled
    parts, forge = _listed(lists), forge_address(name, config, store)
    for target, (deploy, branch, _) in remote.targets.items():
        if log := undeployed[target]:
            lists[heading := f"{counted(len(log), 'commit')} not deployed to {target}"] = log
            parts += [*_listed({heading: log}), *comparison(deploy, branch, forge)]
    parts += [Text(f"onelane has not deployed to {target} yet.") for target in targets if target not in undeployed]

    long = len(text) > _FITS_A_MESSAGE
    parts += [Output(text)] if text and not long else []
    if any(file.startswith("??") for file in files):  # nobody has chosen to share them yet
        parts.append(Footnote("Files marked ?? are new, and their content is not shown."))
    if files or unpushed:
        parts += buttons(Offer.to("sync", name), *([Offer.to("ship", name)] if targets else []))
    elif any(undeployed.values()):
        behind = [catch_up(name, target, config, store) for target, log in undeployed.items() if log]
        parts += buttons(*behind if len(targets) > 1 else [Offer.to("deploy", name)])
    elif unpulled:
        parts += buttons(Offer.to("pull", name))
    summary = ", ".join(heading for heading, items in lists.items() if items) or "nothing uncommitted or unpushed"
    data: dict[str, object] = {"project": name, "uncommitted": files, "unpushed": unpushed, "undeployed": undeployed}
    data |= {"unpulled": unpulled, "as_of": iso(remote.as_of or now)}
    file = File(f"{name}.diff", text) if long else None
    return Reply(f"{name} has {summary}.{remote.caveat(now)}", tuple(parts), file=file, data=data)


def _of_target(name: str, target: str, config: Config, masker: Masker, store: Store, now: float) -> Reply:
    reader, patterns = open_reader(name, config), config.projects[name].targets[target].paths
    remote = _ask_remote(reader, [target], config, store)
    data: dict[str, object] = {"project": name, "target": target, "as_of": iso(remote.as_of or now)}
    if target not in remote.targets:
        data |= {"undeployed": {}, "unmerged": []}
        return Reply(
            f"onelane has not deployed to {name} {target} yet.",
            buttons(catch_up(name, target, config, store)),
            data=data,
        )
    deploy, branch, tip = remote.targets[target]
    deployed = deploy.commit
    for revision, shown in ((deployed, short(deployed)), (tip, branch)):
        if not reader.with_mirror.resolve(revision):
            return Reply(f"{name} {target} cannot be compared, because {shown} is no longer there.", code=1)
    missing = _masked(reader.commits(tip, "--not", deployed, paths=patterns), masker)
    extra = _masked(reader.commits(deployed, "--not", tip, paths=patterns), masker)
    parts = _listed({"It lacks": missing})
    parts += comparison(deploy, branch, forge_address(name, config, store)) if missing else []
    parts += _listed({f"It has, and {branch} has not": extra})
    parts += [Footnote(f"Only commits that change {listed(patterns)} count.")] if patterns else []
    parts += buttons(catch_up(name, target, config, store)) if missing else ()
    lag = f"is {counted(len(missing), 'commit')} behind {branch}" if missing else f"has all of {branch}"
    data |= {"undeployed": {target: missing}, "unmerged": extra}
    return Reply(f"{name} {target} {lag}.{remote.caveat(now)}", tuple(parts), data=data)


def _ask_remote(reader: Reader, targets: Iterable[str], config: Config, store: Store) -> _Remote:
    name = reader.clone.project
    deploys = {target: last for target in targets if (last := store.deploys.current(name, target))}
    own = {target: own_branch(name, target, config) for target in deploys}
    main = next((last.branch for target, last in deploys.items() if not own[target]), reader.current_branch()) or "main"
    with suppress(Unreachable, TimeoutError):
        main = reader.named_branch() or main
    refs, as_of = reader.tips({main, *filter(None, own.values())})
    found = {it: _Deployed(last, own[it] or main, refs[own[it] or main]) for it, last in deploys.items()}
    return _Remote(main, refs[main], found, as_of)


def _masked(lines: list[str], masker: Masker) -> list[str]:
    return masker.mask("\n".join(lines)).splitlines()


def _listed(lists: dict[str, list[str]]) -> list[Part]:
    """The start of each list that is not empty, under its heading."""
    parts: list[Part] = []
    for heading, items in lists.items():
        if items:
            more = and_more(len(items), _LISTED)
            parts += [Heading(heading), Output("\n".join([*(shorten(item, 120) for item in items[:_LISTED]), *more]))]
    return parts
