"""Choose the commit of a deploy, name the branch that it comes from, and see whether the target needs it."""

import re

from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.git.patterns import files_under
from onelane.jobs.model import Deploy, Offer, deploy_command, events
from onelane.jobs.steps import approval
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.deploy import promotion
from onelane.jobs.steps.forge import pull_requests
from onelane.jobs.steps.stopping import StepFailed
from onelane.jobs.text import listed, short

_COMMIT_ID = re.compile(r"[0-9a-fA-F]{4,64}")
_LIKE_A_TIME = re.compile(r"([01]?[0-9]|2[0-4])([.h]?[0-5][0-9]|h)?|tomorrow|tonight|[a-z]+day", re.IGNORECASE)


def choose_commit(step: Deploy, mirror: Mirror, context: Context) -> str | None:
    """The commit to deploy. None if the job's work has gone to a pull request, which is as far as it can take it."""
    tip = mirror.fetch(["*"] if step.ref else [step.only_branch or mirror.branch])
    if step.same_commit:
        commit = context.progress.fixed.get(context.plan_step - 1)
    elif step.pull_request:
        commit = pull_requests.head_to_deploy(step, step.pull_request, mirror, context)
    elif step.follows_branch:
        commit = _latest(step, mirror, tip, context)
    else:
        commit = _fixed(mirror, context) or promotion.promoted_commit(step, mirror, context)
        commit = commit or _named(step.ref or "", mirror)
    if commit and step.only_branch and not mirror.contains(mirror.resolve(f"refs/heads/{step.only_branch}"), commit):
        raise StepFailed(f"{step.target} takes only commits of {step.only_branch}, and {short(commit)} is not on it.")
    return commit


def _fixed(mirror: Mirror, context: Context) -> str | None:
    """The commit that the running step had chosen before its job waited, if any."""
    commit = context.progress.fixed.get(context.plan_step)
    if commit and not mirror.resolve(commit):
        raise StepFailed(f"{mirror.clone.project} no longer has {short(commit)}, which this job was to deploy.")
    return commit


def _latest(step: Deploy, mirror: Mirror, tip: str | None, context: Context) -> str | None:
    """The branch's tip, unless the job has pushed, deployed or had approved an earlier commit of it."""
    pinned, project, branch = approval.pinned_commit(mirror, context), step.clone.project, mirror.branch
    if pinned and not mirror.contains(tip, pinned):
        rest = context.job.plan.steps[context.plan_step + 1 :]
        also = [each for each in rest if isinstance(each, Deploy) and each.same_commit]
        offer = Offer(f"Deploy {branch}", deploy_command([step, *also] if also == rest else [step]))
        if not step.clone.protected:
            raise StepFailed(f"{step.target} deploys from {branch}, and {short(pinned)} is not on it.", offer)
        if also != rest:  # what follows in a task counts on the deploy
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


def origin(step: Deploy, mirror: Mirror, commit: str, context: Context) -> str | None:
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


def unchanged(step: Deploy, mirror: Mirror, commit: str, context: Context) -> events.Unchanged | None:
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
