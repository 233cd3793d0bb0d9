"""Decide which values are secret. They are masked and never committed, so an ordinary value must not be one."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from io import StringIO
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from dotenv.parser import parse_stream

from onelane.jobs.config.env import read_env
from onelane.jobs.config.settings import Config
from onelane.jobs.masking import Masker
from onelane.jobs.store import Store

_SHORTEST = 4
_LARGEST_FILE = 1 << 20
_MOST_FOLDERS = 300
_NOT_ITS_OWN = ("node_modules", "venv", "vendor")

_ENV_FILE = re.compile(r"\.env(?:[._-].*)?|.+\.env", re.I | re.S)
_CREDENTIAL_FILE = re.compile(
    r"(?:.*/)?(?:\.envs/.+"
    r"|#?(?:\.env|[^/]+\.env|\.envrc|\.flaskenv|\.dev\.vars|\.npmrc|\.git-credentials)(?:[.~# ][^/]*)?)",
    re.I | re.S,
)
_TEMPLATE = re.compile(r"(?:^|[._-])(?:example|sample|template|tmpl|tpl|dist|defaults?|schema)(?:[._-]|$)", re.I)

_SECRET_NAME = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|APIKEY|CREDENTIAL|(?:^|_)(?:KEY|PASS|AUTH|PAT|SALT)|_PWD?)S?"
    r"(?:_(?:BASE|BASE64|B64|JSON|VALUE|PROD|PRODUCTION|STAGING|DEV|LIVE|TEST|OLD|NEW|V?\d+))*$",
    re.I,
)
_PUBLIC_NAME = re.compile(r"(?:^|_)(?:PUBLIC|PUBLISHABLE)_|^(?:VITE|REACT_APP|GATSBY|VUE_APP)_|^GIT_CONFIG_KEY_", re.I)
_IDENTIFIER_NAME = re.compile(
    r"(?:^|_)(?:ID|SHA|COMMIT|REV|REVISION|TAG|RELEASE|VERSION|REGION|BUCKET|NAME|USER|USERNAME)$", re.I
)

# Settings, stock passwords for local services, and placeholders.
_NEVER_SECRET = re.compile(
    r"true|false|none|null|undefined|enabled|disabled|required|optional|default|auto|debug|info|warn|warning|error"
    r"|prod|production|staging|preview|development|test|testing|local|localhost|main|master"
    r"|root|admin|user|guest|pass|password|secret|token|postgres|mysql|redis|example|dummy|todo|change[_-]?(?:me|it)"
    r"|your[_ -].*|<.*>|\$\{.*\}|\$[A-Z_]+|x+|\*+|\d{1,5}",
    re.I,
)
_PATH = re.compile(r"(?:~|\.{1,2})?/[\w .@/-]*")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?:[^/:@]*(?::(?P<password>[^/]*))?@)?[^/?]*(?P<rest>.*)", re.I)
# A word, a region, a host or an address.
_SETTING = re.compile(
    r"[a-z_-]{1,12}|[a-z]{2}(?:-[a-z]+)+-?\d|(?:[\w.+-]+@)?[a-z0-9-]+(?:\.[a-z0-9-]+)+(?::[\w/.~-]+)?"
)


def is_env_file(name: str) -> bool:
    """Whether a file of this name holds real settings, and is no template."""
    return bool(_ENV_FILE.fullmatch(name)) and not _TEMPLATE.search(name)


def keeps_secrets(path: str) -> bool:
    """Whether programs keep their secrets in a file at this path, so that no diff may show it."""
    name = os.path.basename(path)
    return is_env_file(name) or (bool(_CREDENTIAL_FILE.fullmatch(path)) and not _TEMPLATE.search(name))


def masker_for(project: str | None, config: Config, store: Store) -> Masker:
    folders = [found.path] if (found := config.projects.get(project or "")) else []
    return Masker(known_secrets(read_env(store.home), config.secret_names(), folders))


def known_secrets(stored: Mapping[str, str], listed: Iterable[str], folders: Iterable[Path]) -> frozenset[str]:
    """The secret values in onelane's `.env` (`stored`), the environment and these folders' `.env*` files."""
    declared = {*stored, *listed}
    found: set[str] = set()
    for name, value in (*stored.items(), *os.environ.items()):
        found.update(_secrets_in(name, value, declared=name in declared, guess=False))
    for folder in folders:
        for name, value in _settings_in(folder):
            values = _secrets_in(name, value, declared=name in declared, guess=True)
            found.update(set(values) - {folder.name})  # a local database often has the project's name for a password
    return frozenset(value for value in found if len(value) >= _SHORTEST and not _NEVER_SECRET.fullmatch(value))


def _secrets_in(name: str, value: str, *, declared: bool, guess: bool) -> list[str]:
    """`declared`: the user keeps it with their secrets. `guess`: looking random is enough, whatever its name."""
    value, named = value.strip(), bool(_SECRET_NAME.search(name))
    if _PUBLIC_NAME.search(name) or name in ("PATH", "HOME"):
        return []
    if url := _URL.fullmatch(value):
        if password := url["password"]:
            return [password, unquote(password)]
        return [value] if (named or declared or guess) and _looks_random(url["rest"]) else []  # a webhook
    if _PATH.fullmatch(value) and (os.path.exists(value) or not _looks_random(value.replace("/", ""), mixed=True)):
        return []
    if named:
        return [value]
    if _IDENTIFIER_NAME.search(name):
        return []
    return [value] if (declared and not _SETTING.fullmatch(value)) or (guess and _looks_random(value)) else []


def _looks_random(text: str, *, mixed: bool = False) -> bool:
    """Whether a long run in it keeps changing between letters and digits, or cases, as words and versions do not."""
    for run in re.findall(r"[A-Za-z0-9+_-]{10,}", text):
        changes = len(re.findall(r"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])", run))
        if changes >= max(4, len(run) // 6) and not (mixed and run.islower()):
            return True
    return False


def _settings_in(folder: Path) -> Iterator[tuple[str, str]]:
    """These files are other programs', so one that cannot be read is passed over."""
    for file in _env_files(folder):
        with suppress(OSError):
            if file.is_file() and file.stat().st_size <= _LARGEST_FILE:
                entries = parse_stream(StringIO(file.read_text("utf-8-sig", errors="replace")))
                yield from ((entry.key, entry.value) for entry in entries if entry.key and entry.value)


def _env_files(top: Path) -> Iterator[Path]:
    """Those in a folder and, in a repository, in the folders nearest its top, where a monorepo keeps its apps."""
    folders, descend = [str(top)], os.path.exists(top / ".git")
    for folder in islice(folders, _MOST_FOLDERS):
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    if entry.name == ".envrc" or is_env_file(entry.name):
                        yield Path(entry)
                elif descend and not entry.name.startswith(".") and entry.name not in _NOT_ITS_OWN:
                    folders.append(entry.path)
