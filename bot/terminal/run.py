"""Run a command that Slack takes too, from a terminal."""

import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from onelane.bot.config import load
from onelane.bot.handlers import Request, handle, read
from onelane.bot.reply import BAD_COMMAND, Buttons, Reply
from onelane.bot.terminal.argv import from_arguments, take_options
from onelane.bot.terminal.caller import at_keyboard, caller, project_for_path
from onelane.bot.terminal.foreground import Foreground
from onelane.bot.terminal.output import Printer, prompt, read_yes
from onelane.bot.topics import Card
from onelane.bot.views import changes, show
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import OnelaneError
from onelane.jobs.model.access import Person
from onelane.jobs.model.command import Command
from onelane.jobs.run.host import own_job, reporting
from onelane.jobs.run.recovery import recover
from onelane.jobs.store import Store
from onelane.locking.home import home


def main(arguments: Sequence[str]) -> int:
    wants_json, words = take_options(arguments, ["--json"])
    text = from_arguments(words)
    if not wants_json:
        return _run_and_confirm(text, Printer(sys.stdout)).code
    try:
        reply = _run_and_confirm(text, Printer(sys.stderr))
    except OnelaneError as error:
        print(json.dumps({"error": str(error)}))
        raise
    print(json.dumps({"error" if reply.code else "message": reply.headline} if reply.data is None else reply.data))
    return reply.code


def _run_and_confirm(text: str, printer: Printer) -> Reply:
    """Run a command. If its reply is a question and someone is at the keyboard, ask, and run what a yes means."""
    config = load(home())
    store = Store(home())
    # Without `serve`, nobody else would notice that a job's owner has died.
    for thread in recover(config.home, store, store.jobs.unfinished(), time.time()):
        thread.join()

    person = caller(store)
    reply = _run_command(text, person, config, store, printer)
    if reply.asks and at_keyboard(person):
        Printer(sys.stderr).write(prompt(reply.override))
        if read_yes(reply.override):
            yes = next(part for part in reply.parts if isinstance(part, Buttons)).offers[0]
            return _run_command(yes.command, person, config, store, printer, reply.override)
    return reply


def _run_command(
    given: str | Command, person: Person, config: Config, store: Store, printer: Printer, overrides: str | None = None
) -> Reply:
    """Handle a command, run its job to the end if it starts one, and print the reply."""
    request = Request(
        text=given if isinstance(given, str) else "",
        command=given if isinstance(given, Command) else None,
        person=person,
        key=f"terminal:{os.urandom(12).hex()}",
        here=project_for_path(Path(), config),
        reports=reporting(config.home),
        overrides=overrides,
        runner="terminal",
    )
    reading = read(request, config, store)
    with ExitStack() as ownership:
        with store.transaction():
            answer = handle(request, config, store, reading)
            if isinstance(answer, Card):  # before the job can be seen, or it would be taken for an orphan
                ownership.enter_context(own_job(config.home, answer.job))
                foreground = Foreground(answer.job, request, config, store, printer)
        if isinstance(answer, Card):
            foreground.run()
    reply = show(answer, config, store, time.time())
    (Printer(sys.stderr) if reply.code == BAD_COMMAND else printer).show(reply, output=not isinstance(answer, Card))
    for document in changes.documents(store.jobs[answer.job]) if isinstance(answer, Card) else ():
        printer.show(changes.document(document, config))
    return reply
