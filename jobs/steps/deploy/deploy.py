"""Deploy one commit to a target. The project's folder is only read.

A question ends the job's turn and the step then starts again, so nothing changes until the question is behind it.
"""

import re

from msgspec.structs import replace

from onelane.jobs.checkouts.copies import Copies
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.git.patterns import files_under
from onelane.jobs.model import Command, Deploy, Link, Offer, PullRequest, events
from onelane.jobs.steps import approval, ci
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.deploy import promotion
from onelane.jobs.steps.deploy.deferral import fixed_commit
from onelane.jobs.steps.deploy.release import mirror_for, release, skip_for_rollback
from onelane.jobs.steps.deploy.replacing import ask_about_branch, noting_replacement
from onelane.jobs.steps.deploy.rollback import undone_if_unhealthy
from onelane.jobs.steps.forge import links, pull_requests
from onelane.jobs.steps.forge.record import recorded
from onelane.jobs.steps.shell import check
from onelane.jobs.steps.stopping import StepFailed, offers
from onelane.jobs.text import counted, listed, short

_COMMIT_ID = re.compile(r"[0-9a-fA-F]{4,64}")
_LIKE_A_TIME = re.compile(r"([01]?[0-9]|2[0-4])([.h]?[0-5][0-9]|h)?|tomorrow|tonight|[a-z]+day", re.IGNORECASE)


@perform.register
def deploy(step: Deploy, context: Context) -> None:
    skip_for_rollback(step, context)
    mirror = mirror_for(step, context)
    copies = Copies(mirror, step.clone.copy + step.copy)
    if not (commit := agree(step, mirror, context)):
        return
    ci.await_ci(context, _despite_ci(step, commit, context))
    check(mirror, step.check, commit, context)
    if step.same_commit and (url := context.progress.url):  # the card has one address, and this target's is next
        context.progress.links.append(Link(url, url))
        context.progress.url = None
    ref = _origin(step, mirror, commit, context)
    with (
        recorded(step, mirror, context),
        noting_replacement(step, mirror, commit, ref, context),
        undone_if_unhealthy(step, mirror, context),
    ):
        release(step, mirror, commit, copies, context, ref=ref)
    promotion.offer_promotions(step, commit, context)
    if step.preview:
        context.note("preview", str(context.job.change))
    else:
        _note_local_work(step, mirror, commit, context)


def agree(step: Deploy, mirror: Mirror, context: Context) -> str | None:
    """Choose the commit, and ask whatever must be asked about it. None if there is nothing to deploy.

    A timed job does this now, and again at its time.
    """
    context.secrets(step.script.secrets)  # a missing one is found before anyone is asked to agree
    if not (commit := _select_commit(step, mirror, context)):
        return None
    if unchanged := _unchanged(step, mirror, commit, context):
        context.record(unchanged)
    else:
        promotion.require_good(step, commit, context)
        if step.beside_shell:
            _refuse_local_work(step, mirror, commit)
        if step.ref and not step.source:  # a question gives up the lock too, and this commit will not move on
            context.note_last_deploy()
        _heed_ci(step, mirror, commit, context)
        ref, pull = _origin(step, mirror, commit, context), pull_requests.deployed_by(step, mirror, context)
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
        promotion.ask_about_going_back(step, mirror, commit, context)
        pull_requests.ask_about_base(step, mirror, context)
        approval.ask_to_release(step, mirror, commit, context)


def _select_commit(step: Deploy, mirror: Mirror, context: Context) -> str | None:
    """The commit to deploy. None if the job's work has gone to a pull request, which is as far as it can take it."""
    tip = mirror.fetch(["*"] if step.ref else [step.only_branch or mirror.branch])
    if step.same_commit:
        commit = context.progress.fixed.get(context.plan_step - 1)
    elif step.pull_request:
        commit = pull_requests.head_to_deploy(step, step.pull_request, mirror, context)
    elif step.follows_branch:
        commit = _latest(step, mirror, tip, context)
    else:
        commit = fixed_commit(mirror, context) or promotion.promoted_commit(step, mirror, context)
        commit = commit or _named(step.ref or "", mirror)
    if commit and step.only_branch and not mirror.contains(mirror.resolve(f"refs/heads/{step.only_branch}"), commit):
        raise StepFailed(f"{step.target} takes only commits of {step.only_branch}, and {short(commit)} is not on it.")
    return commit


