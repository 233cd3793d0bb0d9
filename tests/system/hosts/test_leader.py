"""One host at a time talks to Slack, for all of them."""

import asyncio
import os
import signal

import pytest
from slack_bolt.request.async_request import AsyncBoltRequest
from slack_sdk.web.async_client import AsyncWebClient
from yarl import URL

from onelane.bot.config import LiveConfig
from onelane.bot.hosts.merged import MergedConfig
from onelane.bot.slack.connection import bolt_app
from tests.support.hosts import published, serve_without_slack, task
from tests.support.link import Link
from tests.support.processes import wait_for


def leader(world):
    return next((host.name for host in world.store.hosts.all() if host.leads), None)


def stand_by(world):
    """Start a host that has tokens, and return once the others have heard from it."""
    slack = world.serve(wait=False)
    wait_for(lambda: any(host.name == world.name and not host.away for host in world.store.hosts.all()))
    return slack


def wait_to_lead(world, times=1):
    wait_for(lambda: world.bot_log.count("Connected to Slack") == times, explain=lambda: world.bot_log)
    assert leader(world) == world.name


@pytest.fixture
def pair(team):
    """`mac` leads and `web` stands by. Each has a task that counts its runs."""
    mac, web = team.host("mac"), team.host("web")
    for world in (mac, web):
        world.configure(task(f"on-{world.name}", f"echo ran >> {world.root}/runs"))
    published(web)  # a leader that is already running hears of a new task a moment later
    mac.serve(rate_limits=False)
    stand_by(web)
    return mac, web


def test_one_host_answers_for_all_and_another_takes_over_after_a_stop_and_a_kill(team, pair):
    mac, web = pair
    team.slack.command("run on-web")
    team.slack.message_with("✅ #1")
    assert (web.lines("runs"), mac.lines("runs"), team.slack.connections) == (["ran"], [], 1)
    assert "Connected to Slack" not in web.bot_log

    mac.stop_bot()
    assert leader(web) != "mac"  # it gave the lease up, so nobody waits for that to run out
    wait_to_lead(web)
    team.slack.command("run on-mac")
    stand_by(mac)
    team.slack.message_with("✅ #2")

    wait_for(lambda: not web.store.messages.pending())  # a post that it has not recorded would be made again
    web.stop_bot(kill=True)
    wait_to_lead(mac, times=2)
    team.slack.command("run on-mac")
    team.slack.message_with("✅ #3")
    assert (mac.lines("runs"), len(team.slack.messages())) == (["ran"] * 2, 3), team.slack.transcript()


def test_a_frozen_leader_is_no_second_copy_and_runs_nothing_that_waited_in_its_socket(team, pair):
    mac, web = pair
    os.kill(mac.bot.pid, signal.SIGSTOP)
    missed = team.slack.command("run on-web", wait=False)
    wait_to_lead(web)
    team.slack.message_with("A connection to Slack was dropped")

    os.kill(mac.bot.pid, signal.SIGCONT)
    wait_for(lambda: team.slack.connections == 1)
    assert (leader(web), missed.acknowledged, web.store.jobs.all()) == ("web", False, [])
    team.slack.command("run on-mac")
    team.slack.message_with("✅ #1 run on-mac")
    assert "also runs elsewhere" not in team.slack.transcript()


def test_a_leader_that_loses_the_database_or_its_configuration_leaves_slack_to_another(team, pair):
    mac, web = pair
    mac.link.cut()
    wait_to_lead(web)
    assert team.slack.connections == 1
    mac.link.repair()

    web.configure("workers = 'many'")
    wait_to_lead(mac, times=2)
    team.slack.command("run on-web")
    team.slack.message_with("the configuration of the host web does not load")
    team.slack.command("run on-mac")
    team.slack.message_with("✅ #1 run on-mac")


