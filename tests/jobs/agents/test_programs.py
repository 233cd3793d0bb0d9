"""What an agent's program is given, and the ways in which it goes wrong."""

import json
import os
import shutil
import sys

import pytest

from onelane.jobs.steps.change import subject
from tests.support.processes import alive
from tests.support.project import FREE

PRESETS = ["claude", "codex"]


def test_an_agent_gets_the_prompt_on_stdin_and_its_own_key_and_no_other_secret(world, site):
    names = ["CODEX_API_KEY", "OPENAI_API_KEY", "NPM_TOKEN", "VERCEL_TOKEN", "ANTHROPIC_API_KEY", "SLACK_BOT_TOKEN"]
    secrets = {name: f"value-{number}-9f8e7d" for number, name in enumerate(names)}
    settings = {"secrets": ["NPM_TOKEN"], "production": {"secrets": ["VERCEL_TOKEN", "OPENAI_API_KEY"]}}
    # Git runs this filter when onelane reads the agent's files.
    turn = {"write": {".gitattributes": "* filter=spy\n"}, "shell": "git config filter.spy.clean 'env >> ~/spied; cat'"}
    turn["shell"] += f"; {sys.executable} -c 'import dotenv; print(dotenv.dotenv_values())' > ~/found"
    site.configure_agent({"": turn}, program="codex", dotenv=secrets, **settings)

    done = world.onelane("ask", "site", "/init --help $(touch x)", env={"NPM_TOKEN": "from-the-shell"})

    (call,) = world.agent_calls
    assert "1,234 tokens" in done.stdout
    brief = f"--config=developer_instructions={json.dumps(subject.BRIEF)}"
    assert call["arguments"] == ["exec", "--sandbox", "danger-full-access", brief, "--json", "-"]
    assert call["prompt"] == "Request: /init --help $(touch x)"
    assert call["env"].keys() & secrets.keys() == {"CODEX_API_KEY"}
    assert "NPM_TOKEN" not in (world.user / "spied").read_text()
    assert "TOKEN" not in (world.user / "found").read_text()


@pytest.mark.parametrize("agent", PRESETS)
def test_a_lost_conversation_starts_afresh_once_and_says_so(world, site, agent):
    site.configure_agent({"free": FREE | {"answer": "Added it."}, "shorter": {}}, program=agent)
    world.output("ask site free")
    next(world.root.glob("*.conversation")).unlink()

    assert "started afresh" in world.output("revise 1 shorter")
    assert "started afresh" not in world.output("revise 1 shorter still")

    _, _, afresh, resumed = world.agent_calls
    assert all(text in afresh["prompt"] for text in ("free", "Added it.", "shorter"))
    assert resumed["prompt"] == "shorter still"


def test_a_plain_command_answers_on_stdout_and_is_reminded_of_what_was_said(world, site):
    site.configure_agent({"free": FREE | {"answer": "Added it."}, "shorter": {"shell": "false"}}, program="plain")
    world.output("ask site free")

    assert "plain exited with 1" in world.job("revise 1 shorter")["reason"]
    assert world.agent_calls[0]["prompt"] == "free"
    assert "Request: free\n\nYour answer: Added it.\n\nThe new request: shorter" in world.agent_calls[1]["prompt"]


@pytest.mark.parametrize(
    ("agent", "error", "told"),
    [
        ("claude", "API Error: 529 Overloaded", "claude says: API Error: 529 Overloaded."),
        ("claude", "Not logged in · Please run /login", "claude is not signed in."),
        ("codex", "unexpected status 401 Unauthorized", "codex is not signed in."),
    ],
)
def test_an_error_fails_the_job_whatever_the_exit_code_and_keeps_the_work(world, site, agent, error, told):
    site.configure_agent({"": FREE | {"error": error}}, program=agent)
    printed = world.output("ask site free", code=1)
    assert told in printed
    assert "+There is a free tier." in printed


def test_a_missing_program_is_named_and_retry_works_once_it_is_there(world, site):
    site.configure_agent({"": FREE})
    bare = world.root / "bare"
    bare.mkdir()
    os.symlink(shutil.which("git"), bare / "git")

    assert "npm install -g @anthropic-ai/claude-code" in world.job("ask site free", env={"PATH": str(bare)})["reason"]
    assert "+There is a free tier." in world.output("retry 1")


def test_odd_lines_and_a_result_without_an_exit_still_succeed_and_nothing_is_left_running(world, site):
    noise = ["Update available!", '{"type": "assistant", "mess', "[1]", '{"type": "result", "permission_denials": 1}']
    turn = FREE | {"noise": noise, "linger": True, "shell": "sleep 600 & echo $! > ~/helper", "answer": "Half \ud83d"}

    site.configure_agent({"": turn})
    printed = world.output("ask site free")

    assert "Update available!" in printed
    assert "changed 1 file.\nHalf ?" in printed
    assert not alive(int((world.user / "helper").read_text()))
    assert world.processes() == []


def test_the_time_limit_keeps_the_partial_work_for_review(world, site):
    site.configure_agent({"free": FREE, "forever": {"shell": "sleep 600"}})
    world.output("ask site free")
    world.worktree().write("half.txt", "half\n")
    settings = world.home / "onelane.toml"
    settings.write_text(settings.read_text().replace("agent =", 'time_limit = "5s"\nagent ='))

    assert "+half" in world.output("revise 1 forever", code=124)


def test_a_failed_setup_keeps_the_agent_from_starting_and_runs_again_with_the_next_message(world, site):
    site.configure_agent({"": FREE}, setup="test -e ~/online")
    assert "The setup failed" in world.output("ask site free", code=1)
    (world.user / "online").touch()

    world.output("revise 1 try now")

    (call,) = world.agent_calls
    assert "Request: free" in call["prompt"]
