"""`history` and `logs`."""

from onelane.bot.reply import File, Output, Reply, Text
from onelane.bot.topics import Query
from onelane.bot.views.format import ICONS, age_and_outcome, job_data, without_redraws
from onelane.jobs.config.schema import Config
from onelane.jobs.run import logs
from onelane.jobs.store import Store
from onelane.jobs.text import counted, shorten, span

_FITS_A_MESSAGE = 2000


def history(query: Query, config: Config, store: Store, now: float) -> Reply:
    project = query.command.project
    jobs = store.jobs.history(project, query.command.limit or 10)
    lines = [
        Text(f"{ICONS[job.state]} {job.label} · {job.requester.name} · {age_and_outcome(job, now)}") for job in jobs
    ]
    where = f" on {project}" if project else ""
    last = counted(len(jobs), "job") if jobs[1:] else "job"
    headline = f"The last {last}{where}." if jobs else f"No job has run{where} yet."
    return Reply(headline, tuple(lines), data=[job_data(job) for job in jobs])


def log(query: Query, config: Config, store: Store, now: float) -> Reply:
    """Show a short log whole. A long one arrives as a file, after its last lines."""
    job = store.jobs[query.command.job or 0]
    text = without_redraws(logs.read(config.home, job.id))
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
