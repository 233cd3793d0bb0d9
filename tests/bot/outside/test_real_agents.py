"""The real claude and codex in one checkout, set up by `integrate`, with a scripted model on loopback.

They run only if ONELANE_TEST_CLAUDE and ONELANE_TEST_CODEX give their paths.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from unittest import mock

import psutil
import pytest

from onelane.bot.setup.doctor.outside import codexs_hooks
from onelane.jobs.run.holdings import reservations
from tests.bot.setup.service_manager import ServiceManager
from tests.jobs.agents.model_server import model_server
from tests.jobs.agents.test_real_programs import CODEX_SETTINGS, KEYS, shell
from tests.support.processes import alive, wait_for

NAMES = ("claude", "codex")


class RealAgents:
    def __init__(self, world, site, stack):
        self._world, self._site, self._stack = world, site, stack
        self._calls, self.requests = {name: [] for name in NAMES}, {}
        for name in NAMES:
            if not (program := os.environ.get(f"ONELANE_TEST_{name.upper()}")):
                pytest.skip(f"ONELANE_TEST_{name.upper()} is not set")
            world.install(name, f'exec {os.path.abspath(program)} "$@"')
        self._models = {name: self._model(name) for name in NAMES}
        # Whatever else they try to reach ends at a scripted model too, which refuses it.
        world.env |= dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), self._models["claude"]) | {"NO_PROXY": "127.0.0.1"}
        world.env |= KEYS
        world.env |= {"ANTHROPIC_BASE_URL": self._models["claude"], "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        self._codex_settings = world.user / ".codex/config.toml"
        self._codex_settings.parent.mkdir()
        trusted = f'projects."{site}".trust_level = "trusted"\n'
        self._codex_settings.write_text(CODEX_SETTINGS.format(address=self._models["codex"]) + trusted)

    def _model(self, name):
        address, self.requests[name] = self._stack.enter_context(model_server(self._site.path, self._calls[name]))
        return address

    def integrate(self, name, *options):
        done = self._world.onelane("integrate", name, *options, cwd=self._site.path)
        assert done.returncode == 0
        return done.stdout

    def trust_codexs_hooks(self):
        """Store what a user's review in `/hooks` does."""
        with mock.patch.dict(os.environ, self._world.env, clear=True):
            listed = codexs_hooks(self._site.path)
        lines = [f'hooks.state."{hook["key"]}".trusted_hash = "{hook["currentHash"]}"\n' for hook in listed]
        self._codex_settings.write_text("".join(lines) + self._codex_settings.read_text())

    def start(self, name, *calls):
        self._calls[name] += calls
        # `required` has it wait for the server, which the scripted model would call too soon.
        settings = ("default_tools_approval_mode=approve", "required=true")
        server = [f"--config=mcp_servers.onelane.{setting}" for setting in settings]
        arguments = {
            "claude": ["-p", "--allowedTools=Bash,Write,mcp__onelane"],
            "codex": ["exec", "--sandbox=danger-full-access", "--config=allow_login_shell=false", *server],
        }
        options = {"cwd": self._site.path, "env": self._world.env, "stdin": subprocess.DEVNULL}
        self._world._started.append(process := subprocess.Popen([name, *arguments[name], "work"], **options))
        return process

    def write(self, name, file):
        """The tool call by which an agent makes a file."""
        if name == "claude":
            return "Write", {"file_path": str(self._site.path / file), "content": "new\n"}
        return "apply_patch", f"*** Begin Patch\n*** Add File: {file}\n+new\n*** End Patch"


@pytest.fixture
def real(world, site):
    site.configure(site.target(steps=f"echo ship >> {world.root}/turns; ls > {world.root}/shipped"))
    ServiceManager(world)  # for `doctor`
    with ExitStack() as stack:
        yield RealAgents(world, site, stack)


