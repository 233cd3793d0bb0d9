"""`integrate` only adds to a tool's settings, keeps them out of git, and can be undone."""

import json

import pytest

THEIRS = {
    "permissions": {"allow": ["Bash(make *)"]},
    "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "./lint"}]}], "Other": []},
}
FILES = {"claude": ".claude/settings.local.json", "codex": ".codex/hooks.json"}
CODEX_CONFIG = '# Ours.\nmodel = "small"\n\n[mcp_servers.docs]\ncommand = "docs"\n'


@pytest.fixture
def integrate(world, site):
    site.configure()
    for tool in FILES:
        world.install(tool, "exit 0")
    return lambda *words: world.onelane("integrate", *words, cwd=site.path)


def contents(site):
    files = [*site.path.glob(".c*/*"), site.path / ".git/info/exclude"]
    return {file: file.read_text() for file in files}, sorted(site.path.iterdir())


@pytest.mark.parametrize("tool", FILES)
@pytest.mark.parametrize("settled", [False, True])
def test_it_only_adds_and_remove_undoes_it(site, integrate, tool, settled):
    if settled:
        site.write(FILES[tool], json.dumps(THEIRS, indent=2) + "\n")
        site.write(".codex/config.toml", CODEX_CONFIG)
    before = contents(site)

    assert integrate(tool).returncode == 0

    once, settings = contents(site), json.loads(site.read(FILES[tool]))
    assert "onelane" in settings["hooks"]["PreToolUse"][-1]["hooks"][0]["command"]
    if settled:
        assert settings["permissions"] == THEIRS["permissions"]
        assert settings["hooks"]["PreToolUse"][:-1] == THEIRS["hooks"]["PreToolUse"]
    assert f".{tool}" not in site.git("status", "--porcelain", "--untracked-files=all")
    assert json.loads(integrate(tool, "--json").stdout)["message"] and contents(site) == once
    assert integrate(tool, "--remove").returncode == 0
    assert contents(site) == before


@pytest.mark.parametrize("text", ["{ not JSON", "[]", '{"hooks": {"Stop": "x"}}'])
def test_settings_that_cannot_be_read_are_left_alone(site, integrate, text):
    site.write(FILES["claude"], text)

    assert "does not hold valid settings" in integrate("claude").stderr
    assert site.read(FILES["claude"]) == text


def test_tab_completes_the_tool_and_the_project(world, integrate):
    def offered(*words):
        line = {"COMP_WORDS": " ".join(["onelane", "integrate", *words, ""]), "COMP_CWORD": str(2 + len(words))}
        return world.onelane("--help", env={"_ONELANE_COMPLETE": "bash_complete"} | line).stdout.split()

    assert (offered(), offered("codex")) == (["plain,claude", "plain,codex"], ["plain,site"])


def test_a_tracked_file_never_gets_this_machines_paths(site, integrate):
    site.commit({".codex/config.toml": CODEX_CONFIG, FILES["claude"]: "{}"})
    site.git("add", "--force", FILES["claude"])

    assert "git tracks" in integrate("claude").stderr
    assert "codex mcp add" in integrate("codex").stdout
    assert site.git("status", "--porcelain") == ""
    site.git("rm", "-q", FILES["claude"])
    assert "git tracks" in integrate("claude").stderr
    site.git("commit", "-qm", "Untrack")
    assert integrate("claude").returncode == 0


def test_settings_behind_a_link_stay_out_of_git_too(site, integrate):
    (site.path / ".claude").symlink_to(".agents")
    site.commit({".agents/notes": ""})

    assert integrate("claude").returncode == 0
    assert ".agents" not in site.git("status", "--porcelain")


def test_doctor_finds_hooks_that_would_not_work_and_they_can_be_removed_without_their_project(world, site, integrate):
    integrate("claude")
    site.write(".claude/settings.json", '{"disableAllHooks": true}')
    assert "sets disableAllHooks" in world.onelane("doctor").stdout
    world.configure(f'projects.shop.path = "{site}"')
    assert "Run: onelane integrate claude shop" in world.onelane("doctor").stdout
    world.configure("")

    assert "belongs to no project" in integrate("claude").stderr
    assert "Took the hooks out" in integrate("claude", "--remove").stdout
