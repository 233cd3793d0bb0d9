"""What is on a project's targets: each one's commit, who put it there, and how far its branch has moved on."""

from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from onelane.bot.reply import Hyperlink, Part, Text
from onelane.bot.views.disks import reads_disk
from onelane.bot.views.format import iso
from onelane.jobs import forges, paths
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import EXPECTED, ReadFailed
from onelane.jobs.git.command import GitError
from onelane.jobs.git.reader import Reader
from onelane.jobs.model import Command, Deploy, Deployment, ForgeAddress, Job, Offer, Person, Rollback
from onelane.jobs.secrets.known import known_for
from onelane.jobs.store import Store
from onelane.jobs.text import counted, short, span

HEALTH = {"unhealthy": "unhealthy", "unchecked": "health not known"}
_REMOTES_AT_ONCE = 16


class Lag(NamedTuple):
    """How many commits a target is behind the branch that it deploys from."""

    commits: int | None  # None if the remote did not answer. What the folder last heard could call it up to date.
    branch: str


Deployed = tuple[str, tuple[Deployment, ...]]  # a project's name, and its targets' current deploys
Lags = dict[Deployed, dict[str, Lag]]


class Live(NamedTuple):
    """What a target has."""

    deploy: Deployment
    subject: str | None
    branch: str | None  # or the tag that it came from
    job: Job
    lag: Lag | None  # None if git cannot tell
    broken_off: Deployment | None  # a later attempt whose steps stopped, and may have left some of its commit
    forge: ForgeAddress | None


def survey(
    wanted: Mapping[str, Collection[str]], person: Person, config: Config, store: Store, lags: Lags
) -> dict[str, dict[str, Live]]:
    """By project, what those of its wanted targets have that onelane has deployed to.

    It asks the remotes for what `lags` lacks, and adds that to it. So call it outside a transaction.
    """
    projects = [
        (name, tuple(last for target in targets if (last := store.deploys.current(name, target))))
        for name, targets in wanted.items()
    ]
    unknown = [project for project in projects if project[1] and project not in lags]
    with ThreadPoolExecutor(_REMOTES_AT_ONCE) as threads:
        asked: dict[Deployed, Callable[[], dict[str, Lag]]] = {}
        for name, deploys in unknown:
            host = config.owner("projects", name)
            read = _lags.start(host, config, store, name, deploys)
            asked[name, deploys] = read if host in config.other_hosts else threads.submit(read).result
    for project, result in asked.items():
        with suppress(ReadFailed):
            lags[project] = result()
    return {
        name: _live(name, deploys, lags.get((name, deploys), {}), person, config, store) for name, deploys in projects
    }


def _live(
    name: str, deploys: Collection[Deployment], lags: Mapping[str, Lag], person: Person, config: Config, store: Store
) -> dict[str, Live]:
    said, found = subjects(name, deploys, person, config, store), {}
    forge = forge_address(name, config, store) if deploys else None
    for deploy in deploys:
        target = deploy.target
        job, latest = store.jobs[deploy.job], store.deploys.latest(name, target)
        broken_off = latest if latest and latest.state == "unfinished" and store.jobs[latest.job].finished else None
        subject, lag = said.get(deploy.commit), lags.get(target)
        found[target] = Live(deploy, subject, origin(deploy, job), job, lag, broken_off, forge)
    return found


def origin(deploy: Deployment, job: Job) -> str | None:
    """The branch or tag that a deploy came from. 0.1.0 stored none, but without `at` it took the project's branch."""
    steps = [step for step in job.plan.steps if isinstance(step, Deploy) and step.target == deploy.target]
    plain = steps and not deploy.rolled_back_from and not any(step.ref or step.preview for step in steps)
    return deploy.ref or (deploy.branch if plain else None)


def is_automatic(deploy: Deployment, job: Job) -> bool:
    """Whether it is a rollback that nobody asked for, which followed an unhealthy deploy."""
    asked = any(isinstance(step, Rollback) and step.target == deploy.target for step in job.plan.steps)
    return bool(deploy.rolled_back_from) and not asked


def subjects(
    name: str, deploys: Collection[Deployment], person: Person, config: Config, store: Store
) -> dict[str, str]:
    """By commit, the subjects of deploys, for those who may read the project's work. 0.1.0 stored none."""
    if (users := config.projects[name].users) is not None and not person.is_on(users):
        return {}
    known = {deploy.commit: deploy.subject for deploy in deploys if deploy.subject is not None}
    if unknown := {deploy.commit for deploy in deploys} - known.keys():
        with suppress(*EXPECTED):
            known |= _subjects(config.owner("projects", name), config, store, name, unknown)
    return known


@reads_disk
def _subjects(config: Config, store: Store, name: str, commits: set[str]) -> dict[str, str]:
    found = open_reader(name, config, masked=True).with_mirror.summaries(commits)
    return {commit: summary.subject for commit, summary in found.items()}


def open_reader(name: str, config: Config, *, masked: bool = False) -> Reader:
    """A project's folder. To mask what it shows takes a search of the folder for secrets."""
    mask = known_for(name, config).masker.mask if masked else str
    return Reader(config.clone(name), paths.mirror(config.home, name), mask)