def _unchanged(step: Deploy, mirror: Mirror, commit: str, context: Context) -> events.Unchanged | None:
    """Why `--if-changed` leaves the target alone, if it does. Only a good last attempt shows what the target has."""
    last = context.store.deploys.latest(step.clone.project, step.target)
    if not step.if_changed or context.job.postponing or not last or last.state != "good" or last.preview_of:
        return None
    if last.commit != commit:
        if not step.paths or not mirror.resolve(last.commit) or files_under(mirror, step.paths, last.commit, commit):
            return None
        if not files_under(mirror, step.paths, mirror.empty_tree(), commit):
            raise StepFailed(
                f"No file of {short(commit)} is under the `paths` of {step.target} ({listed(step.paths)}), so it "
                "would never count as changed. Correct them in onelane.toml."
            )
    return events.Unchanged(last.project, step.target, last.commit, same=last.commit == commit)


def _latest(step: Deploy, mirror: Mirror, tip: str | None, context: Context) -> str | None:
    """The branch's tip, unless the job has pushed, deployed or had approved an earlier commit of it."""
    pinned, project, branch = approval.pinned_commit(mirror, context), step.clone.project, mirror.branch
    if pinned and not mirror.contains(tip, pinned):
        rest = context.job.plan.steps[context.plan_step + 1 :]
        also = tuple(each.target for each in rest if isinstance(each, Deploy) and each.same_commit)
        offer = Offer(
            f"Deploy {branch}", Command("deploy", project, step.target, also if len(also) == len(rest) else ())
        )
        if not step.clone.protected:
            raise StepFailed(f"{step.target} deploys from {branch}, and {short(pinned)} is not on it.", offer)
        if len(also) < len(rest):  # what follows in a task counts on the deploy
            raise StepFailed(f"{project} is protected, so {short(pinned)} has to be merged into {branch} first.", offer)
        context.note("awaits merge", branch)
        context.progress.offers.append(offer)
        return None
    if not tip:
        raise StepFailed(f"{project} has no commit on {branch} yet. Ship makes the first.")
    return pinned or tip


def _named(ref: str, mirror: Mirror) -> str:
    """What a branch, tag or commit ID stands for on the remote. A local branch or tag of that name may be stale."""
    holder = mirror if mirror.remote else mirror.project
    if _LIKE_A_TIME.fullmatch(ref) and not any(holder.resolve(f"refs/{kind}/{ref}") for kind in ("heads", "tags")):
        # In a long history, some commit's ID begins with 1700.
        forms = "`at 17:00` or `on friday 9:00`, and a commit with seven characters of its ID"
        raise StepFailed(f"{mirror.clone.project} has no branch or tag {ref}. Write a time as {forms}.")
    if not (remote := mirror.remote):
        if commit := mirror.project.resolve(ref):
            mirror.fetch_local(commit)
            return commit
        raise StepFailed(f"{mirror.clone.project} has no branch, tag or commit {ref}.")
    refs = mirror.refs("refs/heads", "refs/tags")
    names = {ref, f"refs/heads/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref.removeprefix(f'{remote}/')}"}
    commits = {commit for name in names.intersection(refs) if (commit := mirror.resolve(name))}
    if len(commits) > 1:
        raise StepFailed(f"{ref} is both a branch and a tag on {remote}. Say refs/heads/{ref} or refs/tags/{ref}.")
    if commits:
        return commits.pop()
    commit = mirror.resolve(ref) if _COMMIT_ID.fullmatch(ref) else None
    is_its_id = commit and commit.startswith(ref.lower())  # git also resolves an annotated tag's own ID
    if commit and is_its_id and not mirror.output("rev-list", "-1", commit, "--not", "--branches", "--tags", "--"):
        return commit
    raise StepFailed(f"{remote} has no branch, tag or commit {ref}. If it is only on this machine, push it first.")


