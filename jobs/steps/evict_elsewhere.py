"""Evict a holder on another machine. One that is heard from stops its own work. For a silent one, a person vouches."""

import time

from onelane.jobs.hosts.keeps import keeping
from onelane.jobs.model import AWAY_AFTER, Command, Evict, Gate, Offer, Right, events
from onelane.jobs.process import kill
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.stopping import StepFailed
from onelane.jobs.store.places import Places
from onelane.jobs.text import span
from onelane.locking.ticket import Place

_STOPS_WITHIN = AWAY_AFTER + kill.GRACE


def evict_elsewhere(step: Evict, first: Place | None, context: Context) -> bool:
    """Evict the lock's holder, unless that is a process here. `first` has this machine's first ticket for the key."""
    if first and not first.proxy:
        return False
    places, key = Places(context.store.database), step.key
    row = places.holder(key) or (first and places.get(first.id))
    if not (holder := row or first):
        if (keeper := keeping(key, context.store.hosts.all())) not in (None, context.store.host):
            remedy = f"Send it in Slack, or run it there: ssh {keeper} onelane evict {key}"
            raise StepFailed(f"{key} is kept by {keeper}, and is free or held by a process there. {remedy}")
        return False
    if (job := context.store.jobs.get(holder.job or 0)) and not job.finished:
        gone = f"If its host, {job.host}, is gone for good, run `onelane hosts forget {job.host}`."
        raise StepFailed(
            f"{key} is held by a job, {job.label}. {gone}", Offer(f"Cancel #{job.id}", Command("cancel", job=job.id))
        )
    if row and row.silent_for < AWAY_AFTER:
        context.confirm(step.gate, row.id, f"Stop {row.label}, which holds {key}? Its work is cut short.")
        with context.activity(f"stop {row.label}"):
            places.ask_to_stop(row.id)
            _await_leaving(places, row.id, key, context)
        context.record(events.Evicted(key, row.label))
        return True

    # A schedule with `--yes` would have age free the lock.
    gate = step.gate or (None if context.job.requester.may(Right.OVERRULE) else Gate(f"evict {key}", takes_yes=False))
    silence = f"has not been heard from for {span(row.silent_for)}" if row else "is no longer in the database"
    question = f"{holder.label} holds {key}, and {silence}. Have you made sure that its work has stopped?"
    context.confirm(gate, f"silent-{holder.id}", question, ["If it has not, the next holder will work beside it."])
    places.evict(holder.id, (context.job.approvals[-1].by if gate else context.job.requester).name)
    context.record(events.Evicted(key, holder.label, vouched=True))
    return True


def _await_leaving(places: Places, place: str, key: str, context: Context) -> None:
    deadline = time.monotonic() + _STOPS_WITHIN
    while (row := places.get(place)) and row.state != "left":
        context.turn.raise_if_stopped()
        if time.monotonic() > deadline:
            again = Offer(f"Evict from {key}", Command("evict", name=key))
            remedy = "Stop it on its own machine or, if that has gone silent, evict it again."
            raise StepFailed(f"{row.label} was told to stop, and still holds {key}. {remedy}", again)
        time.sleep(0.05)
