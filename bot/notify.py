"""How a job's card is put in front of people: when it is first worth posting, where, and what follows it."""

from msgspec.structs import replace

from onelane.bot.reply import Reply
from onelane.bot.topics import Card, StaticReply, announce, enqueue
from onelane.bot.views import changes, queues
from onelane.bot.views.card import nudge, recovered
from onelane.jobs.config.schema import Config
from onelane.jobs.model.job import Job, State
from onelane.jobs.model.records import Address, Message
from onelane.jobs.store import Store
from onelane.jobs.store.jobs import JobStatus

ENDED = "ended"
LIVE = "live"  # of a message that is not a card, and is kept up to date all the same


def phase_of(status: JobStatus | None) -> str:
    """When this changes, the card is out of date. Between changes, only its times and output move."""
    return f"{status.state}:{status.turn}:{'blocked' if status.blocked else 'clear'}" if status else ENDED


def phase_of_job(job: Job) -> str:
    return phase_of(None if job.finished else JobStatus(job.state, job.turn, job.queued, job.blocker is not None))


def worth_posting(job: Job, store: Store) -> bool:
    """A schedule that meets no busy lock, succeeds and changes nothing is silent."""
    if not job.schedule or job.blocker or job.state is State.ASKING:
        return True
    news = job.state is not State.SUCCEEDED or job.progress.changed or job.progress.answer or recovered(job, store)
    return job.finished and bool(news)


def first_address(message: Message, job: Job, store: Store) -> Address:
    """A warning is always seen in the channel. A schedule that keeps failing adds to its first failure's thread."""
    if job.schedule and job.finished and job.state is not State.SUCCEEDED:
        first = store.messages.card(store.jobs.streak_start(job))
        if first and first.ts and first.id != message.id:
            return Address(channel=first.address.channel, thread=first.address.thread or first.ts)
    return replace(message.address, broadcast=job.blocker is not None)


def follow_up(before: Message, shown: Message, job: Job, config: Config, store: Store, now: float) -> None:
    """An update notifies nobody, so what must be noticed is owed as a message of its own."""
    address, key = shown.address, f"card:{shown.id}"
    if job.blocker and not (before.phase or "").endswith(("blocked", ENDED)):
        warning = queues.warning(job, store, now) or Reply(
            f"{queues.past_warning(job.blocker, store)}, so {job.label} waited."
        )
        if before.phase and shown.ts:  # its card was posted before it met the lock
            enqueue(store, f"{key}:warning", StaticReply(warning), replace(address, broadcast=True))
        if address.channel.startswith("D"):
            announce(store, f"{key}:channel", warning, config.channel_for(job.project))
    for document in changes.documents(job) if job.finished else ():
        below = Address(channel=address.channel, thread=address.thread or shown.ts, user=address.user)
        enqueue(store, f"{key}:{document.suffix}", document, below)
    if reply := nudge(job):
        key = f"{key}:{job.state}:{job.turn}"
        if shown.ts:
            enqueue(
                store,
                key,
                StaticReply(reply),
                Address(channel=address.channel, thread=address.thread or shown.ts, user=address.user),
            )
        # Approvers are not in a direct conversation, or reached by a response URL, so they get the card elsewhere.
        unseen = address.channel.startswith("D") or not shown.ts
        if unseen and job.question and job.question.approvers and not job.finished:
            channel = config.channel_for(job.project)
            for place in [channel] if channel else [who for who in reply.mention if not who.startswith("S")]:
                if place != address.channel:
                    enqueue(store, f"approvers:{job.id}:{place}", Card(job.id), Address(channel=place))
