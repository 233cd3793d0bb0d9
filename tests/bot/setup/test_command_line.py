"""The `onelane` program itself: its help, Tab completion and output."""

import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from onelane.bot.admin import program
from onelane.bot.config import load
from onelane.bot.terminal.argv import from_arguments
from onelane.jobs.commands import VERBS, parse
from tests.support import DOCS
from tests.support.world import World

REFERENCE = DOCS / "configuration.md"


@pytest.fixture(scope="module")
def documented(tmp_path_factory):
    """A machine with the configuration that the reference shows."""
    with World(tmp_path_factory.mktemp("documented")) as world:
        for folder in ("code/site", "code/api", "deploy/site"):
            subprocess.run(["git", "init", "-q", world.user / folder], env=world.env, check=True)
        world.configure(re.search(r"(?s)```toml\n(.*?)```", REFERENCE.read_text())[1])
        yield world


def test_help_lists_every_command_and_needs_no_home(world, onelane):
    world.home.rmdir()
    for line in ("", "--help", "help"):
        done = onelane(line)
        listed = set(re.findall(r"(?m)^  (\w+)  +[A-Z]", done.stdout))
        assert done.returncode == 0 and "Examples:" in done.stdout
        assert listed == {
            *VERBS,
            "lock",
            "init",
            "doctor",
            "serve",
            "service",
            "join",
            "hosts",
            "integrate",
            "mcp",
            "demo",
            "completion",
        }
    assert onelane("--version").stdout == f"onelane {version('onelane')}\n"
    assert onelane("doctr").returncode == 2 and not world.home.exists()


def test_every_command_has_help_with_examples_that_mean_it(documented, onelane, monkeypatch):
    monkeypatch.setenv("HOME", str(documented.user))
    config = load(documented.home)
    for name in program.commands:
        done = onelane(name, "--help")
        examples = re.findall(rf"(?m)^ +onelane ({name}\b.*)", done.stdout)
        assert done.returncode == 0 and examples and done.stdout == onelane("help", name).stdout, name
        for example in examples if name in VERBS else ():
            assert parse(from_arguments(shlex.split(example.removesuffix("--json"))), config).verb == name


def test_help_at_the_end_of_a_line_runs_nothing(onelane):
    assert onelane("deploy site production -h").stdout.startswith("Usage: onelane deploy [project]")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("lo", "lock logs"),
        ("service ", "install status uninstall"),
        ("sync ", "site api"),
        ("deploy Site ", "staging production docs"),
        ("ship site to p", "production"),
        ("deploy site --y", "--yes"),
        ("land 4 to s", "staging"),
        ("status pr", "production"),
        ("promote site staging ", "to"),
        ("run ", "reindex"),
        ("run reindex why=x ", "scope=changed scope=all"),
        ("pause ", "nightly"),
        ("lock s", "site search"),
        ("lock site --w", "--wait"),
        ("logs ", ""),
    ],
)
def test_tab_offers_this_installations_names(documented, onelane, line, offered):
    env = {"_ONELANE_COMPLETE": "bash_complete", "COMP_WORDS": f"onelane {line}", "HOME": str(documented.user)}
    done = onelane(env=env | {"COMP_CWORD": str(line.count(" ") + 1)})
    assert re.findall("plain,(.*)", done.stdout) == offered.split()


def test_tab_offers_a_lock_that_is_only_kept(world, onelane):
    world.configure('keeps = ["database"]')
    done = onelane(env={"_ONELANE_COMPLETE": "bash_complete", "COMP_WORDS": "onelane lock d", "COMP_CWORD": "2"})
    assert re.findall("plain,(.*)", done.stdout) == ["database"]


def test_tab_is_silent_about_a_broken_configuration(world, onelane):
    world.configure("[[")
    done = onelane(env={"_ONELANE_COMPLETE": "bash_complete", "COMP_WORDS": "onelane sync ", "COMP_CWORD": "2"})
    assert (done.stdout.strip(), done.stderr) == ("", "")


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        (
            "bash",
            'eval "$(onelane completion bash)"; COMP_WORDS=(onelane pause n) COMP_CWORD=2; '
            "_onelane_completion onelane; echo $COMPREPLY",
        ),
        ("fish", "onelane completion fish | source; complete --do-complete 'onelane pause n'"),
    ],
)
def test_a_real_shell_completes_with_the_script(documented, shell, script):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    done = subprocess.run([shell, "-c", script], env=documented.env, capture_output=True, text=True)
    assert done.stdout.split() == ["nightly"], done.stderr


def loaded_by(world, *arguments):
    code = "import sys; from onelane.bot.cli import main; assert main() == 0; print(*sys.modules)"
    command = [sys.executable, "-c", code, *arguments]
    return set(subprocess.run(command, env=world.env, capture_output=True, text=True, check=True).stdout.split())


def test_lock_loads_neither_click_nor_msgspec(world):
    loaded = loaded_by(world, "lock", "key", "--", "true")
    assert "onelane.bot.terminal.lock" in loaded and not {"click", "msgspec"} & loaded


def test_a_deploy_loads_nothing_for_slack_a_forge_or_tls(world, site):
    site.configure(site.target())
    loaded = loaded_by(world, "deploy", "site")
    assert not {"aiohttp", "asyncio", "click", "git", "httpx", "slack_sdk", "ssl"} & loaded


@pytest.mark.parametrize("locale", [{"LC_ALL": "C", "PYTHONUTF8": "0"}, {"PYTHONIOENCODING": "latin-1"}])
def test_output_survives_a_locale_without_its_symbols(world, locale):
    world.configure('[tasks.tick]\nsteps = "echo ✓ $WORD"\nenv = { WORD = "✓" }')
    for line, said in (("run tick", "\n? ?\n"), ("run --help", "name=value"), ("lock --help", "COMMAND?")):
        done = world.onelane(line, env=locale, encoding="latin-1")
        assert done.returncode == 0 and said in done.stdout and "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize(("env", "styled"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_styles_unless_no_color_is_set(world, terminal, env, styled):
    world.configure('[tasks.tick]\nsteps = "true"')
    terminal.start("run tick", env=env | {"TERM": "xterm"})
    assert terminal.finish() == 0 and ("\x1b" in terminal.screen) == styled
