"""`onelane mcp`, driven by the official client."""

from contextlib import contextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.types import Implementation

from tests.support.processes import ONELANE, wait_for


class Tools:
    def __init__(self, portal, client):
        self._portal, self._client = portal, client

    def listed(self):
        return {tool.name for tool in self._portal.call(self._client.list_tools).tools}

    def __call__(self, tool, **arguments):
        result = self._portal.call(self._client.call_tool, tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content or result.content[0].text

    def refusal(self, tool, **arguments):
        result = self._portal.call(self._client.call_tool, tool, arguments)
        assert result.is_error, result.content
        return result.content[0].text


@contextmanager
def connected(world, folder):
    server = StdioServerParameters(command=ONELANE, args=["mcp"], env=world.env, cwd=folder)
    client = Client(server, client_info=Implementation(name="editor", version="1"))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield Tools(portal, client)


@pytest.fixture
def tools(world, site, agents):
    with connected(world, site.path) as tools:
        yield tools


def test_an_agent_ships_its_work_inside_its_lane_while_slack_waits(world, site, tools, lane):
    slack = world.serve()
    assert tools.listed() == {"status", "diff", "take_lane", "leave_lane", "run_command", "job"}
    assert "in the lane of site" in tools("take_lane")
    site.write("index.html", "a new footer\n")
    slack.mention("pull site")
    slack.message_with("site is held by", "'s editor", "#1 pull site")
    assert "'s editor" in tools("status") and "+a new footer" in tools("diff")

    assert tools("run_command", line="ship site to production: fix the footer")["job"] == 2

    assert "#2 ship site" in tools.refusal("take_lane", wait=0)
    world.wait_at("deploy")
    assert tools("job", number=2, wait=0)["state"] == "running"
    assert "after #2 ship site" in tools("leave_lane")
    assert world.store.jobs[1].state == "waiting"
    world.open("deploy")
    shipped = tools("job", number=2, wait=50)
    assert (shipped["state"], shipped["commit"]) == ("succeeded", site.remote.head)
    assert site.remote.git("log", "-1", "--format=%s") == "fix the footer"
    assert world.wait_for_job(1).started_at >= world.store.jobs[2].ended_at
    assert not world.store.jobs[2].blocker
    slack.message_with("✅ #2 ship site", "'s editor")


def test_only_people_answer_an_agents_question_and_its_job_enters_only_while_it_waits(world, site, tools, lane):
    slack = world.serve()
    tools("take_lane")
    tools("run_command", line="deploy careful")
    question = world.wait_for_question(1)
    slack.mention("pull site")
    world.wait_for_job(2, "waiting")
    for line in ("approve 1", "deploy careful --yes", "unfreeze site", "evict site", "cancel 2", "decline 1"):
        assert "An agent cannot" in tools.refusal("run_command", line=line)
    assert "person" in tools.refusal("run_command", line="deploy careful --despite-freeze")
    assert "in Slack" in tools("job", number=1, wait=0)["text"]

    slack.tap(question, "Confirm")

    wait_for(lambda: [place.job for place in lane()] == [None, 2, 1])  # the agent may be halfway through an edit
    assert tools("job", number=1, wait=50)["state"] == "succeeded"
    assert [place.job for place in lane()] == [None, 2]


def test_lists_of_users_bind_an_agent_unless_they_name_agents(world, site, tools):
    site.configure(site.target(users=["U0ANN"]), site.target("staging", users=["U0ANN", "agents"]))

    assert '"agents" is not on its list' in tools.refusal("run_command", line="deploy production")
    assert tools("job", number=tools("run_command", line="deploy staging")["job"], wait=50)["state"] == "succeeded"
    assert "Name one of: site" in tools.refusal("take_lane", project="shop")
    assert "no job #9" in tools.refusal("job", number=9)
    assert "deploy" in tools.refusal("run_command", line="deplyo site")


def test_without_a_bot_a_job_outlives_the_server_and_keeps_the_lane(world, site, agents, lane):
    with connected(world, site.path) as tools:
        tools("take_lane")
        tools("run_command", line="deploy production")
        tools("run_command", line="pull")
        assert "Cancelled" in tools("run_command", line="cancel 2")["text"]
        world.wait_at("deploy")

    assert world.onelane("lock site --wait 1s -- true").returncode == 75
    world.open("deploy")
    assert world.wait_for_job(1).state == "succeeded"
    wait_for(lambda: not lane())


def test_an_agent_that_a_job_started_gets_nothing_from_the_server(world, site, agents):
    world.succeeds("pull site")
    world.env["ONELANE_JOB"] = "1"

    with connected(world, site.path) as tools:
        assert "a job of onelane's started you" in tools.refusal("run_command", line="deploy careful --yes")
