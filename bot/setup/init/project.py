"""Adding a repository as a project, with a target if its files show how it deploys."""

import os
import re
from pathlib import Path

import tomlkit

from onelane.bot.setup import edit_config
from onelane.bot.setup.init.dialogue import Dialogue
from onelane.bot.setup.installers import installer
from onelane.bot.terminal.caller import project_for_path
from onelane.jobs.config import values
from onelane.jobs.config.names import RESERVED, find
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError
from onelane.jobs.git import reader

_TARGET = "production"
_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
_DEPLOYS = {
    **dict.fromkeys((".vercel", "vercel.json"), "vercel --prod --yes"),
    "fly.toml": "fly deploy",
    **dict.fromkeys(_COMPOSE_FILES, "docker compose up --detach --build"),
}


def add(
    home: Path, config: Config, dialogue: Dialogue, folder: Path | None, name: str | None, deploy: str | None
) -> None:
    top = _top_of(folder or Path()) if folder or name or deploy else _choose(config, dialogue)
    if not top:
        dialogue.say("No project was added. To add one, run `onelane init` in its repository.")
    elif known := project_for_path(top, config):
        dialogue.say(f"{top} is already the project {known}, which stays as it is.")
    else:
        name = _name(name or re.sub(r"[^\w.-]+", "-", top.name).strip(".-"), config, dialogue)
        edit_config.add_tables(home, _tables(name, top, *_steps(top, deploy, dialogue)))
        dialogue.done(f"Added the project {name}.")
        if found := installer(top):
            dialogue.say(
                f"It has {found[0]}, and checks and deploys run in fresh checkouts. With a `check` or an agent, "
                f'uncomment setup = "{found[1]}". A deploy that needs the packages installs them in its steps.'
            )


def _choose(config: Config, dialogue: Dialogue) -> Path | None:
    try:
        here = _top_of(Path())
    except ConfigError:
        here = None
    if here and (project_for_path(here, config) or dialogue.agrees(f"Add {here} as a project?", unasked=True)):
        return here
    while typed := dialogue.ask("A repository's folder, or Enter for none"):
        try:
            return _top_of(Path(os.path.expanduser(typed)))
        except ConfigError as error:
            dialogue.say(str(error))
    return None


def _top_of(folder: Path) -> Path:
    try:
        return Path(reader.read(folder, "rev-parse", "--show-toplevel"))
    except (reader.RepoError, FileNotFoundError) as error:
        place = "This folder" if folder == Path() else folder
        raise ConfigError(f"{place} cannot be a project. Give the folder of a clone. Git says: {error}") from None


def _name(name: str, config: Config, dialogue: Dialogue) -> str:
    targets = [target for project in config.projects.values() for target in project.targets]
    while True:
        name = dialogue.ask("Its name in commands", name)
        try:
            if find(values.name(name), [*RESERVED, _TARGET, *targets, *config.projects, *config.tasks]):
                raise ValueError(f'"{name}" already has a meaning in commands.')
        except ValueError as error:
            if not dialogue.prompts:
                raise ConfigError(f"{error} Give the project another name, with --name.") from None
            dialogue.say(f"{error} Choose another.")
        else:
            return name


def _steps(top: Path, deploy: str | None, dialogue: Dialogue) -> tuple[str, bool]:
    """A line that deploys, and whether the user has agreed to it."""
    if deploy:
        return deploy, True
    sign = next((sign for sign in _DEPLOYS if (top / sign).exists()), None)
    if sign and dialogue.agrees(f"It has {sign}. Deploy to {_TARGET} with `{_DEPLOYS[sign]}`?", unasked=False):
        return _DEPLOYS[sign], True
    if typed := dialogue.ask(f"A shell line that deploys it to {_TARGET}, or Enter for none"):
        return typed, True
    suggestion = _DEPLOYS[sign] if sign else "./deploy.sh"
    dialogue.say(f"It has no target yet. The configuration shows one to uncomment, with `{suggestion}`.")
    return suggestion, False


def _tables(name: str, top: Path, steps: str, agreed: bool) -> str:
    user, key = Path.home().resolve(), tomlkit.key(name).as_string()
    path = Path("~", top.relative_to(user)) if top.is_relative_to(user) else top
    found = installer(top)
    project = [
        f"[projects.{key}]",
        f"path = {tomlkit.string(str(path)).as_string()}",
        '# check = "npm test"    # must pass before a commit is pushed or deployed',
        *([f'# setup = "{found[1]}"    # installs what `check` and an agent need'] if found else []),
        '# agent = "claude"      # or "codex": does the work of `ask`',
        "",
    ]
    target = [
        f"[projects.{key}.targets.{_TARGET}]",
        f"steps = {tomlkit.string(steps).as_string()}",
        "confirm = true          # ask before each deploy",
        '# secrets = ["TOKEN"]   # the names from .env that the steps get',
    ]
    return "\n".join([*project, *(line if agreed else f"# {line}" for line in target), ""])
