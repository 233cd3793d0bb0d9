"""onelane's hooks as a tool's settings hold them. Claude Code and Codex share the format."""

import json
import shlex
import sys
from pathlib import Path
from typing import Any, NamedTuple

from onelane.bot.outside.hook import BLOCKS, GIVES_UP_AFTER
from onelane.jobs.errors import ConfigError

PROGRAM = (sys.executable, "-P", "-m", "onelane.bot.cli")
_MARK = "onelane-hook"

Settings = dict[str, Any]
Hooks = dict[str, list[Settings]]  # by event, groups of a matcher and its handlers


class Tool(NamedTuple):
    file: str  # in the project's folder
    changers: str  # matches its tools that can change files
    turn_ends: tuple[str, ...]  # the events that say so


TOOLS = {
    "claude": Tool(
        ".claude/settings.local.json",
        "Bash|PowerShell|Monitor|Edit|MultiEdit|Write|NotebookEdit",
        ("Stop", "StopFailure", "SessionEnd"),  # none follows Esc
    ),
    "codex": Tool(".codex/hooks.json", "Bash|apply_patch", ("Stop", "Interrupt", "SessionEnd")),
}


def wanted(tool: str, home: Path, project: str, folder: Path, wait: float, idle: float) -> Hooks:
    take = _handler(BLOCKS, "take", tool, str(home), project, str(folder), str(wait), str(idle))
    take |= {"timeout": round(wait) + GIVES_UP_AFTER + 10, "onFailure": "block", "statusMessage": "Taking the lane"}
    leave = _handler(1, "leave", tool, str(home)) | {"timeout": 3}  # Codex allows no more
    ends = {event: [{"hooks": [leave]}] for event in TOOLS[tool].turn_ends}
    return {"PreToolUse": [{"matcher": TOOLS[tool].changers, "hooks": [take]}], **ends}


def _handler(code_on_failure: int, *arguments: str) -> Settings:
    """The shell adds the agent's pid, and gives the right exit code even if Python cannot start or is killed."""
    script = f'"$@" $PPID || exit {code_on_failure}'
    line = shlex.join(["exec", "/bin/sh", "-c", script, _MARK, *PROGRAM, "hook", *arguments])
    return {"type": "command", "command": line}


def times_in(own: Hooks) -> tuple[float, float] | None:
    """The `wait` and `idle` that onelane's hooks were written with, unless they have been edited out of shape."""
    try:
        *_, wait, idle = shlex.split(own["PreToolUse"][0]["hooks"][0]["command"])
        return float(wait), float(idle)
    except (KeyError, ValueError):
        return None


def read(file: Path) -> Settings:
    """A tool's settings, which are empty without their file."""
    try:
        settings: Settings = json.loads(file.read_bytes().strip() or b"{}")
        split(settings)
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, AttributeError) as error:
        raise ConfigError(f"{file} does not hold valid settings ({error}). Correct it, and try again.") from None
    return settings


def is_own(command: object) -> bool:
    return f" {_MARK} " in str(command)


def split(settings: Settings) -> tuple[Hooks, Settings]:
    """Return onelane's hooks, and the settings without them and whatever held only them."""
    own: Hooks = {}
    others: Hooks = {}
    for event, groups in settings.get("hooks", {}).items():
        kept = []
        for group in groups:
            handlers = group.get("hooks", [])
            if ours := [handler for handler in handlers if is_own(handler.get("command"))]:
                own.setdefault(event, []).append(group | {"hooks": ours})
                kept += [group | {"hooks": rest}] if (rest := [it for it in handlers if it not in ours]) else []
            else:
                kept.append(group)
        if kept or event not in own:
            others[event] = kept
    if not own:
        return own, settings
    return own, {
        key: others if key == "hooks" else value for key, value in settings.items() if others or key != "hooks"
    }


def with_hooks(settings: Settings, hooks: Hooks) -> Settings:
    """Return the settings with these as onelane's only hooks. Codex trusts a hook by its position, so they go last."""
    own, rest = split(settings)
    if own == hooks:
        return settings
    existing = rest.get("hooks", {})
    added = {event: [*existing.get(event, []), *groups] for event, groups in hooks.items()}
    return rest | {"hooks": existing | added} if added else rest
