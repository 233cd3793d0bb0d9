"""`confirm` and `approvers`: what was approved is what goes out, and there is no route around the question."""

import time

from msgspec.structs import replace

from onelane.jobs.model import ScheduleState
from tests.support.project import toml


def test_a_question_shows_what_it_adds_survives_a_restart_and_two_taps_deploy_once(world, site):
    site.configure(site.target(confirm=True))
    one = site.release("one")
    colleague = site.colleague()
    two, three = (colleague.commit({"index.html": page}, f"Say {page}", push=True) for page in ("two", "three"))
    slack = world.serve(rate_limits=False)

    slack.command("deploy site")
    card = world.wait_for_question(2).versions[-1]
    assert f'Deploy {three[:7]} "Say three" to site production?' in card.content
    assert f"adds 2 commits to the last deploy, {one[:7]}" in card.content
    assert f'{two[:7]} "Say two"' in card.content
    assert site.head == one
    assert world.onelane("lock site --wait 10s -- true").returncode == 0

    world.stop_bot(kill=True)
    world.serve()
    slack.wait_for(lambda: slack.connections == 1)
    taps = [slack.tap(card, "Confirm", user=user, wait=False) for user in ("U0ANN", "U0BOB")]
    for tap in taps:
        tap.wait()
    assert world.wait_for_job(2).state == "succeeded"
    assert (world.host.deployed, world.store.jobs.get(3)) == ([one, three], None)


def test_it_asks_again_when_the_commit_has_changed(world, site):
    site.configure(site.target(approvers=["U0ANN", "U0BOB"]))
    slack = world.serve(rate_limits=False)
    slack.command("deploy site")
    first = world.wait_for_question(1).versions[-1]
    slack.tap(first, "Approve", user="U0ANN")
    slack.message_with("one of its other approvers")

    newer = site.colleague().commit({"index.html": "newer"}, push=True)
    slack.tap(first, "Approve", user="U0BOB")
    second = world.wait_for_question(1, times=2)
    assert f"It changed after it was approved. Deploy {newer[:7]}" in second.content
    slack.tap(first, "Approve", user="U0BOB")
    slack.message_with("older question")
    assert world.host.deployed == []

    slack.tap(second, "Approve", user="U0BOB")
    assert (world.wait_for_job(1).state, world.host.deployed) == ("succeeded", [newer])


def test_a_ship_that_is_confirmed_late_does_not_quietly_undo_a_newer_deploy(world, site):
    site.configure(site.target(confirm=True))
    slack = world.serve(rate_limits=False)
    site.write("index.html", "older")
    slack.command("ship site")
    card, older = world.wait_for_question(1), site.head
    newer = site.release("newer")

    slack.tap(card, "Confirm")
    card = world.wait_for_question(1, times=2)
    assert f"takes 1 commit off the last deploy, {newer[:7]}" in card.content
    slack.tap(card, "Confirm")
    assert (world.wait_for_job(1).state, world.host.deployed) == ("succeeded", [newer, older])


def test_no_route_leads_around_the_approvers(world, site):
    task = toml(project="site", steps=[{"do": "deploy --yes"}])
    schedule = toml(cron="* * * * *", command="deploy site --yes")
    site.configure(site.target())
    deployed = [site.release("one"), site.release("two")]
    site.configure(site.target(approvers=["U0BOB"]), f"[tasks.sneak]\n{task}")
    slack = world.serve(rate_limits=False)

    lines = ["deploy site --yes", "ship site --yes", "run sneak --yes", "rollback site --yes", "retry 2 --yes"]
    for number, line in enumerate(lines, 3):
        slack.command(line)
        assert world.wait_for_job(number, "asking", "succeeded").question.approvers == ("U0BOB",)
        slack.command(f"approve {number}")
        slack.command(f"decline {number}", user="U0BOB")
        assert world.wait_for_job(number).reason == "declined"

    world.stop_bot()
    site.configure(site.target(approvers=["U0BOB"]), f"[schedules.often]\n{schedule}")
    world.configure('timezone = "UTC"\n' + (world.home / "onelane.toml").read_text())
    world.store.schedules.put(ScheduleState(name="often", timing="* * * * * UTC", slot=time.time() - 60))
    world.serve()
    assert world.wait_for_job(8, "asking", "succeeded").question.approvers == ("U0BOB",)
    assert world.host.deployed == deployed


