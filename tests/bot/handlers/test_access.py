"""`approvers` from a terminal, the rights of a program that a job started, and access after a bad edit."""

import sys
import time

import pytest

from onelane.bot import scheduler
from onelane.bot.config import LiveConfig, StaleConfig
from tests.support.terminal import Terminal


@pytest.fixture
def configure(world, site):
    """Production needs Bob, and only he may deploy to `private`. `run step` runs the given shell line."""

    def configure(step="true", slack='channel = "C0DEPLOYS"', private="U0BOB"):
        (world.root / "step.sh").write_text(step)
        deploy = f"echo $ONELANE_TARGET >> {world.root}/ran"
        world.configure(f"""
            [projects.site]
            path = "{site}"
            targets.production = {{ steps = "{deploy}", approvers = ["U0ANN", "U0BOB"] }}
            targets.staging = {{ steps = "{deploy}", confirm = true }}
            targets.private = {{ steps = "{deploy}", users = ["{private}"] }}
            [tasks]
            migrate = {{ steps = "echo migrate >> {world.root}/ran", approvers = ["U0BOB"], params.to = ["v2"] }}
            release = {{ project = "site", steps = [{{ do = "deploy production --yes" }}] }}
            step.steps = "sh {world.root}/step.sh"
            [slack]
            users = ["U0ANN", "U0BOB"]
            {slack}
        """)

    configure()
    return configure


@pytest.mark.parametrize("line", ["deploy production", "ship production", "run migrate", "run release"])
def test_yes_does_not_answer_for_approvers_and_without_the_bot_the_job_is_declined(world, configure, line):
    done = world.onelane(f"{line} --yes")

    assert (done.returncode, world.store.jobs[1].reason, world.lines("ran")) == (75, "declined", [])
    assert "approvers" in done.stdout and "--yes" not in done.stdout + done.stderr


def test_yes_is_advised_where_it_answers(world, configure):
    assert "Add --yes" in world.onelane("deploy staging").stdout
    assert world.job("deploy staging --yes")["state"] == "succeeded"


@pytest.mark.parametrize("slack_table", ['channel = "C0DEPLOYS"', ""], ids=["channel", "no channel"])
def test_without_a_keyboard_the_question_waits_for_an_approver_in_slack(world, configure, slack_table):
    configure(slack=slack_table)
    slack = world.serve(rate_limits=False)
    job = world.start("run migrate --yes")
    card = slack.message_with("❓ #1")

    for line in ("approve 1", "approve 1 --yes"):
        assert world.onelane(line).returncode == 75
    assert (world.store.jobs[1].state, world.lines("ran")) == ("asking", [])

    slack.tap(card, "Approve", user="U0BOB")
    assert (job.wait(30), world.lines("ran")) == (0, ["migrate"])


@pytest.mark.parametrize(("line", "name"), [("deploy production --yes", "production"), ("run migrate", "migrate")])
def test_a_person_overrides_by_typing_the_name_and_the_channel_learns_it_even_later(world, configure, line, name):
    with Terminal(world) as terminal:
        for typed, code in (("y", 75), (name, 0)):
            terminal.start(line)
            terminal.answer(f"type {name}", typed)
            assert terminal.finish() == code
        assert "approvers overridden by" in terminal.screen

    assert world.lines("ran") == [name]
    notice = world.serve().message_with("overrode the approvers of #2")
    assert (notice.channel, "U0BOB" in notice.mentions) == ("C0DEPLOYS", True)


def test_approve_at_a_keyboard_takes_the_name_too(world, configure):
    slack = world.serve(rate_limits=False)
    slack.command("deploy production")
    world.wait_for_job(1, "asking")

    with Terminal(world) as terminal:
        terminal.start("approve 1 --yes")
        terminal.answer("(?s)to site production.*type production", "yes")
        assert (terminal.finish(), world.store.jobs[1].state) == (75, "asking")
        terminal.start("approve 1")
        terminal.answer("type production", "production")
        assert terminal.finish() == 0

    assert (world.wait_for_job(1).state, world.lines("ran")) == ("succeeded", ["production"])
    slack.message_with("overrode the approvers of #1")


ON_A_TERMINAL = f"echo production | {sys.executable} -c 'import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) != 0)'"


@pytest.mark.parametrize("through", ["", "env -u ONELANE_JOB", ON_A_TERMINAL], ids=["plain", "bare", "terminal"])
def test_a_program_that_a_job_started_cannot_approve_even_for_an_approver(world, configure, through):
    configure(f"{through} onelane approve 1")
    slack = world.serve(rate_limits=False)
    slack.command("deploy production")
    world.wait_for_job(1, "asking")

    slack.command("run step", user="U0BOB")

    assert world.wait_for_job(2).state == "failed"
    assert "cannot approve" in world.onelane("logs 2").stdout
    assert world.store.jobs[1].state == "asking"


