"""The main job, end to end: the real bot, real repositories, and Slack on loopback."""

import pytest

from tests.support.processes import alive, wait_for

pytestmark = pytest.mark.both_engines


def test_a_ship_holds_the_lock_a_deploy_is_warned_and_follows_and_another_project_runs_alongside(world):
    site, api = world.project("site"), world.project("api")
    world.configure(f"""
        [projects.site]
        path = "{site}"
        [projects.site.targets.production]
        steps = ["echo uploading", "{world.gate("site")}", "echo $ONELANE_JOB $ONELANE_COMMIT >> $TEST_WORLD/deployed",
                 "echo https://site.example.com"]
        [projects.api]
        path = "{api}"
        targets.production.steps = "true"
    """)
    slack = world.serve()
    site.write("index.html", "a better footer\n")

    assert slack.command("ship site: fix the footer").acknowledged
    world.wait_at("site")
    ship = slack.message_with("#1 ship site", "✓ commit", "✓ push", "▸ deploy production", "uploading")
    assert set(ship.buttons) == {"Cancel", "Log"}

    slack.command("deploy site", user="U0BOB")
    deploy = slack.message_with("#2 deploy site")
    warning = deploy.versions[0]
    assert warning.text.startswith("⚠️ site is held by #1 ship site (Ann, ")
    assert "#2 deploy site (Bob) is next" in warning.content
    assert (deploy.channel, deploy.thread_ts, deploy.visible_to) == ("C0DEPLOYS", None, None)

    slack.command("deploy api", user="U0BOB")
    beside = slack.message_with("✅ #3 deploy api")
    assert [world.store.jobs[number].state for number in (1, 2)] == ["running", "waiting"]

    world.open("site")
    commit = site.remote.head
    assert slack.message_with("✅ #1 ship site", commit[:7], "https://site.example.com") is ship
    assert slack.message_with("✅ #2 deploy site", commit[:7]) is deploy
    assert (world.root / "deployed").read_text() == f"1 {commit}\n2 {commit}\n"
    assert site.remote.git("log", "-1", "--format=%s by %an") == "fix the footer by Machine"
    assert "Ann" in site.remote.git("log", "-1", "--format=%(trailers)")
    assert slack.messages("C0DEPLOYS") == [ship, deploy, beside]
    seen = [ship.versions[0], warning, beside.versions[-1], ship.versions[-1], deploy.versions[-1]]
    assert [version.sequence for version in seen] == sorted(version.sequence for version in seen)


def test_thirty_jobs_from_slack_and_terminals_never_overlap_and_run_in_order_of_arrival(world):
    record = world.root / "record"
    world.configure(f"""
        projects.site.path = "{world.project()}"
        tasks.work.project = "site"
        tasks.work.steps = "echo in $ONELANE_JOB >> {record}; sleep 0.02; echo out $ONELANE_JOB >> {record}"
    """)
    slack = world.serve()

    terminals = [world.start("run work") for _ in range(15)]
    for number in range(1, 16):  # each Slack command races a terminal's
        world.wait_for_job(2 * number - 1, "waiting", "running", "succeeded")
        slack.command("run work")

    assert [terminal.wait(120) for terminal in terminals] == [0] * 15
    assert [world.wait_for_job(number).state for number in range(1, 31)] == ["succeeded"] * 30
    assert record.read_text() == "".join(f"in {number}\nout {number}\n" for number in range(1, 31))


def test_ten_jobs_waiting_on_one_project_leave_a_worker_for_another(world):
    world.configure(f"""
        workers = 2
        projects.site.path = "{world.project("site")}"
        projects.api.path = "{world.project("api")}"
        tasks.slow = {{ project = "site", steps = "{world.gate("slow")}" }}
        tasks.quick = {{ project = "api", steps = "true" }}
    """)
    slack = world.serve()
    for _ in range(11):
        slack.command("run slow")
    world.wait_at("slow")

    slack.command("run quick")

    assert world.wait_for_job(12).state == "succeeded"
    assert [job.state for job in world.store.jobs.unfinished()] == ["running"] + ["waiting"] * 10


def test_no_more_jobs_run_at_once_than_there_are_workers(world):
    world.configure("workers = 2\n" + "".join(f'tasks.{name}.steps = "{world.gate(name)}"\n' for name in "abc"))
    slack = world.serve()
    for name in "abc":
        slack.command(f"run {name}")
    world.wait_at("a"), world.wait_at("b")

    slack.message_with("#3 run c", "waiting for a free worker")
    world.open("b")
    world.wait_at("c")

    assert world.store.jobs[3].started_at >= world.store.jobs[2].ended_at


def test_a_failed_step_stops_the_job_and_its_card_says_how_far_it_got_and_offers_retry_and_log(world):
    site = world.project()
    world.configure(f"""
        projects.site.path = "{site}"
        projects.site.targets.production.steps = ["echo checking quota; test -e ~/../quota", "touch ~/../deployed"]
    """)
    slack = world.serve()
    site.write("index.html", "second\n")

    slack.command("ship")
    card = slack.message_with("❌ #1 ship site", "checking quota")
    assert f"pushed {site.remote.head[:7]}, but not deployed" in card.text
    assert not (world.root / "deployed").exists()

    slack.tap(card, "Log")
    assert slack.message_with("The log of #1", "▸ commit", "checking quota").thread_ts == card.ts

    (world.root / "quota").touch()
    before = card.versions[-1]
    slack.tap(card, "Retry", user="U0BOB")
    slack.message_with("✅ #2 ship site")
    assert (world.root / "deployed").exists()
    slack.wait_for(lambda: "Retry" not in card.buttons)

    slack.tap(before, "Retry")
    slack.message_with("already retried as #2")
    assert world.store.jobs.get(3) is None


def test_cancel_takes_a_waiting_job_out_of_the_queue_and_stops_a_running_one(world):
    world.configure(f'tasks.slow.steps = "{world.gate("slow")}"')
    slack = world.serve()
    for _ in range(2):
        slack.command("run slow")
    shell = world.wait_at("slow")

    slack.tap(slack.message_with("#2 run slow", "is next"), "Cancel")
    slack.message_with("🚫 #2 run slow", "Ann cancelled it")
    assert alive(shell)
    slack.tap(slack.message_with("⏳ #1 run slow"), "Cancel", user="U0BOB")
    slack.message_with("🚫 #1 run slow", "Bob cancelled it")

    assert not alive(shell)
    assert world.store.jobs[2].started_at is None
    wait_for(lambda: world.json("status")["locks"] == [])
