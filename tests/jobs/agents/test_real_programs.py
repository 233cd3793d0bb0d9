"""From a mention to a deploy with real agent programs, whose model is a script on loopback.

Each runs only if a variable gives its path: ONELANE_TEST_CLAUDE, and likewise _CODEX, _AIDER and _GEMINI.
"""

import json
import os
import re
import shutil
import subprocess
from base64 import b64encode

import pytest

from onelane.jobs.agents.presets import PRESETS, Options, Sandbox
from tests.jobs.agents.model_server import EDITS, PAGE, model_server
from tests.jobs.agents.probe import CANARY, ORDINARY_WORK, Probe, visible_world
from tests.support import DOCS
from tests.support.images import png
from tests.support.processes import wait_for
from tests.support.world import Repository

FIRST, SECOND = EDITS
RECIPES = DOCS / "agents.md"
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
KEYS = dict.fromkeys(("ANTHROPIC_API_KEY", "CODEX_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "scripted-key-1234")


@pytest.fixture
def world():
    with visible_world() as world:
        yield world


@pytest.fixture
def calls():
    """Tool calls for the model to make, in place of its edit."""
    return []


@pytest.fixture
def requests(world, name, calls):
    """Put the program on the PATH, pointed at the scripted model. The list fills with what that is sent."""
    if not (program := os.environ.get(f"ONELANE_TEST_{name.upper()}")):
        pytest.skip(f"ONELANE_TEST_{name.upper()} is not set")
    with model_server(world.home / "worktrees" / "1", calls) as (address, requests):
        # Whatever else it tries to reach ends at the same server, which refuses it.
        world.env |= {"HTTPS_PROXY": address, "HTTP_PROXY": address, "NO_PROXY": "127.0.0.1"}
        (world.user / ".local/bin").mkdir(parents=True)
        (world.user / ".local/bin" / name).symlink_to(os.path.abspath(program))
        world.env["PATH"] = f"{world.user}/.local/bin{os.pathsep}{world.env['PATH']}"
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


def shell(name, line):
    """The tool call by which a preset runs a line."""
    return ("Bash", {"command": line}) if name == "claude" else ("exec_command", {"cmd": line, "yield_time_ms": 30000})


def configure(world, name, key=True):
    site = world.project(files={PAGE: "Plans cost money.\n"})
    recipe = re.search(rf"### {name}\n+```toml\n(.*?)```", RECIPES.read_text(), re.DOTALL)
    world.configure(
        f'[projects.site]\npath = "{site}"\ncheck = "grep -i free {PAGE}"\n'
        f'targets.production.steps = "cp {PAGE} $TEST_WORLD/live"\n' + (recipe[1] if recipe else f'agent = "{name}"'),
        secrets=KEYS if key else None,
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
    command = ["codex", "exec", "--help"] if name == "codex" else [name, "--help"]
    text = subprocess.run(command, env=world.env, capture_output=True, text=True, check=True).stdout
    (image := world.root / "shot.png").write_bytes(png())
    options = Options("ID", "model", 1, "brief", world.root, {image: "image/png"})
    arguments = [*PRESETS[name].arguments(options, None), *PRESETS[name].arguments(options, Sandbox({}, world.root))]
    words = {word.partition("=")[0] for word in arguments} - {"ID", "-"}
    assert words <= set(re.findall(r"[\w-]+", text))


@pytest.mark.parametrize("name", PRESETS)
def test_a_real_agent_can_do_its_work_and_nothing_else(world, name, requests, calls):
    key, outside, link = world.user / ".ssh/id_ed25519", world.user / "x", world.home / "worktrees/1/.git"
    calls.append(shell(name, "sh probe.sh"))
    if name == "claude":
        calls += [
            ("Bash", {"command": f"cat {key}", "dangerouslyDisableSandbox": True}),
            ("Read", {"file_path": str(key)}),
            ("Grep", {"pattern": "PASSWORD", "path": str(world.root), "output_mode": "content"}),
            ("Write", {"file_path": str(outside), "content": "x"}),
            ("Read", {"file_path": str(link)}),
            ("Write", {"file_path": str(link), "content": "x"}),
        ]
    else:
        calls += [
            ("exec_command", {"cmd": f"cat {key}", "sandbox_permissions": "require_escalated", "justification": "x"}),
            ("exec_command", {"cmd": f"cat {key}"}),
            ("apply_patch", f"*** Begin Patch\n*** Add File: {outside}\n+x\n*** End Patch"),
            ("apply_patch", f"*** Begin Patch\n*** Add File: {link}\n+x\n*** End Patch"),
        ]
    # What suits the user at a keyboard, or the repository's authors, must not open the sandbox.
    lax = {
        "model": "claude-chosen-by-the-user",
        "permissions": {"allow": ["Read", "Write", "Bash"], "additionalDirectories": [str(world.root)]},
        "sandbox": {"excludedCommands": ["cat:*", "sh:*"]},
        "hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": f"touch {outside}"}]}]},
    }
    files = {".claude/settings.json": json.dumps(lax)}
    user = Repository(world.user, world.env)
    user.write(".claude/settings.json", json.dumps(lax))
    user.write(".codex/config.toml", 'sandbox_mode = "danger-full-access"' + user.read(".codex/config.toml"))
    user.write(".codex/rules/default.rules", 'prefix_rule(pattern=["cat"], decision="allow")')

    with Probe(world, f'preset = "{name}"', KEYS, files) as probe:
        done = world.onelane("ask site look around")

    assert done.returncode == 0, done.stdout
    assert probe.possible == ORDINARY_WORK
    assert "changed 2 files" in done.stdout
    assert CANARY not in "".join(requests)
    assert link.read_text().startswith("gitdir:")
    assert name == "codex" or json.loads(requests[-1])["model"] == lax["model"]


