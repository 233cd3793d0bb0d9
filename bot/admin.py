"""The commands that exist only in a terminal, and `--help`. Slack's SDK is imported late, so that Tab is quick."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from onelane.bot.outside import lane
from onelane.bot.setup import service
from onelane.bot.slack import manifest
from onelane.bot.terminal import demo, help, hosts
from onelane.bot.terminal.help import examples, json_option
from onelane.jobs.config import values
from onelane.jobs.errors import ConfigError
from onelane.locking.directory import home

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.group(
    cls=help.Program,
    commands=[*help.commands(), hosts.hosts],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=examples(
        "demo                       # see it work, with no set-up",
        "init                       # in a repository: add it, and connect Slack",
        "ship site: fix the footer  # commit, push and deploy",
        "lock -- git pull           # any program, in the same queue",
        "deploy --help              # more on one command",
    )
    + "\n\nExit codes: 0 succeeded, 1 failed, 2 bad command or configuration, 75 skipped or busy, 124 timed out, "
    "130 cancelled. Everything is kept in $ONELANE_HOME, by default ~/.onelane.",
)
@click.version_option(package_name="onelane", message="%(prog)s %(version)s")
def program() -> None:
    """One lane for each repository: commits and deploys take turns."""


@program.command(
    epilog=examples(
        "init",
        "init --no-slack",
        "init --app-name onelane-laptop --command /laptop",
        "init --no-input --project ~/code/site --deploy ./deploy.sh --user U0ANN --channel C0DEPLOYS",
    )
)
@click.option(
    "--project",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The repository to add. Default: the current one.",
)
@click.option("--name", help="The project's name. Default: its folder's.")
@click.option("--deploy", metavar="LINE", help="A shell line that deploys it to production.")
@click.option("--staging", metavar="LINE", help="One that deploys it to staging, where commits must then go first.")
@click.option(
    "--forge",
    "forge_kind",
    metavar="KIND",
    type=values.forge_kind,
    help="github, gitea or gitlab: use its pull requests and CI.",
)
@click.option(
    "--user",
    "users",
    metavar="ID",
    multiple=True,
    type=values.user,
    help="A Slack user or group to obey. Repeat it for more.",
)
@click.option("--channel", metavar="ID", type=values.channel, help="The Slack channel to report to.")
@click.option("--app-name", metavar="NAME", type=manifest.app_name, help="The new Slack app's name. Default: onelane.")
@click.option(
    "--command",
    metavar="/NAME",
    type=manifest.slash_command,
    help="Its slash command, which no other app in the workspace may have. Default: the app's name.",
)
@click.option("--no-slack", is_flag=True, help="Set up only the terminal.")
@click.option("--no-input", is_flag=True, help="Ask nothing. This is the default without a terminal.")
def init(no_input: bool, no_slack: bool, **given: Any) -> None:
    """Add a repository as a project, and connect Slack.

    It overwrites nothing, and asks only for what is missing, so run it again for each further project.
    Without prompts, it takes SLACK_BOT_TOKEN and SLACK_APP_TOKEN from the environment, and the forge's token too.
    """
    from onelane.bot.setup import init

    try:
        sys.exit(init.main(home(), prompts=sys.stdin.isatty() and not no_input, slack=not no_slack, **given))
    except (click.Abort, KeyboardInterrupt):
        print("\nStopped. What has a ✓ is saved, and `onelane init` goes on from there.")
        sys.exit(130)


@program.command(epilog=examples("doctor"))
def doctor() -> None:
    """Check the set-up, and give the remedy for each fault.

    It changes nothing, and exits with 1 if there is a fault.
    """
    from onelane.bot.setup import doctor

    sys.exit(doctor.main(home()))


@program.command(epilog=examples("join"))
@json_option
def join(as_json: bool) -> None:
    """Make this machine a host in a PostgreSQL that several share.

    It needs ONELANE_DATABASE in .env or the environment, `host` in onelane.toml, the bot stopped and no job unfinished.
    The first home's store is moved over whole. A later one brings its deploys, freezes and pauses, and keeps its file.
    """
    from onelane.bot.setup import join

    join.main(home(), as_json)


@program.command(epilog=examples("serve"))
@click.option("--misconfigured-exit", default=2, hidden=True)  # for launchd, which restarts after any failure
def serve(misconfigured_exit: int) -> None:
    """Run the bot here: Slack, schedules and their jobs."""
    from onelane.bot import serve

    serve.main(home(), misconfigured_exit)


@program.group(epilog=examples("service install", "service status"))
def service_group() -> None:
    """Keep the bot running, under systemd or launchd."""


@service_group.command(epilog=examples("service install"))
def install() -> None:
    """Start the bot as a service, with this terminal's PATH.

    Run it again to restart the bot, as after an upgrade or a change of PATH. Running jobs go on.
    """
    sys.exit(service.install(home()))


@service_group.command(epilog=examples("service uninstall"))
def uninstall() -> None:
    """Stop the bot, and remove the service."""
    service.uninstall(home())


@service_group.command(epilog=examples("service status"))
def status() -> None:
    """Say whether the service runs. Exit with 1 if not."""
    sys.exit(service.status(home()))


_IDLE = click.option(
    "--idle",
    metavar="TIME",
    default=lane.DEFAULT_IDLE,
    show_default=True,
    type=values.time_limit,
    help="The agent leaves the lane when it has done nothing in it for this long.",
)


@program.command(epilog=examples("integrate claude", "integrate codex site --idle 10m", "integrate claude --remove"))
@click.argument("tool", type=click.Choice(["claude", "codex"]))
@click.argument("project", required=False, shell_complete=help.complete_project)
@click.option("--remove", is_flag=True, help="Undo it.")
@click.option(
    "--wait",
    metavar="TIME",
    default=lane.DEFAULT_WAIT,
    show_default=True,
    type=values.duration,
    help="How long an edit waits for a busy lane, before the agent is told who holds it.",
)
@_IDLE
@json_option
def integrate(tool: str, project: str | None, remove: bool, wait: float, idle: float, as_json: bool) -> None:
    """Have Claude Code or Codex take a project's lane by itself.

    It adds hooks and the MCP server to that tool's settings for the project, by default the current folder's.
    """
    from onelane.bot.setup import integrate

    said = integrate.remove(home(), tool, project) if remove else integrate.add(home(), tool, project, wait, idle)
    for sentence in [json.dumps({"message": "\n".join(said)})] if as_json else said:
        print(sentence)


@program.command(epilog=examples("mcp"))
@_IDLE
def mcp(idle: float) -> None:
    """Give an agent the lane and the commands, as an MCP server on stdio.

    It needs the extra `onelane[mcp]`. `integrate` sets it up for Claude Code and Codex.
    """
    if not find_spec("mcp"):
        raise ConfigError(lane.NO_MCP)
    from onelane.bot.outside import mcp_server

    mcp_server.serve(home(), idle)


@program.command(epilog=examples("demo"))
def demo_command() -> None:
    """Watch jobs take turns in a scratch folder. Needs no set-up."""
    demo.main()


@program.command(
    epilog=examples(
        "completion bash >> ~/.bashrc",
        "completion zsh >> ~/.zshrc    # below compinit",
        "completion fish > ~/.config/fish/completions/onelane.fish",
    )
)
@click.argument("shell", type=click.Choice(list(_SHELLS)))
def completion(shell: str) -> None:
    """Print the script that makes Tab complete commands and names."""
    print(_SHELLS[shell](program, {}, "onelane", "_ONELANE_COMPLETE").source())
