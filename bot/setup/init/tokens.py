"""Getting Slack's two tokens into `.env`. None is shown, and none is saved before Slack has taken it."""

import os
import re
from pathlib import Path

from onelane.bot.setup import edit_config, slack_checks
from onelane.bot.setup.init.dialogue import Dialogue
from onelane.bot.slack.api import TOKENS, SlackTokens, rotates, use_network_settings
from onelane.bot.slack.manifest import creation_link, handle
from onelane.jobs import paths
from onelane.jobs.config.env import read_env
from onelane.jobs.errors import ConfigError
from onelane.jobs.run.host import serving

_URL = "SLACK_API_URL"
_COMMAND = "SLACK_COMMAND"  # Slack does not tell an app what its command is


def command_of(home: Path) -> str:
    return read_env(home).get(_COMMAND) or "/onelane"


def obtain(home: Path, dialogue: Dialogue, app_name: str | None, command: str | None) -> SlackTokens | None:
    """None if the user goes without Slack for now."""
    if (command := command or (app_name and f"/{handle(app_name)}")) and command != command_of(home):
        edit_config.set_variable(home, _COMMAND, command)
    stored = read_env(home)
    use_network_settings(stored)
    if command and any(map(stored.get, TOKENS)):
        dialogue.say(f"The app exists already. Its name and its command, {command}, are changed in its own settings.")
    known = {name: (os.environ.get(name) or stored.get(name, "")).strip() for name in (*TOKENS, _URL)}
    url = known[_URL] or None
    if not any(known[name] for name in TOKENS) and not _offer_app(dialogue, app_name, command_of(home)):
        return None

    tokens = []
    for name in TOKENS:
        if not (token := _accepted(name, known[name], url, dialogue)):
            return None
        tokens.append(token)
        if url and not read_env(home).get(_URL):  # or the service would show these tokens to another Slack
            edit_config.set_variable(home, _URL, url)
        if not stored.get(name) or token != known[name]:
            edit_config.set_variable(home, name, token)
            dialogue.done(f"Slack takes {name}. It is saved in {paths.env(home)}.")
        if os.environ.get(name, "").strip() not in ("", read_env(home)[name].strip()):
            dialogue.problem(f"This terminal sets another {name} than .env, which the service reads. Remove one.")
    if read_env(home) != stored and serving(home):
        dialogue.say("The running bot reads the tokens when it starts. Restart it: onelane service install")
    return SlackTokens(tokens[0], tokens[1], url)


def _offer_app(dialogue: Dialogue, name: str | None, command: str) -> bool:
    dialogue.say("")
    if dialogue.prompts and not dialogue.agrees("Connect Slack? The terminal works without it.", unasked=False):
        return False
    name = name or command.removeprefix("/")
    dialogue.say(
        f"The Slack app will be {name}, with the command {command}. If another app in the workspace has that command, "
        "this one takes it over. In that case, stop here and run `onelane init --app-name NAME`.\n"
    )
    dialogue.say("This link creates the app. Open it, choose your workspace, and press Create:\n")
    dialogue.say(creation_link(name, command), "cyan")
    if not dialogue.prompts:
        dialogue.say(f"\nThen run `onelane init` again, with {' and '.join(TOKENS)} in the environment.")
    return dialogue.prompts


def _accepted(name: str, token: str, url: str | None, dialogue: Dialogue) -> str:
    """The known token or, while there is something wrong with it, the next one typed. Empty if the user gives up."""
    while fault := _fault(name, token, url):
        if not dialogue.prompts:
            raise ConfigError(fault)
        dialogue.say(f"\n{fault if token else slack_checks.WHERE[name]}")
        if not (token := dialogue.ask("Paste it (it stays hidden), or Enter to stop", hidden=True)):
            return ""
        token = re.sub(r"\A.*=|[\"'`]", "", token)  # as when it is copied from another .env
    return token


def _fault(name: str, token: str, url: str | None) -> str | None:
    if not token:
        return f"{name} is not set. {slack_checks.WHERE[name]}"
    if not rotates(token) and not re.fullmatch(rf"{TOKENS[name]}[A-Za-z0-9._-]+", token):
        return f"That is no {name}, which is one word that starts with {TOKENS[name]}. {slack_checks.WHERE[name]}"
    return slack_checks.refusal_of(name, token, url)
