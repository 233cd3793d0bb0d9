"""Take a commit from one target to the next: `promote`, and the order that `after` gives to targets."""

from collections.abc import Iterator

from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.model import Command, Deploy, Deployment, Offer
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.stopping import StepFailed
from onelane.jobs.text import short


def promoted_commit(step: Deploy, mirror: Mirror, context: Context) -> str | None:
    """The commit that a promotion takes, although its branch may be gone by now. None leaves it to the step's `ref`.

    A typed promotion was given its commit when it was sent. One in a task takes what the source has by now.
    """
    if not (source := step.source):
        return None
    project, deploys = step.clone.project, context.store.deploys
    if step.ref:
        deployed = deploys.last_run(project, source, mirror.resolve(step.ref) or step.ref)
        commit = deployed.commit if deployed and deployed.commit.startswith(step.ref.lower()) else None
    elif not (commit := _due_on(source, step, context)):
        if not (current := deploys.current(project, source)):
            raise StepFailed(f"onelane has not deployed to {source} yet, so there is nothing to promote.")
        commit = current.commit
    if commit:
        mirror.fetch_local(commit)
    return commit


def require_good(step: Deploy, commit: str, context: Context) -> None:
    """Fail unless the commit was good on the target that this one comes after, and on the one it is promoted from."""
    project, deploys = step.clone.project, context.store.deploys
    for before in dict.fromkeys(filter(None, (step.source, step.after))):
        if deploys.good_on(project, before, commit) or _due_on(before, step, context) == commit:
            continue
        if (run := deploys.last_run(project, before, commit)) and run.preview_of:
            raise StepFailed(
                f"{short(commit)} is only a preview of change #{run.preview_of}, so it goes no further than {before}. "
                f"Land the change, and deploy it to {before} first."
            )
        objection = _objection(deploys.last_result(project, before, commit), commit)
        rule = f"{step.target} takes only commits" if before == step.after else "A promotion takes only commits"
        offers = []
        if (current := deploys.current(project, before)) and deploys.good_on(project, before, current.commit):
            offers += _offer(f"Promote {short(current.commit)}", project, before, step.target, current.commit, context)
        if not objection:
            offers.append(Offer(f"Deploy to {before}", Command("deploy", project, before, ref=commit)))
        fault = f"{short(commit)} {objection or 'has not been'}"
        raise StepFailed(f"{rule} that were good on {before}, and {fault}.", *offers)


def offer_promotions(step: Deploy, commit: str, context: Context) -> None:
    """Offer the commit that has just proved good to the targets that come next, unless this job goes there itself."""
    planned = {later.target for number, later in _deploys(step, context) if number > context.plan_step}
    for target in (name for name in step.followed_by if name not in planned):
        label = f"Promote to {target}" if step.followed_by[1:] else "Promote"
        context.progress.offers += _offer(label, step.clone.project, step.target, target, commit, context)


def _offer(label: str, project: str, source: str, target: str, commit: str, context: Context) -> list[Offer]:
    """A button that promotes exactly this commit, however late it is tapped. None if the target has that already."""
    latest = context.store.deploys.latest(project, target)
    if latest and (latest.commit, latest.state) == (commit, "good"):
        return []
    return [Offer(label, Command("promote", project, target, source=source, ref=commit))]


def _objection(result: Deployment | None, commit: str) -> str:
    """What went wrong with a commit that was not good on a target, if it has been judged there."""
    if not result:
        return ""
    return f"was {'unhealthy' if result.commit == commit else 'rolled back'} there in #{result.job}"


def _due_on(target: str, step: Deploy, context: Context) -> str | None:
    """While a timed job is only being agreed to, the commit that an earlier step of it will put on a target."""
    earlier = [
        number for number, each in _deploys(step, context) if number < context.plan_step and each.target == target
    ]
    return context.progress.fixed.get(earlier[-1]) if earlier and context.job.postponing else None


def _deploys(step: Deploy, context: Context) -> Iterator[tuple[int, Deploy]]:
    """The job's deploys of this step's project, each with its place in the plan."""
    for number, each in enumerate(context.job.plan.steps):
        if isinstance(each, Deploy) and each.clone.project == step.clone.project:
            yield number, each
