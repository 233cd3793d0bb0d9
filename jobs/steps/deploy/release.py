"""Move a target's checkout to a commit and run its steps there, keeping the record true at every moment."""

import time
from pathlib import Path

from msgspec.structs import replace

from onelane.jobs.checkouts import vercel
from onelane.jobs.checkouts.checkout import Checkout
from onelane.jobs.checkouts.copies import Copies
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.model import events
from onelane.jobs.model.command import Command, Offer
from onelane.jobs.model.job import State
from onelane.jobs.model.records import Deployment
from onelane.jobs.model.steps import Release, Rollback, Script
from onelane.jobs.secrets.known import settings_files
from onelane.jobs.steps.context import Context, Finished
from onelane.jobs.steps.deploy.health import await_health
from onelane.jobs.steps.deploy.url import printed_url
from onelane.jobs.steps.errors import JobStopped, StepFailed
from onelane.jobs.steps.shell import run_script


def give_way(step: Release, context: Context) -> None:
    """Skip a deploy while a rollback of its target waits. That would undo this deploy, and restore the bad one."""
    for job in (
        () if isinstance(step, Rollback) else context.store.jobs.waiting_rollbacks(step.clone.project, step.target)
    ):
        if time.time() < job.ready_at + job.plan.wait:
            raise JobStopped(
                State.SKIPPED, f"{job.label} ({job.requester.name}) is waiting to roll it back.", reason="frozen"
            )


def target_folder(step: Release, mirror: Mirror) -> Path:
    """Where the target's checkout is. Compose names its project after the last part, so that is the project's own."""
    if not step.path:
        return mirror.directory / "targets" / step.target / Path(step.clone.path).name
    folder = Path(step.path)
    if not folder.parent.is_dir():
        raise StepFailed(f"There is no folder {folder.parent}. Make it, or correct the `path` of {step.target}.")
    if not (folder / ".git").exists() and any(folder.glob("*")):
        raise StepFailed(
            f"{folder} holds files, and is no git checkout. Give {step.target} an empty folder or a clone."
        )
    return folder


def release(
    step: Release, mirror: Mirror, commit: str, folder: Path, copies: Copies, rolled_back_from: str | None = None
) -> None:
    context, progress, deploys = mirror.context, mirror.context.progress, mirror.context.store.deploys
    script, rolling_back = step.script, isinstance(step, Rollback)
    previous = deploys.current(step.clone.project, step.target)
    checkout = Checkout(mirror.project, folder, users=bool(step.path))
    mirror.keep_deployed(commit)
    context.check()
    attempt = Deployment(
        id=0,
        project=step.clone.project,
        target=step.target,
        commit=commit,
        branch=mirror.branch,
        folder=str(folder),
        job=context.job.id,
        state="unfinished",
        rolled_back_from=rolled_back_from,
        at=time.time(),
    )
    attempt = replace(attempt, id=context.insist(_begin, step, attempt, context))
    progress.changed |= not previous or previous.commit != commit or previous.state != "good"
    offers = list(progress.offers)

    progress.offers = _way_out(step, attempt, context) + offers
    progress.missing = events.PartlyReleased(context.step)  # from here on, since a service may run from the checkout
    with context.activity(f"{'rollback' if rolling_back else 'deploy'} {step.target}"):
        checkout.move_to(mirror, commit, copies)
        checkout.run_hook(commit)
        url = printed_url(_run(step, script, attempt, previous, copies.links, context))
    progress.url = url
    progress.done.append((events.RolledBack if rolling_back else events.Deployed)(attempt.project, step.target, commit))
    progress.missing = None
    attempt = replace(attempt, state="unchecked", url=url, at=time.time())

    if step.health:
        context.insist(deploys.put, attempt)
        progress.offers = _way_out(step, attempt, context) + offers
        progress.missing = events.Health(known_bad=False)
        try:
            env = script.env | context.secrets(script.secrets)
            await_health(step, attempt, previous, str(folder), env, context)
        except StepFailed:
            progress.missing = events.Health(known_bad=True)
            context.insist(deploys.put, replace(attempt, state="unhealthy"))
            raise
    context.insist(deploys.put, replace(attempt, state="good"))
    progress.missing, progress.offers = None, offers
    context.save()


def _begin(step: Release, attempt: Deployment, context: Context) -> int:
    """Record the attempt. A rollback that is sent after this undoes it, and one that was sent before keeps it out."""
    with context.store.transaction():
        give_way(step, context)
        return context.store.deploys.put(attempt)


def _run(
    step: Release, script: Script, attempt: Deployment, previous: Deployment | None, links: list[str], context: Context
) -> list[Finished]:
    variables = {"ONELANE_TARGET": step.target, "ONELANE_COMMIT": attempt.commit}
    variables["ONELANE_PREVIOUS_COMMIT"] = previous.commit if previous else ""
    variables["ONELANE_PROJECT"] = step.clone.project  # a task's job may belong to another
    folder, seen = attempt.folder or "", context.inherited() | script.env | context.secrets(script.secrets)
    results: list[Finished] = []
    for number, line in enumerate(script.lines):
        try:
            # Before each line, since the one before may have written a `.env`.
            known = links + _links_above_settings(Path(folder))
            if traps := vercel.traps(Path(folder), script.lines, seen, known, done=number):
                raise StepFailed(" ".join(traps))
            results += run_script(replace(script, lines=(line,)), folder, context, variables)
        except StepFailed:
            context.progress.missing = events.PartlyReleased(context.step, lines_done=number)
            if step.path:
                context.progress.note(events.TargetFilesMoved(step.path, attempt.commit))
            raise
    return results


def _links_above_settings(folder: Path) -> list[str]:
    """Vercel's links that could upload a file of settings, whether they were copied, committed or made by a step."""
    return vercel.link_files(folder, {f"{above}/" for file in settings_files(folder) for above in Path(file).parents})


def _way_out(step: Release, attempt: Deployment, context: Context) -> list[Offer]:
    """What to offer if the job ends now, however it does. A rollback that stopped halfway is tried again by Retry."""
    retry_does_it = isinstance(step, Rollback) and attempt.state == "unfinished"
    if retry_does_it or not step.can_roll_back or not context.store.deploys.way_back(attempt):
        return []
    return [Offer("Rollback", Command("rollback", attempt.project, attempt.target, job=attempt.job))]
