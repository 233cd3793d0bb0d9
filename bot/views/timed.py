"""A job that waits for its time, in words: on its card, in `schedules` and in `status`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from onelane.bot.reply import Text
from onelane.bot.views.disks import serving
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Deploy, Job, Person, describe_all
from onelane.jobs.run.barriers import before_job_at, unanswered
from onelane.jobs.store import Store
from onelane.jobs.text import full_time, short


def its_time(job: Job, config: Config, reader: Person | None = None) -> str:
    """A timed job's full date and zone. The zone is its requester's, unless one person reads it."""
    return full_time(datetime.fromisoformat(job.plan.when or "").astimezone(config.zone_of(reader or job.requester)))


def commits(job: Job) -> Iterator[Text]:
    """A sentence for each of a timed job's deploys."""
    for number, step in enumerate(job.plan.steps):
        if not isinstance(step, Deploy):
            continue
        if commit := job.progress.fixed.get(number):
            yield Text(f'It will deploy {short(commit)} "{job.progress.subjects.get(commit, "")}" to {step.scope}.')
        else:
            yield Text(f"Its commit for {step.scope} depends on its other steps, so that is chosen then.")


def obstacles(job: Job, store: Store, now: float) -> Iterator[Text]:
    """What would keep a timed job out, as things stand."""
    if found := unanswered(before_job_at(store, job, job.ready_at), job):
        yield Text(f"⚠️ {describe_all(found, now)} Unless that is lifted in time, it will not go out.")


def no_bot(host: str, config: Config, store: Store) -> Iterator[Text]:
    if not serving(host, config, store):
        where, remedy = host and f" on {host}", "Start one: `onelane service install`."
        yield Text(f"⚠️ No bot is running{where}, and only a bot starts timed jobs. {remedy}")


def schedule_data(job: Job) -> dict[str, Any]:
    """A timed job as one of `schedules`, with the keys that those of the configuration have."""
    facts = {"name": f"#{job.id}", "cron": None, "command": job.command, "paused": False}
    return facts | {"next": [job.plan.when], "job": job.id}