def test_a_question_expires_after_an_hour(world, site):
    site.configure(site.target(confirm=True))
    slack = world.serve(rate_limits=False)
    slack.command("deploy site")
    card, question = world.wait_for_question(1).versions[-1], world.store.jobs[1].question
    world.stop_bot()
    world.edit_job(1, question=replace(question, asked_at=question.asked_at - 3601))
    world.serve()
    slack.tap(card, "Confirm")
    assert (world.wait_for_job(1).reason, world.host.deployed) == ("expired", [])


def test_a_task_asks_again_when_the_code_that_it_would_run_or_pull_has_changed(world, site):
    task = toml(project="site", approvers=["U0BOB"], steps=["cat index.html > ../ran", {"do": "sync"}])
    site.configure(site.target(), f"[tasks.migrate]\n{task}")
    slack = world.serve(rate_limits=False)
    slack.command("run migrate")
    card = world.wait_for_question(1)
    assert f'Run migrate at {site.head[:7]} "First"?' in card.content

    site.write("index.html", "edited")
    slack.tap(card, "Approve", user="U0BOB")
    card = world.wait_for_question(1, times=2)
    assert "uncommitted work in index.html" in card.content

    site.colleague().commit({"other": "x"}, "Theirs", push=True)
    slack.tap(card, "Approve", user="U0BOB")
    card = world.wait_for_question(1, times=3)
    assert "brings in 1 commit" in card.content
    assert not (world.root / "ran").exists()

    slack.tap(card, "Approve", user="U0BOB")
    assert world.wait_for_job(1).state == "succeeded"
    assert (world.root / "ran").read_text() == "edited"


def test_an_approved_task_deploys_the_commit_that_its_question_named(world, site):
    overtake = f"cd {site.colleague()} && git commit -qm Later --allow-empty && git push -q"
    task = toml(project="site", confirm=True, steps=[overtake, {"do": "deploy"}])
    site.configure(site.target(), f"[tasks.release]\n{task}[tasks.plain]\n{toml(confirm=True, steps='touch ran')}")
    named, slack = site.head, world.serve(rate_limits=False)
    slack.command("run release")
    slack.tap(world.wait_for_question(1), "Confirm")
    assert (world.wait_for_job(1).state, world.host.deployed) == ("succeeded", [named])

    slack.command("run plain")
    card = world.wait_for_question(2)
    assert not (world.user / "ran").exists()
    slack.tap(card, "Confirm")
    world.wait_for_job(2)
    assert (world.user / "ran").exists()


def test_a_task_asks_again_before_it_runs_on_commits_that_came_after_its_question(world, site):
    colleague = site.colleague()
    overtake = f"cd {colleague} && git pull -q && git commit -qm Later --allow-empty && git push -q"
    steps = [overtake, {"do": "pull"}, overtake, {"do": "sync"}, {"do": "deploy"}, overtake, {"do": "sync"}]
    site.configure(site.target(), f"[tasks.release]\n{toml(project='site', approvers=['U0BOB'], steps=steps)}")
    slack = world.serve(rate_limits=False)
    slack.command("run release")
    card = world.wait_for_question(1)

    for times in (2, 3):
        before = site.head if times == 2 else colleague.head
        slack.tap(card, "Approve", user="U0BOB")
        card = world.wait_for_question(1, times)
        assert f'Go on with run release at {colleague.head[:7]} "Later"?' in card.content
        assert (site.head, world.host.deployed) == (before, [])
    site.commit({"index.html": "meanwhile"}, "Slipped in")
    slack.tap(card, "Approve", user="U0BOB")
    card = world.wait_for_question(1, times=4)
    assert "Slipped in" in card.content
    slack.tap(card, "Approve", user="U0BOB")

    job = world.wait_for_job(1)
    assert (job.state, site.head) == ("succeeded", colleague.head)
    assert world.host.deployed == [site.git("rev-parse", "HEAD^")]
    assert all(mark.ended_at for mark in job.progress.activities)


