"""`onelane hosts`: list the machines that share a database, make a guest's login, and forget a host that is gone."""

import json
import time
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from onelane.bot.config import load
from onelane.bot.reply import Reply
from onelane.bot.terminal.help import examples, json_option
from onelane.bot.terminal.identity import at_keyboard, identify
from onelane.bot.topics import announce
from onelane.jobs import paths
from onelane.jobs.config.env import DATABASE, database_address
from onelane.jobs.errors import EXPECTED, ConfigError
from onelane.jobs.hosts import absent, guests
from onelane.jobs.hosts.published import too_old
from onelane.jobs.model import Host, Right
from onelane.jobs.run.holdings import agent_above
from onelane.jobs.store import Store
from onelane.jobs.text import span
from onelane.locking.directory import home


@click.group(invoke_without_command=True, epilog=examples("hosts", "hosts guest ci", "hosts forget old-mac"))
@json_option
@click.pass_context
def hosts(context: click.Context, as_json: bool) -> None:
    """List the machines that share this one's queue."""
    if context.invoked_subcommand:
        return
    store = _open()
    every = store.hosts.all()
    if as_json:
        print(json.dumps([_data(host, every, store) for host in every]))
        return
    rows = [(host.name, _state(host, store), host.version, _work(host)) for host in every]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if names := guests.names(store.database):
        print(f"\nGuests: {', '.join(names)}")
    for fault in (fault for host in every for fault in _faults(host, every)):
        print(f"\n{fault}")


def _complete(_context: click.Context, _argument: object, start: str) -> list[CompletionItem]:
    with suppress(*EXPECTED):  # Tab is no place for an error
        return [CompletionItem(host.name) for host in _open().hosts.all() if host.away and host.name.startswith(start)]
    return []


@hosts.command(epilog=examples("hosts forget old-mac"))
@click.argument("name", shell_complete=_complete)
@click.option("--yes", "-y", is_flag=True, help="Ask nothing. You have made sure that nothing runs there.")
@json_option
def forget(name: str, yes: bool, as_json: bool) -> None:
    """Declare a host gone for good.

    Its running jobs are recorded as interrupted and the rest are skipped. Its locks and names are then free.
    """
    store, config = _open(), load(home())
    person, host = identify(store, agent_above(home())), absent.to_forget(store, name)
    if not person.may(Right.OVERRULE):
        raise ConfigError("Only a person can declare a host gone.")
    if not yes:
        jobs = "".join(f"\n  {job.label} is {job.state}" for job in store.jobs.unfinished(host.name))
        click.echo(f"{host.name} was last heard from {span(host.silent_for)} ago.{jobs}", err=True)
        question = f"Is {host.name} gone for good, with nothing still running there?"
        if not at_keyboard(person):
            raise ConfigError(f"{question} If so, add --yes.")
        click.confirm(question, abort=True, err=True)
    with store.transaction():
        ended = absent.forget(store, host.name, person.name)
        news = f"{person.name} declared the host {host.name} gone for good."
        news += "".join(f" {job.label} was {job.state}." for job in ended[:10])
        announce(store, f"forgotten:{host.name}:{time.time()}", Reply(news), config.slack.channel)
    print(json.dumps({"message": news, "jobs": [job.id for job in ended]}) if as_json else news)


@hosts.command(epilog=examples("hosts guest ci", "hosts guest ci --remove"))
@click.argument("name")
@click.option("--remove", is_flag=True, help="Delete the login.")
@json_option
def guest(name: str, remove: bool, as_json: bool) -> None:
    """Make a login for a machine that only takes locks.

    It prints the guest's ONELANE_DATABASE, once. Run it again to replace the password.
    """
    store = _open()
    if not identify(store, agent_above(home())).may(Right.OVERRULE):
        raise ConfigError("Only a person can make or remove a guest's login.")
    if remove:
        guests.remove(store.database, name)
        news = f"The guest {name} has no login now. A lock that it holds stays held until it is evicted."
        print(json.dumps({"message": news}) if as_json else news)
        return
    address = guests.address(database_address(home()) or "", *guests.add(store.database, name))
    advice = [f"Set {DATABASE} to this on {name}, and run `onelane lock KEY -- COMMAND` there. It is shown only now."]
    advice += ["Unless the server is on that machine, add `sslrootcert=FILE` for the authority of its certificate."]
    if statement := guests.statement_to_close(store.database):
        advice += [f"Like every login, a guest can store large objects, until a superuser runs this here: {statement}"]
    click.echo("\n".join(advice), err=True)
    print(json.dumps({"name": name, "address": address}) if as_json else address)


def _open() -> Store:
    if not (database_address(home()) or paths.joined(home()).exists()):
        remedy = f"To share a queue, set {DATABASE} and `host`, and run `onelane join`."
        raise ConfigError(f"This machine works alone. {remedy}")
    return Store(home())


def _state(host: Host, store: Store) -> str:
    here = " (this one)" if host.name == store.host else ""
    serving = "serving, and answers in Slack" if host.leads else "serving"
    return (f"away, last heard {span(host.silent_for)} ago" if host.away else serving) + here


def _work(host: Host) -> str:
    return ", ".join((*host.names.get("projects", ()), *host.names.get("tasks", ())))


def _faults(host: Host, every: list[Host]) -> list[str]:
    stale = host.fault and not host.away and f"The configuration of {host.name} does not load. {host.fault}"
    return [fault for fault in (too_old(host.name, every), stale) if fault]


def _data(host: Host, every: list[Host], store: Store) -> dict[str, object]:
    return {
        "name": host.name,
        "here": host.name == store.host,
        "away": host.away,
        "silent_for": host.silent_for,
        "version": host.version,
        "slack": host.slack,
        "leads": host.leads,
        "faults": _faults(host, every),
        **{heading: host.names.get(heading, ()) for heading in ("projects", "tasks", "schedules")},
    }
