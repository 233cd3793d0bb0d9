"""Draw a job's card, and the warning that a lock is held, from the job, its queues, its log and the time."""

from collections.abc import Iterator
from datetime import datetime

from onelane.bot.reply import EXIT_CODES, Footnote, Hyperlink, Output, Part, Reply, Text, buttons
from onelane.bot.topics import LockWait
from onelane.bot.views import changes, pull_requests, timed
from onelane.bot.views.ci import ci_parts
from onelane.bot.views.disks import absent, lock_queue, reads_disk
from onelane.bot.views.events import detail, notes, outcome, results
from onelane.bot.views.format import ICONS, job_data, last_lines
from onelane.bot.views.freezes import ways_past
from onelane.bot.views.hosts import last_heard
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ReadFailed
from onelane.jobs.model import Blocker, Command, Job, Offer, Person, Question, Right, State
from onelane.jobs.model.events import Replaced
from onelane.jobs.store import Store
from onelane.jobs.text import span
from onelane.locking.ticket import Place, shared_key

_MOST_ACTIVITIES = 12
_NO_BREAK = "\u00a0"  # on a narrow screen, a tick stays with its step


def card(job: Job, config: Config, store: Store, now: float) -> Reply:
    if job.finished:
        return _finished(job, config, store, now)
    if job.state is State.ASKING and job.question:
        return _asking(job, job.question, config)
    if job.state is State.RUNNING:
        return _running(job, config, store, now)
    cancel = buttons(Offer.to("cancel", job=job.id))
    if job.awaits_ci:
        return _awaiting_ci(job, store)
    if job.postponed:
        return _postponed(job, config, store, now)
    if job.state is State.DEFERRED:
        return _deferred(job, store)
    if job.run_by == "bot" and (host := absent(job.host, store)):
        headline = f"⏳ {job.label} · {job.requester.name} · waiting for its host, {host.name}"
        limit = f"The job is skipped if it has not started within {span(job.plan.wait)}."
        return Reply(headline, (Text(f"{host.name} is {last_heard(host)}. {limit}"), *cancel))
    if held := warning(job, config, store, now):
        return Reply(held.headline, (*held.parts, *cancel))
    if job.queued and not job.blocker:
        return Reply(f"⏳ {job.label} · {job.requester.name} · waiting for a free worker", cancel)
    return Reply(f"⏳ {job.label} · {job.requester.name} · about to start", (*_footnote(job, store), *cancel))


def thread_ping(job: Job, people: tuple[str, ...]) -> Reply:
    """A job's question or outcome in one line, which notifies these people."""
    if job.state is State.ASKING and job.question:
        return Reply(f"❓ {job.label} needs your answer: {job.question.text}", mention=people)
    return Reply(_headline(job), mention=people)


def override_notice(job: Job, question: Question, by: Person, approvers: tuple[str, ...]) -> Reply:
    headline = f"⚠️ {by.name} overrode the approvers of {job.label}, at the machine's keyboard."
    return Reply(headline, (Text(question.text),), mention=approvers)


def replacement_notice(job: Job, event: Replaced) -> Reply:
    headline = f"{job.requester.name} deployed over your branch {event.branch} on {event.project} {event.target}."
    again = Offer("Deploy it again", Command("deploy", event.project, event.target, ref=event.branch))
    return Reply(headline, (Text(_headline(job) if job.finished else job.label), *buttons(again)))


def recovered(job: Job, store: Store) -> bool:
    """Whether a schedule's job has succeeded where the one before it did not."""
    before = store.jobs.last_of_schedule(job.schedule, job.id) if job.schedule else None
    return bool(before and before.state is not State.SUCCEEDED and job.state is State.SUCCEEDED)


def _running(job: Job, config: Config, store: Store, now: float) -> Reply:
    elapsed = span(sum((activity.ended_at or now) - activity.started_at for activity in job.progress.activities))
    usual = store.jobs.usual_time(job.title) or 0
    timing = f"{elapsed}, usually {span(usual)}" if usual >= 1 else elapsed
    log = Offer("Log", Command("logs", job=job.id))
    offers = [log] if job.cancelled_by else [Offer.to("cancel", job=job.id), log]
    activities = [Text("\n".join(_activities(job, now)))] if job.progress.activities else []
    return Reply(
        f"⏳ {job.label} · {job.requester.name} · {'stopping' if job.cancelled_by else timing}",
        (*activities, *ci_parts(job), *_output(job, config, store, 4), *_footnote(job, store), *buttons(*offers)),
    )


def _asking(job: Job, question: Question, config: Config) -> Reply:
    parts: list[Part] = [Output("\n".join(question.details))] if question.details else []
    parts += [*(Hyperlink(link.label, link.url) for link in question.links), *ci_parts(job)]
    parts += [Text(f"It is to start on {timed.its_time(job, config)}.")] if job.postponing else []
    who = ", who cannot approve it" if question.approvers and job.requester.slack_ids else ""
    parts.append(Footnote(f"{_so_far(job)}Requested by {job.requester.name}{who}. The question lasts an hour."))
    yes = Offer("Approve" if question.approvers else "Confirm", Command("approve", job=job.id, ref=question.token))
    no = Offer("Decline", Command("decline", job=job.id, ref=question.token))
    return Reply(f"❓ #{job.id} {question.text}", (*parts, *buttons(yes, no)), asks=True)


