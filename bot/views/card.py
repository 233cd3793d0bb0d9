"""Draw a job's card from the job, its queues, its log and the time."""

from collections.abc import Iterator

from onelane.bot.reply import EXIT_CODES, Footnote, Hyperlink, Output, Part, Reply, Text, buttons
from onelane.bot.views import changes, lock_held, pull_requests, timed
from onelane.bot.views.ci import ci_parts
from onelane.bot.views.disks import absent, reads_disk
from onelane.bot.views.events import detail, notes, outcome, results
from onelane.bot.views.format import ICONS, job_data, without_redraws
from onelane.bot.views.freezes import ways_past
from onelane.bot.views.hosts import last_heard
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ReadFailed
from onelane.jobs.model import Command, Job, Offer, Person, Question, Right, State
from onelane.jobs.model.events import Replaced
from onelane.jobs.run import logs
from onelane.jobs.store import Store
from onelane.jobs.text import shorten, span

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
    if job.run_by == "bot" and (host := absent(job.host, store)):
        headline = f"⏳ {job.label} · {job.requester.name} · waiting for its host, {host.name}"
        limit = f"The job is skipped if it has not started within {span(job.plan.wait)}."
        return Reply(headline, (Text(f"{host.name} is {last_heard(host)}. {limit}"), *cancel))
    if held := lock_held.warning(job, config, store, now):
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
        outdated = progress.review and not job.plan.has_agent  # it met a newer diff, and would again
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
    """The end of the current step's output."""
    lines = [line.rstrip() for line in without_redraws(logs.read(config.home, job, 16_000)).split("\n")]
    start = max((number + 1 for number, line in enumerate(lines) if line.startswith("▸ ")), default=0)
    return "\n".join(shorten(line, 200) for line in [line for line in lines[start:] if line][-count:])


def _footnote(job: Job, store: Store) -> Iterator[Footnote]:
    facts = [f"Requested by {job.requester.name}"] if job.finished else []
    for approval in job.approvals[-1:]:
        overridden = approval.question.approvers and approval.by.may(Right.SKIP_LISTS)
        said = "approved" if approval.question.approvers or approval.by.id != job.requester.id else "confirmed"
        facts.append(f"{'approvers overridden' if overridden else said} by {approval.by.name}")
    facts += [f"retried as #{job.retried_as}"] if job.retried_as else []
    if job.blocker:
        waited = (job.started_at or 0) - (job.plan.due_at or job.created_at)
        delay = f", so it waited {span(waited)}" if waited >= 1 else ""
        facts.append(lock_held.past_warning(job.blocker, store) + delay)
    if text := " · ".join(facts):
        yield Footnote(text[0].upper() + text[1:])
