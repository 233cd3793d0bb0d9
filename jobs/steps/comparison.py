"""The lines of a question that say what a commit would change: the commits that come and go, and where it has run."""

from collections.abc import Iterator, Sequence

from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.git.patterns import commits_under
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import Deploy, Deployment, Release
from onelane.jobs.store import Store
from onelane.jobs.text import and_more, counted, listed, short

_SHOWN = 8


def commit_list(
    repository: Repository, older: str | None, newer: str, before: str, after: str, paths: Sequence[str] = ()
) -> list[str]:
    """The commits under `paths` that only `newer` has: their number, between `before` and `after`, and the latest."""
    if not (commits := commits_under(repository, paths, f"{older}..{newer}" if older else newer)):
        return []
    latest = repository.summaries(commits[:_SHOWN])
    lines = [f'{short(commit)} "{subject}" ({author})' for commit, (subject, author) in latest.items()]
    return [f"{before} {counted(len(commits), 'commit')} {after}:", *lines, *and_more(len(commits), _SHOWN)]


def against_last_deploy(step: Release, mirror: Repository, commit: str, current: Deployment | None) -> list[str]:
    """What releasing a commit adds to the target's current deploy, and takes off it."""
    if not current:
        return [f"It is onelane's first deploy to {step.target}.", _by(mirror, commit)]
    if current.commit == commit:
        return ["It is the same commit as the last deploy."]
    if not mirror.resolve(current.commit):
        return [f"It replaces {short(current.commit)}, which onelane no longer has.", _by(mirror, commit)]
    kind = f"the preview of change #{current.preview_of}" if current.preview_of else "the last deploy"
    last = f"{kind}, {short(current.commit)}"
    lines = commit_list(mirror, current.commit, commit, "It adds", f"to {last}", step.paths)
    lines += commit_list(mirror, commit, current.commit, "It takes", f"off {last}", step.paths)
    if not step.paths:
        return lines
    if not lines:
        return [f"No commit since {last}, changes {listed(step.paths, joiner='or')}."]
    return [*lines, f"Only commits that change {listed(step.paths, joiner='or')} are listed."]


def elsewhere(step: Deploy, mirror: Mirror, commit: str, store: Store) -> Iterator[str]:
    """Say if a commit is not merged, and name the other targets on which it has not run, or has run badly."""
    project = step.clone.project
    if mirror.tip and not mirror.is_ancestor(commit, mirror.tip):
        yield f"It is not on {mirror.branch}."
    runs = {target: store.deploys.last_run(project, target, commit) for target in step.other_targets}
    if untried := [target for target, run in runs.items() if not run]:
        yield f"It has not run on {listed(untried, joiner='or')}."
    for target, run in runs.items():
        if run and run.state == "unhealthy":
            yield f"It was unhealthy on {target}."
        elif run and store.deploys.rollback_of(project, target, commit):
            yield f"It was rolled back on {target}."


def _by(repository: Repository, commit: str) -> str:
    return f"Its author is {repository.summaries([commit])[commit].author}."