def test_a_host_that_is_too_old_or_has_no_tokens_never_leads(team):
    mac, web = team.host("mac"), team.host("web")
    mac.configure("")
    web.configure("")
    serve_without_slack(web)
    slack = mac.serve()
    team.host("new")
    team.query("UPDATE hosts SET format = format + 1 WHERE name = 'new'")
    wait_for(lambda: not slack.connections and not leader(mac))
    assert "leaves Slack to the others. mac has onelane" in mac.bot_log

    team.query("DELETE FROM hosts WHERE name = 'new'")
    wait_to_lead(mac, times=2)
    assert "answers in Slack" not in web.bot_log


def test_a_host_whose_token_is_refused_gives_the_lease_up_and_goes_on_with_its_jobs(team):
    mac, web = team.host("mac"), team.host("web")
    mac.configure(task("backup", "true"))
    web.configure("")
    mac.serve(wait=False, env={"SLACK_BOT_TOKEN": "xoxb-wrong"})
    wait_for(lambda: "cannot answer in Slack" in mac.bot_log)
    slack = web.serve()
    slack.message_with("mac cannot answer in Slack", "SLACK_BOT_TOKEN")
    slack.command("run backup")
    slack.message_with("✅ #1")


def test_a_burst_at_a_distant_leader_is_answered_truly_and_its_first_commands_are_taken(team):
    mac = team.host("mac")
    mac.configure("".join(task(f"task{number}", "true") for number in range(20)))
    slack = mac.serve(rate_limits=False)
    mac.link.round_trip = 0.03
    burst = [slack.command(f"run task{number}", wait=False) for number in range(20)]
    wait_for(lambda: all(delivery.acknowledged for delivery in burst))
    mac.link.round_trip = 0

    made = {job.command for job in mac.store.jobs.all()}
    taken = {delivery.payload["text"] for delivery in burst if not delivery.ack_payload}
    refused = {delivery.payload["text"] for delivery in burst if "Nothing was done" in str(delivery.ack_payload)}
    assert {"run task0", "run task1"} <= taken <= made
    assert refused and not refused & made
    assert len(taken | refused) >= 19  # only the one that had been begun is in doubt


def test_a_leader_that_cannot_reach_slack_makes_way(team):
    mac, web = team.host("mac"), team.host("web")
    mac.configure("")
    web.configure("")
    url = URL(team.open_slack().env["SLACK_API_URL"])
    with Link(url.port) as link:
        link.cut()
        mac.serve(wait=False, env={"SLACK_API_URL": str(url.with_port(link.port))})
        wait_for(lambda: leader(mac) == "mac")
        stand_by(web)
        wait_to_lead(web)
    assert "It cannot reach Slack." in mac.bot_log


def test_the_configurations_are_merged_again_only_when_one_changes(team):
    mac, web = team.host("mac"), team.host("web")
    mac.configure(task("backup", "true"))
    web.configure(task("migrate", "true"))
    published(web)
    merged = MergedConfig(LiveConfig(mac.home, print), mac.store)
    merged.look()
    first = merged.refresh()
    merged.look()
    assert merged.refresh() is first
    assert list(first.tasks) == ["backup", "migrate"]

    mac.configure(task("restore", "true"))
    assert merged.refresh().other_hosts["web"] is first.other_hosts["web"]
    web.configure(task("seed", "true"))
    published(web)
    merged.look()
    assert list(merged.config.tasks) == ["restore", "seed"]


@pytest.mark.parametrize("leads", [True, False])
def test_a_payload_that_is_read_before_a_woken_leader_has_left_slack_is_not_taken(world, leads):
    taken = []

    async def take(ack):
        taken.append(True)
        await ack()

    app = bolt_app(AsyncWebClient(base_url=world.open_slack().env["SLACK_API_URL"]), lambda: leads)
    app.command("/onelane")(take)
    response = asyncio.run(app.async_dispatch(AsyncBoltRequest(mode="socket_mode", body={"command": "/onelane"})))
    assert (bool(taken), response.status == 200) == (leads, leads)
