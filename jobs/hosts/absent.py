"""The jobs of a host that is away. Another host may end those that have not begun, and only a person the rest."""

from collections.abc import Sequence

from onelane.jobs.errors import ConfigError
from onelane.jobs.model import LATE_BY_AT_MOST, QUESTION_LASTS, Host, Job, State
from onelane.jobs.store import Store
from onelane.jobs.store.places import Places
from onelane.jobs.text import find, one_of, span


def skip_overdue(store: Store, hosts: Sequence[Host], now: float) -> None:
    """Skip the jobs that absent hosts should have taken up by now. A claim is a compare-and-set, so none also runs."""
    for host in (host for host in hosts if host.away):
        for job in store.jobs.unfinished(host.name):
            # A terminal needs no `serve`, and keeps its own job's time while its machine is up.
            grace = LATE_BY_AT_MOST if job.run_by == "terminal" else 0
            if job.state is not State.RUNNING and now > _overdue_at(job) + grace:
                store.jobs.skip(job, "expired", f"Its host, {host.name}, was away until its wait was over.")


def _overdue_at(job: Job) -> float:
    if job.state is State.ASKING and job.question:
        return job.question.asked_at + QUESTION_LASTS
    if job.state is State.DEFERRED and job.deferral:
        return (job.deferral.deadline or job.ready_at) + LATE_BY_AT_MOST
    return job.ready_at + job.plan.wait


def to_forget(store: Store, name: str) -> Host:
    """The host of this name, or a ConfigError that says why it cannot be forgotten."""
    hosts = {host.name: host for host in store.hosts.all()}
    if not (found := find(name, hosts)):
        raise ConfigError(f'There is no host "{name}". Did you mean {one_of(hosts)}?')
    if found == store.host:
        raise ConfigError(f"This machine is {found}. Stop `serve` here, and forget it from another host.")
    if not (host := hosts[found]).away:
        raise ConfigError(f"{found} was heard from {span(host.silent_for)} ago. Stop `serve` there first.")
    return host


def forget(store: Store, name: str, by: str) -> list[Job]:
    """Remove a host that is gone for good, which frees its names and places. End its jobs, and return them."""
    with store.transaction():
        host = to_forget(store, name)
        gone = f"{by} declared its host, {host.name}, gone for good."
        jobs = store.jobs.unfinished(host.name)
        for job in jobs:
            if job.state is State.RUNNING:
                store.jobs.end(job, State.INTERRUPTED, f"{gone} How far it came is not known.")
            else:
                store.jobs.skip(job, "expired", gone)
        Places(store.database).leave_all_of(host.name, by)
        store.hosts.remove(host.name)
        return [store.jobs[job.id] for job in jobs]
