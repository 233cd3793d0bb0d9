"""Questions list pull requests, cards link to the forge, and deploys are recorded there. None of it can fail a job."""

import pytest

from onelane.bot.views import events
from tests.jobs.steps.forge.conftest import Team
from tests.support.project import toml


def listed(world, command="deploy"):
    """The links of the question that a command asks."""
    world.output(command, code=75)
    return [link.label for link in world.store.jobs.history("site", 1)[0].question.links]


def test_a_question_lists_its_pull_requests_from_the_forge_or_else_from_their_commits(world, site, any_forge):
    team, first = Team(site, any_forge), site.head
    team.configure(site.target(confirm=True, ci=False))
    world.succeeds("deploy --yes")
    team.send("one", {"a": "1"}, "New prices", author="eve")
    any_forge.merge(1)
    team.push("main", {"b": "1"}, "Straight to main")
    team.send("two", {"c": "1"}, "Sticky footer", ci="failure")
    last = any_forge.merge(2, "merge" if any_forge.kind == "gitlab" else "squash")  # GitLab's squash names none
    ends = [f"Commit {last[:7]}", f"Compare {first[:7]}…{last[:7]}"]

    any_forge.fail(status=503)
    unknown = ['PR 2 "Sticky footer" by Machine · CI unknown', 'PR 1 "New prices" by Machine · CI unknown']
    assert listed(world) == [*unknown, *ends]

    any_forge.mend()
    known = ['PR 2 "Sticky footer" by bob · CI red', 'PR 1 "New prices" by eve · CI green']
    assert listed(world) == [*known, *ends]
    any_forge.fail(status=503)
    assert listed(world) == [unknown[0], known[1], *ends]


def test_the_questions_of_a_task_and_a_rollback_have_links_too(world, site, team, forge):
    task = toml(project="site", confirm=True, steps=[{"do": "pull"}, {"do": "deploy"}])
    team.configure(site.target(confirm=True, ci=False), f"[tasks.release]\n{task}")
    first = world.succeeds("deploy --yes").progress.commit
    team.send("one", {"a": "1"})
    merged = forge.merge(1)
    comparison = f"Compare {first[:7]}…{merged[:7]}"

    assert listed(world, "run release") == ['PR 1 "New prices" by bob · CI green', f"Commit {merged[:7]}", comparison]
    world.succeeds("deploy --yes")
    forge.calls.clear()
    assert (listed(world, "rollback"), forge.calls) == ([f"Commit {first[:7]}", comparison], [])


def test_a_question_about_many_commits_asks_the_forge_about_few(world, site, team, forge):
    team.configure(site.target(confirm=True, ci=False))
    world.succeeds("deploy --yes")
    team.send("one", {"a": "1"})
    forge.merge(1, "squash")
    site.git("pull", "-q")
    for number in range(30):
        site.git("commit", "-q", "--allow-empty", "-m", f"Commit {number}")
    site.git("push", "-q")
    forge.calls.clear()

    assert listed(world)[0].startswith('PR 1 "New prices" by bob')
    assert len(forge.calls) < 25


def test_every_way_that_a_release_ends_is_recorded_and_linked(world, site, team, forge):
    team.configure(site.target(steps="! grep -q bad index.html", ci=False))
    good = site.release("good")
    site.write("index.html", "bad")

    links = {link.url for link in world.fails("ship", saying="exited with 1").progress.links}
    bad = site.head
    back = world.succeeds("rollback")

    assert links == {f"{forge.page}/commit/{bad}", f"{forge.page}/compare/{good}...{bad}"}
    assert f"{forge.page}/compare/{good}...{bad}" in {link.url for link in back.progress.links}
    outcomes = [(commit, outcome) for commit, _, outcome in forge.deploys]
    assert outcomes == [(good, "success"), (bad, "failure"), (good, "success")]


def test_an_automatic_rollback_does_not_wait_for_the_record_of_its_deploy(world, site, team, forge, monkeypatch):
    team.configure(site.target(ci=False, health=f"{world.host.url}/healthz", health_wait="0s", auto_rollback=True))
    good, live, respond = site.release("good"), [], forge.respond
    bad = site.push("broken")
    monkeypatch.setattr(forge, "respond", lambda call: live.append(world.host.page) or respond(call))

    links = [link.label for link in world.fails("deploy", saying="").progress.links]

    assert links == [f"Commit {bad[:7]}", f"Compare {good[:7]}…{bad[:7]}", f"Last good commit {good[:7]}"]
    assert set(live) == {"good"}
    assert [(commit, outcome) for commit, _, outcome in forge.deploys[1:]] == [(bad, "failure"), (good, "success")]


def test_status_diff_and_history_link_to_the_forge_without_asking_it(world, site, team, forge):
    team.configure(site.target(ci=False))
    live = site.release("good")
    site.push("newer")
    forge.calls.clear()
    commit, comparison = f"{forge.page}/commit/{live}", f"{forge.page}/compare/{live}...main"

    status = world.output("status site production")
    assert commit in status and comparison in status
    assert comparison in world.output("diff site") and comparison in world.output("diff site production")
    assert commit in world.output("history site production")
    assert forge.calls == []

    site.configure(site.target(), forge="github")  # the remote is a folder, which says nothing of a forge
    assert live[:7] in world.output("status site")


@pytest.mark.parametrize("status", [403, 500, 0])
def test_a_record_that_fails_is_only_noted(world, site, team, forge, status):
    team.configure(site.target())
    forge.set_check(site.head)
    forge.fail("POST .*/deployments", status)

    job = world.succeeds("deploy")

    assert world.store.deploys.current("site", "production").state == "good"
    assert "not recorded on the forge" in events.notes(job)[0]


def test_a_rollback_needs_neither_the_token_nor_an_address(world, site, team, forge):
    team.configure(site.target(ci=False))
    good, _ = site.release("good"), site.release("bad")
    site.configure(site.target(), forge="github")  # the remote is a folder, which says nothing of a forge

    assert world.succeeds("rollback").progress.commit == good


def test_a_protected_sync_opens_one_pull_request_and_keeps_to_it(world, site, any_forge):
    team, forge = Team(site, any_forge), any_forge
    team.configure(site.target(), protected=True)
    site.write("index.html", "second\n")
    forge.fail("POST", 503)
    failed = world.fails("sync site -m Second", saying="")
    assert "but no pull request was opened" in events.outcome(failed)
    forge.mend()
    assert events.results(world.succeeds("retry 1"))[-1] == "opened PR 1"
    branch = forge.pull(1).branch

    suggestion = team.push(branch, {"suggestion": "1"})
    site.write("index.html", "third\n")
    shipped = world.output("ship")
    assert "updated PR 1" in shipped and f"merge site pr 1 to production at {forge.tip(branch)}" in shipped
    assert site.remote.git("log", "-1", "--format=%P", branch).split() == [site.head, suggestion]
    assert not world.succeeds("sync").progress.changed

    forge.close(1)
    assert events.results(world.succeeds("sync"))[-1] == "PR 1 is closed"
    site.write("index.html", "fourth\n")
    assert events.results(world.succeeds("sync"))[-1] == "opened PR 2"
    assert [pull.title for pull in forge.pulls.values()] == ["Second", "Second"]
