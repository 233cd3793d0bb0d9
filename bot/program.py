"""The commands that exist only in a terminal, and `--help`."""

import sys

import click

from onelane.locking.home import home


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="onelane", message="%(prog)s %(version)s")
def program() -> None:
    """One lane for each repository: commits and deploys take turns."""


@program.command()
def serve() -> None:
    """Run the bot: Slack, schedules and their jobs."""
    from onelane.bot import serve

    serve.main(home())


@program.command()
def demo() -> None:
    """Watch jobs take turns in a scratch folder. Needs no set-up."""
    from onelane.bot.terminal import demo

    sys.exit(demo.main())
