"""Decide who is told of a job's change, and where. Views word the messages, and a publisher sends them."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from onelane.bot.reply import Reply
from onelane.bot.topics import ENDED, Card, Phase, StaticReply, announce, enqueue
from onelane.bot.views import card, changes, lock_held
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Address, Job, Message, Person, Question, State, is_direct, is_group
from onelane.jobs.model.events import Replaced
from onelane.jobs.store import Store

_LOOKS_AWAY_AFTER = 60  # seconds for which a requester is taken to watch the card
_AT_ONCE = 5  # seconds within which a failure is simply the answer to the command


def card_address(project: str | None, origin: Address | None, config: Config, *, reports: bool) -> Address | None:
    """Where a new job's card goes: in public, where the command was given.

    A schedule, a terminal and the Home tab have no channel of their own, so they use the project's if a bot `reports`.
    """
    in_a_channel = origin and origin.channel != origin.user
    if reports and not in_a_channel and (channel := config.channel_for(project)):
        return Address(channel=channel, user=origin.user if origin else None, elsewhere=True)
    return replace(origin, private=False) if origin else None


def timed_card_address(project: str | None, origin: Address | None, config: Config) -> Address | None:
    """Where a timed job's card goes. Its terminal will be gone by its time, so it needs one even if no bot runs yet."""
    anyone = next(iter(fallback_addresses(Address(channel=""), config)), None)
    return card_address(project, origin, config, reports=True) or anyone


def first_address(message: Message, job: Job, store: Store) -> Address | None:
    """Where a card that has not been posted goes now, or None while it is not worth posting.

    A lock-held warning is always seen in the channel. A schedule that keeps failing adds to its first failure's thread.
    """
    if _is_quiet_schedule(job, store):
        return None
    if job.schedule and job.finished and job.state is not State.SUCCEEDED:
        first = store.messages.card(store.jobs.streak_start(job))
        if first and first.ts and first.id != message.id:
            return replace(first.thread, user=None)
    return replace(message.address, broadcast=job.blocker is not None)


def fallback_addresses(address: Address, config: Config) -> list[Address]:
    """Where a message goes if its address cannot be written to, best first.

    That is whoever asked or, for a schedule or a terminal, the main channel and then the first listed user.
    """
    others = [address.user] if address.user else [config.slack.channel, *_users_among(config.slack.users)[:1]]
    return [Address(channel=other, user=address.user) for other in others if other and other != address.channel]


def warning_due(previous: Phase | None, job: Job, config: Config, store: Store, now: float) -> Reply | None:
    """The lock-held warning that a card has not given yet. It may ask another host: open no transaction."""
    if not job.blocker or (previous and (previous.blocked or previous == ENDED)):
        return None
    return lock_held.warning(job, config, store, now) or lock_held.late_warning(job, job.blocker, store)


def follow_up(
    shown: Message,
    previous: Phase | None,
    job: Job,
    config: Config,
    store: Store,
    now: float,
    warning: Reply | None,
) -> None:
    """Enqueue what must be noticed now that a card shows a new phase, since an update of a card notifies nobody."""
    address, thread, key = shown.address, shown.thread, f"card:{shown.id}"
    if warning:
        if previous and shown.ts:  # its card was posted before it met the lock
            enqueue(store, f"{key}:warning:{job.turn}", StaticReply(warning), replace(address, broadcast=True))
        if is_direct(address.channel):
            announce(store, f"{key}:channel", warning, config.channel_for(job.project))
    for document in changes.documents(job) if job.finished else ():
        enqueue(store, f"{key}:{document.suffix}", document, thread)
    report_replacements(job, store)
    if _failed_in_sight(job, address, now) or not (people := _people_to_mention(job)):
        return
    if shown.ts:
        enqueue(store, f"{key}:{job.state}:{job.turn}", StaticReply(card.thread_ping(job, people)), thread)
    # Approvers are not in a direct conversation, or reached by a response URL, so they get the card elsewhere.
    unseen = is_direct(address.channel) or not shown.ts
    if unseen and job.question and job.question.approvers and not job.finished:
        for channel in _channels_or_users([job.project], people, config):
            if channel != address.channel:
                _copy_card(job, channel, store)


def ask_in_slack(job: Job, question: Question, config: Config, store: Store) -> bool:
    """Give a terminal's job a card for its question, if it has none. Return whether anyone can answer it there."""
    if not store.messages.card(job.id):
        for channel in _channels_or_users(job.plan.projects, question.approvers, config):
            _copy_card(job, channel, store)
    return store.messages.card(job.id) is not None


def report_override(
    job: Job, question: Question, approvers: tuple[str, ...], by: Person, config: Config, store: Store
) -> None:
    """Tell a question's approvers that someone at the keyboard has answered for them.

    It is enqueued even while no bot is running, or stopping the bot would be a way to override unseen.
    """
    reply = card.override_notice(job, question, by, approvers)
    for channel in _channels_or_users(job.plan.projects, approvers, config):
        announce(store, f"override:{job.id}:{job.turn}:{channel}", reply, channel)


def report_replacements(job: Job, store: Store) -> None:
    """Tell each person whose branch a job has deployed over, once, and directly: they may not be in its channel."""
    for event in (each for each in job.progress.events if isinstance(each, Replaced)):
        for owner in store.jobs[event.job].requester.slack_ids:
            announce(store, f"replaced:{job.id}:{event.job}:{event.target}", card.replacement_notice(job, event), owner)


def _is_quiet_schedule(job: Job, store: Store) -> bool:
    """Whether it is a schedule's job with nothing to say: no busy lock, question, failure, change or recovery."""
    if not job.schedule or job.blocker or job.state is State.ASKING or job.postponed:
        return False
    progress = job.progress
    news = job.state is not State.SUCCEEDED or progress.changed or progress.answer or card.recovered(job, store)
    return not (job.finished and news)


def _failed_in_sight(job: Job, address: Address, now: float) -> bool:
    """Whether a job failed at once, on a card that its requester is looking at. A mention would only say it twice."""
    if job.state not in (State.FAILED, State.SKIPPED) or job.question or address.elsewhere:
        return False
    return (job.ended_at or now) - job.created_at < _AT_ONCE and now - job.created_at < _LOOKS_AWAY_AFTER


def _people_to_mention(job: Job) -> tuple[str, ...]:
    """Who must not miss the job's state: those who can answer its question, or a requester who awaits its end."""
    requester = job.requester.slack_ids
    if job.state is State.ASKING and job.question:
        return tuple(person for person in job.question.approvers if person not in requester) or requester
    if not job.finished or (job.state is State.CANCELLED and job.cancelled_by == job.requester.name):
        return ()
    slow = (job.ended_at or 0) - job.created_at > _LOOKS_AWAY_AFTER
    return requester if slow or job.state is not State.SUCCEEDED else ()


def _channels_or_users(projects: Sequence[str | None], people: Iterable[str], config: Config) -> list[str]:
    """The channels of some projects or, without any, each person's direct messages."""
    channels = dict.fromkeys(map(config.channel_for, projects or [None]))
    return [channel for channel in channels if channel] or _users_among(people)


def _users_among(people: Iterable[str]) -> list[str]:
    return [person for person in people if not is_group(person)]


def _copy_card(job: Job, channel: str, store: Store) -> None:
    enqueue(store, f"approvers:{job.id}:{channel}", Card(job.id), Address(channel=channel))
