"""Look at each project's remote once every `poll`, and act on what is chosen."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from onelane.bot.handlers import Request, handle, read
from onelane.bot.on_push.choice import Choice, Chooser, job_at_work
from onelane.bot.on_push.remote import Watched
from onelane.bot.reply import Reply, Text
from onelane.bot.topics import Card, StaticReply, announce
from onelane.jobs import forges
from onelane.jobs.commands import title
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import EXPECTED, LogOnce, StoreError, explained
from onelane.jobs.forges import verdict as verdicts
from onelane.jobs.model import PUSHER, CiQuery, Command, Hold, Refusal, Verdict, Watch, scope_of
from onelane.jobs.secrets.known import known_for
from onelane.jobs.store import Store

logger = logging.getLogger(__name__)

TICK = 1.0
_MOST_THREADS = 256  # the pool makes a thread only when it needs one
_LONGEST_REST = 900
_USUAL_CI = 3600
_OUTAGE = 600  # a remote that is away for less than this, or for less than 20 polls, is no news


class Poller:
    """Starts the looks that are due, on threads, so that a remote which hangs holds up no other project."""

    def __init__(self, store: Store, wake_runner: Callable[[], None], *, reports: bool) -> None:
        self._store = store
        self._new = partial(ProjectPoller, store=store, wake_runner=wake_runner, reports=reports)
        self._pool = ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="on-push")
        self._config: Config | None = None
        self._projects: dict[str, ProjectPoller] = {}
        self._looks: dict[str, Future[None]] = {}

    def tick(self, config: Config) -> None:
        """Call it every `TICK`. A look that would be late at the next is started at this one."""
        if config is not self._config:
            for project in self._projects.values():
                project.outdated = True
            forget_others(config, self._store)
            self._config, self._projects = config, {name: self._new(name, config) for name, _ in config.on_push()}
        for name, project in self._projects.items():
            if time.monotonic() + TICK > project.due and (name not in self._looks or self._looks[name].done()):
                self._looks[name] = self._pool.submit(project.try_look)


def forget_others(config: Config, store: Store) -> None:
    """Forget the targets that no longer have `on_push`, so that turning it on again deploys no backlog."""
    wanted = {scope_of(*each) for each in config.on_push()}
    watches, elsewhere = store.watches.all(), store.hosts.elsewhere("projects")
    for watch in watches:
        if watch.scope not in wanted and watch.project not in elsewhere:
            store.watches.remove(watch.scope)


class _KnownVerdict(NamedTuple):
    verdict: Verdict
    since: float  # when the commit was first read
    good_until: float


class ProjectPoller:
    """One project's looks under one configuration. What must outlast that is in the store: the rest only saves work."""

    def __init__(
        self, name: str, config: Config, store: Store, wake_runner: Callable[[], None], *, reports: bool
    ) -> None:
        self.due = -inf
        self.outdated = False  # the configuration has been edited, so a look that is under way must change nothing
        self._name = name
        self._config = config
        self._store = store
        self._wake_runner = wake_runner
        self._reports = reports
        self._project = config.projects[name]
        self._targets = [target for project, target in config.on_push() if project == name]
        self._repository: Watched | None = None
        self._tips: dict[str, str] = {}
        self._verdicts: dict[str, dict[str, _KnownVerdict]] = {}  # by target and commit
        self._told = ""
        self._log_once = LogOnce()

    def try_look(self) -> None:
        try:
            self.look(time.time())
            self._log_once.reset()
        except Exception as error:  # its work is still due the next time
            self._log_once.exception(f"Deploy on push must wait in {self._name}.", error)

    def look(self, now: float) -> None:
        """Ask the remote, and deal with each target. While nothing is new, that is one run of git and no write."""
        self.due = time.monotonic() + self._project.poll
        last_deploy = self._store.deploys.last_id()
        with self._noting_faults(self._targets, now):
            repository = self._ask_remote()
            for target in self._targets:
                with self._noting_faults([target], now):
                    watch, commit = self._choose(target, repository, now)
                    if commit:
                        self._send(target, commit, watch, last_deploy, now)
                    else:
                        self._save(watch, now)

    @contextmanager
    def _noting_faults(self, targets: list[str], now: float) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except EXPECTED as error:
            self._repository = None
            for target in targets:
                self._save(replace(self._watch(target), hold=Hold("fault", detail=explained(error))), now)

    def _ask_remote(self) -> Watched:
        """Learn the tips. The folder's remote and default branch are read afresh before any news is believed."""
        if (known := self._repository) and self._read_tips(known) == self._tips:
            return known
        self._repository = repository = Watched(self._name, self._config)
        self._tips = self._read_tips(repository)
        return repository

    def _read_tips(self, repository: Watched) -> dict[str, str]:
        return repository.tips({self._branch(target, repository) for target in self._targets})

    def _branch(self, target: str, repository: Watched) -> str:
        return self._project.targets[target].branch or repository.branch

    def _watch(self, target: str) -> Watch:
        scope = scope_of(self._name, target)
        return self._store.watches.get(scope) or Watch(scope=scope)

    def _choose(self, target: str, repository: Watched, now: float) -> Choice:
        watch, branch = self._watch(target), self._branch(target, repository)
        tip = self._tips.get(branch)
        is_new = watch.branch != branch
        # The backlog is fetched too, since only with its commit can a branch be seen to go back.
        if tip and (is_new or tip != watch.settled) and not repository.resolve(tip):
            repository.fetch(branch)
        if is_new:
            watch = Watch(scope=watch.scope, branch=branch, settled=tip)
        if not tip:
            return Choice(replace(watch, hold=Hold("no branch")))
        if tip == watch.settled:
            self._verdicts.pop(target, None)
            return Choice(replace(watch, hold=None))
        verdict_of = partial(self._verdict, target, repository, now)
        return Chooser(repository, target, self._config, self._store, verdict_of).choose(watch, tip, now)

    def _verdict(self, target: str, repository: Watched, now: float, commit: str) -> Verdict | None:
        """A commit's CI. The longer it has been red, missing or stuck, the less often it is read again."""
        if not ((rule := self._config.ci_rule(self._name, target)) and (settings := repository.clone.forge)):
            return None
        known = self._verdicts.setdefault(target, {})
        if (last := known.get(commit)) and now < last.good_until:
            return last.verdict
        address, branch = forges.locate(repository), self._branch(target, repository)
        since = last.since if last else now
        query = CiQuery(
            address=address, settings=settings, rule=rule, commit=commit, branch=branch, since=since, just_pushed=True
        )
        verdict = verdicts.read(query, self._config.home, now)
        if verdict.kind != "green":
            verdict = verdict.masked(self._mask())
        eager = verdict.kind == "green" or (verdicts.is_awaited(verdict) and now < since + _USUAL_CI)
        known[commit] = _KnownVerdict(verdict, since, now if eager else now + min((now - since) / 10, _LONGEST_REST))
        if verdict.kind == "pending" and verdict.retry_at:  # it is green unless another check appears by then
            self.due = min(self.due, time.monotonic() + verdict.retry_at - now + TICK)
        return verdict

    def _send(self, target: str, commit: str, watch: Watch, last_deploy: int, now: float) -> None:
        """Send a deploy, and store the target's record with it, so that no restart sends it twice."""
        command, store = Command("deploy", self._name, target, ref=commit, if_changed=True), self._store
        name = title(replace(command, ref=None))  # so that its card can say how long it usually takes
        key = f"push:{watch.scope}:{now}"
        request = Request(command=command, title=name, person=PUSHER, key=key, reports=self._reports)
        reading = read(request, self._config, store)
        with store.transaction():
            latest = store.deploys.latest(self._name, target)
            # What has gone out since the remote was asked may be newer than its answer.
            if self.outdated or (latest and latest.id > last_deploy) or job_at_work(self._name, target, store):
                self.due = -inf
                return
            match handle(request, self._config, store, reading):
                case Card(job):
                    store.watches.put(replace(watch, job=job, hold=Hold("job", commit, job), faulty_since=None))
                case StaticReply(reply):
                    raise Refusal(reply.headline)
        self._wake_runner()

    def _save(self, watch: Watch, now: float) -> None:
        """Store a record that has changed. The channel hears once of a fault that lasts, and of no other hold."""
        stored, hold, since = self._store.watches.get(watch.scope), watch.hold, None
        if hold and hold.kind in ("fault", "denied"):
            since = (stored and stored.faulty_since) or now
            hold = replace(hold, detail=self._mask()(hold.detail))
            if hold.kind == "denied" or now >= since + min(_OUTAGE, 20 * self._project.poll):
                self._tell(f"push:{self._name}:fault:{since}", hold.detail)
        if (watch := replace(watch, hold=hold, faulty_since=since)) != stored:
            with self._store.transaction():
                if not self.outdated:
                    self._store.watches.put(watch)

    def _tell(self, key: str, fault: str) -> None:
        if self._told != key:
            headline = f"⚠️ Deploy on push has stopped in {self._name}. It goes on by itself once this is mended."
            channel = self._config.channel_for(self._name) if self._reports else None
            announce(self._store, key, Reply(headline, (Text(fault),)), channel)
            logger.error("%s %s", headline, fault)
            self._told = key

    def _mask(self) -> Callable[[str], str]:
        return known_for(self._name, self._config).masker.mask