def _origin(step: Deploy, mirror: Mirror, commit: str, context: Context) -> str | None:
    """The branch or tag that a commit comes from. One that is given by its ID keeps that of its last deploy."""
    if step.source and (promoted := context.store.deploys.good_on(step.clone.project, step.source, commit)):
        return promoted.ref
    if pull := pull_requests.deployed_by(step, mirror, context):
        return pull.branch
    if not step.ref:
        return None if step.preview else mirror.branch
    if not commit.startswith(step.ref.lower()):
        name = re.sub("^refs/(heads|tags)/", "", step.ref)
        return name if mirror.resolve(name) else name.removeprefix(f"{mirror.remote}/")
    if earlier := context.store.deploys.with_ref(step.clone.project, commit):
        return earlier.ref
    if mirror.contains(mirror.tip, commit):
        return mirror.branch
    branches = [name.removeprefix("refs/heads/") for name in mirror.refs("--contains", commit, "refs/heads")]
    return branches[0] if len(branches) == 1 else None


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
    also = tuple(later.target for later in plan.steps[context.plan_step + 1 :] if isinstance(later, Deploy))
    when = plan.when if context.job.postponing else None
    number = step.pull_request.number if step.pull_request else None
    rest = Command("deploy", step.clone.project, step.target, also=also, ref=commit, pr=number, when=when)
    return replace(rest, despite_ci=True, despite_freeze=plan.despite_freeze)


def _note_local_work(step: Deploy, mirror: Mirror, commit: str, context: Context) -> None:
    """Record the work that is in the project's folder, and not in the commit that was deployed."""
    paths, commits = mirror.folder_status.uncommitted, _unpublished(mirror, commit)
    if paths or commits:
        current, project = mirror.project.current_branch(), step.clone.project
        on_branch, names = current == mirror.branch, events.Names.of(paths)
        context.record(events.LocalWorkLeftOut(project, names, commits, bool(mirror.remote), current, on_branch))
        if on_branch and step.follows_branch and not step.after:  # `ship` refuses a branch that is not the project's
            context.progress.offers.append(Offer("Ship", Command("ship", project, step.target)))


def _refuse_local_work(step: Deploy, mirror: Mirror, commit: str) -> None:
    """Fail unless the folder is clean and at the commit, so that a task's shell lines see the code that it deploys."""
    project, head = mirror.project, mirror.project.head()
    need = f"This task runs shell lines in the folder of {step.clone.project}, so that must be exactly {short(commit)}."
    paths, commits = project.uncommitted(), _unpublished(mirror, commit)
    facts = [f"uncommitted work in {listed(paths)}"] if paths else []
    facts += [counted(commits, "unpushed commit" if mirror.remote else "unmerged commit")] if commits else []
    if work := ", and ".join(facts):
        raise StepFailed(f"{need} It has {work}.", *offers(step.clone.project, "sync", "shelve"))
    if head != commit:
        pull = offers(step.clone.project, "pull") if step.follows_branch else []
        remedy = 'Pull first, or start the task with { do = "pull" }.' if pull else "Check that out there."
        raise StepFailed(f"{need} It is at {short(head or 'nothing')}. {remedy}", *pull)


def _unpublished(mirror: Mirror, commit: str) -> int:
    """How many commits only the folder has. What is in a pull request counts as pushed."""
    ours = ("--ignore-missing", "HEAD", f"refs/heads/{mirror.branch}")
    published = ("--not", commit, mirror.tip or commit, "--remotes", "--glob=refs/onelane/proposed", "--")
    both = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(mirror.git_directory / "objects")}
    return int(mirror.project.capture("rev-list", "--count", *ours, *published, env=both).stdout or 0)
