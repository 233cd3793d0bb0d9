"""A supervisor of 0.1.0 finishes under today's bot, even if its files have been replaced."""

import pytest

from onelane import Lock
from tests.support.harm import stubborn
from tests.support.host import COPY
from tests.support.processes import alive, wait_for
from tests.support.project import toml

either_way = pytest.mark.parametrize("in_place", [False, True], ids=["beside", "in place"])


@either_way
def test_it_keeps_its_lock_and_its_card_gets_the_outcome(world, site, old, in_place):
    site.configure(site.target(steps=[world.gate("step"), COPY, "echo https://www.example.com"]))
    site.write("index.html", "second")
    slack = old.serve()
    slack.command("ship site: Say second")
    world.wait_at("step")
    running = old.posted("⏳ #1")

    old.upgrade(in_place)
    slack.command("pull site")
    slack.message_with("#2 pull site", "held by #1 ship site")
    world.open("step")

    commit = site.head[:7]
    facts = f"pushed and deployed {commit} to production", "https://www.example.com"
    card = slack.message_with("✅ #1", *facts)
    assert (card.ts, list(card.buttons), world.host.page) == (running.ts, ["Log"], "second")
    assert world.wait_for_job(2).started_at >= world.store.jobs[1].ended_at
    assert world.json("status")["projects"][0]["targets"][0]["commit"] == site.head


def test_its_failure_is_shown_with_its_output_and_buttons(world, site, old):
    fail = f"if grep -q bad index.html; then {world.gate('step')}; echo no room; exit 3; fi"
    site.configure(site.target(steps=[COPY, fail]))
    old.release(site, "good")
    site.push("bad")
    slack = old.serve()
    slack.command("deploy site")
    world.wait_at("step")
    old.posted("⏳ #2")

    old.upgrade()
    world.open("step")

    card = slack.message_with("❌ #2", "not deployed", "no room")
    assert card.buttons == {"Rollback": "rollback site production from 2", "Retry": "retry 2", "Log": "logs 2"}


@either_way
def test_it_is_cancelled_by_its_button(world, site, old, in_place):
    site.configure(site.target(steps=[world.gate("step"), COPY]))
    slack = old.serve()
    slack.command("deploy site")
    shell = world.wait_at("step")
    running = old.posted("⏳ #1")

    old.upgrade(in_place)
    slack.tap(running, "Cancel", user="U0BOB")

    assert slack.message_with("#1", "Bob cancelled it", "perhaps only partly deployed").ts == running.ts
    assert (world.store.jobs[1].state, alive(shell), world.host.deployed) == ("cancelled", False, [])


def test_its_question_is_put_by_the_new_bot_and_a_new_supervisor_does_the_rest(world, site, old):
    steps = [{"do": "sync"}, world.gate("step"), {"do": "deploy"}]
    site.configure(site.target(confirm=True), f"[tasks.release]\n{toml(project='site', steps=steps)}")
    site.write("index.html", "second")
    slack = old.serve()
    slack.command("run release")
    world.wait_at("step")
    old.posted("⏳ #1")

    old.upgrade()
    world.open("step")
    slack.tap(world.wait_for_question(1), "Confirm")

    slack.message_with("✅ #1", f"pushed and deployed {site.head[:7]} to production")
    assert world.host.deployed == [site.head]


def test_when_it_is_killed_todays_guard_stops_the_step_before_the_lock_passes_on(world, site, old):
    site.configure(site.target(steps=stubborn(world)))
    slack = old.serve()
    slack.command("deploy site")
    step = world.wait_at("stubborn")
    old.posted("⏳ #1")
    lock = Lock("site", directory=world.home / "locks")
    (supervisor,) = (process for process in world.processes() if process.pid == lock.holder().pid)

    world.stop_bot()  # or its recovery would do the guard's work
    old.replace_code()
    supervisor.kill()

    with lock:
        assert not alive(step)
    world.serve()
    assert "Retry" in slack.message_with("#1 deploy site", "Its process died").buttons
    assert world.store.jobs[1].state == "interrupted"


@pytest.mark.parametrize(("in_place", "state"), [(False, "succeeded"), (True, "failed")], ids=["beside", "in place"])
def test_its_health_check_needs_its_own_files_and_never_passes_without_them(world, site, old, in_place, state):
    """This is why the changelog says to let deploys end before an upgrade, and else to deploy again."""
    site.configure(site.target(steps=[world.gate("step"), COPY], health=f"{world.host.url}/healthz", health_wait="0s"))
    slack = old.serve()
    slack.command("deploy site")
    world.wait_at("step")

    old.upgrade(in_place)
    world.open("step")

    assert (world.wait_for_job(1).state, bool(world.host.requests)) == (state, not in_place)
    slack.message_with("#1", "unhealthy" if in_place else "✅", "deployed")
    slack.command("deploy site")
    slack.tap(world.wait_for_question(2), "Confirm")  # about the target's new folder
    assert world.wait_for_job(2).state == "succeeded"


def test_a_job_that_the_old_bot_starts_on_the_new_code_is_interrupted_and_frees_its_lock(world, site, old):
    site.configure(f"[tasks.note]\n{toml(project='site', steps='echo ran >> $TEST_WORLD/ran')}")
    slack = old.serve()

    old.replace_code()
    slack.command("run note")

    slack.message_with("#1 run note", "ended before its first step")
    assert (world.wait_for_job(1).state, world.lines("ran")) == ("interrupted", [])
    wait_for(lambda: not Lock("site", directory=world.home / "locks").holder())
