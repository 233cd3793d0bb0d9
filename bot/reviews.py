"""Follow the pull requests of proposed changes: tell each thread what CI has said, and close a change that is done.

Only a change with an open pull request costs a call. It is looked at every `poll` while something is happening, and
ever more rarely while it waits for a reviewer.
"""

from msgspec.structs import replace

from onelane.bot.handlers import Request, handle
from onelane.bot.reply import Reply
from onelane.bot.topics import StaticReply, enqueue
from onelane.bot.views import pull_requests
from onelane.jobs import forges
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import EXPECTED
from onelane.jobs.forges import verdict
from onelane.jobs.model import ONELANE, Address, Change, Command, PullRequest
from onelane.jobs.secrets.known import known_for
from onelane.jobs.store import Store

_RAREST = 600
_QUIET_SHARE = 0.1  # of the time for which nothing has happened, until the next look


class ReviewWatch:
    """Remembers only when it last looked. What it has said is in the outbox, so a restart repeats nothing."""

    def __init__(self, store: Store, *, reports: bool) -> None:
        self._store = store
        self._reports = reports
        self._looked: dict[int, tuple[float, float]] = {}  # when, and the change's `touched_at` at the time
        self._heads: dict[int, tuple[str, float]] = {}  # each change's latest head, and when that was first seen
        self._green: set[str] = set()

    def look(self, config: Config, now: float) -> None:
        for change in self._store.changes.in_review():
            project = config.projects.get(change.project)
            if project and project.forge and self._is_due(change, project.poll, now):
                self._looked[change.id] = (now, change.touched_at)
                try:
                    self._follow(change, config, now)
                except forges.Unavailable:
                    pass  # the next look will do
                except EXPECTED as error:
                    fault = known_for(change.project, config).masker.mask(str(error))
                    self._tell(change, f"{change.commit}:unread", pull_requests.not_followed(change, fault), config)

    def _is_due(self, change: Change, poll: float, now: float) -> bool:
        looked, touched = self._looked.get(change.id, (0, 0))
        news = max(change.touched_at, self._heads.get(change.id, ("", 0))[1])
        pause = max(poll, min(_QUIET_SHARE * (now - news), _RAREST))
        due = touched != change.touched_at or not looked <= now < looked + pause
        return due and all(job.finished for job in self._store.jobs.of_change(change.id))

    def _follow(self, change: Change, config: Config, now: float) -> None:
        forge = forges.for_project(config, change.project)
        pull = forge.pull_request(change.pull_request or 0)
        if pull.state != "open":
            self._close(change, pull, config, now)
            return
        if self._heads.get(change.id, ("", 0))[0] != pull.head:
            self._heads[change.id] = (pull.head, now)
        if pull.head in self._green or not (rule := config.ci_rule(change.project)):
            return
        clone, since = config.clone(change.project), self._heads[change.id][1]
        found = verdict.of_pull_request(pull, rule, clone, forge.address, config.home, since)
        if found.kind == "green":
            self._green.add(pull.head)
        if verdict.is_awaited(found):
            return
        if found.kind == "unreachable":
            raise forges.ForgeError(found.fault)
        reply = pull_requests.ci_news(change, pull, found.masked(known_for(change.project, config).masker.mask), config)
        asker = self._store.jobs[change.id].requester.slack_ids
        self._tell(change, f"{pull.head}:{found.kind}", replace(reply, mention=asker), config)

    def _close(self, change: Change, pull: PullRequest, config: Config, now: float) -> None:
        """Start the job that ends a change whose pull request has ended. One that has failed is tried again daily."""
        request = Request(
            command=Command("discard", job=change.id),
            title=f"close change {change.id}",
            person=ONELANE,
            key=f"review:{change.id}:{pull.number}:{pull.state}:{now // 86400}",
            may_recur=True,
            address=self._thread(change, config),
            reports=self._reports,
        )
        handle(request, config, self._store)

    def _tell(self, change: Change, about: str, reply: Reply, config: Config) -> None:
        enqueue(self._store, f"review:{change.id}:{about}", StaticReply(reply), self._thread(change, config))

    def _thread(self, change: Change, config: Config) -> Address | None:
        """The thread of the change's first card or, without one, the project's channel."""
        if not self._reports:
            return None
        if card := self._store.messages.card(change.id):
            return card.thread
        return Address(channel=channel) if (channel := config.channel_for(change.project)) else None
