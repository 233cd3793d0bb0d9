"""Move a target's checkout to a commit, run its steps there and watch its health, with a true record throughout."""

import json
import sys
import time
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from onelane.jobs.checkouts import vercel
from onelane.jobs.checkouts.checkout import Checkout
from onelane.jobs.checkouts.copies import Copies
from onelane.jobs.checkouts.files import Aside
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.model import Command, Deploy, Deployment, Offer, Release, State, events
from onelane.jobs.process.executor import Finished, ProgramCall
from onelane.jobs.secrets.known import settings_files
from onelane.jobs.steps.barriers import heed_barriers
from onelane.jobs.steps.context import Context, open_repository
from onelane.jobs.steps.deploy.ledger import Ledger
from onelane.jobs.steps.deploy.url import printed_url
from onelane.jobs.steps.forge.links import link_commit
from onelane.jobs.steps.shell import run_script
from onelane.jobs.steps.stopping import JobStopped, StepFailed
from onelane.jobs.text import short, span

_PROBE = (sys.executable, "-P", "-m", "onelane.jobs.health_probe")


class Unhealthy(StepFailed):
    """A target's `health` gave no good answer in time."""


def skip_for_rollback(step: Release, context: Context) -> None:
    """Skip a deploy while a rollback of its target waits. That would undo this deploy, and restore the bad one."""
    for job in context.store.jobs.waiting_rollbacks(step.clone.project, step.target):
        if time.time() < job.ready_at + job.plan.wait:
            explanation = f"{job.label} ({job.requester.name}) is waiting to roll it back."
            raise JobStopped(State.SKIPPED, explanation, reason="frozen")


def mirror_for(step: Deploy, context: Context) -> Mirror:
    """The project's mirror. Where no remote names the branch, it is not whichever one happens to be checked out."""
    project = open_repository(step.clone, context)
    if not project.remote and not step.clone.branch:
        last = context.store.deploys.latest(step.clone.project, step.target)
        known = (name for name in (last and last.branch, "main", "master") if project.resolve(f"refs/heads/{name}"))
        project.clone = replace(step.clone, branch=next(known, None))
    return Mirror(project, context.home)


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
    step: Release,
    mirror: Mirror,
    commit: str,
    copies: Copies,
    ledger: Ledger,
    context: Context,
    *,
    ref: str | None,
    leaving: str | None = None,
) -> None:
    """Put a commit that came from `ref` on the target. A rollback gives the commit that it is `leaving`."""
    progress, previous = context.progress, ledger.live
    saved = mirror.directory / "saved" / step.target / str(context.job.id)
    aside = Aside(saved, previous.at) if previous and not step.path else None
    checkout = Checkout(mirror.project, target_folder(step, mirror), user_owned=bool(step.path), aside=aside)
    mirror.keep_deployed(commit)
    context.turn.raise_if_stopped()
    attempt = Deployment(
        id=0,
        project=step.clone.project,
        target=step.target,
        commit=commit,
        subject=mirror.subject(commit),
        branch=mirror.branch,
        ref=ref,
        folder=str(checkout.folder),
        job=context.job.id,
        state="unfinished",
        rolled_back_from=leaving,
        preview_of=context.job.change if isinstance(step, Deploy) and step.preview else None,
        at=time.time(),
    )
    ledger.begin(attempt, partial(_admit, step, context))
    progress.changed |= not previous or previous.commit != commit or previous.state != "good"
    replaced = leaving or (previous.commit if previous else None)
    if replaced and ledger.is_preview(replaced):  # the forge has no such commit
        replaced = None
    if not attempt.preview_of:
        link_commit(mirror, commit, context, replaced, "Last good commit" if leaving else "Commit")
    _carry_out(step, attempt, checkout, mirror, copies, ledger, context)


def _carry_out(
    step: Release,
    attempt: Deployment,
    checkout: Checkout,
    mirror: Mirror,
    copies: Copies,
    ledger: Ledger,
    context: Context,
) -> None:
    progress, previous = context.progress, ledger.live
    commit, leaving = attempt.commit, attempt.rolled_back_from

    _offer_rollback(step, attempt, ledger, context)
    progress.shortfall = events.PartlyReleased(context.plan_step)  # already, since a service may run from the checkout
    with context.activity(f"{'rollback' if leaving else 'deploy'} {step.target}"):
        checkout.move_to(mirror, commit, copies)
        checkout.run_post_checkout(commit)
        url = printed_url(_run_steps(step, attempt, previous, copies.links, context))
    progress.url = url
    context.record((events.RolledBack if leaving else events.Deployed)(attempt.project, step.target, commit))
    progress.shortfall = None
    attempt = replace(attempt, state="unchecked", url=url, at=time.time())

    if step.health:
        ledger.update(attempt)
        _offer_rollback(step, attempt, ledger, context)
        progress.shortfall = events.Health(known_bad=False)
        try:
            _await_health(step, attempt, previous, ledger.way_back(attempt), context)
        except StepFailed:
            progress.shortfall = events.Health(known_bad=True)
            ledger.update(replace(attempt, state="unhealthy"))
            raise
    ledger.update(attempt := replace(attempt, state="good"))
    progress.shortfall = None
    _offer_rollback(step, attempt, ledger, context)
    context.save()


