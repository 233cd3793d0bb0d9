"""`history` and `logs`."""

from datetime import datetime
from typing import Any

from onelane.bot.reply import File, Footnote, Output, Part, Reply, Text
from onelane.bot.topics import Query
from onelane.bot.views.disks import reads_disk
from onelane.bot.views.format import ICONS, age_and_outcome, approvers, iso, job_data, without_redraws
from onelane.bot.views.targets import HEALTH, describe, forge_address, is_automatic, linked, origin, subjects
from onelane.jobs.config.schema import Config
from onelane.jobs.model import DESPITE_FREEZE, OF_HOURS, Deployment, Job, Person
from onelane.jobs.run import logs
from onelane.jobs.store import Store
from onelane.jobs.text import counted, full_time, listed, shorten, span

_FITS_A_MESSAGE = 2000
_USUAL = 10
_MOST_SINCE = 1000
_IN_FULL = 20  # deploys. Small print takes two of the 50 blocks in a Slack message, and a link much of its text.


def history(query: Query, config: Config, store: Store, now: float) -> Reply:
    """List the latest jobs or, for a target, its deploys. With `--since`, all from that time on."""
    command, zone = query.command, config.zone_of(query.person)
    start = datetime.fromisoformat(command.since).astimezone(zone) if command.since else None
    since, limit = start.timestamp() if start else 0, command.limit or (_MOST_SINCE if start else _USUAL)
    if command.project and command.target:
        noun, where = "deploy", f" to {command.project} {command.target}"
        deploys = store.deploys.history(command.project, command.target, since, limit + 1)
        more = bool(deploys[limit:])
        lines, data = _deploys(command.project, deploys[:limit], query.person, config, store)
    else:
        noun, where = "job", f" on {command.project}" if command.project else ""
        jobs = store.jobs.history(command.project, limit + 1, since)
        more, jobs = bool(jobs[limit:]), [job for job in jobs[:limit] if config.obeys(query.person, job.host)]
        lines = [
            Text(f"{ICONS[job.state]} {job.label} · {job.requester.name} · {age_and_outcome(job, now)}") for job in jobs
        ]
        data = [job_data(job) for job in jobs]
    period = f" since {full_time(start)}" if start else ""
    if not data:
        headline = f"No {noun} has {'gone' if command.target else 'run'}{where}{period or ' yet'}."
    elif start and not more:
        headline = f"{counted(len(data), noun)}{where}{period}."
    else:
        headline = f"The last {counted(len(data), noun) if data[1:] else noun}{where}{period}."
    rest = [Footnote("There are more, which a higher `--limit` shows.")] if start and more else []
    return Reply(headline, (*lines, *rest), data=data)


def _deploys(
    name: str, deploys: list[Deployment], person: Person, config: Config, store: Store
) -> tuple[list[Part], list[dict[str, Any]]]:
    """Two lines for each deploy: what went out, and then when and on whose word. Also their JSON."""
    said, data = subjects(name, deploys, person, config, store), []
    lines: list[Part] = []
    small, forge = (Footnote, forge_address(name, config, store)) if len(deploys) <= _IN_FULL else (Text, None)
    for deploy in deploys:
        job, subject = store.jobs[deploy.job], said.get(deploy.commit)
        automatic = is_automatic(deploy, job)
        agreed = [] if automatic else approvers(job, without=config.projects[name].targets.keys() - {deploy.target})
        when = full_time(datetime.fromtimestamp(deploy.at, config.zone_of(person)))
        facts = [when, f"#{job.id}", "automatic" if automatic else job.requester.name]
        facts += [f"approved by {listed([each.name for each in agreed], 10)}"] if agreed else []
        facts += [] if automatic else _barriers_passed(job)
        lines += [linked(_what_went_out(deploy, subject, job), deploy, forge), small(" · ".join(facts))]
        own = {"project": name, "target": deploy.target, "commit": deploy.commit, "url": deploy.url}
        own |= {"subject": subject, "branch": origin(deploy, job), "result": deploy.state}
        own |= {"deployed_at": iso(deploy.at), "rolled_back_from": deploy.rolled_back_from}
        data.append(
            job_data(job) | own | {"approved_by": [each.id for each in agreed], "preview_of": deploy.preview_of}
        )
    return lines, data


def _barriers_passed(job: Job) -> list[str]:
    questions = (it.question for it in job.approvals if it.question.subject == DESPITE_FREEZE)
    pins = (pin for question in questions for pin in question.pin.split("-"))
    return sorted({"outside its hours" if pin.startswith(OF_HOURS) else "despite a freeze" for pin in pins})


def _what_went_out(deploy: Deployment, subject: str | None, job: Job) -> str:
    what = ("back to " if deploy.rolled_back_from else "") + describe(deploy, subject)
    what += f", a preview of change #{deploy.preview_of}" if deploy.preview_of else ""
    if deploy.state == "good":
        return f"{'↩️' if deploy.rolled_back_from else '✅'} {what}"
    if not job.finished and deploy.state != "unhealthy":
        return f"⏳ {what}"
    return f"{'⚠️' if deploy.state == 'unchecked' else '❌'} {what}, {HEALTH.get(deploy.state, 'did not finish')}"


@reads_disk
def _log(config: Config, store: Store, job: int) -> str:
    return without_redraws(logs.read(config.home, job))


def log(query: Query, config: Config, store: Store, now: float) -> Reply:
    """Show a short log whole. A long one arrives as a file, after its last lines."""
    job = store.jobs[query.command.job or 0]
    text = _log(job.host, config, store, job.id)
    data = {"id": job.id, "log": text}
    if not text.strip():
        if now - (job.ended_at or now) > logs.KEPT_FOR:
            return Reply(f"The log of {job.label} is gone: logs are kept for {span(logs.KEPT_FOR)}.", data=data)
        return Reply(f"{job.label} has printed nothing.", data=data)
    headline = f"The log of {job.label}{'' if job.finished else ' so far'}:"
    if len(text) <= _FITS_A_MESSAGE and text.count("\n") <= 40:
        return Reply(headline, (Output(text.rstrip("\n")),), data=data)
    end = "\n".join(shorten(line, 200) for line in text[-_FITS_A_MESSAGE:].splitlines()[-8:])
    return Reply(headline, (Output(end, excerpt=True),), file=File(f"job-{job.id}.log", text), data=data)