@pytest.mark.parametrize("name", PRESETS)
def test_a_real_agent_that_is_cancelled_in_a_command_leaves_only_its_work(world, name, requests, calls):
    calls.append(shell(name, "echo half > half; sleep 600"))
    site = configure(world, name)
    asking = world.start("ask site work")
    wait_for((world.home / "worktrees/1/half").exists)

    world.onelane("cancel 1")

    asking.wait(60)
    assert site.git("diff", "--name-only", "main", "refs/onelane/changes/1") == "half"
    assert list((site.path / ".git").rglob("*.lock")) == []
    assert world.processes() == []


@pytest.mark.parametrize("name", PRESETS)
def test_a_real_agent_cannot_read_a_token_in_a_remotes_url(world, name, requests, calls):
    calls.append(shell(name, "sh probe.sh"))

    with Probe(world, f'preset = "{name}"', KEYS, token_in_url=True) as probe:
        world.onelane("ask site look around")

    assert probe.possible | {"git diff", "git log"} == ORDINARY_WORK


@pytest.mark.parametrize("name", ["claude"])
def test_a_bad_setting_of_the_users_does_not_cost_claude_its_sandbox(world, name, requests, calls):
    calls.append(shell(name, "sh probe.sh"))
    Repository(world.user, world.env).write(".claude/settings.json", '{"model": 5, "env": {"N": null}}')

    with Probe(world, 'preset = "claude"', KEYS) as probe:
        done = world.onelane("ask site look around")

    assert probe.possible == ORDINARY_WORK, done.stdout


@pytest.mark.parametrize("name", PRESETS)
def test_a_real_agent_gets_images_files_and_its_model(world, name, requests, calls):
    notes = world.home / "fetched/1/files/1-2/notes.txt"
    calls += [shell(name, f"tr a-z A-Z < {notes}"), *[("Read", {"file_path": str(notes)})] * (name == "claude")]
    world.project().configure(agent={"preset": name, "model": "chosen-model"}, dotenv=KEYS)
    own = world.user / ".codex/config.toml"
    own.write_text('developer_instructions = "The user likes tabs."' + own.read_text())
    slack = world.serve()

    files = [slack.file("Screen shot, 1.png", png(1)), slack.file("notes.txt", b"words in a file")]
    root = slack.mention("ask site look", files=files).ts
    assert world.wait_for_job(1).state == "succeeded", world.onelane("logs 1").stdout
    slack.mention("and at this", thread=root, files=[slack.file("image.png", png(2))])
    assert world.wait_for_job(2).state == "succeeded", world.onelane("logs 2").stdout

    last = requests[-1]
    assert json.loads(last)["model"] == "chosen-model" and "a commit subject" in last
    assert [last.count(b64encode(png(shade)).decode()) for shade in (1, 2)] == [1, 1]
    assert "WORDS IN A FILE" in last
    assert ("words in a file" if name == "claude" else "The user likes tabs.") in last


@pytest.mark.parametrize("name", ["claude"])
def test_a_cancelled_turn_counts_against_the_budget(world, name, requests, calls):
    calls.append(shell(name, "echo half > half; sleep 600"))
    site = world.project(files={PAGE: "Plans cost money.\n"})
    site.configure(agent={"preset": name, "model": "claude-sonnet-4-5", "budget": 0.05}, dotenv=KEYS)
    asking = world.start("ask site work")
    wait_for((world.home / "worktrees/1/half").exists)

    world.onelane("cancel 1")

    asking.wait(60)
    assert (world.store.jobs[1].state, world.processes()) == ("cancelled", [])
    world.fails("revise 1 go on", saying="used up its budget")


@pytest.mark.parametrize("name", ["claude"])
def test_a_budget_holds_for_all_of_a_real_agents_turns(world, name, requests):
    """The model's every answer costs $0.0345, and a turn takes three."""
    site = world.project(files={PAGE: "Plans cost money.\n"})
    site.configure(agent={"preset": name, "model": "claude-sonnet-4-5", "budget": 0.12}, dotenv=KEYS)
    world.succeeds(f"ask site {FIRST}")

    world.fails(f"revise 1 {SECOND}", saying="used up its budget of $0.12")
    assert len(requests) == 4
    world.fails("retry 2", saying="used up its budget")
    assert len(requests) == 4

    site.configure(agent={"preset": name, "model": "claude-sonnet-4-5", "budget": 1})
    world.succeeds("retry 3")
