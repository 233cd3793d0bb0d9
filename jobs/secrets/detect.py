"""Judge whether a named value is secret, and how surely.

Masking too much costs a word in a log, so a likely secret is masked. Refusing too much blocks someone's work, so only
a sure one refuses a commit or a command.
"""

import json
import os
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

_SHORTEST = 4
_LARGEST_STRUCTURE = 1 << 16


def _name_ending_in(words: str) -> re.Pattern[str]:
    variant = r"BASE|BASE64|B64|JSON|VALUE|PROD|PRODUCTION|STAGING|DEV|LIVE|TEST|OLD|NEW|V?\d+"
    return re.compile(rf"(?:{words})(?:_(?:{variant}))*$")


_PASSWORD_NAME = _name_ending_in(r"SECRETS?|PASSWORDS?|PASSWD|PASSPHRASE|(?:^|_)PASS|_PWD?")
_TOKEN_NAME = _name_ending_in(
    r"TOKENS?|CREDENTIALS?|(?:^|_)PAT"
    r"|(?:API|ACCESS|SECRET|PRIVATE|SIGNING|ENCRYPTION|MASTER|ADMIN|LICENSE|AUTH|DEPLOY)_?KEYS?"
)
_KEY_NAME = _name_ending_in(r"(?:^|_)(?:KEYS?|AUTH|SALT)")  # as often a cache's key, or a way of signing in
_HINTING_NAME = re.compile(r"TOKEN|SECRET|PASSW|HOOK|(?:^|_)KEY_")
_PUBLIC_NAME = re.compile(
    r"(?:^|_)(?:PUBLIC|PUBLISHABLE)_|^(?:VITE|REACT_APP|GATSBY|VUE_APP|GIT_CONFIG_KEY)_|^(?:PATH|HOME|NO_PROXY)$"
)
_IDENTIFIER_NAME = re.compile(
    r"(?:^|_)(?:SHA|COMMIT|REV|REVISION|TAG|RELEASE|VERSION|REGION|BUCKET"
    r"|(?:PROJECT|ORG|TEAM|APP|SITE|BUILD|COMMIT|RELEASE)_(?:ID|NAME))$"
)
_LOCATION_NAME = re.compile(
    r"(?:HOST|HOSTNAME|SERVER|DOMAIN|PORT|PATH|DIR|DIRECTORY|FOLDER|FILE|ROOT|PREFIX|APP|SITE|SERVICE|PROJECT|ORG|TEAM"
    r"|ACCOUNT|CLUSTER|NAMESPACE|CONTEXT|STACK|ZONE|IMAGE|REGISTRY|REPO|REPOSITORY|BRANCH|TARGET|ENV|ENVIRONMENT|STAGE"
    r"|PROFILE|DB|DATABASE|CHANNEL|EMAIL|SCOPE|TYPE|KIND|MODE)S?$|(?:^|_)(?:(?<!SECRET_)ID|NAME|USER|USERNAME)$"
)

