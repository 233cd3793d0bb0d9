"""Where secrets are kept, and which of them a job or a request knows about."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path

from onelane.jobs.config.env import DATABASE, salvage_env
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError
from onelane.jobs.secrets.detect import Secret, is_words, secrets_in
from onelane.jobs.secrets.file_search import FileSearch
from onelane.jobs.secrets.mask import Masker, credential_in

_ENV_FILE = re.compile(r"\.env(?:[._-].*)?|.+\.env", re.I | re.S)
_TEMPLATE = re.compile(r"(?:^|[._-])(?:example|sample|template|tmpl|tpl|dist|defaults?|schema)(?:[._-]|$)", re.I)
_COPY = r"(?:[.~# ][^/]*)?\Z"  # what an editor or a person adds to the name of a copy
_PRIVATE_SETTINGS = re.compile(
    r"(?:^|/)#?(?:[^/]*\.env(?=[~#]|\Z)|\.env(?:[_-][^/]*)?|\.dev\.vars|\.secrets"
    r"|\.envs/(?!.*bin/)(?:.+/)?\.?[^/.]+\Z"  # the folder may hold virtual environments instead
    rf"|[._]netrc|\.git-credentials|\.pgpass|\.aws/credentials){_COPY}",
    re.I | re.S,
)
# Projects often commit these, with checksums and IDs in them.
_SHARED_SETTINGS = re.compile(
    r"(?:^|/)#?(?:\.envrc|\.flaskenv|\.npmrc|\.yarnrc\.yml|\.pypirc|\.my\.cnf|\.s3cfg|\.docker/config\.json"
    rf"|(?:terraform|secrets?)(?:\.auto)?\.tfvars){_COPY}",
    re.I | re.S,
)
_SETTINGS_HINTS = ("/.", "/#", "/_netrc", ".env", ".tfvars")

_VALUE = (
    r"""[ \t]*+(?:(?P<quote>["'])(?P<quoted>(?:\\.|(?!(?P=quote))[^\\])*+)(?P=quote)(?![^\s,;}])|(?P<bare>[^\n]*))"""
)
_ASSIGNMENT = re.compile(rf"(?<![\w-])(?P<name>[\w-]++)[ \t]*+={_VALUE}", re.S)
_FIELD = re.compile(rf"""(?<![\w-])(?P<name>[\w-]++)"?:(?=[ "]){_VALUE}""", re.S)
_PASSWORDS = {
    "netrc": re.compile(r"\bpassword\s+(?P<bare>\S+)"),
    "pgpass": re.compile(r"^(?:[^:\n]*:){4}(?P<bare>.+)", re.M),
    "git-credentials": re.compile(r"(?P<bare>\S+)"),
}


def is_env_file(name: str) -> bool:
    """Whether a file of this name holds real settings, and is no template."""
    return bool(_ENV_FILE.fullmatch(name)) and not _TEMPLATE.search(name)


def keeps_secrets(path: str) -> bool:
    """Whether programs keep their secrets in a file at this path. No diff shows it, as nothing knows its old values."""
    return _holds_settings(path) and not _is_template(path)


def secret_values(path: str, content: bytes) -> dict[str, str]:
    """Map the values that must not be committed in a settings file to their names. A weak password counts here."""
    private = _PRIVATE_SETTINGS.search(path)
    return {secret.value: name for name, secret in _parse(path, content) if private or secret.sure or secret.named}


class KnownSecrets:
    """The secrets that have been seen so far. None is forgotten, since it may be printed after its file has changed."""

    def __init__(self, home: Path, listed: Iterable[str]) -> None:
        self.masker = Masker(())
        self.sure: dict[str, str] = {}  # by value, where it is kept: "API_TOKEN in .env.local"
        self.stored: dict[str, str] = {}  # onelane's `.env`
        self.env_error: ConfigError | None = None  # why a name may be missing from `stored`
        self._home = home
        self._listed = set(listed)
        self._folders: set[Path] = set()
        self._pending: set[Path] = set()

    def learn(self, folders: Iterable[Path]) -> None:
        """Read onelane's `.env`, the environment, and the files in these folders that keep secrets."""
        stored, self.env_error = salvage_env(self._home)
        self.stored |= stored
        declared = self._listed.union(self.stored)
        for place, variables in (("onelane's .env", stored), ("the environment", os.environ)):
            for name, value in variables.items():
                self._add(f"{name} in {place}", _secrets_of_variable(name, value, name in declared))
        for folder in folders:
            self._folders.add(folder)
            self._pending.discard(folder)
            for origin, secret in _secrets_of_folder(folder):
                self._add(origin, [secret])

    def learn_later(self, folder: Path) -> None:
        """Have the next `learn_pending` or `learn_again` read a folder, while a program works."""
        self._folders.add(folder)
        self._pending.add(folder)

    def learn_pending(self) -> None:
        if self._pending:
            self.learn(list(self._pending))

    def learn_again(self) -> None:
        """Read everything again, since a running program may have written a new secret."""
        self.learn(list(self._folders))

    def describe_secret_in(self, text: str) -> str | None:
        """Name a sure secret that the text holds, by its variable or its kind."""
        for value, origin in self.sure.items():
            if contains_value(text.encode(errors="replace"), value.encode(errors="replace")):
                return describe_secret(origin)
        return credential_in(text)

    def _add(self, origin: str, secrets: Iterable[Secret]) -> None:
        for secret in secrets:
            self.masker.add(secret.value)
            if secret.sure:
                self.sure.setdefault(secret.value, origin)


def known_for(project: str | None, config: Config) -> KnownSecrets:
    """Return the secrets of the home, the environment and a project's folder, for use outside a job."""
    known = KnownSecrets(config.home, config.secret_names())
    found = config.projects.get(project or "")
    known.learn([found.path] if found and not config.is_elsewhere(project) else [])
    return known


def describe_secret(origin: str) -> str:
    return f"a secret value ({origin})"


def contains_value(text: bytes, value: bytes) -> bool:
    """Whether the text holds the value. A short one must be a whole word, since it turns up by chance in others."""
    return value in text and (len(value) >= 12 or bool(re.search(rb"(?<!\w)%s(?!\w)" % re.escape(value), text)))


@lru_cache(maxsize=1024)
def _secrets_of_variable(name: str, value: str, declared: bool) -> tuple[Secret, ...]:
    if name == DATABASE and value:  # the whole address, however plain its password
        return (Secret(value, sure=True), *secrets_in(name, value, declared=True))
    return tuple(secrets_in(name, value, declared=declared))


def _parse(path: str, content: bytes) -> list[tuple[str, Secret]]:
    """Find the secrets in a settings file. Lines that are commented out count too."""
    text = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", errors="replace"))
    return [(name, secret) for name, value in _settings(path, text) for secret in secrets_in(name, value, guess=True)]


@cache
def _search_for(folder: Path) -> FileSearch[list[tuple[str, Secret]]]:
    """Return the search of a resolved folder. It lasts as long as the process, since it remembers what it has read."""
    return FileSearch(folder, _SETTINGS_HINTS, _holds_settings, _parse)


def prefetch_folder(folder: Path) -> None:
    """List a large folder while git is at work, so that learning its secrets afterwards is quick."""
    threading.Thread(target=settings_files, args=[folder], daemon=True).start()


def settings_files(folder: Path) -> list[str]:
    """Return the relative paths of a folder's `.env` files and their like."""
    return list(_search_for(folder.resolve()).contents())


def _secrets_of_folder(folder: Path) -> Iterator[tuple[str, Secret]]:
    files = _search_for(folder.resolve()).contents().items()
    # Words that a template has too came from it. Anything less plain may have been copied into it by mistake.
    examples = defaultdict[str, set[str]](set)
    for path, secrets in files:
        if _is_template(path):
            examples[os.path.dirname(path)].update(secret.value for _, secret in secrets if is_words(secret.value))
    for path, secrets in files:
        for name, secret in () if _is_template(path) else secrets:
            if secret.value not in folder.parts:  # a local database often has the project's name for a password
                example = secret.value in examples[os.path.dirname(path)]
                yield f"{name} in {path}", secret._replace(sure=secret.sure and not example)


def _holds_settings(path: str) -> bool:
    return bool(_PRIVATE_SETTINGS.search(path) or _SHARED_SETTINGS.search(path))


def _is_template(path: str) -> bool:
    return bool(_TEMPLATE.search(os.path.basename(path)))


def _settings(path: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield names and values, in whichever of the dialects other programs would read them."""
    name = os.path.basename(path).lower()
    if pattern := next((pattern for kind, pattern in _PASSWORDS.items() if kind in name), None):
        yield from (("the password", found["bare"]) for found in pattern.finditer(text))
        return
    for found in (_FIELD if name.endswith((".yml", ".yaml", ".json")) else _ASSIGNMENT).finditer(text):
        if (value := found["quoted"]) is None:
            before = text[text.rfind("\n", 0, found.start()) + 1 : found.start("bare")]
            within_quotes = before.count('"') % 2  # as in: run "export NAME=value"
            yield found["name"], re.split('"' if within_quotes else r"\s#|^#\s", found["bare"])[0]
        else:
            unescaped = re.sub(r"""\\([n"'\\$])""", lambda escape: "\n" if escape[1] == "n" else escape[1], value)
            yield from ((found["name"], form) for form in dict.fromkeys([value, unescaped]))