def forge_address(name: str, config: Config, store: Store) -> ForgeAddress | None:
    """Where a project's links lead. A view does without them if its remote does not tell."""
    with suppress(*EXPECTED):
        return _locate(config.owner("projects", name), config, store, name) if config.projects[name].forge else None
    return None


@reads_disk
def _locate(config: Config, store: Store, name: str) -> ForgeAddress | None:
    return forges.locate(open_reader(name, config))


def linked(text: str, deploy: Deployment, forge: ForgeAddress | None) -> Part:
    """A line about a deploy, as a link to its commit. The forge does not have a preview's."""
    return Hyperlink(text, forge.commit_url(deploy.commit)) if forge and not deploy.preview_of else Text(text)


def comparison(deploy: Deployment, branch: str, forge: ForgeAddress | None) -> list[Part]:
    """A link to what a branch has gained since a deploy."""
    if not forge or deploy.preview_of:
        return []
    return [Hyperlink(f"Compare {short(deploy.commit)}…{branch}", forge.compare_url(deploy.commit, branch))]


def own_branch(name: str, target: str, config: Config) -> str | None:
    """The branch that a target deploys from, unless that is the project's."""
    settings = config.projects[name].targets[target]
    return settings.branch if settings.path else None


@reads_disk
def _lags(config: Config, store: Store, name: str, deploys: tuple[Deployment, ...]) -> dict[str, Lag]:
    """How far behind each target is. A missing folder or commit only leaves that out, since `status` must answer."""
    lags: dict[str, Lag] = {}
    with suppress(*EXPECTED):
        reader, settings = open_reader(name, config), config.projects[name].targets
        recorded = reader.recorded_branch()
        branches = [own_branch(name, deploy.target, config) or recorded or deploy.branch for deploy in deploys]
        tips, as_of = reader.tips(set(branches))
        for deploy, branch in zip(deploys, branches, strict=True):
            with suppress(GitError):
                behind = None if as_of else reader.behind(deploy.commit, tips[branch], settings[deploy.target].paths)
                lags[deploy.target] = Lag(behind, branch)
    return lags


def describe(deploy: Deployment, subject: str | None) -> str:
    return f'{short(deploy.commit)} "{subject}"' if subject else short(deploy.commit)


def parts(target: str, live: Live | None, now: float) -> Iterator[Part]:
    """A target in `status`, as a paragraph whose lines each fit a phone."""
    if not live:
        yield Text(f"\n🚀 {target}: not deployed by onelane yet")
        return
    deploy, job, lag = live.deploy, live.job, live.lag
    state = [HEALTH[deploy.state]] if deploy.state in HEALTH else []
    if deploy.preview_of:
        state.append(f"a preview of change #{deploy.preview_of}")
    elif lag and lag.commits is not None:
        state.append(f"{counted(lag.commits, 'commit')} behind {lag.branch}" if lag.commits else "up to date")
    yield Text(f"\n{'⚠️' if deploy.state in HEALTH else '🚀'} {target}: {', '.join(state)}".rstrip())
    yield linked(describe(deploy, live.subject), deploy, live.forge)
    who = f"{'rolled back by ' if deploy.rolled_back_from else ''}{job.requester.name}"
    how = f"{'rolled back automatically' if is_automatic(deploy, job) else who}, {span(now - deploy.at)} ago"
    yield Text(" · ".join(filter(None, (live.branch, how))))
    if lag and lag.commits:
        yield from comparison(deploy, lag.branch, live.forge)
    if deploy.url:
        yield Hyperlink(deploy.url, deploy.url)
    if broken := live.broken_off:
        yield Text(f"⚠️ Since then, #{broken.job} did not finish deploying {short(broken.commit)}.")


def data(target: str, live: Live | None) -> dict[str, Any]:
    deploy = live and live.deploy
    return {
        "name": target,
        "commit": deploy and deploy.commit,
        "subject": live and live.subject,
        "branch": live and live.branch,
        "preview_of": deploy and deploy.preview_of,
        "deployed_by": live and live.job.requester.id,
        "deployed_at": deploy and iso(deploy.at),
        "url": deploy and deploy.url,
        "result": deploy and deploy.state,
        "behind": live and live.lag and live.lag.commits,
    }


def catch_up(name: str, target: str, config: Config, store: Store) -> Offer:
    """The next step for a target that is behind. If it comes after one that has nothing new, that goes first."""
    if source := config.projects[name].targets[target].after:
        return promotion(name, target, config, store) or catch_up(name, source, config, store)
    return Offer(f"Deploy to {target}", Command("deploy", name, target))


def promotion(name: str, target: str, config: Config, store: Store) -> Offer | None:
    """The offer to promote, if the target comes after one that has another commit, and that was good there."""
    source, own = config.projects[name].targets[target].after, store.deploys.current(name, target)
    ready = store.deploys.current(name, source) if source else None
    if not ready or ready.state != "good" or ready.preview_of or (own and own.commit == ready.commit):
        return None
    if store.deploys.rollback_of(name, target, ready.commit):
        return None
    return Offer(f"Promote to {target}", Command("promote", name, target, source=source, ref=ready.commit))
