"""Run a target's steps on the commit that is checked out, and keep the record true at every moment."""

import time
from pathlib import Path

from msgspec.structs import replace

from onelane.jobs import vercel
from onelane.jobs.model.command import Offer
from onelane.jobs.model.records import Deployment
from onelane.jobs.model.steps import Deploy, Script
from onelane.jobs.steps.context import Context, Finished
from onelane.jobs.steps.deploy.health import await_health
from onelane.jobs.steps.deploy.url import printed_url
from onelane.jobs.steps.git.repository import Repository, short
from onelane.jobs.steps.halts import Failure
from onelane.jobs.steps.shell import run_script


def release(step: Deploy, repository: Repository, commit: str, rolled_back_from: str | None = None) -> None:
    context, progress, deploys = repository.context, repository.context.progress, repository.context.store.deploys
    script, previous = step.undo or step.script, deploys.current(step.checkout.project, step.target)
    _refuse_traps(step, script, context)
    context.check()
    attempt = Deployment(
        id=0,
        project=step.checkout.project,
        target=step.target,
        commit=commit,
        branch=repository.branch,
        job=context.job.id,
        state="unfinished",
        rolled_back_from=rolled_back_from,
        at=time.time(),
    )
    attempt = replace(attempt, id=context.insist(deploys.put, attempt))
    progress.changed |= not previous or previous.commit != commit or previous.state != "good"
    offers = list(progress.offers)

    progress.offers = _way_out(step, attempt, context) + offers
    url = printed_url(_run(step, script, commit, previous.commit if previous else "", context))
    progress.url = url
    fact = "rolled {target} back to {commit}" if step.rollback else "deployed {commit} to {target}"
    progress.done.append(fact.format(target=step.target, commit=short(commit)))
    progress.missing = ""
    attempt = replace(attempt, state="unchecked", url=url, at=time.time())

    if step.health:
        context.insist(deploys.put, attempt)
        progress.offers = _way_out(step, attempt, context) + offers
        progress.missing = "its health is not known"
        try:
            env = script.env | context.secrets(script.secrets)
            await_health(step, attempt, previous, step.checkout.path, env, context)
        except Failure:
            progress.missing = "unhealthy"
            context.insist(deploys.put, replace(attempt, state="unhealthy"))
            raise
    context.insist(deploys.put, replace(attempt, state="good"))
    progress.missing, progress.offers = "", offers
    context.save()


def _run(step: Deploy, script: Script, commit: str, previous: str, context: Context) -> list[Finished]:
    variables = {"ONELANE_TARGET": step.target, "ONELANE_COMMIT": commit, "ONELANE_PREVIOUS_COMMIT": previous}
    variables["ONELANE_PROJECT"] = step.checkout.project  # a task's job may belong to another
    verb, past = ("rollback", "rolled back") if step.rollback else ("deploy", "deployed")
    context.progress.missing = f"perhaps only partly {past}"
    results: list[Finished] = []
    try:
        with context.mark(f"{verb} {step.target}"):
            for line in script.lines:
                single = replace(script, lines=(line,))
                if results:  # the line before may have written a `.env`
                    _refuse_traps(step, single, context)
                results += run_script(single, step.checkout.path, context, variables)
    except Failure:
        context.progress.missing = f"not {past}"
        raise
    return results


def _refuse_traps(step: Deploy, script: Script, context: Context) -> None:
    variables = context.inherited() | script.env | context.secrets(script.secrets)
    traps = vercel.traps(Path(step.checkout.path), script.lines, variables)
    if refusals := [trap.sentence for trap in traps if trap.refuses]:
        raise Failure(" ".join(refusals))
    for advice in traps:
        context.log(advice.sentence)


def _way_out(step: Deploy, attempt: Deployment, context: Context) -> list[Offer]:
    """What to offer if the job ends now, however it does. A rollback that stopped halfway is tried again by Retry."""
    retry_does_it = step.rollback and attempt.state == "unfinished"
    if retry_does_it or not step.can_roll_back or not context.store.deploys.way_back(attempt):
        return []
    return [Offer("Rollback", f"rollback {attempt.project} {attempt.target} from {attempt.job}")]
