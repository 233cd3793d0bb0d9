"""Where a rollback goes, and the freezes that it meets and leaves."""

import time
from typing import NamedTuple

from msgspec.structs import replace

from onelane.jobs.model.command import Offer
from onelane.jobs.model.records import Freeze
from onelane.jobs.model.steps import Deploy
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.git.repository import short
from onelane.jobs.steps.halts import Failure


class Way(NamedTuple):
    leaving: str
    to: str
    branch: str


def find_way(step: Deploy, context: Context) -> Way:
    deploys, name = context.store.deploys, f"{step.checkout.project} {step.target}"
    if not (latest := deploys.latest(step.checkout.project, step.target)):
        raise Failure(f"onelane has not deployed {name} yet, so there is nothing to go back to.")
    # After a rollback that stopped halfway, the target has still to leave the same commit.
    unfinished_from = latest.rolled_back_from if latest.state == "unfinished" else None
    if step.undoes not in (None, latest.job) and not unfinished_from:
        since = f"#{latest.job} has deployed {short(latest.commit)} since #{step.undoes}, so {name} was left as it is."
        raise Failure(since, Offer(f"Roll back #{latest.job}", f"rollback {name} from {latest.job}"))
    if not (good := deploys.way_back(latest)):
        raise Failure(f"{name} has no good deploy before {short(latest.commit)}. Ship a fix, or deploy at a commit.")
    return Way(unfinished_from or latest.commit, good.commit, latest.branch)


def freeze_in_the_way(step: Deploy, context: Context) -> Freeze | None:
    """The freeze that this rollback has to ask about. A job that may not pass one has been checked at its turn."""
    if step.yes or not context.job.plan.passes_freeze:
        return None
    return context.store.freezes.binding([step.checkout.project], context.job.requester)


def freeze(step: Deploy, context: Context, way: Way) -> None:
    """Keep the next job from sending the bad commit out again, even if this one dies halfway."""
    project, person, now = step.checkout.project, context.job.requester, time.time()
    reason = f"#{context.job.id} rolls {step.target} back from {short(way.leaving)} to {short(way.to)}"
    with context.store.transaction():
        standing = context.store.freezes.get(project)
        fresh = Freeze(project=project, reason="", by=person, since=now, reminded_at=now)
        # Someone's own freeze stays theirs, so that lifting it still asks first and tells them.
        kept = standing or fresh
        reasons = "; ".join(filter(None, (kept.reason, reason)))
        context.store.freezes.put(replace(kept, reason=reasons, binds_owner=True, until=None))
    if (offer := Offer("Unfreeze", f"unfreeze {project}")) not in context.progress.offers:
        context.progress.notes.append(f"{project} is frozen for everyone, until someone unfreezes it.")
        context.progress.offers.append(offer)
