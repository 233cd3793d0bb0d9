"""A short storm. `make chaos` runs longer ones."""

import os
from itertools import combinations

import pytest

from tests.system.chaos.features import Features
from tests.system.chaos.projects import OURS, THEIRS
from tests.system.chaos.storm import KILLS, Storm
from tests.system.chaos.verdict import Verdict, keeps_its_place


@pytest.mark.timeout(600)
def test_a_short_storm_breaks_no_promise_and_the_verdict_would_tell(world):
    storm = Storm(world, seed=1, seconds=480)

    storm.run(commands=50, kills=len(KILLS))

    verdict = Verdict(storm)
    assert verdict.problems() == []
    assert storm.kills.keys() == KILLS.keys()

    expected = [*spoil_git(storm), *spoil_deploys(storm, verdict.features), *spoil_changes(storm, verdict.features)]
    problems = "\n".join(Features(storm).problems())
    assert [problem for problem in expected if problem not in problems] == []

    for project in storm.projects:
        project.editor.committed.clear()
    expected = ["there were 0 commits by the editor", *spoil_jobs(storm)]
    problems = "\n".join(Verdict(storm).problems())
    assert [problem for problem in expected if problem not in problems] == []


def push(project, files, subject="Change"):
    """Push to the remote by its path, since the git server has ended with the storm."""
    clone = project.folder.colleague()
    return clone.commit(files, subject, push=True)


def spoil_git(storm):
    """Do what onelane must never do, and yield what the verdict must say of it. So do the next three."""
    project = storm.projects[0]
    project.editor.save()
    project.folder.git("commit", "--all", "-m", "Dropped")
    project.editor.committed.append("Dropped")
    project.folder.git("reset", "--hard", "HEAD~")
    yield f"p0 has lost 1 of the editor's saves, such as ['{project.editor.saved[-1]}']"
    yield 'p0 has lost the editor\'s commit "Dropped"'

    half = push(project, {OURS[0]: "first\nsec"})
    project.remote.git("update-ref", "refs/heads/main", "main~")
    yield f"the remote of p0 has a half written file: {half}:{OURS[0]}"
    yield f"p0 was force-pushed from {half[:7]}"

    marked = push(project, dict.fromkeys(THEIRS, "<<<<<<< ours\nend\n"))
    yield f"the remote of p0 has a half written file: {marked}:theirs/"
    yield "the remote of p0 has undone some of the colleague's ['pushed-0'"
    yield "the last push to p0 did not go out"


def spoil_deploys(storm, features):
    def forge(deploy):
        files = [" ".join(deploy.files), " ".join(deploy.files.values())]
        note = storm.deploys / f"{os.urandom(4).hex()}.txt"
        note.write_text("\n".join([f"{deploy.job} {deploy.project} {deploy.target} {deploy.commit}", *files]))
        os.utime(note, (deploy.began, deploy.began))
        return deploy

    def first(way):
        jobs = [job for job in features.succeeded if features.orders[job].way == way]
        return next(deploy for deploy in features.deploys if deploy.job in jobs)

    projects = {project.name: project for project in storm.projects}
    timed, promoted, pushed = first("timed"), first("promote"), features.deploys[-1]
    due = features.orders[timed.job].due

    edited = forge(pushed._replace(files=pushed.files | {OURS[0]: "0" * 40, "extra": "0" * 40}))
    yield f"{edited} had other files than that commit: ['extra', '{OURS[0]}']"
    yield f"{edited} repeated or undid #{pushed.job}"

    red = forge(promoted._replace(commit=projects[promoted.project].red))
    yield f"{red} promoted what staging never had"
    yield f"{red} has a card that says otherwise"
    yield f"{red} began while CI was not green"
    pending = forge(pushed._replace(began=projects[pushed.project].ci.green_at[pushed.commit] - 0.1))
    yield f"{pending} began while CI was not green"

    features.orders[promoted.job].sent_at = promoted.began
    for before in (0.002, 0.001):
        forge(promoted._replace(target="staging", commit="0" * 40, began=promoted.began - before))
    yield f"{promoted} promoted what staging no longer had"

    early = forge(timed._replace(began=due - 1, commit="1" * 40))
    yield f"the timed #{timed.job} deployed 2 times"
    yield f"{early} was 1.0 s early"
    yield f"{early} was sent as `deploy {timed.project} to staging at "
    if "It will deploy" in features.shown[timed.job]:  # on a busy machine, its time may come before that card
        yield f"{early} had been fixed to {timed.commit[:7]}"


def spoil_changes(storm, features):
    order = next(features.orders[job] for job in features.succeeded if features.orders[job].change)
    (project,) = (project for project in storm.projects if project.name == order.project)
    push(project, {"changes/0.txt": "end\n"}, f"Land change {order.change}")
    yield f"change {order.change} of {project.name} is on the remote 2 times"
    yield f"changes/0.txt is on the remote of {project.name}, and was never landed"
    order.change = 10**6
    yield f"change {order.change} of {project.name} is on the remote 0 times"


def spoil_jobs(storm):
    world = storm.world
    in_order = [job for job in world.store.jobs.history(None, 1000) if keeps_its_place(job)]
    succeeded = [job for job in in_order if job.state == "succeeded" and (job.verb == "run" or job.target)]
    later, earlier = next(pair for pair in combinations(succeeded, 2) if pair[0].lane == pair[1].lane)
    with (storm.records / later.lane).open("a") as record:
        record.write(f"{later.id} in\n{earlier.id} in\n")
    yield f"{later.label} ran before {earlier.label} on {later.lane}"
    yield f"{earlier.id} overlapped with another on {later.lane}"
    yield f"{earlier.label} ran 2 times"

    shown = next(job for job in succeeded if job.requester.via == "slack")
    world.edit_job(shown.id, state="failed")
    yield f"{shown.label} is failed, and its card says"