_STOCK_PASSWORDS = r"root|admin|user|guest|pass|password|secret|token|postgres|mysql|redis|test|dev|example|dummy"
# Settings, stock passwords for local services, and references to a value that is kept elsewhere.
_NEVER_SECRET = re.compile(
    r"true|false|none|null|undefined|enabled|disabled|required|optional|default|auto|debug|info|warn|warning|error"
    rf"|prod|production|staging|preview|development|testing|local|localhost|main|master|{_STOCK_PASSWORDS}|\d{{1,5}}"
    r"|<[\w .,:/'-]*>|\[[a-z _-]*\]|\{\{.*\}\}|op://.*|`[\w./-]+ .*`|\$\([\w./-]+(?: .*)?\)|\$\{\w+(?:[:?-].*)?\}.*"
    r"|(?-i:\$[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+|\$[A-Z]+)(?:/[\w./-]*)?",
    re.I,
)
_WELL_KNOWN = re.compile(rf"(?:(?:{_STOCK_PASSWORDS}|my|local)[_-]?){{1,2}}(?:1|12|123|1234|12345|123456)?!?", re.I)
# A real password seldom says what it is, or what it is for.
_SELF_DESCRIBING = re.compile(
    r"secret|passw|sample|example|dummy|insecure"
    r"|(?<![a-z])(?:test(?:ing)?|dev(?:elopment)?|local|fake|mock|key|token)(?![a-z])",
    re.I,
)
_PLACEHOLDER = re.compile(
    r"(?<![a-z0-9])(?:your|todo|fixme|tbd|insert|paste|x{3,})(?![a-z0-9])|(?:change|replace)[ _-]?(?:me|this|it|with)"
    r"|placeholder|redacted|goes[ _-]?here|x{6}|\*{3}|\.{3}$|…",
    re.I,
)
_PATH = re.compile(r"(?:~|\.{1,2})?/[\w .@/-]*")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?:(?P<user>[^/:@]*)(?::(?P<password>[^/]*))?@)?[^/?]*(?P<rest>.*)", re.I)
# A word, a numbered machine, a region, a relative path, a host or an address.
_SETTING = re.compile(
    r"[a-z_-]{1,12}|[a-z]{1,4}-?\d\d?|[a-z]{2}(?:-[a-z]+)+-?\d|[a-z_-]+(?:/[a-z_.-]+)+"
    r"|(?:[\w.+-]+@)?[a-z0-9-]+(?:\.[a-z0-9-]+)+(?::[\w/.~-]+)?"
)
_WORDS = re.compile(r"(?:(?:[A-Z]?[a-z]{1,15}|[A-Z]{1,15})(?:[ _.:/-]++|$))++")
_COMMIT_ID = re.compile(r"[0-9a-f]{40}")
# What people write for a token in docs and tests: repeats, counting, words and numbers.
_FILLER = re.compile(
    r"(.)\1{3,}|(?:0?1234|a?bcde|A?BCDE)(?:5(?:6(?:7(?:8(?:90?)?)?)?)?|f[g-z]*|F[G-Z]*)?"
    r"|(?<![A-Za-z0-9])(?:[a-z]{2,15}|api\d\d|[A-Z]{3,15}|[0-9]{3,}|[TB][A-Z0-9]{8,10}(?=/))(?![A-Za-z0-9])"
    r"|(?:[A-Z][a-z]{3,}){3,}|(?i:example|placeholder|redacted)|[^A-Za-z0-9]"
)
# The accounts and tokens that Slack and GitHub show in their own references, from which tests copy them.
_DOCUMENTED = re.compile(r"xox.-17653672481-19874698323-|gh._16C7e42F292c6912E7710c")
_SETTING_LINE = re.compile(r"(?:export |- )?(?P<name>[A-Za-z_][\w.-]*)(?: ?= ?(?=[^=])|:(?: |$))(?P<value>.*)")
# A connection string or a query. Where semicolons part the settings, a password may hold the other signs.
_BETWEEN_SEMICOLONS = re.compile(r"(?<![^; ])(\w++)=([^;]+)")
_BETWEEN_SIGNS = re.compile(r"(?<![^?& ])(\w++)=([^& ]+)")
_USER_AND_PASSWORD = re.compile(r"[\w.@-]+:(?!//)(\S+)")
_FRAME_LINE = re.compile(r"-----.*-----|\[.*\]|\W*")


class Secret(NamedTuple):
    value: str
    sure: bool  # it is a secret, and would not turn up in other text by chance
    named: bool = False  # its name, or its place in a URL, says that it is one


def secrets_in(name: str, value: str, *, declared: bool = False, guess: bool = False) -> Iterator[Secret]:
    """Yield the secrets in a variable's value.

    With `declared`, the user keeps it with their secrets. With `guess`, looking random is enough, under any name.
    """
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name).upper()
    value = value.strip()
    if _PUBLIC_NAME.search(name):
        candidates = list(_password_in_url(value))  # DATABASE_PUBLIC_URL is the way in from outside
    else:
        candidates = list(_candidates(name, value, declared, guess))
        candidates += _passwords_in(value) if declared or guess else ()
    for secret in candidates:
        if len(secret.value) >= _SHORTEST and not _is_placeholder(secret.value, name):
            yield secret


