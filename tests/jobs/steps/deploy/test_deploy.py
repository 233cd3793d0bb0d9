"""Which commit a deploy takes, and what it reports."""

import signal
from hashlib import sha1
from itertools import count

from onelane.bot.views import events
from tests.support.host import COPY
from tests.support.processes import wait_for
from tests.support.project import toml


def test_a_deploy_fetches_checks_and_tells_its_steps_the_commits(world, site):
    said = 'echo "$ONELANE_JOB $ONELANE_PROJECT $ONELANE_TARGET [$ONELANE_PREVIOUS_COMMIT]" >> "$LIVE/said"'
    site.configure(
        site.target(steps=[COPY, said, f"echo {world.host.url}"]),
        check=f"cat index.html >> {world.host.folder}/checked",
    )
    first = site.release("one")
    second = site.colleague().commit({"index.html": "two"}, push=True)

    job = world.job("deploy site")

    assert (job["state"], job["commit"], job["url"]) == ("succeeded", second, world.host.url)
    assert (world.host.page, site.head, world.host.deployed) == ("two", first, [first, second])
    assert (world.host.folder / "said").read_text() == f"1 site production []\n2 site production [{first}]\n"
    assert (world.host.folder / "checked").read_text() == "onetwo"
    (target,) = world.json("status")["projects"][0]["targets"]
    assert (target["commit"], target["url"]) == (second, world.host.url)


def test_local_work_is_left_out_and_the_card_says_so(world, site):
    site.configure(site.target())
    pushed = site.head
    site.commit({"index.html": "unpushed"})
    site.write("draft.html", "draft")
    slack = world.serve(rate_limits=False)

    slack.command("deploy site")

    card = slack.message_with("✅ #1", "Left out: uncommitted work in draft.html, and 1 unpushed commit")
    assert (world.host.deployed, world.host.page) == ([pushed], "first\n")
    slack.tap(card, "Ship")
    assert (events.notes(world.wait_for_job(2)), world.host.page) == ([], "unpushed")


def test_a_task_with_shell_lines_deploys_only_from_a_clean_folder_at_that_commit(world, site):
    task = toml(project="site", steps=["cat index.html >> $TEST_WORLD/migrated", {"do": "deploy"}])
    site.configure(
        site.target(), f"[tasks.release]\n{task}[tasks.plain]\n{toml(project='site', steps=[{'do': 'deploy'}])}"
    )
    draft, first = site.write("draft.html", "draft"), site.head
    assert "It has uncommitted work in draft.html" in world.output("run release", code=1)
    assert world.job("run plain")["state"] == "succeeded"
    draft.unlink()
    newer = site.colleague().commit({"index.html": "newer"}, push=True)
    assert f"must be exactly {newer[:7]}. It is at {first[:7]}" in world.output("run release", code=1)
    world.job("pull site")
    world.job("run release")
    assert (world.host.deployed, world.lines("migrated")) == ([first, newer], ["newer"])


def test_a_task_whose_own_line_pulls_has_its_folder_judged_after_that_line(world, site):
    steps = ["git pull --quiet", "cat index.html >> $TEST_WORLD/migrated", {"do": "deploy"}]
    site.configure(site.target(), f"[tasks.release]\n{toml(project='site', steps=steps)}")
    newer = site.push("newer")
    site.git("reset", "--hard", "HEAD~")
    world.job("run release")
    site.write("index.html", "unfinished")
    assert "uncommitted work in index.html" in world.output("run release", code=1)
    assert (world.host.deployed, world.lines("migrated")) == ([newer], ["newer"])


def test_a_failed_check_deploys_nothing(world, site):
    site.configure(site.target(), check="exit 3")
    assert "The check failed" in world.output("deploy site", code=1)
    assert (world.host.deployed, world.store.deploys.latest("site", "production")) == ([], None)


def test_ship_checks_once_and_says_when_it_pushed_but_did_not_deploy(world, site):
    site.configure(site.target(steps="false"), check=f"echo ran >> {world.host.folder}/checked")
    site.write("index.html", "new")
    said = world.output("ship site", code=1)
    assert f"pushed {site.head[:7]}, but not deployed. false exited with 1." in said
    assert (world.host.folder / "checked").read_text() == "ran\n"