def _postponed(job: Job, config: Config, store: Store, now: float) -> Reply:
    headline = f"🕒 {job.label} · {job.requester.name} · starts on {timed.its_time(job, config)}"
    parts: list[Part] = [*timed.commits(job), *timed.obstacles(job, store, now), *timed.no_bot(job.host, config, store)]
    parts += [*_footnote(job, store), *buttons(Offer.to("cancel", job=job.id))]
    return Reply(headline, tuple(parts), data=job_data(job))


def _deferred(job: Job, store: Store) -> Reply:
    """The card of a job that waits with no lock. It is not drawn again as time passes, so it counts nothing down."""
    parts: tuple[Part, ...] = (*_footnote(job, store), *buttons(Offer.to("cancel", job=job.id)))
    return Reply(f"🕒 {job.label} · {job.requester.name} · waiting, with no lock", parts, data=job_data(job))


def _awaiting_ci(job: Job, store: Store) -> Reply:
    earlier = store.jobs.get(job.deferral.behind or 0) if job.deferral else None
    when = "that has been merged" if earlier else "CI is green"
    waiting = Footnote(f"{_so_far(job)}It holds no lock, and goes on by itself when {when}.")
    parts = (*ci_parts(job), waiting, *_footnote(job, store), *buttons(Offer.to("cancel", job=job.id)))
    awaited = earlier.label if earlier else "CI"
    return Reply(f"🕒 {job.label} · {job.requester.name} · waiting for {awaited}", parts, data=job_data(job))


def _so_far(job: Job) -> str:
    done = results(job)
    return f"So far: {', '.join(done)}. " if done else ""


def _finished(job: Job, config: Config, store: Store, now: float) -> Reply:
    progress = job.progress
    headline = _headline(job) + (f" The schedule {job.schedule} is working again." if recovered(job, store) else "")
    parts: list[Part] = [Hyperlink(progress.url, progress.url)] if progress.url else []
    parts += [Hyperlink(link.label, link.url) for link in progress.links]
    parts += [*ci_parts(job), *map(Text, notes(job))]
    offers = [*ways_past(job, config, store, now), *pull_requests.after_job(job, config, store), *progress.offers]
    if job.state is not State.SUCCEEDED:
        parts += _output(job, config, store, 8)
        outdated = progress.review and not job.plan.stages[-1].agent  # it met a newer diff, and would again
        offers += [] if job.retried_as or outdated or job.reason == "secret" else [Offer.to("retry", job=job.id)]
    if job.change:
        parts += changes.result(job, config, store)
        offers = [] if changes.superseded(job, store) else offers
    if progress.activities:
        offers.append(Offer("Log", Command("logs", job=job.id)))
        parts.append(Footnote("   ".join(line.replace(" ", _NO_BREAK, 1) for line in _activities(job, now))))
    parts += _footnote(job, store)
    # A tap uses up its row of buttons, so each promotion but the last has a row of its own.
    for offer in [each for each in offers if isinstance(each.command, Command) and each.command.source][:-1]:
        parts += buttons(offer)
        offers.remove(offer)
    return Reply(headline, (*parts, *buttons(*offers)), code=EXIT_CODES.get(job.state, 1), data=job_data(job))


def _headline(job: Job) -> str:
    return f"{ICONS[job.state]} {job.label}: {outcome(job)}"


def _activities(job: Job, now: float) -> Iterator[str]:
    """A line for each of the latest activities, with its sign and its time."""
    for activity in job.progress.activities[-_MOST_ACTIVITIES:]:
        going = job.state is State.RUNNING and activity is job.progress.activities[-1]
        took = (activity.ended_at or (now if going else activity.started_at)) - activity.started_at
        sign = "✓" if activity.ended_at else "▸" if going else "✗"
        yield " ".join(filter(None, [sign, activity.name, detail(activity, job), span(took) if took >= 1 else ""]))


def _output(job: Job, config: Config, store: Store, lines: int) -> Iterator[Part]:
    """The last lines of the activity that is going on, or in which the job stopped."""
    stopped_in_a_step = job.progress.activities and not job.progress.activities[-1].ended_at
    try:
        if (stopped_in_a_step or not job.finished) and (text := _last_lines(job.host, config, store, job.id, lines)):
            yield Output(text)
    except ReadFailed:
        yield Footnote(f"Its host, {job.host}, does not answer, so its output is not shown.")


@reads_disk
def _last_lines(config: Config, store: Store, job: int, count: int) -> str:
    return last_lines(config.home, job, count)


def _footnote(job: Job, store: Store) -> Iterator[Footnote]:
    facts = [f"Requested by {job.requester.name}"] if job.finished else []
    for approval in job.approvals[-1:]:
        overridden = approval.question.approvers and approval.by.may(Right.SKIP_LISTS)
        said = "approved" if approval.question.approvers or approval.by.id != job.requester.id else "confirmed"
        facts.append(f"{'approvers overridden' if overridden else said} by {approval.by.name}")
    facts += [f"retried as #{job.retried_as}"] if job.retried_as else []
    if job.blocker:
        due = datetime.fromisoformat(job.plan.when).timestamp() if job.plan.when else job.created_at
        waited = (job.started_at or 0) - due
        facts.append(past_warning(job.blocker, store) + (f", so it waited {span(waited)}" if waited >= 1 else ""))
    if text := " · ".join(facts):
        yield Footnote(text[0].upper() + text[1:])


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
        places = lock_queue(key, job.host, config, store)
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
