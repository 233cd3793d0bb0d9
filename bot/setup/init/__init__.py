"""`onelane init`. Each part is saved as soon as it is known, and a second run asks only for what is missing."""

from collections.abc import Sequence
from pathlib import Path

from onelane.bot.config import load
from onelane.bot.setup import edit_config, slack_checks
from onelane.bot.setup.init import people, project, tokens
from onelane.bot.setup.init.dialogue import Dialogue
from onelane.bot.slack.api import SlackError
from onelane.jobs import paths
from onelane.jobs.run.host import serving


def main(
    home: Path,
    *,
    folder: Path | None,
    name: str | None,
    deploy: str | None,
    users: Sequence[str],
    channel: str | None,
    app_name: str | None,
    command: str | None,
    prompts: bool,
    slack: bool,
) -> int:
    dialogue = Dialogue(prompts)
    project.add(home, edit_config.start_configuration(home), dialogue, folder, name, deploy)
    if users or channel:
        people.list_given(home, dialogue, users, channel)
    access = tokens.obtain(home, dialogue, app_name, command) if slack else None
    try:
        if access and (missing := slack_checks.missing_scopes(access)):
            dialogue.problem(f"{missing} Then run `onelane init` again.")
        elif access:
            people.meet(home, access, dialogue, given_channel=channel)
    except* SlackError as refusals:
        dialogue.problem(f"Slack said no ({refusals.exceptions[0]}). `onelane doctor` shows why.")

    dialogue.heading(f"The configuration is in {paths.config(home)}. Next:")
    dialogue.say("  onelane doctor             check everything")
    if access and not serving(home):
        dialogue.say("  onelane service install    start the bot, and keep it running")
    if load(home).projects:
        dialogue.say("  onelane status             see the lane")
    if not access:
        dialogue.say("  onelane init               connect Slack, whenever you like")
    return 1 if dialogue.troubled else 0
