"""GitHub, Gitea and GitLab, behind the one interface in `interface.py`.

Importing this is cheap. httpx and the clients are loaded only to connect.
"""

import os
from collections.abc import Callable
from pathlib import Path

from onelane.jobs import paths
from onelane.jobs.config import network
from onelane.jobs.config.env import salvage_env, value_of
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError
from onelane.jobs.forges.address import resolve
from onelane.jobs.forges.interface import Denied, Forge, ForgeError, HeadMoved, NotFound, Refused, Unavailable
from onelane.jobs.git.repository import Caller, Repository
from onelane.jobs.model import ForgeAddress, ForgeSettings
from onelane.jobs.process.executor import DirectExecutor

__all__ = [
    "Denied",
    "Forge",
    "ForgeError",
    "HeadMoved",
    "NotFound",
    "Refused",
    "Unavailable",
    "connect",
    "connect_to",
    "for_project",
    "locate",
    "remote_url",
]


def remote_url(repository: Repository) -> str:
    """The address of a folder's remote, which may hold a password. Empty if it has none."""
    return repository.output("remote", "get-url", "--", repository.remote) if repository.remote else ""


def locate(repository: Repository) -> ForgeAddress:
    """Where a project's folder has its forge. This needs no token, and asks nobody."""
    return resolve(repository.clone.project, _settings(repository), remote_url(repository))


def connect(repository: Repository, home: Path) -> Forge:
    """The forge of a project's folder. Nothing is sent until it is asked something."""
    return connect_to(locate(repository), _settings(repository), home, repository.caller.mask)


def connect_to(
    address: ForgeAddress, settings: ForgeSettings, home: Path, mask: Callable[[str], str] = str, *, token: str = ""
) -> Forge:
    """The forge at an address, by default with today's token. A process shares its connections, so this is cheap."""
    from onelane.jobs.forges import api, client, gitea, github, gitlab

    stored, fault = salvage_env(home)
    if not (token := token or value_of(settings.token, stored).strip()):
        remedy = fault or f"Make a token on {address.name}, and add it to {paths.env(home)}."
        raise Denied(f"{settings.token} is not set, so {address.name} cannot be asked. {remedy}")
    clients: dict[str, type[client.Client]] = {"github": github.GitHub, "gitea": gitea.Gitea, "gitlab": gitlab.GitLab}
    connection = api.Api(address, settings.token, token, network.settings(stored, os.environ), mask)
    return clients[address.kind](connection, settings.merge)


def for_project(config: Config, project: str) -> Forge:
    """A project's forge, for reading outside a job."""
    return connect(Repository(config.clone(project), DirectExecutor(), Caller()), config.home)


def _settings(repository: Repository) -> ForgeSettings:
    if settings := repository.clone.forge:
        return settings
    raise ConfigError(
        f'{repository.clone.project} has no forge. Add forge = "github", "gitea" or "gitlab" to it in onelane.toml.'
    )