def test_a_check_counts_for_its_own_project_only(world, site):
    twin = toml(path=str(site.colleague()), check="false", targets={"live": {"steps": "touch ~/twin"}})
    both = toml(steps=[{"do": "deploy site"}, {"do": "deploy twin"}])
    site.configure(site.target(), f"[projects.twin]\n{twin}[tasks.both]\n{both}", check="true")
    done = f"deployed {site.head[:7]} to production in site, but not deployed to live in twin. The check failed"
    assert done in world.output("run both", code=1)
    assert not (world.user / "twin").exists()


def test_the_outcome_says_exactly_what_was_done(world, site):
    api = world.project("api")
    both = toml(steps=[{"do": "commit api"}, {"do": "sync site"}])
    site.configure(site.target(steps=[COPY, "false"]), f"[projects.api]\n{toml(path=str(api))}[tasks.both]\n{both}")
    assert "perhaps only partly deployed: 1 of its 2 steps ran. false exited" in world.output("deploy site", code=1)

    for folder in (api, site):
        folder.write("index.html", "new")
    output = world.onelane("run both").stdout
    assert f"committed {api.head[:7]} in api, pushed {site.head[:7]} in site." in output


def test_a_ref_means_what_the_remote_has(world, site):
    site.configure(site.target())
    first, colleague = site.head, site.colleague()
    site.git("branch", "feature")
    site.git("tag", "v1")
    colleague.git("checkout", "-qb", "feature")
    tagged = colleague.commit({"index.html": "tagged"})
    colleague.git("tag", "-am", "Release", "v1")
    middle = colleague.commit({"index.html": "middle"})
    tip = colleague.commit({"index.html": "tip"})
    colleague.git("push", "-q", "origin", "feature", "v1")

    for ref in (middle[:8], "v1", "feature"):
        world.onelane(f"deploy site at {ref}")
    assert world.host.deployed == [middle, tagged, tip]

    assert world.job("deploy site")["commit"] == first
    assert site.git("branch", "--format=%(refname:short)").split() == ["feature", "main"]


def test_a_ref_that_is_only_here_or_is_ambiguous_is_refused(world, site):
    site.configure(site.target())
    site.git("push", "-q", "origin", "HEAD:refs/tags/twice")
    site.push("two")
    site.git("push", "-q", "origin", "HEAD:refs/heads/twice")
    private = site.commit({"index.html": "private"})
    site.git("tag", "mine")
    assert "origin has no branch, tag or commit" in world.output(f"deploy site at {private}", code=1)
    assert "origin has no branch, tag or commit" in world.output("deploy site at mine", code=1)
    assert "both a branch and a tag" in world.output("deploy site at twice", code=1)
    assert world.host.deployed == []


def test_a_time_without_its_colon_is_not_taken_for_the_start_of_a_commit_id(world, site):
    site.configure(site.target())
    who = "Ann <ann@example.com> 1700000000 +0000"
    start = f"tree {site.git('rev-parse', 'HEAD^{tree}')}\nparent {site.head}\nauthor {who}\ncommitter {who}\n\n"
    bodies = (f"{start}{number}\n".encode() for number in count())
    body = next(it for it in bodies if sha1(b"commit %d\0%b" % (len(it), it)).hexdigest().startswith("1700"))
    (file := world.user / "commit").write_bytes(body)
    commit = site.git("hash-object", "-w", "-t", "commit", str(file))
    site.git("push", "-q", "origin", f"{commit}:refs/heads/old")

    assert "Write a time as `at 17:00`" in world.output("deploy site at 1700", code=1)
    site.git("push", "-q", "origin", "HEAD:refs/tags/1700")
    world.succeeds("deploy site at 1700"), world.succeeds(f"deploy site at {commit[:7]}")
    assert world.host.deployed == [site.head, commit]


def test_the_id_of_a_tag_object_is_no_commit_id(world, site):
    site.configure(site.target())
    site.git("tag", "-am", "Release", "v1")
    site.git("push", "-q", "origin", "v1")
    tag = site.git("rev-parse", "v1")
    assert "origin has no branch, tag or commit" in world.output(f"deploy site at {tag}", code=1)
    world.onelane(f"deploy site at {site.head[:12].upper()}")
    assert world.host.deployed == [site.head]


