"""Setting up a project's forge: `init` offers the one that it sees, and both it and `doctor` try the token."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from onelane.bot.setup import edit_config
from onelane.bot.setup.dialogue import Dialogue
from onelane.jobs import forges, paths
from onelane.jobs.config.env import read_env
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError
from onelane.jobs.forges.address import guess_kind
from onelane.jobs.forges.interface import Lack
from onelane.jobs.git.command import GitError
from onelane.jobs.git.repository import Caller, Repository
from onelane.jobs.model import FORGE_NAMES, OTHER_APPS, OTHER_APPS_HIDDEN, Clone, ForgeAddress, ForgeKind, ForgeSettings
from onelane.jobs.process.executor import DirectExecutor

_TOKEN_PAGES = {
    "github": "{site}/settings/tokens/new, with the scope repo. A fine-grained one for {repository} does too, if no "
    "app but Actions has checks there. Let that read Actions and Commit statuses, and write Contents, Deployments and "
    "Pull requests",
    "gitea": "{site}/user/settings/applications, and let it read and write repositories",
    "gitlab": "{site}/-/user_settings/personal_access_tokens, with the scope api",
}


def seen_in(root: Path) -> ForgeKind | None:
    """The kind of forge that a clone's remote seems to be on."""
    with suppress(GitError):
        return guess_kind(forges.remote_url(Repository(Clone(root.name, str(root)), DirectExecutor(), Caller())))
    return None


def offer(root: Path, given: ForgeKind | None, dialogue: Dialogue) -> list[str]:
    """The line for a new project's table, if it has a forge. One that nobody has agreed to is commented out."""
    if not (kind := given or seen_in(root)):
        return []
    line = f'forge = "{kind}"        # deploys wait for green CI, and pull requests can be merged'
    question = f"Its remote is on {FORGE_NAMES[kind]}. Use its pull requests, and deploy only what its CI has passed?"
    return [line if given or dialogue.confirm(question) else f"# {line}"]


def obtain_token(config: Config, project: str, dialogue: Dialogue) -> None:
    """Get the forge's token into `.env`, unless it is there. It is not shown, nor saved before the forge takes it."""
    clone = config.clone(project)
    if not (settings := clone.forge) or read_env(config.home).get(settings.token):
        return
    try:
        address = forges.locate(Repository(clone, DirectExecutor(), Caller()))
    except (ConfigError, GitError) as error:
        dialogue.problem(f"{error} Then run `onelane init` again.")
        return
    if not (token := _accepted_token(config, project, address, settings, dialogue)):
        dialogue.problem(
            f"{project} cannot deploy until {settings.token} is in {paths.env(config.home)}. "
            "Run `onelane init` again when you have it, or take `forge` out."
        )
        return
    edit_config.set_variable(config.home, settings.token, token)
    dialogue.done(f"{address.name} takes {settings.token}. It is saved in {paths.env(config.home)}.")


def _accepted_token(
    config: Config, project: str, address: ForgeAddress, settings: ForgeSettings, dialogue: Dialogue
) -> str:
    """The environment's token or, while it cannot read CI, the next one typed. Empty if the user gives up."""
    token = os.environ.get(settings.token, "").strip()
    page = _TOKEN_PAGES[address.kind].format(
        site=address.page.removesuffix(f"/{address.repository}"), repository=address.repository
    )
    while True:
        try:
            lacks = forges.connect_to(address, settings, config.home, token=token).missing_rights() if token else []
        except forges.ForgeError as error:
            dialogue.say(str(error))
        else:
            accepted = not any(lack.essential for lack in lacks)
            for text, stops_deploys in consequences(lacks, config, project):
                (dialogue.problem if stops_deploys and accepted else dialogue.say)(text)
            if token and accepted:
                return token
        dialogue.say(f"\nMake a token at {page}.")
        if not (token := dialogue.ask_token(settings.token)):
            return ""


def consequences(lacks: list[Lack], config: Config, project: str) -> Iterator[tuple[str, bool]]:
    """What follows from each missing right that the project needs, and whether that stops its deploys."""
    settings = config.clone(project).forge
    assert settings
    rules = filter(None, (config.ci_rule(project, target) for target in (None, *config.projects[project].targets)))
    counts_all = any(not rule.names and OTHER_APPS not in map(str.casefold, rule.ignore) for rule in rules)
    for lack in lacks:
        if lack.without != OTHER_APPS_HIDDEN:
            yield f"With the token in {settings.token}, {lack.without}. It needs {lack.right}.", lack.essential
        elif counts_all:
            yield (
                f"With the token in {settings.token}, CI cannot be green. {OTHER_APPS_HIDDEN}",
                True,
            )
