"""Deploy one commit to a target. The project's folder is only read.

The order is: choose the commit, refuse what may not go out, ask, wait for CI, check, release. A question or a wait ends
the job's turn and the step then starts again, so nothing changes until those are behind it.
"""

from msgspec.structs import replace

from onelane.jobs.checkouts.copies import Copies
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.model import Command, Deploy, Link, PullRequest, deploy_command
from onelane.jobs.steps import approval, ci
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.deploy import choice, promotion
from onelane.jobs.steps.deploy.ledger import Ledger
from onelane.jobs.steps.deploy.local_work import note_local_work, refuse_local_work
from onelane.jobs.steps.deploy.release import mirror_for, release, skip_for_rollback
from onelane.jobs.steps.deploy.replacing import ask_about_branch, noting_replacement
from onelane.jobs.steps.deploy.rollback import undone_if_unhealthy
from onelane.jobs.steps.forge import links, pull_requests
from onelane.jobs.steps.forge.record import recorded
from onelane.jobs.steps.shell import check


@perform.register
def deploy(step: Deploy, context: Context) -> None:
    skip_for_rollback(step, context)
    mirror = mirror_for(step, context)
    copies = Copies(mirror, step.all_copy)
    if not (commit := agree(step, mirror, context)):
        return
    ci.await_ci(context, _despite_ci(step, commit, context))
    check(mirror, step.check, commit, context)
    if step.same_commit and (url := context.progress.url):  # the card has one address, and this target's is next
        context.progress.links.append(Link(url, url))
        context.progress.url = None
    ref = choice.origin(step, mirror, commit, context)
    with (
        recorded(step, mirror, context),
        noting_replacement(step, mirror, commit, ref, context),
        Ledger(step, context) as ledger,
        undone_if_unhealthy(step, mirror, ledger, context),
    ):
        release(step, mirror, commit, copies, ledger, context, ref=ref)
    promotion.offer_promotions(step, commit, context)
    if step.preview:
        context.note("preview", str(context.job.change))
    else:
        note_local_work(step, mirror, commit, context)


def agree(step: Deploy, mirror: Mirror, context: Context) -> str | None:
    """Choose the commit, and ask whatever must be asked about it. None if there is nothing to deploy.

    A timed job does this now, and again at its time.
    """
    context.secrets(step.script.secrets)  # a missing one is found before anyone is asked to agree
    if not (commit := choice.choose_commit(step, mirror, context)):
        return None
    if unchanged := choice.unchanged(step, mirror, commit, context):
        context.record(unchanged)
    else:
        promotion.require_good(step, commit, context)
        if step.beside_shell:
            refuse_local_work(step, mirror, commit)
        if step.ref:  # a question gives up the lock too, and this commit will not move on
            context.note_last_deploy()
        _heed_ci(step, mirror, commit, context)
        ref, pull = choice.origin(step, mirror, commit, context), pull_requests.deployed_by(step, mirror, context)
        ask_about(step, mirror, commit, ref, context, pull)
    if step.follows_branch:
        approval.pin_commit(mirror, commit, context)
    context.progress.commit = context.progress.fixed[context.plan_step] = commit
    return None if unchanged else commit


def ask_about(
    step: Deploy, mirror: Mirror, commit: str, ref: str | None, context: Context, pull: PullRequest | None
) -> None:
    """Ask every question about deploying a commit that comes from `ref`, and may be the head of a pull request."""
    approval.ask_about_folder(step, mirror, context)
    with links.in_question(step, mirror, commit, context, pull):
        ask_about_branch(step, mirror, commit, ref, context)
        pull_requests.ask_about_base(step, mirror, context)
        approval.ask_to_release(step, mirror, commit, context)


def _heed_ci(step: Deploy, mirror: Mirror, commit: str, context: Context) -> None:
    """Judge a commit by its runs on the branch that it is deployed from, or as the head of a pull request."""
    pull, branch = pull_requests.deployed_by(step, mirror, context), None
    if step.clone.forge and not pull:
        named = [step.ref.removeprefix("refs/heads/").removeprefix(f"{mirror.remote}/")] if step.ref else []
        branch = ci.branch_of(commit, [*named, step.only_branch or mirror.branch], mirror)
        pull = None if branch else pull_requests.deployed_before(commit, mirror, context)
    branch, number = (pull.branch, pull.number) if pull else (branch, None)
    anyway = _despite_ci(step, commit, context)
    ci.heed_ci(step.ci, mirror, commit, context, branch=branch, pull_request=number, anyway=anyway)


def _despite_ci(step: Deploy, commit: str, context: Context) -> Command:
    """The command that does what is left of the job without green CI. A `ship` has pushed, and must not do so again."""
    plan = context.job.plan
    if step.ci and step.ci.keeps_locks:  # a task runs from its start
        return Command("retry", job=context.job.id, despite_ci=True, despite_freeze=plan.despite_freeze)
    left = [each for each in plan.steps[context.plan_step :] if isinstance(each, Deploy)]
    rest = replace(deploy_command(left, commit), when=plan.when if context.job.postponing else None)
    return replace(rest, despite_ci=True, despite_freeze=plan.despite_freeze)
