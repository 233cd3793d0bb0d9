"""Work out where a repository is on its forge, from its remote and from what the configuration adds."""

import re
from urllib.parse import urlsplit

from onelane.jobs.errors import ConfigError
from onelane.jobs.git.remote import WebAddress, web_address
from onelane.jobs.model import FORGE_NAMES, ForgeAddress, ForgeKind, ForgeSettings

_API_PATHS = {"github": "/api/v3", "gitea": "/api/v1", "gitlab": "/api/v4"}
_PUBLIC: dict[str, ForgeKind | None] = {
    "github.com": "github",
    "gitlab.com": "gitlab",
    "gitea.com": "gitea",
    "codeberg.org": "gitea",
    "bitbucket.org": None,
}
_GITHUBS_OWN = r"github\.com|[\w-]+\.ghe\.com"  # these have their API on a host of its own


def guess_kind(remote: str) -> ForgeKind | None:
    """The kind of forge that a remote's host is known to be, or is named after."""
    host = _host(web.site) if (web := web_address(remote)) else ""
    if host in _PUBLIC:
        return _PUBLIC[host]
    words = re.split(r"[.-]", host.replace("forgejo", "gitea").replace(".ghe.com", ".github"))
    return next((kind for kind in FORGE_NAMES if kind in words), None)


def resolve(project: str, settings: ForgeSettings, remote: str) -> ForgeAddress:
    """A project's address on its forge. It raises rather than guess at a host, since the token goes there."""
    kind, web = settings.kind, web_address(remote)
    over_http = remote.startswith(("http://", "https://"))
    example = f'forge = {{ kind = "{kind}", api = "https://{kind}.com", repository = "acme/site" }}'
    remedy = f"Set `forge.api` and `forge.repository` for {project} in onelane.toml, as in: {example}"
    if settings.api:
        site = _site_of(settings.api, kind)
    elif not web or web.guessed:
        raise ConfigError(f"The remote of {project} does not tell where its {FORGE_NAMES[kind]} is. {remedy}")
    elif _PUBLIC.get(_host(web.site), kind) != kind:
        raise ConfigError(
            f"The remote of {project} is on {_host(web.site)}, which is not {FORGE_NAMES[kind]}. "
            "Correct its `forge` in onelane.toml."
        )
    else:  # Gitea may be served from a folder. GitLab's groups nest, so such a folder cannot be told from a group.
        folders = web.path.split("/")[:-2] if kind == "gitea" and over_http else []
        site = "/".join([web.site, *folders])
    if not (repository := settings.repository or (web and _repository_in(web, site, kind))):
        raise ConfigError(f"The remote of {project} does not name a repository on {FORGE_NAMES[kind]}. {remedy}")
    return ForgeAddress(kind, _api_of(site, kind), repository, f"{site}/{repository}")


def _host(site: str) -> str:
    return urlsplit(site).hostname or ""


def _site_of(api: str, kind: ForgeKind) -> str:
    """A forge's front page. People give that as often as they give its API."""
    return re.sub(rf"//api\.({_GITHUBS_OWN})$", r"//\1", api.rstrip("/").removesuffix(_API_PATHS[kind]))


def _api_of(site: str, kind: ForgeKind) -> str:
    return f"https://api.{_host(site)}" if re.fullmatch(_GITHUBS_OWN, _host(site)) else site + _API_PATHS[kind]


def _repository_in(web: WebAddress, site: str, kind: ForgeKind) -> str | None:
    names = f"{web.site}/{web.path}".removeprefix(f"{site}/") if site.startswith(f"{web.site}/") else web.path
    parts = names.split("/")
    if len(parts) < 2 or {"", ".", ".."}.intersection(parts):
        return None
    return "/".join(parts if kind == "gitlab" else parts[-2:])
