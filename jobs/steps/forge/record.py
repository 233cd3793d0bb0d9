"""Record deploys and rollbacks on the forge, once they have ended. So a crash leaves nothing "in progress" there."""

from collections.abc import Iterator
from contextlib import contextmanager

from onelane.jobs import forges
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.errors import explained
from onelane.jobs.model import Deployment, Release
from onelane.jobs.steps.context import Context


@contextmanager
def recorded(step: Release, mirror: Mirror, context: Context) -> Iterator[None]:
    """Record the releases of this block at its end, so that an automatic rollback never waits for the forge.

    A record that cannot be made is only noted on the card.
    """
    if not mirror.clone.forge:
        yield
        return
    deploys = context.store.deploys
    before = deploys.last_id()
    try:
        yield
    finally:
        try:
            for attempt in reversed(deploys.history(step.clone.project, step.target, since=0, limit=2)):
                if attempt.id > before and not attempt.preview_of:  # the forge has no such commit
                    _record(attempt, mirror, context)
        except Exception as error:  # whatever it is, the target is as it is, and the job must say that
            context.note("unrecorded", explained(error))


def _record(attempt: Deployment, mirror: Mirror, context: Context) -> None:
    action, url = "Rollback" if attempt.rolled_back_from else "Deploy", attempt.url or ""
    succeeded = attempt.state == "good"
    with context.turn.uncancellable():
        forges.connect(mirror.project, context.home).record_deploy(
            attempt.commit,
            attempt.target,
            branch=attempt.ref or attempt.branch,
            succeeded=succeeded,
            text=f"{action} by {context.job.requester.name}, in onelane's job {attempt.job}",
            url=url if succeeded and context.mask(url) == url else "",
        )
