"""`onelane init`. Each part is saved as soon as it is known, and a second run asks only for what is missing."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import tomlkit

from onelane.bot.config import load
from onelane.bot.setup import edit_config, forge
from onelane.bot.setup.connect import connect
from onelane.bot.setup.dialogue import Dialogue
from onelane.bot.terminal.identity import project_for_path
from onelane.jobs import paths
from onelane.jobs.config import values
from onelane.jobs.config.schema import Config
from onelane.jobs.config.values import RESERVED
from onelane.jobs.errors import ConfigError
from onelane.jobs.git.command import GitError
from onelane.jobs.git.repository import top_folder
from onelane.jobs.model import FORGE_NAMES, ForgeKind
from onelane.jobs.run.host import serving
from onelane.jobs.text import find

_TARGET = "production"
_STAGING = "staging"
_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
_DEPLOYS = {
    **dict.fromkeys((".vercel", "vercel.json"), "vercel --prod --yes"),
    "fly.toml": "fly deploy",
    **dict.fromkeys(_COMPOSE_FILES, "docker compose up --detach --build"),
}
INSTALLS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    **dict.fromkeys(("bun.lock", "bun.lockb"), "bun install --frozen-lockfile"),
    "package-lock.json": "npm ci",
    "uv.lock": "uv sync --locked",
    "poetry.lock": "poetry install",
    "Pipfile.lock": "pipenv sync --dev",
    "Gemfile.lock": "bundle install",
    "composer.lock": "composer install",
    "mix.lock": "mix deps.get",
    "requirements.txt": "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
}


def main(
    home: Path,
    *,
    folder: Path | None,
    name: str | None,
    deploy: str | None,
    staging: str | None,
    forge_kind: ForgeKind | None,
    users: Sequence[str],
    channel: str | None,
    app_name: str | None,
    command: str | None,
    prompts: bool,
    slack: bool,
) -> int:
    dialogue = Dialogue(prompts)
    _add_project(edit_config.start_configuration(home), dialogue, folder, name, deploy, staging, forge_kind)
    if users or channel:
        listed = edit_config.add_to_slack(home, users=users, channel=channel).slack
        if users:
            dialogue.done(f"The bot obeys {', '.join(listed.users)}.")
        if channel and channel != listed.channel:
            dialogue.problem(f"slack.channel is already {listed.channel}, and stays so. To change it, edit the file.")
    has_slack = slack and connect(home, dialogue, app_name, command, channel)

    dialogue.heading(f"The configuration is in {paths.config(home)}. Next:")
    dialogue.say("  onelane doctor             check everything")
    if has_slack and not serving(home):
        dialogue.say("  onelane service install    start the bot, and keep it running")
    if load(home).projects:
        dialogue.say("  onelane status             see the lane")
    if not has_slack:
        dialogue.say("  onelane init               connect Slack, whenever you like")
    return 1 if dialogue.has_problems else 0


def _add_project(
    config: Config,
    dialogue: Dialogue,
    folder: Path | None,
    name: str | None,
    deploy: str | None,
    staging: str | None,
    forge_kind: ForgeKind | None,
) -> None:
    """Add a repository as a project, with targets if its files or the user tell how it deploys."""
    chosen = folder or name or deploy or staging or forge_kind
    root = _repository_root(folder or Path()) if chosen else _choose_folder(config, dialogue)
    if not root:
        dialogue.say("No project was added. To add one, run `onelane init` in its repository.")
    elif known := project_for_path(root, config):
        dialogue.say(f"{root} is already the project {known}, which stays as it is.")
        if not config.projects[known].forge and (kind := forge_kind or forge.seen_in(root)):
            dialogue.say(f'For {FORGE_NAMES[kind]}\'s pull requests and CI, give it the line: forge = "{kind}"')
        forge.obtain_token(config, known, dialogue)
    else:
        name = _choose_name(name or re.sub(r"[^\w.-]+", "-", root.name).strip(".-"), config, dialogue)
        steps, agreed = _deploy_line(root, deploy, dialogue)
        if agreed and not staging:
            staging = dialogue.ask(f"A shell line that deploys it to {_STAGING} first, or Enter for none")
        lock_file = lock_file_in(root)
        tables = _tables(name, root, forge.offer(root, forge_kind, dialogue), lock_file, steps, agreed, staging)
        config = edit_config.add_tables(config.home, tables)
        dialogue.done(f"Added the project {name}.")
        if agreed and staging:
            dialogue.say(
                f"{_TARGET} takes only commits that were good on {_STAGING}: "
                f"`onelane deploy {name} to {_STAGING}`, then `onelane promote {name} to {_TARGET}`."
            )
        if lock_file:
            dialogue.say(
                f"It has {lock_file}, and checks and deploys run in fresh checkouts. "
                f'With a `check` or an agent, uncomment setup = "{INSTALLS[lock_file]}". '
                "A deploy that needs the packages installs them in its steps."
            )
        forge.obtain_token(config, name, dialogue)


def _choose_folder(config: Config, dialogue: Dialogue) -> Path | None:
    try:
        here = _repository_root(Path())
    except ConfigError:
        here = None
    if here and (project_for_path(here, config) or dialogue.confirm(f"Add {here} as a project?", without_prompts=True)):
        return here
    while typed := dialogue.ask("A repository's folder, or Enter for none"):
        try:
            return _repository_root(Path(os.path.expanduser(typed)))
        except ConfigError as error:
            dialogue.say(str(error))
    return None


def _repository_root(folder: Path) -> Path:
    try:
        return top_folder(folder)
    except (GitError, FileNotFoundError) as error:
        place = "This folder" if folder == Path() else folder
        raise ConfigError(f"{place} cannot be a project. Give the folder of a clone. {error}") from None


def _choose_name(name: str, config: Config, dialogue: Dialogue) -> str:
    while True:
        name = dialogue.ask("Its name in commands", name)
        try:
            if find(values.name(name), [*RESERVED, _TARGET, *config.target_names(), *config.projects, *config.tasks]):
                raise ValueError(f'"{name}" already has a meaning in commands.')
        except ValueError as error:
            if not dialogue.prompts:
                raise ConfigError(f"{error} Give the project another name, with --name.") from None
            dialogue.say(f"{error} Choose another.")
        else:
            return name


def _deploy_line(root: Path, deploy: str | None, dialogue: Dialogue) -> tuple[str, bool]:
    """A line that deploys, and whether the user has agreed to it."""
    if deploy:
        return deploy, True
    marker = next((marker for marker in _DEPLOYS if (root / marker).exists()), "")
    suggestion = _DEPLOYS.get(marker, "./deploy.sh")
    if marker and dialogue.confirm(f"It has {marker}. Deploy to {_TARGET} with `{suggestion}`?"):
        return suggestion, True
    if typed := dialogue.ask(f"A shell line that deploys it to {_TARGET}, or Enter for none"):
        return typed, True
    dialogue.say(f"It has no {_TARGET} target yet. The configuration shows one to uncomment, with `{suggestion}`.")
    return suggestion, False


def _tables(
    name: str, root: Path, forge_lines: list[str], lock_file: str | None, steps: str, agreed: bool, staging: str | None
) -> str:
    """A new project's TOML. A target that the user has not agreed to is commented out."""
    user, key = Path.home().resolve(), tomlkit.key(name).as_string()
    path = Path("~", root.relative_to(user)) if root.is_relative_to(user) else root
    project = [
        f"[projects.{key}]",
        f"path = {tomlkit.string(str(path)).as_string()}",
        *forge_lines,
        '# check = "npm test"    # must pass before a commit is pushed or deployed',
        *([f'# setup = "{INSTALLS[lock_file]}"    # installs what `check` and an agent need'] if lock_file else []),
        '# agent = "claude"      # or "codex": does the work of `ask`',
        "",
    ]
    target = [
        f"[projects.{key}.targets.{_TARGET}]",
        f"steps = {tomlkit.string(steps).as_string()}",
        "confirm = true          # ask before each deploy",
        *([f'after = "{_STAGING}"       # take only commits that were good there'] if staging else []),
        '# secrets = ["TOKEN"]   # the names from .env that the steps get',
    ]
    if staging:
        project += [f"[projects.{key}.targets.{_STAGING}]", f"steps = {tomlkit.string(staging).as_string()}", ""]
    return "\n".join([*project, *(line if agreed else f"# {line}" for line in target), ""])


def lock_file_in(folder: Path) -> str | None:
    """The file at the top of a folder that shows how its packages are installed."""
    return next((name for name in INSTALLS if (folder / name).is_file()), None)