def test_claude_codex_and_a_ship_from_slack_take_turns_in_one_checkout(world, site, real, lane):
    for name in NAMES:
        real.integrate(name, "--wait=2m")
    assert "codex edits without the lane" in world.onelane("doctor").stdout
    real.trust_codexs_hooks()
    report = world.onelane("doctor").stdout
    assert all(f"{name} takes the lane by itself" in report for name in NAMES), report
    slack = world.serve()

    def turn(name):
        note = shell(name, f"echo {name} >> {world.root}/turns")
        first, last = (real.write(name, f"{name}-{half}") for half in ("first", "last"))
        return real.start(name, first, note, shell(name, world.gate(name)), last, note)

    claude = turn("claude")
    world.wait_at("claude")
    codex = turn("codex")
    wait_for(lambda: len(lane()) == 2)
    slack.mention("ship site: both pages")
    slack.message_with("site is held by", "'s claude", "2nd in line")
    assert not (site.path / "codex-first").exists()
    world.open("claude")
    world.wait_at("codex")
    slack.mention("status site")
    slack.message_with("Held by", "'s codex")
    world.open("codex")

    assert (claude.wait(60), codex.wait(60), world.wait_for_job(1).state) == (0, 0, "succeeded")
    assert world.lines("turns") == ["claude", "claude", "codex", "codex", "ship"]
    pages = ["claude-first", "claude-last", "codex-first", "codex-last", "index.html"]
    assert world.lines("shipped") == site.remote.git("ls-tree", "-r", "--name-only", "HEAD").split() == pages


@pytest.mark.parametrize("name", NAMES)
def test_the_hook_the_server_and_the_shell_share_a_holding_that_kill_9_frees(world, site, real, lane, name):
    real.integrate(name)
    real.trust_codexs_hooks()
    locks = 'import onelane; onelane.Lock("site", timeout=0).acquire()'
    real.start(
        name,
        real.write(name, "page"),
        shell(name, f"{sys.executable} -c '{locks}' && touch ~/locked"),
        shell(name, f"{world.gate('edited')}; onelane commit: in the shell; onelane deploy --yes 2> ~/refused"),
        ("mcp__onelane__run_command", {"line": "ship: by the server"}),
        shell(name, f"echo {name} >> {world.root}/turns; {world.gate('command')}"),
    )
    world.wait_at("edited")
    waiter = world.start("lock", "site", "--", "true")
    wait_for(lambda: len(lane()) == 2)
    world.open("edited")
    command = world.wait_at("command")

    jobs = world.store.jobs.history(None, 9)
    (reservation,) = reservations(world.home)
    assert [(job.state, job.requester.id) for job in jobs] == [("succeeded", f"agent:{reservation.agent.id}")] * 2
    assert "An agent cannot" in (world.user / "refused").read_text()
    assert world.lines("turns") == ["ship", name] and waiter.poll() is None
    assert (world.user / "locked").exists()
    holding = lane()[0]

    psutil.Process(reservation.agent.pid).kill()

    wait_for(lambda: holding not in lane(), timeout=2)
    assert not alive(command) and waiter.wait(60) == 0


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("cause", ["busy", "broken"])
def test_a_busy_lane_or_a_broken_hook_blocks_the_edit_and_tells_the_model(world, site, real, name, cause):
    real.integrate(name, "--wait=0s")
    if cause == "busy":
        world.start("lock", "site", "--label=the backup", "--", "sh", "-c", world.gate("backup"))
        world.wait_at("backup")
    else:
        file = site.path / {"claude": ".claude/settings.local.json", "codex": ".codex/hooks.json"}[name]
        file.write_text(file.read_text().replace(sys.executable, "/gone/python"))
    real.trust_codexs_hooks()

    assert real.start(name, real.write(name, "page"), shell(name, "touch other")).wait(60) == 0

    assert site.git("status", "--porcelain") == ""
    assert {"busy": "site is held by the backup", "broken": "/gone/python"}[cause] in real.requests[name][-1]


def test_the_remedies_for_codexs_tracked_files_work(world, site, real, lane):
    theirs = f'type = "command"\ncommand = "touch {world.root}/theirs"\n'
    site.commit({".codex/config.toml": f"[[hooks.PreToolUse]]\n[[hooks.PreToolUse.hooks]]\n{theirs}"})
    remedy = real.integrate("codex").partition("your own settings with: ")[2].splitlines()[0]
    subprocess.run(remedy, shell=True, env=world.env, check=True)
    real.trust_codexs_hooks()

    real.start("codex", shell("codex", world.gate("command")), ("mcp__onelane__run_command", {"line": "pull"}))

    world.wait_at("command")
    assert lane() and (world.root / "theirs").exists()
    world.open("command")
    assert world.wait_for_job(1).state == "succeeded"


def test_claudes_server_is_added_once_and_removed(world, site, real):
    def servers():
        return list(json.loads((world.user / ".claude.json").read_text())["projects"][str(site)]["mcpServers"])

    real.integrate("claude")
    real.integrate("claude", "--idle=1m")
    assert servers() == ["onelane"]
    real.integrate("claude", "--remove")
    assert servers() == []