def _admit(step: Release, context: Context) -> None:
    """Stop a deploy for a waiting rollback or a freeze. It runs in the transaction that records the attempt."""
    if isinstance(step, Deploy):
        skip_for_rollback(step, context)
        heed_barriers(context, [step])  # a check can take long


def _run_steps(
    step: Release, attempt: Deployment, previous: Deployment | None, links: list[str], context: Context
) -> list[Finished]:
    script, variables = step.script, {"ONELANE_TARGET": step.target, "ONELANE_COMMIT": attempt.commit}
    variables["ONELANE_PREVIOUS_COMMIT"] = previous.commit if previous else ""
    variables["ONELANE_PROJECT"] = step.clone.project  # a task's job may belong to another
    folder, seen = attempt.folder or "", context.executor.environment() | script.env | context.secrets(script.secrets)
    results: list[Finished] = []
    for number, line in enumerate(script.lines):
        try:
            # Before each line, since the one before may have written a `.env`.
            known = links + _links_above_settings(Path(folder))
            if faults := vercel.faults(Path(folder), script.lines, seen, known, done=number):
                raise StepFailed(" ".join(faults))
            results += run_script(replace(script, lines=(line,)), folder, context, variables)
        except StepFailed:
            context.progress.shortfall = events.PartlyReleased(context.plan_step, lines_done=number)
            if step.path:
                context.note("target moved", short(attempt.commit), folder=step.path)
            raise
    return results


def _links_above_settings(folder: Path) -> list[str]:
    """Vercel's links that could upload a file of settings, whether they were copied, committed or made by a step."""
    return vercel.link_files(folder, {f"{above}/" for file in settings_files(folder) for above in Path(file).parents})


def _offer_rollback(step: Release, attempt: Deployment, ledger: Ledger, context: Context) -> None:
    """Offer what is right if the job ends now. A rollback that stopped halfway is tried again by Retry."""
    offers = context.progress.offers
    undo = Offer("Rollback", Command("rollback", attempt.project, attempt.target, job=attempt.job))
    if undo in offers:
        offers.remove(undo)
    own_step = step is context.job.plan.steps[context.plan_step]  # after an automatic one, Retry would deploy again
    retry_does_it = own_step and attempt.rolled_back_from and attempt.state == "unfinished"
    if attempt.state != "good" and step.can_roll_back and not retry_does_it and ledger.way_back(attempt):
        offers.insert(0, undo)


def _await_health(
    step: Release, attempt: Deployment, previous: Deployment | None, last_good: Deployment | None, context: Context
) -> None:
    """Fail unless the target becomes healthy. The probe gets its steps' folder and variables, for proxy and CA."""
    assert step.health and attempt.folder
    # If the previous deploy did not take effect either, what is live is the last good one.
    replaced = {each.commit for each in (previous, last_good) if each} - {attempt.commit}
    probe = {"url": step.health, "wait": step.health_wait, "commit": attempt.commit, "replaced": sorted(replaced)}
    shown = step.health.partition("?")[0]  # a query may hold a key
    faults: list[str] = []

    def on_output(output: bytes) -> None:
        for fault in output.decode(errors="replace").splitlines():
            faults.append(fault)
            context.log(f"{shown} {fault}")

    env = step.script.env | context.secrets(step.script.secrets)
    # The target's settings for Python are meant for its own.
    env = {name: value for name, value in env.items() if not name.startswith("PYTHON")}
    call = ProgramCall(_PROBE, attempt.folder, env, on_output, json.dumps(probe).encode())
    with context.activity("health"):
        result = context.executor.capture(call)
        if result.code and faults:
            raise Unhealthy(f"{shown} {faults[-1]}, after {span(step.health_wait)} of trying.")
        if result.code:
            context.log(result.stderr)
            raise StepFailed(f"{shown} could not be asked: the health check exited with {result.code}. See the log.")