def looks_random(text: str) -> bool:
    """Whether a long run in it keeps changing between letters and digits, or cases, as words and versions do not."""
    for run in re.findall(r"[A-Za-z0-9+_-]{10,}", text):
        changes = len(re.findall(r"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])", run))
        if changes >= max(4, len(run) // 6):
            return True
    return False


def is_issued(token: str) -> bool:
    """Whether a text in the shape of a token has enough in it to be a real one."""
    return len(_FILLER.sub("", token)) >= 9 and not _DOCUMENTED.match(token)


def is_words(value: str) -> bool:
    return bool(_WORDS.fullmatch(value))


def _candidates(name: str, value: str, declared: bool, guess: bool) -> Iterator[Secret]:
    named = bool(_PASSWORD_NAME.search(name) or _TOKEN_NAME.search(name))
    vague, hinting = bool(_KEY_NAME.search(name)), bool(_HINTING_NAME.search(name))
    if not (named or vague or declared or guess or "://" in value):
        return
    if url := _URL.fullmatch(value):
        if url["password"]:
            yield from _password_in_url(value)
        elif looks_random(url["user"] or ""):
            yield Secret(url["user"], sure=not name.endswith("DSN"))  # Sentry's is made to be published
        elif (named or declared or guess) and looks_random(url["rest"]):  # a webhook
            yield Secret(value, sure=named or hinting)
    elif (parts := _parts(name, value)) is not None:
        inside = declared or named or vague
        found = [secret for part in parts for secret in secrets_in(*part, declared=inside, guess=guess)]
        yield from [*found, Secret(value, sure=False)] if found else ()
    elif _is_path(value):
        return
    elif named:
        if _PASSWORD_NAME.search(name) or not re.fullmatch(r"[\d_,]{,9}", value):  # MAX_TOKENS is a count
            yield Secret(value, _is_distinctive(value), named=True)
    elif vague:
        if looks_random(value):
            yield Secret(value, sure=declared or not _COMMIT_ID.fullmatch(value))
        elif declared or not (is_words(value) or _SETTING.fullmatch(value) or value.isdigit()):
            yield Secret(value, sure=_has_mixed_characters(value))
    elif _IDENTIFIER_NAME.search(name):
        return
    elif _LOCATION_NAME.search(name):
        if declared and (looks_random(value) or _has_mixed_characters(value)):
            yield Secret(value, sure=False)
    elif declared and not _SETTING.fullmatch(value):
        yield Secret(value, sure=looks_random(value) or _has_mixed_characters(value))
    elif guess and looks_random(value) and (hinting or not _COMMIT_ID.fullmatch(value)):
        yield Secret(value, sure=hinting)


def _password_in_url(value: str) -> Iterator[Secret]:
    if (url := _URL.fullmatch(value)) and (password := url["password"]):
        yield from (Secret(form, _is_distinctive(form), named=True) for form in (password, unquote(password)))


def _passwords_in(value: str) -> Iterator[Secret]:
    """Yield the password in a connection string, a query or `user:password`, which a program may print alone."""
    if "\n" not in value:
        for part, text in (_BETWEEN_SEMICOLONS if ";" in value else _BETWEEN_SIGNS).findall(value):
            yield from secrets_in(part, text.strip("\"'"))
        if (pair := _USER_AND_PASSWORD.fullmatch(value)) and _has_mixed_characters(pair[1]):
            yield Secret(pair[1], sure=False)


def _parts(name: str, value: str) -> list[tuple[str, str]] | None:
    """Split JSON, which may be in base64, or several lines into named values. None for a plain value."""
    if value.startswith(("{", "[", "eyJ", "ewo")) and len(value) <= _LARGEST_STRUCTURE:
        with suppress(ValueError, RecursionError):
            if not value.startswith("e"):
                return list(_leaves(name, json.loads(value, strict=False)))
            return list(_leaves(name, json.loads(b64decode(value, validate=True))))
    if "\n" not in value:
        return None
    lines = [line for line in map(str.strip, value.splitlines()) if not _FRAME_LINE.fullmatch(line)]
    settings = ((line, _SETTING_LINE.fullmatch(line)) for line in lines)
    return [(found["name"], found["value"].strip("\"'")) if found else (name, line) for line, found in settings]


def _leaves(name: str, data: object) -> Iterator[tuple[str, str]]:
    if isinstance(data, dict):
        for key, item in data.items():
            yield from _leaves(key, item)
    elif isinstance(data, list):
        for item in data:
            yield from _leaves(name, item)
    elif isinstance(data, str) or (isinstance(data, int) and _PASSWORD_NAME.search(name.upper())):
        yield name, str(data)


def _is_path(value: str) -> bool:
    """Whether it is a path, and not a key in base64 that begins with a slash."""
    letters = value.replace("/", "")
    return bool(_PATH.fullmatch(value)) and (os.path.exists(value) or letters.islower() or not looks_random(letters))


def _is_placeholder(value: str, name: str) -> bool:
    if _NEVER_SECRET.fullmatch(value) or len(set(value) - set("-_ ")) == 1 or "x" * 12 in value.lower():
        return True
    asks = bool(_PLACEHOLDER.search(value)) or ("_" in name and name in value)  # as in `SET DB_PASSWORD`
    return asks and not looks_random(value) and not _has_mixed_characters(value)


def _is_distinctive(value: str) -> bool:
    """Whether it is more than a word or a number that any text could hold."""
    plain = re.fullmatch(r"[a-zA-Z _.-]+(?:123\d*)?", value) and not looks_random(value)
    if _WELL_KNOWN.fullmatch(value) or (plain and _SELF_DESCRIBING.search(value)):
        return False
    return len(value) >= (12 if is_words(value) or value.isdigit() else 7)


def _has_mixed_characters(value: str) -> bool:
    """Whether it has what sites demand of a password, and is no title, list or quantity."""
    kinds = ("[a-z]", "[A-Z]", "[0-9]")
    glued = re.search(r"[A-Za-z][0-9]+[A-Za-z]|[a-z][A-Z]\w*[0-9]|[A-Za-z0-9][!@#$%^&*][!@#$%^&*]?(?!\*)", value)
    return len(value) >= 8 and bool(glued) and all(re.search(kind, value) for kind in kinds)
