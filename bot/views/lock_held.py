"""The warning that a lock is held: by whom, and where in the queue the job or the program waits."""

from onelane.bot.reply import Reply, Text
from onelane.bot.topics import LockWait
from onelane.bot.views.disks import lock_queue
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Blocker, Job
from onelane.jobs.store import Store
from onelane.jobs.text import span
from onelane.locking.ticket import Place, shared_key


def holder_of(place: Place | Blocker, store: Store, now: float) -> str:
    """Describe a lock's holder: `#41 deploy site (Ann, 2m 10s, usually takes 3m)`."""
    facts = [span(now - place.since)]
    if job := store.jobs.get(place.job or 0):
        facts.insert(0, job.requester.name)
        if (usual := store.jobs.usual_time(job.title) or 0) >= 1:
            facts.append(f"usually takes {span(usual)}")
    return f"{place.label} ({', '.join(facts)})"


def warning(job: Job, config: Config, store: Store, now: float) -> Reply | None:
    """The warning for a job that is behind someone at this moment."""
    if job.change and (earlier := [*filter(job.waits_for, store.jobs.of_change(job.change))]):
        return Reply(f"⏳ {job.label} · {job.requester.name} · starts when {earlier[-1].label} has ended")
    for key in (*job.locks, *map(shared_key, job.locks)):
        places = lock_queue(key, job.host, config, store, up_to=job.id)
        if places is None and (keeper := config.keeper(key)) not in (None, job.host):
            waits = Text(f"{job.label} ({job.requester.name}) cannot start until {keeper} is back.")
            return Reply(f"⚠️ {key} is kept by the host {keeper}, which is away", (waits,))
        if places and (position := next((number for number, it in enumerate(places) if it.job == job.id), 0)):
            return _warning(places[0], f"{job.label} ({job.requester.name})", position, store, now)
    return None


def late_warning(job: Job, blocker: Blocker, store: Store) -> Reply:
    """The warning for a job whose wait was over before it could be posted."""
    return Reply(f"{past_warning(blocker, store)}, so {job.label} waited.")


def past_warning(blocker: Blocker, store: Store) -> str:
    holder = store.jobs.get(blocker.job or 0)
    return f"⚠️ {blocker.key} was held by {blocker.label}{f' ({holder.requester.name})' if holder else ''}"


def program_waits(topic: LockWait, config: Config, store: Store, now: float) -> Reply:
    """The warning for an `onelane lock`, which is live while that is in the queue."""
    if (places := lock_queue(topic.blocker.key, None, config, store)) is None:
        return Reply(past_warning(topic.blocker, store), (Text(f"{topic.label}, from a terminal, found it busy."),))
    position = next((number for number, place in enumerate(places) if place.id == topic.ticket), None)
    if position:
        reply = _warning(places[0], f"{topic.label}, from a terminal,", position, store, now)
        return Reply(reply.headline, reply.parts, live=True)
    since = "has the lock now" if position == 0 else "has since left the queue"
    text = f"{topic.label}, from a terminal, found it busy and {since}."
    return Reply(past_warning(topic.blocker, store), (Text(text),), live=position == 0)


def _warning(holder: Place, waiter: str, position: int, store: Store, now: float) -> Reply:
    if position == 1:
        turn = "is next, and starts when that ends"
    else:
        suffix = "th" if position % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(position % 10, "th")
        turn = f"is {position}{suffix} in line, and starts by itself"
    return Reply(f"⚠️ {holder.key} is held by {holder_of(holder, store, now)}", (Text(f"{waiter} {turn}."),))
