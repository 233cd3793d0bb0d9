"""`diff`: uncommitted, unpushed, unpulled and undeployed work. It changes no file or branch, so it takes no lock."""

from contextlib import suppress
from typing import NamedTuple

from onelane.bot.reply import File, Footnote, Heading, Output, Part, Reply, Text, buttons
from onelane.bot.views.format import iso
from onelane.jobs import paths
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import EXPECTED
from onelane.jobs.git.command import Unreachable
from onelane.jobs.git.reader import Reader
from onelane.jobs.git.repository import folder_fault
from onelane.jobs.model import Clone, Offer
from onelane.jobs.secrets.known import known_for
from onelane.jobs.secrets.mask import Masker
from onelane.jobs.store import Store
from onelane.jobs.text import and_more, counted, shorten, span

_FITS_A_MESSAGE = 1500
_LISTED = 10


class _PendingWork(NamedTuple):
    """Lines as git prints them, masked."""

    uncommitted: list[str]
    unpushed: list[str]
    unpulled: list[str]
    undeployed: dict[str, list[str]]  # for each target that onelane has deployed to
    patch: str
    as_of: float | None  # when the remote was last heard of, if it did not answer now


def diff(name: str, config: Config, store: Store, now: float) -> Reply:
    targets = config.projects[name].targets
    masker = known_for(name, config).masker
    try:
        files, unpushed, unpulled, undeployed, text, as_of = _read(name, config, masker, store)
    except EXPECTED as error:
        cause = folder_fault(config.projects[name].path) or masker.mask(str(error))
        return Reply(f"The folder of {name} cannot be read. {cause}", code=1)

    lists = {counted(len(files), "uncommitted file"): files, counted(len(unpushed), "unpushed commit"): unpushed}
    lists[f"{counted(len(unpulled), 'commit')} to pull"] = unpulled
    lists |= {f"{counted(len(log), 'commit')} not deployed to {target}": log for target, log in undeployed.items()}
    parts: list[Part] = []
    for heading, items in lists.items():
        if items:
            more = and_more(len(items), _LISTED)
            parts += [Heading(heading), Output("\n".join([*(shorten(item, 120) for item in items[:_LISTED]), *more]))]
    parts += [Text(f"onelane has not deployed to {target} yet.") for target in targets if target not in undeployed]

    long = len(text) > _FITS_A_MESSAGE
    parts += [Output(text)] if text and not long else []
    if any(file.startswith("??") for file in files):  # nobody has chosen to share them yet
        parts.append(Footnote("Files marked ?? are new, and their content is not shown."))
    if files or unpushed:
        parts += buttons(Offer.to("sync", name), *([Offer.to("ship", name)] if targets else []))
    elif any(undeployed.values()):
        parts += buttons(Offer.to("deploy", name))
    elif unpulled:
        parts += buttons(Offer.to("pull", name))
    summary = ", ".join(heading for heading, items in lists.items() if items) or "nothing uncommitted or unpushed"
    data: dict[str, object] = {"project": name, "uncommitted": files, "unpushed": unpushed, "undeployed": undeployed}
    data |= {"unpulled": unpulled, "as_of": iso(as_of or now)}
    old = as_of and f" The remote did not answer, so what was pushed in the last {span(now - as_of)} may be missing."
    return Reply(
        f"{name} has {summary}.{old or ''}", tuple(parts), file=File(f"{name}.diff", text) if long else None, data=data
    )


def _read(name: str, config: Config, masker: Masker, store: Store) -> _PendingWork:
    project = config.projects[name]
    reader = Reader(Clone(name, str(project.path), project.branch), paths.mirror(config.home, name))

    def commits(*revisions: str) -> list[str]:
        return masker.mask("\n".join(reader.commits(*revisions))).splitlines()

    deploys = {target: last for target in project.targets if (last := store.deploys.current(name, target))}
    main = next((last.branch for last in deploys.values()), reader.current_branch()) or "main"
    with suppress(Unreachable, TimeoutError):
        main = reader.named_branch() or main
    branches = {target: (project.targets[target].path and project.targets[target].branch) or main for target in deploys}
    refs, as_of = reader.tips({main, *branches.values()})
    files = masker.mask(reader.status()).splitlines()
    return _PendingWork(
        uncommitted=files,
        unpushed=commits("HEAD", "--not", "--remotes", refs[main]) if reader.remote else [],
        unpulled=commits(refs[main], "--not", f"refs/heads/{main}"),
        undeployed={target: commits(refs[branches[target]], "--not", last.commit) for target, last in deploys.items()},
        patch=masker.mask(reader.patch()) if files and reader.head() else "",
        as_of=as_of,
    )
