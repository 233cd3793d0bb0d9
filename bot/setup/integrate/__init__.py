"""`onelane integrate`: add the hooks and the MCP server to a tool's settings for one project, or take them out."""

import json
import os
import shlex
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from onelane.bot.outside.lane import NO_MCP
from onelane.bot.setup.edit_config import replace_file
from onelane.bot.setup.integrate import hooks
from onelane.bot.terminal.identity import project_for_path
from onelane.jobs.config.env import read_text
from onelane.jobs.config.load import common_directory, read_config
from onelane.jobs.errors import ConfigError
from onelane.jobs.git.command import Git
from onelane.jobs.git.repository import folder_fault, top_folder
from onelane.jobs.process.executor import DirectExecutor
from onelane.jobs.text import find, span

_SERVER = "onelane"
_CODEX_CONFIG = ".codex/config.toml"
_PASSED_TO_SERVER = ["ONELANE_HELD", "ONELANE_JOB", "SSH_AUTH_SOCK"]  # Codex withholds what is not named
_SHARED_SETTINGS = {
    "claude": ".claude/settings.json",
    "codex": f"{_CODEX_CONFIG}, as `[[hooks.EVENT]]` and `[[hooks.EVENT.hooks]]` tables",
}
_NEXT = {
    "claude": "Start claude again in {folder}.",
    "codex": "Codex skips a hook until you trust it: start codex in {folder}, trust the folder, and review `/hooks`.",
}

Server = dict[str, Any]


def add(home: Path, tool: str, given: str | None, wait: float, idle: float) -> Iterator[str]:
    """Set a tool up, and yield a sentence for each thing that is done or left to do."""
    project, folder = _project(home, given)
    if fault := folder_fault(folder):
        raise ConfigError(fault)
    name = hooks.TOOLS[tool].file
    if _is_tracked(folder, name):
        raise ConfigError(
            f"Nothing was changed: git tracks {folder / name}, and the hooks hold paths of this machine. "
            f"Move what it holds to {_SHARED_SETTINGS[tool]}. Then `git rm` it, commit, and run this again."
        )
    _set_hooks(folder, name, hooks.wanted(tool, home, project, folder, wait, idle))
    yield f"✓ Added the hooks to {folder / name}, which git ignores."
    yield (
        f"  {tool} takes the lane of {project} at its first edit or shell command, and leaves it when its turn ends, "
        f"it dies, or it has been idle for {span(idle)}."
    )
    server = {"command": hooks.PROGRAM[0], "args": [*hooks.PROGRAM[1:], "mcp", f"--idle={span(max(idle, 1))}"]}
    if find_spec("mcp"):
        yield from _SET_SERVER[tool](folder, server | {"env": {"ONELANE_HOME": str(home)}})
    else:
        yield f"{NO_MCP} Then run this again."
    yield _NEXT[tool].format(folder=folder)


def remove(home: Path, tool: str, given: str | None) -> Iterator[str]:
    """Undo `add`. It works in a folder that is no longer a project's, whose hooks block every edit."""
    try:
        folder = _project(home, given)[1]
    except ConfigError:
        if given:
            raise
        folder = top_folder(Path())
    name = hooks.TOOLS[tool].file
    had_hooks = _set_hooks(folder, name, {})
    yield f"✓ Took the hooks out of {folder / name}." if had_hooks else f"{folder / name} has no hooks of onelane's."
    yield from _SET_SERVER[tool](folder, None)


def _project(home: Path, given: str | None) -> tuple[str, Path]:
    config = read_config(home)
    if name := find(given, config.projects) if given else project_for_path(Path(), config):
        return name, config.projects[name].path
    cause = f"There is no project {given}" if given else "This folder belongs to no project"
    raise ConfigError(f"{cause}. Name one ({', '.join(config.projects) or 'there is none'}), or run `onelane init`.")


def _set_hooks(folder: Path, name: str, own: hooks.Hooks) -> bool:
    """Make these onelane's hooks in a file, and return whether that changed it."""
    before = hooks.read(folder / name)
    after = hooks.with_hooks(before, own)
    text = json.dumps(after, indent=2, ensure_ascii=False) + "\n" if after else ""
    _save(folder, name, None if after == before else text, ours=bool(own))
    return after != before


