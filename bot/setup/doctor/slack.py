"""The tokens, the scopes, and whether the listed channels and people are what the configuration takes them for."""

from collections.abc import Iterator, Mapping

from onelane.bot.setup.doctor.environment import Finding, ServiceEnvironment, fault, warning
from onelane.bot.setup.slack_checks import Unanswered, ask, invitation, missing_scopes, refusal_of
from onelane.bot.slack.api import TOKENS, Cause, SlackError, SlackTokens, rotates
from onelane.jobs.commands import parse
from onelane.jobs.config.schema import Config, RunSettings


def check(config: Config, around: ServiceEnvironment) -> Iterator[Finding]:
    if not any(map(around.secret, TOKENS)):
        yield warning("There are no tokens, so onelane takes and reports nothing in Slack. `onelane init` connects it.")
        return
    members: dict[str, list[str]] = {}
    try:
        yield from _online(config, around, members)
    except Unanswered as error:
        yield fault(str(error))
    if not config.users:
        yield fault("slack.users lists nobody, so the bot obeys nobody. Run `onelane init`.")
    yield from _unheard_approvers(config, members)
    yield from _unreported(config)


def _online(config: Config, around: ServiceEnvironment, members: dict[str, list[str]]) -> Iterator[Finding]:
    """It fills in `members`, for each group that can be read."""
    url, working = around.secret("SLACK_API_URL") or None, {}
    for name in TOKENS:
        yield from around.check_secret(name)
        if token := around.secret(name).strip():
            if refusal := refusal_of(name, token, url):
                yield fault(refusal if rotates(token) else f"{refusal} Then run `onelane init`.")
            else:
                working[name] = token
    if "SLACK_BOT_TOKEN" not in working:
        return
    access = SlackTokens(working["SLACK_BOT_TOKEN"], "", url)
    if missing := missing_scopes(access):
        yield fault(missing)
    for channel in dict.fromkeys([config.channel, *(project.channel for project in config.projects.values())]):
        if channel and not channel.startswith("D"):  # reading about a direct conversation takes one more scope
            yield from _channel(access, channel)
    for who in dict.fromkeys(who for users in config.user_lists() for who in users):
        yield from _listed(access, who, members)


def _channel(access: SlackTokens, channel: str) -> Iterator[Finding]:
    try:
        found = ask(access, lambda slack: slack.conversations_info(channel=channel))["channel"]
    except SlackError as trouble:
        if trouble.cause is Cause.CHANNEL:
            remedy = f"Correct the ID or, if it is private, `{invitation(access)}` there."
            yield fault(f"The bot cannot see {channel}. {remedy}")
        else:
            yield warning(f"{channel} could not be checked ({trouble}).")
        return
    if found.get("is_archived"):
        yield fault(f"#{found['name']} ({channel}) is archived. Unarchive it, or list another channel.")
    elif not found.get("is_member"):
        yield fault(f"The bot is not in #{found['name']} ({channel}). Send `{invitation(access)}` there.")


def _listed(access: SlackTokens, who: str, members: dict[str, list[str]]) -> Iterator[Finding]:
    try:
        if who.startswith("S"):
            members[who] = ask(access, lambda slack: slack.usergroups_users_list(usergroup=who))["users"]
        elif ask(access, lambda slack: slack.users_info(user=who))["user"].get("deleted"):
            yield warning(f"{who} is listed, and has been deactivated. Remove the ID.")
    except SlackError as trouble:
        yield fault(
            f"Slack tells nothing of {who} ({trouble}). Check the ID: the bot tells a person theirs on `whoami`."
        )


def _unheard_approvers(config: Config, members: Mapping[str, list[str]]) -> Iterator[Finding]:
    heard = {person for who in config.users for person in members.get(who, [who])}
    work: dict[str, RunSettings] = {f"the task {name}": task for name, task in config.tasks.items()}
    work |= {f"{name} {key}": it for name, project in config.projects.items() for key, it in project.targets.items()}
    for subject, rules in work.items():
        if unheard := [person for who in rules.approvers for person in members.get(who, [who]) if person not in heard]:
            yield warning(f"{', '.join(unheard)} cannot approve {subject} until listed in slack.users too.")


def _unreported(config: Config) -> Iterator[Finding]:
    silent = [f"terminal jobs on {name}" for name in config.projects if not config.channel_for(name)]
    silent += [f"the task {name}" for name, task in config.tasks.items() if not config.channel_for(task.project)]
    for name, schedule in config.schedules.items():
        if not config.channel_for(parse(schedule.command, config).project):
            silent.append(f"the schedule {name}")
    if silent:
        yield warning(f"There is no channel to report to for {', '.join(silent)}. `onelane init` sets slack.channel.")
