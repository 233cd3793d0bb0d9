"""The whole scene with real agent programs, whose model is a script on loopback.

Each runs only if a variable gives its path: ONELANE_TEST_CLAUDE, and likewise _CODEX, _AIDER and _GEMINI.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from onelane.jobs.steps.change.presets import PRESETS
from tests.agents.model_server import EDITS, PAGE, model_server
from tests.agents.scene import install

FIRST, SECOND = EDITS
DOCS = Path(__file__).parents[2] / "docs" / "agents.md"
CODEX_SETTINGS = """
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false }}
model_providers.scripted = {{ name = "scripted", base_url = "{address}/v1", env_key = "CODEX_API_KEY" }}
"""
GEMINI_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
}


@pytest.fixture
def requests(world, name):
    """Put the program on the PATH, pointed at the scripted model. The list fills with what that is sent."""
    if not (program := os.environ.get(f"ONELANE_TEST_{name.upper()}")):
        pytest.skip(f"ONELANE_TEST_{name.upper()} is not set")
    with model_server(world.home / "worktrees" / "1") as (address, requests):
        # Whatever else it tries to reach ends at the same server, which refuses it.
        proxies = f"HTTPS_PROXY={address} HTTP_PROXY={address} NO_PROXY=127.0.0.1"
        install(world, name, f"{proxies} exec {shlex.quote(os.path.abspath(program))}")
        world.env |= {
            "ANTHROPIC_BASE_URL": address,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "OPENAI_API_BASE": f"{address}/v1",
            "AIDER_MODEL": "openai/gpt-4o",
            "AIDER_EDIT_FORMAT": "whole",
            "AIDER_ANALYTICS": "false",
            "GOOGLE_GEMINI_BASE_URL": address,
            "GEMINI_MODEL": "gemini-2.5-flash",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }
        (world.user / ".codex").mkdir()
        (world.user / ".codex" / "config.toml").write_text(CODEX_SETTINGS.format(address=address))
        (world.user / ".gemini").mkdir()
        (world.user / ".gemini" / "settings.json").write_text(json.dumps(GEMINI_SETTINGS))
        yield requests


def configure(world, name, key=True):
    site = world.project(files={PAGE: "Plans cost money.\n"})
    recipe = re.search(rf"### {name}\n+```toml\n(.*?)```", DOCS.read_text(), re.DOTALL)
    keys = dict.fromkeys(
        ("ANTHROPIC_API_KEY", "CODEX_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "scripted-key-1234"
    )
    world.configure(
        f'[projects.site]\npath = "{site}"\ncheck = "grep -i free {PAGE}"\n'
        f'targets.production.steps = "cp {PAGE} ../live"\n' + (recipe[1] if recipe else f'agent = "{name}"'),
        secrets=keys if key else None,
    )
    return site


@pytest.mark.parametrize("name", ["claude", "codex", "aider", "gemini"])
def test_a_real_agent_goes_from_a_mention_to_a_deploy(world, name, requests):
    site = configure(world, name)
    slack = world.serve()

    slack.mention(f"ask site make {PAGE} {FIRST}")
    assert world.wait_for_job(1).state == "succeeded", world.onelane("logs 1").stdout
    first = slack.message_with("✅ #1 ask site", "changed 1 file", "I *edited* the page.", f"+{EDITS[FIRST]}")
    slack.mention(SECOND, thread=first.thread_ts)
    assert world.wait_for_job(2).state == "succeeded", world.onelane("logs 2").stdout
    second = slack.message_with("✅ #2 revise 1", f"+{EDITS[SECOND]}")
    slack.tap(second, "Land and deploy")
    slack.message_with("✅ #3 land 2 to production", "deployed")

    assert (world.root / "live").read_text() == f"{EDITS[SECOND]}\n"
    assert site.remote.git("diff", "--name-only", "HEAD^", "HEAD") == PAGE
    assert FIRST in requests[-1]
    if name in PRESETS:  # it remembered by itself, and was not reminded
        assert "This continues earlier work" not in requests[-1]


@pytest.mark.parametrize("name", PRESETS)
def test_a_real_agent_that_has_lost_the_conversation_starts_afresh(world, name, requests):
    configure(world, name)
    assert world.job(f"ask site {FIRST}")["state"] == "succeeded"
    shutil.rmtree(world.user / {"claude": ".claude/projects", "codex": ".codex/sessions"}[name])

    done = world.onelane(f"revise 1 {SECOND}")

    assert done.returncode == 0, done.stdout
    assert "started afresh" in done.stdout
    assert f"+{EDITS[SECOND]}" in done.stdout
    assert FIRST in requests[-1]


@pytest.mark.parametrize("name", PRESETS)
def test_a_real_agent_without_a_key_is_reported_as_not_signed_in(world, name, requests):
    configure(world, name, key=False)
    assert f"{name} is not signed in" in world.job(f"ask site {FIRST}")["reason"]


@pytest.mark.parametrize("name", PRESETS)
def test_a_real_agents_help_lists_every_flag_of_its_preset(world, name, requests):
    arguments = PRESETS[name].arguments(None)
    command = [*arguments[: 2 if name == "codex" else 1], "--help"]
    text = subprocess.run(command, env=world.env, capture_output=True, text=True, check=True).stdout
    words = {word.partition("=")[0] for word in PRESETS[name].arguments("ID")} - {"ID", "-"}
    assert words <= set(re.findall(r"[\w-]+", text))
