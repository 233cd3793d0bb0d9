"""Record a deploy or a rollback on the forge, once it has ended. So a crash leaves nothing "in progress" there."""

from collections.abc import Iterator
from contextlib import contextmanager

from onelane.jobs import forges
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.errors import explained
from onelane.jobs.model import Deployment
from onelane.jobs.steps.context import Context


@contextmanager
def recorded(attempt: Deployment, mirror: Mirror, context: Context) -> Iterator[None]:
    """Record how the release in this block ends. A record that cannot be made is only noted on the card."""
    succeeded = False
    try:
        yield
        succeeded = True
    finally:
        if mirror.clone.forge and not attempt.preview_of:  # the forge has no such commit
            _record(attempt, succeeded, mirror, context)


def _record(attempt: Deployment, succeeded: bool, mirror: Mirror, context: Context) -> None:
    action, url = "Rollback" if attempt.rolled_back_from else "Deploy", context.progress.url or ""
    try:
        with context.turn.uncancellable():
            forges.connect(mirror.project, context.home).record_deploy(
                attempt.commit,
                attempt.target,
                branch=attempt.ref or attempt.branch,
                succeeded=succeeded,
                text=f"{action} by {context.job.requester.name}, in onelane's job {attempt.job}",
                url=url if succeeded and context.mask(url) == url else "",
            )
    except Exception as error:  # whatever it is, the target is as it is, and the job must say that
        context.note("unrecorded", explained(error))