def test_a_task_without_a_project_has_each_commit_that_it_deploys_approved(world, site):
    steps = [{"do": "deploy site"}, {"do": "deploy site at v1"}]
    site.configure(site.target(), f"[tasks.release]\n{toml(approvers=['U0BOB'], steps=steps)}")
    tagged, slack = site.head, world.serve(rate_limits=False)
    site.git("push", "-q", "origin", "HEAD:refs/tags/v1")
    slack.command("run release")
    card = world.wait_for_question(1)
    assert f'It deploys {tagged[:7]} "First" of site' in card.content

    newer = site.colleague().commit({"index.html": "newer"}, push=True)
    for times, commit, deployed in ((2, newer, []), (3, tagged, [newer])):
        slack.tap(card, "Approve", user="U0BOB")
        card = world.wait_for_question(1, times)
        assert (commit[:7] in card.content, world.host.deployed) == (True, deployed)
    slack.tap(card, "Approve", user="U0BOB")
    assert (world.wait_for_job(1).state, world.host.deployed) == ("succeeded", [newer, tagged])


def test_a_task_that_only_deploys_names_the_remotes_commit_whatever_goes_on_in_the_folder(world, site):
    site.configure(site.target(), f"[tasks.release]\n{toml(project='site', confirm=True, steps=[{'do': 'deploy'}])}")
    pushed, unpushed = site.head, site.commit({"index.html": "unpushed"})
    slack = world.serve(rate_limits=False)
    slack.command("run release")
    card = world.wait_for_question(1)
    assert pushed[:7] in card.content and unpushed[:7] not in card.content
    site.write("index.html", "saved meanwhile")
    slack.tap(card, "Confirm")
    assert (world.wait_for_job(1).state, world.host.deployed) == ("succeeded", [pushed])


def question_of(world, command):
    """The lines of the question that a command asks, which nobody is there to answer."""
    return list(world.run_job(command).question.details)


def test_a_question_names_authors_and_the_targets_on_which_the_commit_has_not_run(world, site):
    later = site.target("mirror", after="production")
    site.configure(site.target(confirm=True), site.target("staging"), site.target("demo"), later)
    assert question_of(world, "deploy production")[1:] == [
        "Its author is Machine.",
        "It has not run on staging or demo.",
    ]
    first = site.release("one")
    site.git("config", "user.name", "Zoë Z")
    commits = [site.push(str(number)) for number in range(10)]
    world.succeeds("deploy staging"), world.succeeds("deploy demo")

    assert question_of(world, "deploy production") == [
        f"It adds 10 commits to the last deploy, {first[:7]}:",
        *(f'{commits[number][:7]} "Say {number}" (Zoë Z)' for number in range(9, 1, -1)),
        "… and 2 more",
    ]
    world.store.deploys.put(replace(world.store.deploys.latest("site", "demo"), state="unhealthy"))
    assert question_of(world, "deploy production")[-1] == "It was unhealthy on demo."
    site.git("switch", "-qc", "trial")
    site.push("unmerged")
    assert "It is not on main." in question_of(world, "deploy production at trial")


def test_a_question_goes_by_the_targets_paths(world, site):
    site.configure(site.target(confirm=True, paths=["/web/"]), site.target("api", paths=["/api/"]))
    first = site.release("one")
    site.commit({"api/a": "new"}, "Add to the API", push=True)
    assert question_of(world, "deploy production") == [f"No commit since the last deploy, {first[:7]}, changes /web/."]

    page = site.commit({"web/a": "new"}, "Add a page", push=True)
    assert question_of(world, "deploy production") == [
        f"It adds 1 commit to the last deploy, {first[:7]}:",
        f'{page[:7]} "Add a page" (Machine)',
        "Only commits that change /web/ are listed.",
    ]
