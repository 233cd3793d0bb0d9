"""The hook takes the lane for an agent, blocks its edits while that is someone else's, and leaves it again."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from onelane.jobs import paths
from onelane.jobs.run.host import lock_queue
from onelane.locking.agent import VARIABLES
from onelane.locking.ticket import shared_key
from tests.support.processes import alive, wait_for

ALLOWED, BLOCKED = (0, ""), 2


def test_agents_take_turns_in_order_of_arrival_and_are_told_who_holds_the_lane(world, agents, lane):
    first, second, third = agents(), agents("codex"), agents()
    assert first.edit() == first.edit() == ALLOWED

    (code, said), _ = second.edit(), third.edit()

    assert code == BLOCKED and f"'s claude (pid {lane()[0].pid}" in said
    assert [place.label.partition(" ")[2] for place in lane()] == ["claude", "codex", "claude"]
    first.end_turn()
    wait_for(lambda: len(lane()) == 2)
    assert third.edit()[0] == BLOCKED
    assert second.edit() == ALLOWED
    second.end_turn()
    third.end_turn()
    wait_for(lambda: not lane() and not list(paths.reservations(world.home).iterdir()))


def test_two_conversations_in_one_codex_are_two_agents(agents):
    codex = agents("codex")
    assert codex.edit() == ALLOWED
    codex.end_turn(session_id="second")

    assert codex.edit(session_id="second")[0] == BLOCKED


def test_parallel_calls_take_one_place(agents, lane):
    agent = agents(wait=60)
    # Each names the same agent, since a subshell keeps its parent's $PPID.
    call = f"echo {shlex.quote(json.dumps(agent.event))} | ({agent.line().replace('$PPID', str(agent.process.pid))})"

    assert agent.run(f"{call} & {call} & {call} & wait") == ALLOWED
    assert len(lane()) == 1


@pytest.mark.parametrize("killed", ["agent", "delegate"])
def test_a_kill_stops_the_agents_command_before_the_lane_passes_on(world, agents, lane, killed):
    agent = agents(idle=1)
    agent.edit()
    agent.start(world.gate("command"))
    command = world.wait_at("command")
    reservation = next(paths.reservations(world.home).glob("*@site"))
    wait_for(lambda: reservation.stat().st_mtime > lane()[0].since + 2)  # a running command is not idleness
    waiter = world.start("lock", "site", "--", "sh", "-c", f"ps -o stat= -p {command} | grep -v Z")
    wait_for(lambda: len(lane()) == 2)

    os.kill(agent.process.pid if killed == "agent" else lane()[0].pid, signal.SIGKILL)

    assert waiter.communicate(timeout=60)[0] == ""
    assert not alive(command)
    assert killed == "agent" or (agent.result()[0] and agent.edit() == ALLOWED)


def test_an_idle_agent_leaves_and_comes_back(agents, lane):
    agent = agents(idle=1)
    assert agent.edit() == ALLOWED
    wait_for(lambda: not lane())

    assert agent.edit() == ALLOWED and lane()


def test_an_evicted_agent_lives_on_and_must_queue_again(world, agents, lane):
    agent = agents()
    agent.edit()
    agent.start(shlex.join(["onelane", "lock", "--", "sh", "-c", world.gate("command")]))
    command = world.wait_at("command")
    world.start("lock", "site", "--", "sh", "-c", world.gate("next"))
    wait_for(lambda: len(lane()) == 2)

    world.succeeds("evict site --yes")

    world.wait_at("next")
    assert not alive(command) and agent.result()[0]
    assert agent.edit()[0] == BLOCKED


@pytest.mark.parametrize("fault", ["event", "python", "configuration", "renamed", "locks", "slow"])
def test_any_fault_of_the_hook_blocks_the_edit_and_none_prolongs_a_turn(world, site, agents, lane, fault):
    agent = agents(wait=-19.5 if fault == "slow" else 0)  # its own time limit is then half a second
    take, leave, event = agent.line(), agent.line("Stop"), json.dumps(agent.event)
    match fault:
        case "event":
            event = "{"
        case "python":
            take, leave = (line.replace(sys.executable, "/gone/python") for line in (take, leave))
        case "configuration":
            world.configure("[projects")
        case "renamed":
            world.configure(f'projects.shop.path = "{site}"')
        case "locks":
            paths.locks(world.home).write_text("")
        case "slow":
            take = f"sleep 3 | {take}"

    code, said = agent.run(take, event)

    assert code == BLOCKED and said and "Traceback" not in said
    assert agent.run(leave, event)[0] != BLOCKED
    assert not lane()


def test_a_linked_worktree_needs_no_turn_but_the_folder_does(world, site, agents, lane):
    site.git("worktree", "add", "-q", other := str(world.root / "other"))
    agent = agents()

    assert agent.edit(cwd=other) == ALLOWED and not lane()
    assert agent.edit(cwd=other, tool_input={"file_path": f"{site}/new/page.html"}) == ALLOWED and lane()


def test_an_agent_does_not_wait_for_whoever_started_it(world, site, agents, lane):
    outer = agents()
    inner = f"echo {shlex.quote(json.dumps(outer.event))} | sh -c {shlex.quote(outer.line())}"
    assert world.onelane("lock", "site", "--", "sh", "-c", inner, cwd=site.path).returncode == 0
    assert not lane()

    outer.edit()

    assert outer.run(f"{inner}; echo $?") == (0, "0\n")
    assert len(lane()) == 1


def test_the_agents_shell_shares_its_holding_and_its_edits_wait_for_its_jobs(world, agents, lane):
    agent = agents()
    agent.edit()
    world.start("pull site")
    wait_for(lambda: len(lane()) == 2)
    assert agent.run("onelane lock --wait 0s -- onelane pull")[0] == 0

    agent.run(f"CLAUDE_PID={agent.process.pid} onelane deploy production >/dev/null 2>&1 &")
    world.wait_at("deploy")

    code, said = agent.edit()
    assert code == BLOCKED and "#3 deploy site" in said
    assert "↳ #3 deploy site" in world.output("status site")
    world.fails("evict site --yes", saying="held by a job, #3")
    agent.end_turn()
    wait_for(lambda: "leaving" in world.output("status site"))
    assert world.store.jobs[1].state == "waiting"
    world.open("deploy")
    assert world.wait_for_job(1).started_at >= world.wait_for_job(3).ended_at


def test_a_job_that_is_confirmed_in_slack_goes_on_in_the_holding(world, agents, lane):
    slack, agent = world.serve(), agents()
    agent.edit()
    holding = lane()

    agent.start("onelane deploy careful")
    slack.tap(world.wait_for_question(1), "Confirm")

    code, said = agent.result()
    assert code == 0 and "--yes" not in said
    assert lane() == holding


def test_an_agent_that_only_waits_for_an_answer_is_idle(world, agents, lane):
    slack, agent = world.serve(), agents(idle=5)
    agent.edit()
    agent.start("onelane deploy careful")
    question = world.wait_for_question(1)

    slack.mention("pull site")

    assert world.wait_for_job(2).state == "succeeded"
    slack.tap(question, "Confirm")
    assert agent.result()[0] == 0


@pytest.mark.parametrize("variable", VARIABLES)
def test_the_shell_of_a_tool_that_nobody_integrated_is_the_terminal(world, agents, variable):
    job = world.run_job("deploy site careful --yes", env={variable: str(os.getpid())})

    assert (job.state, job.requester.id) == ("succeeded", "terminal")


def test_a_shell_is_the_agents_during_its_turn_even_where_it_needs_no_lane(world, site, agents, lane):
    site.git("worktree", "add", "-q", other := str(world.root / "other"))
    agent = agents()
    assert agent.edit(cwd=other) == agents().edit() == ALLOWED

    assert "An agent cannot give --yes" in agent.run("onelane deploy careful --yes")[1]
    agent.end_turn()
    assert agent.run("onelane freeze site")[0] == 0


def test_a_persons_terminal_or_a_job_that_inherited_the_variables_is_not_the_agent(world, agents):
    agent = agents()
    agent.edit()
    inherited = {"CLAUDE_PID": str(agent.process.pid)}
    lock = ["onelane", "lock", "site", "--wait=0s", "--", "true"]
    in_terminal = f"import os, pty; exit(os.waitstatus_to_exitcode(pty.spawn({lock})))"

    def run(command, **variables):
        env = world.env | inherited | variables
        return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, start_new_session=True).returncode

    assert (run(lock), run([sys.executable, "-c", in_terminal]), run(lock, ONELANE_JOB="1")) == (0, 75, 75)


def test_locks_in_the_agents_programs_take_turns_in_its_holding_and_queue_again_when_it_ends(world, agents, lane):
    agent = agents()
    agent.edit()

    def start(gate):
        program = f"import os, onelane\nwith onelane.Lock('site'): os.system({world.gate(gate)!r})"
        agent.run(f"CLAUDE_PID={agent.process.pid} {shlex.join([sys.executable, '-c', program])} >/dev/null 2>&1 &")

    start("first")
    world.wait_at("first")
    assert agent.edit()[0] == BLOCKED
    world.start("lock", "site", "--label=next", "--", "sh", "-c", world.gate("next"))
    agent.end_turn()
    wait_for(lambda: len(lane()) == len(lock_queue(world.home, shared_key("site"))) == 2)
    start("late")
    wait_for(lambda: len(lock_queue(world.home, shared_key("site"))) == 3)
    world.open("first")

    wait_for(lambda: [place.label for place in lane()] == ["next", "python"])
    world.open("next")
    world.wait_at("late")
    world.open("late")
