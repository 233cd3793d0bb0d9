"""Check the tokens, the scopes, and that the listed channels and people are what the configuration takes them for."""

from collections.abc import Iterator, Mapping

from onelane.bot.setup.doctor.environment import Finding, ServiceEnvironment, fault, warning
from onelane.bot.setup.slack_checks import (
    SlackUnreachable,
    ask,
    further_scopes,
    granted_scopes,
    invitation,
    missing_scopes,
    token_fault,
)
from onelane.bot.slack.api import Cause, SlackError, SlackTokens, rotates
from onelane.bot.slack.manifest import TOKENS
from onelane.jobs.config.load import Loaded
from onelane.jobs.config.schema import Config, RunSettings
from onelane.jobs.model import is_direct, is_group


def check(loaded: Loaded, env: ServiceEnvironment) -> Iterator[Finding]:
    if not env.has_tokens:
        yield warning("There are no tokens, so onelane takes and reports nothing in Slack. `onelane init` connects it.")
        return
    config = loaded.config
    members: dict[str, list[str]] = {}
    try:
        yield from _check_with_slack(config, env, members)
    except SlackUnreachable as error:
        yield fault(str(error))
    if not loaded.has_fault_in("slack", "users"):
        if not config.slack.users:
            yield fault("slack.users lists nobody, so the bot obeys nobody. Run `onelane init`.")
        yield from _check_approvers(config, members)
    if not loaded.has_fault_in("slack", "channel"):
        yield from _check_report_channels(config)


def _check_with_slack(config: Config, env: ServiceEnvironment, members: dict[str, list[str]]) -> Iterator[Finding]:
    """Ask Slack about the tokens, channels and people. Each group that can be read is added to `members`."""
    url, bot_token = env.secret("SLACK_API_URL") or None, ""
    for name in TOKENS:
        yield from env.check_secret(name)
        if token := env.secret(name).strip():
            if refusal := token_fault(name, token, url):
                yield fault(refusal if rotates(token) else f"{refusal} Then run `onelane init`.")
            elif name == "SLACK_BOT_TOKEN":
                bot_token = token
    if not bot_token:
        return
    tokens = SlackTokens(bot_token, "", url)
    if missing := missing_scopes(granted := granted_scopes(tokens)):
        yield fault(missing)
    yield from map(Finding, further_scopes(granted))
    for channel in dict.fromkeys([config.slack.channel, *(project.channel for project in config.projects.values())]):
        if channel and not is_direct(channel):  # reading about a direct conversation takes one more scope
            yield from _check_channel(tokens, channel)
    for who in dict.fromkeys(who for users in config.user_lists() for who in users):
        yield from _check_user_or_group(tokens, who, members)


def _check_channel(tokens: SlackTokens, channel: str) -> Iterator[Finding]:
    try:
        found = ask(tokens, lambda slack: slack.conversations_info(channel=channel))["channel"]
    except SlackError as error:
        if error.cause is Cause.CHANNEL:
            remedy = f"Correct the ID or, if it is private, `{invitation(tokens)}` there."
            yield fault(f"The bot cannot see {channel}. {remedy}")
        else:
            yield warning(f"{channel} could not be checked ({error}).")
        return
    if found.get("is_archived"):
        yield fault(f"#{found['name']} ({channel}) is archived. Unarchive it, or list another channel.")
    elif not found.get("is_member"):
        yield fault(f"The bot is not in #{found['name']} ({channel}). Send `{invitation(tokens)}` there.")


def _check_user_or_group(tokens: SlackTokens, who: str, members: dict[str, list[str]]) -> Iterator[Finding]:
    try:
        if is_group(who):
            members[who] = ask(tokens, lambda slack: slack.usergroups_users_list(usergroup=who))["users"]
        elif ask(tokens, lambda slack: slack.users_info(user=who))["user"].get("deleted"):
            yield warning(f"{who} is listed, and has been deactivated. Remove the ID.")
    except SlackError as error:
        yield fault(f"Slack tells nothing of {who} ({error}). Check the ID: the bot tells a person theirs on `whoami`.")


def _check_approvers(config: Config, members: Mapping[str, list[str]]) -> Iterator[Finding]:
    obeyed = {person for who in config.slack.users for person in members.get(who, [who])}
    guarded: dict[str, RunSettings] = {f"the task {name}": task for name, task in config.tasks.items()}
    for name, project in config.projects.items():
        guarded |= {f"{name} {key}": target for key, target in project.targets.items()}
    for subject, settings in guarded.items():
        approvers = [person for who in settings.approvers for person in members.get(who, [who])]
        if unlisted := [person for person in approvers if person not in obeyed]:
            yield warning(f"{', '.join(unlisted)} cannot approve {subject} until listed in slack.users too.")


def _check_report_channels(config: Config) -> Iterator[Finding]:
    silent = [f"terminal jobs on {name}" for name in config.projects if not config.channel_for(name)]
    silent += [f"the task {name}" for name, task in config.tasks.items() if not config.channel_for(task.project)]
    silent += [f"the schedule {name}" for name, it in config.scheduled.items() if not config.channel_for(it.project)]
    if silent:
        yield warning(f"There is no channel to report to for {', '.join(silent)}. `onelane init` sets slack.channel.")