def test_what_a_program_asks_for_is_its_requesters_request(world, configure):
    configure("onelane deploy production --yes")
    slack = world.serve(rate_limits=False)
    slack.command("run step")
    card = slack.wait_for(lambda: next((card for card in slack.messages() if "Approve" in card.buttons), None))
    assert "Ann via #1, who cannot approve it" in card.content

    slack.tap(card, "Approve", user="U0ANN")
    slack.message_with("one of its other approvers")
    slack.tap(card, "Approve", user="U0BOB")

    assert (world.wait_for_job(1).state, world.lines("ran")) == ("succeeded", ["production"])


@pytest.mark.parametrize("listed", ["U0BOB", "S0OPS"])
def test_lists_and_freezes_bind_a_program_as_they_bind_its_requester(world, configure, listed):
    configure("onelane deploy private", private=listed)
    world.open_slack(rate_limits=False).groups["S0OPS"] = ["U0BOB"]
    slack = world.serve()

    slack.command("run step")
    assert (world.wait_for_job(1).state, world.lines("ran")) == ("failed", [])
    assert "You may not deploy site to private" in world.onelane("logs 1").stdout

    slack.command("freeze site", user="U0BOB")
    slack.command("run step", user="U0BOB")
    assert (world.wait_for_job(2).state, world.lines("ran")) == ("succeeded", ["private"])
    assert world.json("history site")[0]["requester"] == "U0BOB"


def test_while_the_file_does_not_load_nothing_from_slack_is_obeyed_and_jobs_go_on(world, configure):
    configure(world.gate("step"))
    slack = world.serve(rate_limits=False)
    slack.command("run step")
    slack.command("deploy staging", user="U0BOB")
    card = slack.message_with("❓ #2")
    good = (world.home / "onelane.toml").read_text()

    world.configure(good.replace('users = ["U0ANN", "U0BOB"]', 'users = ["U0ANN"]\nchanel = 1'))
    slack.command("deploy private", user="U0BOB")
    slack.tap(card, "Confirm", user="U0BOB")
    slack.mention("cancel 1")
    slack.direct("status")
    slack.direct("status", user="U0EVE")
    slack.open_home("U0BOB")

    assert "chanel" not in slack.message_with("does not take commands from you").content
    assert "chanel" in slack.wait_for(lambda: slack.home("U0BOB")).content
    slack.wait_for(lambda: sum("chanel" in message.content for message in slack.messages()) == 5)  # one is the notice
    world.open("step")
    assert (world.wait_for_job(1).state, world.store.jobs[2].state) == ("succeeded", "asking")
    assert world.store.jobs.get(3) is None

    world.configure(good)
    slack.tap(card, "Confirm", user="U0BOB")
    assert (world.wait_for_job(2).state, world.lines("ran")) == ("succeeded", ["staging"])


def test_a_bad_edit_is_reported_once_and_schedules_go_on(world):
    good, heard = 'tasks.a.steps = "true"\nschedules.a = { cron = "* * * * *", command = "run a" }\n', []
    world.configure(good)
    current = LiveConfig(world.home, lambda _, error: heard.append(error))
    scheduler.run_due(current.config, world.store, time.time() - 61, reports=False)

    world.configure(f"{good}wrokers = 2")
    for _ in range(2):
        scheduler.run_due(current.refresh(), world.store, time.time(), reports=False)

    assert ([str(error) for error in heard], world.store.jobs[1].schedule) == ([current.config.fault], "a")


def test_a_bad_env_file_does_not_hold_back_the_removal_of_a_user(world):
    world.configure("")
    current = LiveConfig(world.home, lambda *_: None)

    (world.home / ".env").write_text("not a variable\n")
    world.configure('[slack]\nusers = ["U0ANN"]')

    assert (current.refresh().slack.users, isinstance(current.config, StaleConfig)) == (("U0ANN",), False)


def test_a_fault_that_passes_without_an_edit_ends_the_refusals(world):
    site, link = world.project(), world.root / "link"
    link.symlink_to(site.path)
    world.configure("")
    current = LiveConfig(world.home, lambda *_: None)
    world.configure(f'projects.site.path = "{site}"\nprojects.api.path = "{link}"')
    assert "same repository" in current.refresh().fault

    link.unlink()

    assert current.edited() and not isinstance(current.refresh(), StaleConfig)
