"""The whole bot on PostgreSQL: what people are told when it fails, and who may see its address."""

import pytest

from tests.bot.setup.service_manager import ServiceManager


@pytest.fixture
def mac(team):
    mac = team.host("mac")
    mac.configure('[tasks.count]\nsteps = "echo ran >> $TEST_WORLD/runs"')
    return mac


def answer(slack, text):
    delivery = slack.command(text, wait=False)
    assert delivery.wait(30)
    return (delivery.ack_payload or {}).get("text", "")


def test_a_command_is_never_answered_with_nothing_was_done_and_then_run(mac):
    slack = mac.serve()

    unheard = mac.link.break_at("INSERT INTO jobs", "COMMIT")
    assert (answer(slack, "run count"), unheard.is_set()) == ("", True)
    assert mac.wait_for_job(1).state == "succeeded"

    mac.link.break_at("INSERT INTO jobs", "COMMIT", delivered=False)
    assert "Nothing was done" in answer(slack, "run count")

    mac.link.break_at("INSERT INTO jobs", "COMMIT", then=mac.link.cut)
    assert "may or may not have been recorded" in answer(slack, "run count")
    mac.link.repair()

    assert mac.wait_for_job(3).state == "succeeded"
    assert ([job.id for job in mac.store.jobs.all()], mac.lines("runs")) == ([1, 3], ["ran", "ran"])


def test_a_message_that_slack_may_deliver_again_is_not_said_to_have_done_nothing(mac):
    slack = mac.serve()

    mac.link.break_at("INSERT INTO jobs", "COMMIT", delivered=False)
    mention = slack.mention("run count")
    slack.message_with("may or may not have been recorded")
    slack.redeliver(mention)

    slack.message_with("✅", "run count")
    assert "Nothing was done" not in slack.transcript()


def test_a_job_whose_claim_was_committed_unheard_runs_once(mac):
    unheard = mac.link.break_at("\"state\" = 'running'", "COMMIT")

    mac.succeeds("run count")

    assert (unheard.is_set(), mac.lines("runs")) == (True, ["ran"])


def test_the_address_is_withheld_and_masked_and_a_steps_own_onelane_reaches_the_store(team, mac):
    steps = ["echo got:${ONELANE_DATABASE-nothing}", "cat ~/.onelane/.env", "onelane history"]
    mac.configure(f"[tasks.look]\nsteps = {steps}")
    slack = mac.serve(env={"ONELANE_DATABASE": mac.address})

    slack.command("run look")
    assert mac.wait_for_job(1).state == "succeeded"
    slack.command(f"freeze {mac.address}")
    slack.message_with("holds a secret value (ONELANE_DATABASE")

    log = (mac.home / "logs/1.log").read_text()
    assert "got:nothing" in log and "ONELANE_DATABASE=" in log and "#1 run look" in log
    assert "postgresql://" not in log
    assert team.server.password not in log + mac.bot_log + str([each.content for each in slack.messages()])

    mac.configure('[tasks.look]\nsteps = "true"\nsecrets = ["ONELANE_DATABASE"]')
    assert "steps never get ONELANE_DATABASE" in mac.output("run look", code=2)


def test_a_home_that_has_joined_never_falls_back_to_a_file_or_to_an_empty_database(team, mac):
    empty = mac.onelane("run count", env={"ONELANE_DATABASE": team.server.url("postgres")})
    (mac.home / ".env").unlink()

    assert "is empty, but this home has joined" in empty.stderr
    assert "ONELANE_DATABASE is not set" in mac.output("run count", code=1)
    assert not (mac.home / "onelane.db").exists()


def test_doctor_checks_the_connection_its_tls_and_its_distance(team, mac):
    ServiceManager(mac)

    def findings(machine):
        return machine.onelane("doctor").stdout.partition("Database")[2]

    assert "with no TLS. It is on this machine." in findings(mac)
    assert "Turn on its `fsync`" in findings(mac)  # the tests' server has it off

    mac.link.round_trip = 0.06
    assert "Bring it within 50 ms" in findings(mac)
    mac.env |= mac.open_slack().env
    assert "Keep Slack's tokens only on hosts within 5 ms" in findings(mac)

    mac.env["ONELANE_DATABASE"] = mac.address.replace(team.server.password, "mistyped")
    assert "Check the user and password" in (said := findings(mac)) and "is not the one in" in said

    ServiceManager(guest := team.guest("ci"))
    assert "as a guest" in guest.output("doctor")