def test_a_target_takes_only_commits_of_its_branch(world, site):
    site.configure(site.target(branch="release"))
    released = site.head
    site.git("push", "-q", "origin", "HEAD:release")
    site.push("two")
    assert "production takes only commits of release" in world.output("deploy site", code=1)
    assert world.job("deploy site at release")["state"] == "succeeded"
    assert world.host.deployed == [released]


def test_a_repository_without_a_remote_ships_and_deploys_at_a_tag(world, site):
    site.configure(site.target())
    first = site.head
    site.git("remote", "remove", "origin")
    site.git("tag", "v1")
    site.write("index.html", "two")
    second = world.job("ship site")["commit"]
    world.job("deploy site at v1")
    assert world.host.deployed == [second, first]


def test_a_checkout_of_its_own_gets_the_pushed_commit_although_the_remote_moves_on(world, site):
    own, colleague = site.colleague(), site.colleague()
    overtake = f"cd {colleague} && git pull -q && git commit -qm Later --allow-empty && git push -q"
    task = toml(project="site", steps=[{"do": "sync"}, overtake, {"do": "pull api"}, {"do": "deploy"}])
    api = toml(path=str(world.project("api")))
    site.configure(site.target(path=str(own), branch="main"), f"[tasks.release]\n{task}[projects.api]\n{api}")
    site.write("index.html", "mine")

    assert world.job("run release")["state"] == "succeeded"

    assert world.host.deployed == [site.head] == [own.head] != [site.remote.head]


def test_a_task_sends_production_the_commit_that_staging_got(world, site):
    colleague = site.colleague()
    overtake = f"cd {colleague} && git commit -qm Later --allow-empty && git push -q"
    task = toml(project="site", steps=[{"do": "deploy staging"}, overtake, {"do": "deploy production"}])
    site.configure(
        site.target(path=str(site.colleague()), branch="main"), site.target("staging"), f"[tasks.both]\n{task}"
    )
    tested = site.head
    assert world.job("run both")["state"] == "succeeded"
    assert world.host.deployed == [tested, tested]


def test_a_commit_id_that_a_step_keeps_in_a_dot_env_file_is_still_on_record(world, site):
    site.commit({".gitignore": ".env\n"}, push=True)
    site.configure(site.target(steps=['echo "BUILD=$ONELANE_COMMIT" > .env', COPY]))
    site.write("index.html", "new")
    assert world.job("ship site")["commit"] == site.head


def test_work_that_went_to_a_pull_request_is_not_deployed(world, site):
    site.configure(site.target(), protected=True)
    site.write("index.html", "new")
    done = world.onelane("ship site")
    assert (done.returncode, world.host.deployed) == (0, [])
    assert (
        "✅" in done.stdout and "It is not deployed yet" in done.stdout and "deploy site to production" in done.stdout
    )

    assert world.job("deploy site")["commit"] == site.remote.head
    assert events.notes(world.store.jobs[2]) == []

    task = toml(project="site", steps=[{"do": "ship"}, "touch ~/announced"])
    site.configure(site.target(), f"[tasks.release]\n{task}", protected=True)
    assert "has to be merged into main first" in world.output("run release", code=1)
    assert not (world.user / "announced").exists()


def test_a_deploy_that_is_stopped_says_how_far_it_got_and_offers_a_rollback(world, site):
    site.configure(site.target())
    good = site.release("good")
    site.configure(site.target(steps=[world.gate("step"), COPY], health=f"{world.host.url}/healthz"))
    broken = site.push("broken")

    process = world.start("deploy site")
    world.wait_at("step")
    output = interrupt(process)
    assert "perhaps only partly deployed" in output.lower()
    assert "rollback site production" in output
    assert world.store.deploys.current("site", "production").commit == good

    world.open("step")
    process = world.start("deploy site")
    wait_for(lambda: world.host.requests)
    output = interrupt(process)
    assert f"deployed {broken[:7]} to production, but its health is not known" in output
    assert "rollback site production" in output
    assert world.store.deploys.current("site", "production").commit == broken


def interrupt(process):
    process.send_signal(signal.SIGINT)
    output = "".join(process.communicate())
    assert process.returncode == 130
    return output
