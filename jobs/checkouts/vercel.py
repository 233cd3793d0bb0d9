"""Find the two ways in which a deploy to Vercel would do harm: by uploading a `.env` file, or creating a project."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from onelane.jobs.process import shell_lines
from onelane.jobs.secrets.known import is_env_file

_PROGRAM = re.compile(r"(?:.*/)?(?:vercel|vc)(?:@\S+)?")
_BEFORE_PROGRAM = re.compile(r"\w+=.*|-.*|\d+[smh]?|npx|npm|pnpm|yarn|bunx?|dlx|exec|env|time(?:out)?|if|then|else|!")
_TAKES_VALUE = re.compile(r"-[ebmntSTAQ]|--(?:token|scope|team|cwd|project|target|name|meta|regions|(?:build-)?env)")
_OTHER_COMMANDS = ("api", "build", "cache", "certs", "dev", "env", "git", "link", "logs", "project", "pull", "routes")
# What Vercel leaves out unasked, as far as it can hold a `.env`. It does not read .gitignore.
_NEVER_UPLOADED = (".git", ".cache", ".next", ".vercel", ".env.local", ".env.*.local", ".venv", "venv", "node_modules")
_GLOB = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_PROJECT_LINK, _REPOSITORY_LINK = _LINKS = ".vercel/project.json", ".vercel/repo.json"


class _Call(NamedTuple):
    folder: Path
    words: list[str]
    options: dict[str, str]


def link_files(root: Path, entries: Iterable[str]) -> list[str]:
    """The files that `vercel link` wrote at the top of a folder, or in one of these entries of `git status`."""
    places = {"", *(entry.rpartition(".vercel/")[0] if ".vercel/" in entry else entry for entry in entries)}
    links = (place + name for place in places if not place or place[-1] == "/" for name in _LINKS)
    return sorted(link for link in links if os.path.isfile(root / link))


def faults(
    folder: Path,
    lines: Sequence[str],
    variables: Mapping[str, str],
    links: Iterable[str] = (),
    *,
    done: int = 0,
    counts: Callable[[Path], bool] = Path.exists,
) -> list[str]:
    """What is wrong with running these lines in a checkout, but for the first `done`. `links` is from `link_files`.

    What would be uploaded follows from the links, so a `vercel` inside a script is covered too. `counts` says
    whether a `.env` file is in the checkout, for judging that from the project's folder.
    """
    deploying = [number for number, line in enumerate(lines) if any(map(_source, _calls(folder, line)))]
    if deploying and deploying[-1] < done:
        return []
    found, folder = [], folder.resolve()
    uploads = {(folder / link).parents[1] for link in {*links, *link_files(folder, ())} if (folder / link).exists()}
    linked, prebuilt = bool(variables.get("VERCEL_PROJECT_ID")), []
    by_variable = {folder} if linked else set()
    for line in lines:
        linked = linked or "VERCEL_PROJECT_ID=" in line
        for call in _calls(folder, line):
            named = "--project" in call.options
            linked = linked or (named and call.words[:1] in (["link"], ["pull"]))
            if source := _source(call):
                prebuilt.append("--prebuilt" in call.options)
                top = next((above for above in (source, *source.parents) if (above / _REPOSITORY_LINK).exists()), None)
                uploads.add(top or source)
                by_variable.clear()
                if not (linked or named or top or (source / _PROJECT_LINK).exists()):
                    found.append(
                        f"{os.path.relpath(source, folder.parent)} is not linked to a Vercel project, so Vercel could "
                        "create a new one. Run `vercel link` there, in the project's folder, or set VERCEL_ORG_ID and "
                        "VERCEL_PROJECT_ID in the target's `env`."
                    )
    for source in sorted(uploads | by_variable) if not (prebuilt and all(prebuilt)) else ():
        if file := next((name for name in _uploaded_env_files(source) if counts(source / name)), None):
            found.append(
                f"Vercel would upload {file}, because it does not read .gitignore. Add the line `.env*` to "
                f"{os.path.relpath(source / '.vercelignore', folder)}, and ship that. "
                f"For a file that it should get, add `!{file}` below."
            )
    return list(dict.fromkeys(found))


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
    # Vercel gets some escapes wrong, so no rule with a backslash is trusted to keep a file back.
    trusted = (line.rstrip() for line in patterns if line.startswith("!") or "\\" not in line)
    rules = [(line, _matcher(line)) for line in trusted if line and not line.startswith("#")]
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
    """A line in the syntax of .gitignore, for paths in which a folder ends with a slash. Vercel ignores case."""
    pattern = rule.removeprefix("./").removeprefix("!").removesuffix("/")
    start = "" if "/" in pattern else _GLOB["**/"]
    pieces = re.findall(r"\*\*/|\*\*|\\.|\[[^]]+\]|.", pattern.removeprefix("/"))
    end = "(?<!/)/" if rule.endswith("/") else "(?<!/)/?"
    return re.compile(start + "".join(map(_expression, pieces)) + end, re.IGNORECASE)


def _expression(piece: str) -> str:
    """The regular expression for a wildcard, a set in brackets, or a character that may be escaped."""
    if piece.startswith("["):
        never_negated = piece.replace("[!", "[/!", 1)  # unlike git, Vercel takes that sign for one of the set
        return "(?!/)" + fnmatch.translate(never_negated)[:-2]  # without its anchor
    return _GLOB.get(piece) or re.escape(piece[-1])