def _set_claudes_server(folder: Path, server: Server | None) -> Iterator[str]:
    """Claude keeps a project's private servers in a file that it often rewrites, so it is asked to make the change."""
    current = None
    with suppress(OSError, ValueError, KeyError):
        state = json.loads(Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json").read_bytes())
        current = state["projects"][str(folder.resolve())]["mcpServers"][_SERVER]
    if current and not _is_own(current):
        yield f"Claude has a server named {_SERVER} that you set up. It stays as it is."
    elif (current or server) and not shutil.which("claude"):
        yield "claude is not on the PATH, so its MCP servers were not changed. Run this again when it is."
    elif current or server:
        changes = [["remove", _SERVER]] * bool(current) + [["add-json", _SERVER, json.dumps(server)]] * bool(server)
        for change in changes:
            command = ["claude", "mcp", *change, "--scope", "local"]
            done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            if done.returncode:
                raise ConfigError(f"`claude mcp {change[0]}` failed: {(done.stderr or done.stdout).strip()}")
        yield f"✓ {'Added the MCP server to' if server else 'Took the MCP server out of'} claude's local scope."


def _set_codexs_server(folder: Path, server: Server | None) -> Iterator[str]:
    file = folder / _CODEX_CONFIG
    try:
        document = tomlkit.parse(read_text(file) or "")
    except TOMLKitError as error:
        raise ConfigError(f"{file} is not valid TOML ({error}). Correct it, and try again.") from None
    servers = document.setdefault("mcp_servers", tomlkit.table(is_super_table=True))
    current = servers.get(_SERVER)
    if current and not _is_own(current):
        yield f"{file} has a server named {_SERVER} that you set up. It stays as it is."
    elif server and _is_tracked(folder, _CODEX_CONFIG):
        variables = [f"--env={name}={value}" for name, value in server["env"].items()]
        line = shlex.join(["codex", "mcp", "add", _SERVER, *variables, "--", server["command"], *server["args"]])
        yield f"Git tracks {file}, so it was left alone. Add the MCP server to your own settings with: {line}"
    elif current or server:
        if server:
            servers[_SERVER] = server | {"env_vars": _PASSED_TO_SERVER}
        else:
            del servers[_SERVER]
        text = tomlkit.dumps(document).rstrip()
        _save(folder, _CODEX_CONFIG, text and f"{text}\n", ours=bool(server))
        yield (
            f"✓ Added the MCP server to {file}, which git ignores."
            if server
            else f"✓ Took the MCP server out of {file}."
        )


_SET_SERVER = {"claude": _set_claudes_server, "codex": _set_codexs_server}


def _is_own(server: Server) -> bool:
    return hooks.PROGRAM[-1] in server.get("args", ())


def _is_tracked(folder: Path, name: str) -> bool:
    """Whether a commit would take a file in spite of `exclude`, as it would until the file's removal is committed."""
    git, known_as = Git(DirectExecutor(), str(folder)), _name_in_git(folder, name)
    return git.tracks(folder / known_as) or git.capture("cat-file", "-e", f"HEAD:{known_as}").code == 0


def _name_in_git(folder: Path, name: str) -> str:
    """Follow a link that stays in the project, as from `.claude` to `.agents`, since git knows the file by its end."""
    file, top = (folder / name).resolve(), folder.resolve()
    return str(file.relative_to(top)) if file.is_relative_to(top) else name


def _save(folder: Path, name: str, text: str | None, *, ours: bool) -> None:
    """Write a file of settings, or remove an empty one. While it holds `ours`, git ignores it, lest `ship` take it."""
    file, exclude = folder / name, common_directory(folder) / "info" / "exclude"
    rule = f"# Added by `onelane integrate`.\n/{_name_in_git(folder, name)}\n"
    rules = read_text(exclude) or ""
    if ours and rule not in rules:
        _write(exclude, (rules and rules.removesuffix("\n") + "\n") + rule)
    if text == "" and not file.is_symlink():
        file.unlink()
        with suppress(OSError):
            file.parent.rmdir()
    elif text is not None:
        _write(file, text or ("{}\n" if file.suffix == ".json" else ""))
    if not ours and rule in rules:
        _write(exclude, rules.replace(rule, ""))


def _write(file: Path, text: str) -> None:
    file.parent.mkdir(exist_ok=True)
    replace_file(file, text, stat.S_IMODE(file.stat().st_mode) if file.exists() else 0o644)
