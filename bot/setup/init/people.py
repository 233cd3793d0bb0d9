"""Listing the first user and the channel, and seeing that the bot can post there."""

import time
from collections.abc import Sequence
from pathlib import Path

from onelane.bot.config import load
from onelane.bot.reply import Reply
from onelane.bot.setup import edit_config
from onelane.bot.setup.init.dialogue import Dialogue
from onelane.bot.setup.init.listening import wait_for_sender
from onelane.bot.setup.init.tokens import command_of
from onelane.bot.setup.slack_checks import ask, invitation
from onelane.bot.slack import blocks, pairing
from onelane.bot.slack.api import Cause, SlackError, SlackTokens

_TRY_EVERY = 2  # Slack allows about one post a second in a channel


def list_given(home: Path, dialogue: Dialogue, users: Sequence[str], channel: str | None) -> None:
    config = edit_config.add_to_slack(home, users=users, channel=channel)
    if users:
        dialogue.done(f"The bot obeys {', '.join(config.users)}.")
    if channel and channel != config.channel:
        dialogue.problem(f"slack.channel is already {config.channel}, and stays so. To change it, edit the file.")


def meet(home: Path, access: SlackTokens, dialogue: Dialogue, given_channel: str | None) -> None:
    config = load(home)
    if config.users and config.channel:
        if given_channel == config.channel:
            _greet(home, access, config.channel, dialogue, patient=False)
    elif not dialogue.prompts:
        lacking = "slack.channel is not set" if config.users else "The bot obeys nobody"
        dialogue.say(f"{lacking} yet. Give --user and --channel, or run `onelane init` with prompts.")
    else:
        sender = _sender_of_code(home, access, dialogue)
        edit_config.add_to_slack(home, users=[sender.user])
        person = ask(access, lambda slack: slack.users_info(user=sender.user))["user"]
        dialogue.done(f"The bot obeys {person.get('real_name') or person['name']} ({sender.user}).")
        if _greet(home, access, config.channel or sender.channel, dialogue, patient=True):
            edit_config.add_to_slack(home, channel=sender.channel)


def _sender_of_code(home: Path, access: SlackTokens, dialogue: Dialogue) -> pairing.Sender:
    with pairing.open_code(home) as code:
        dialogue.heading("In Slack, in the channel where the bot should report, send these two messages:")
        dialogue.say(f"\n    {invitation(access)}\n    {command_of(home)} {code}\n", "cyan")
        dialogue.say("The bot will obey whoever sends that code, so keep it to yourself. Waiting…")
        return wait_for_sender(home, access, code, lambda: dialogue.say("A message came without the code. Waiting…"))


def _greet(home: Path, access: SlackTokens, channel: str, dialogue: Dialogue, *, patient: bool) -> bool:
    greeting = Reply(f"👋 onelane reports here. Once it runs, `{command_of(home)} help` shows what it can do.")
    told, invite = False, invitation(access)
    while True:
        try:
            ask(access, lambda slack: slack.chat_postMessage(channel=channel, **blocks.payload(greeting)))
        except SlackError as trouble:
            fault = f"The bot cannot post in {channel} ({trouble}). Send `{invite}` there."
            if not patient or trouble.cause is not Cause.CHANNEL:
                dialogue.problem(fault)
                return False
            if not told:
                dialogue.say(f"{fault} Waiting…\nFor another channel, press Ctrl-C and run `onelane init` again.")
            told = True
            time.sleep(_TRY_EVERY)
        else:
            dialogue.done(f"The bot has posted in {channel}, and reports there.")
            return True
