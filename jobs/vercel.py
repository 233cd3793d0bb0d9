"""Spot the ways in which a shell line that runs `vercel` would do harm."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from onelane.jobs import shell_lines
from onelane.jobs.secrets import is_env_file

_PROGRAM = re.compile(r"(?:.*/)?(?:vercel|vc)(?:@\S+)?")
_BEFORE_PROGRAM = re.compile(r"\w+=.*|-.*|\d+[smh]?|npx|npm|pnpm|yarn|bunx?|dlx|exec|env|time(?:out)?|if|then|else|!")
_TAKES_VALUE = re.compile(r"-[ebmntSTAQ]|--(?:token|scope|team|cwd|project|target|name|meta|regions|(?:build-)?env)")
_OTHER_COMMANDS = ("api", "build", "cache", "certs", "dev", "env", "git", "link", "logs", "project", "pull", "routes")
# What Vercel leaves out unasked, as far as it can hold a `.env`. It does not read .gitignore.
_NEVER_UPLOADED = (".git", ".cache", ".next", ".vercel", ".env.local", ".env.*.local", ".venv", "venv", "node_modules")
_GLOB = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Trap(NamedTuple):
    sentence: str  # with its remedy
    refuses: bool  # False: it is only advice


class _Call(NamedTuple):
    folder: Path
    words: list[str]
    options: dict[str, str]


def traps(folder: Path, lines: Iterable[str], variables: Mapping[str, str]) -> list[Trap]:
    """What is wrong with running these lines in a folder. Only the lines are read, not the scripts that they start."""
    found = []
    linked = bool(variables.get("VERCEL_PROJECT_ID"))
    for line in lines:
        linked = linked or "VERCEL_PROJECT_ID=" in line
        for call in _calls(folder, line):
            if call.options.keys() & {"--token", "-t"}:
                advice = "`vercel --token` shows in process lists. Drop it, and list VERCEL_TOKEN in `secrets`."
                found.append(Trap(advice, refuses=False))
            named = "--project" in call.options
            linked = linked or (named and call.words[:1] in (["link"], ["pull"]))
            if source := _source(call):
                found += _upload_traps(source, prebuilt="--prebuilt" in call.options, linked=linked or named)
    return list(dict.fromkeys(found))


def _upload_traps(source: Path, *, prebuilt: bool, linked: bool) -> Iterator[Trap]:
    if not prebuilt and (file := next(_uploaded_env_files(source), None)):
        yield Trap(
            f"Vercel would upload {file}, because it does not read .gitignore. Add the line `.env*` to "
            f"{source / '.vercelignore'}, and ship that. For a file that it should get, add `!{file}` below.",
            refuses=True,
        )
    links = [source / ".vercel/project.json", *(folder / ".vercel/repo.json" for folder in (source, *source.parents))]
    if not linked and not any(map(os.path.isfile, links)):
        yield Trap(
            f"{source} is not linked to a Vercel project, so Vercel could create a new one. "
            "Run `vercel link` there, or set VERCEL_ORG_ID and VERCEL_PROJECT_ID in the target's `env`.",
            refuses=True,
        )


def _calls(folder: Path, line: str) -> Iterator[_Call]:
    for command in shell_lines.commands(line):
        program, *arguments = [*dropwhile(_BEFORE_PROGRAM.fullmatch, command)] or [""]
        if program == "cd" and arguments:
            folder /= os.path.expanduser(arguments[-1])
        elif _PROGRAM.fullmatch(program):
            words, options, rest = [], {}, iter(arguments)
            for argument in rest:
                if argument.startswith("-"):
                    name, _, value = argument.partition("=")
                    options[name] = next(rest, "") if _TAKES_VALUE.fullmatch(argument) else value
                else:
                    words.append(argument)
            yield _Call(folder / os.path.expanduser(options.get("--cwd", "")), words, options)


def _source(call: _Call) -> Path | None:
    """The folder that a call deploys. None for another command, or a folder that is not there to look at."""
    first = call.words[0] if call.words else "deploy"
    if first in _OTHER_COMMANDS or call.options.keys() & {"--version", "-v", "--help", "-h", "--dry"}:
        return None
    paths = call.words[1:] if first == "deploy" else call.words
    source = call.folder / os.path.expanduser(paths[0] if paths else "")
    return source.resolve() if os.path.isdir(source) else None


def _uploaded_env_files(source: Path) -> Iterator[str]:
    written = source / ".vercelignore"
    patterns = [*_NEVER_UPLOADED, *(written.read_text(errors="replace").splitlines() if written.is_file() else ())]
    rules = [(line, _matcher(line)) for line in map(str.strip, patterns) if line and not line.startswith("#")]
    for parent, folders, files in os.walk(source):
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(source).parts)
        folders[:] = sorted(name for name in folders if _last_match(rules, f"{prefix}{name}/").startswith("!"))
        for name in sorted(filter(is_env_file, files)):
            rule = _last_match(rules, prefix + name)
            if rule.startswith("!") and ".env" not in rule:  # a rule that names it is a deliberate choice
                yield prefix + name


def _last_match(rules: Sequence[tuple[str, re.Pattern[str]]], path: str) -> str:
    """The rule that decides about a path. One that starts with `!` lets it through."""
    return next((rule for rule, matcher in reversed(rules) if matcher.fullmatch(path)), "!")


def _matcher(rule: str) -> re.Pattern[str]:
    """A line in the syntax of .gitignore, for paths in which a folder ends with a slash."""
    pattern = rule.removeprefix("./").removeprefix("!").removesuffix("/")
    start = "" if "/" in pattern else _GLOB["**/"]
    pieces = re.findall(r"\*\*/|\*\*|.", pattern.removeprefix("/"))
    body = "".join(_GLOB.get(piece) or re.escape(piece) for piece in pieces)
    return re.compile(start + body + ("(?<!/)/" if rule.endswith("/") else "(?<!/)/?"))
