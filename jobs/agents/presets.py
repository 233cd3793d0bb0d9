"""The agents that onelane knows: how each is started, and what its events mean."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from onelane.jobs.agents.access import Rules, by_grants

_CLAUDE_TOOLS = "Bash,Read,Edit,Write,Glob,Grep,NotebookEdit,Agent"
_CLAUDE_BRIEF = "Before you start, read CLAUDE.md or AGENTS.md if the working directory has one, and follow it."
_CLAUDE_CONNECTION = ("model", "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport")


class Report(Struct, kw_only=True):
    """What an agent has said of its turn so far."""

    conversation: str | None = None
    answer: str = ""
    error: str = ""
    cost: str = ""  # of the whole conversation
    denied: list[str] = []  # the tools that it was not allowed to use
    over: bool = False


class Sandbox(NamedTuple):
    """What a preset needs to set up its maker's sandbox."""

    rules: Rules
    folder: Path  # for its settings, out of the agent's reach


class Preset(NamedTuple):
    """How to start one maker's agent, read its events, and help someone whose copy does not work."""

    arguments: Callable[[str | None, Sandbox | None], list[str]]  # given the conversation to take up, if any
    read: Callable[[Any, Report], Iterator[str]]  # notes an event, and yields what the agent is doing
    keys: tuple[str, ...]  # what it gets from .env without being told to; the first is the usual one
    package: str
    sign_in: str
    resume: str
    needs: tuple[str, ...] = ()  # the programs that its sandbox needs on Linux, beside bubblewrap


def _claude_arguments(conversation: str | None, sandbox: Sandbox | None) -> list[str]:
    start = ["claude", "-p", "--output-format", "stream-json", "--verbose", "--permission-mode", "acceptEdits"]
    if sandbox:
        settings = sandbox.folder / "claude.json"  # it may hold a key, which arguments would show to every user
        settings.write_text(json.dumps(_claude_settings(sandbox.rules)))
        # Settings files can name hooks, servers and commands that run outside the sandbox, so none is read.
        # `--restricted` passes over CLAUDE.md too, which the brief makes up for.
        start += ["--restricted", "--strict-mcp-config", f"--tools={_CLAUDE_TOOLS}"]
        start += [f"--settings={settings}", f"--append-system-prompt={_CLAUDE_BRIEF}"]
    return [*start, f"--resume={conversation}"] if conversation else start


def _claude_settings(rules: Rules) -> dict[str, object]:
    """Claude's sandbox settings. It ignores an invalid file, so Bash is allowed here, to be lost with the sandbox."""
    deny, read, write = ([str(path) for path in rules if rules[path] == kind] for kind in ("deny", "read", "write"))
    # It opens the shared repository unless it is told not to. But a folder's denyWrite beats an allowWrite inside it.
    closed = [path for path in deny if not any(Path(inner).is_relative_to(path) for inner in write)]
    return _claude_connection() | {
        "permissions": {"allow": ["Bash"]},
        "sandbox": {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "filesystem": {
                "denyRead": deny,
                "allowRead": read + write,
                "allowWrite": write,
                "denyWrite": read + closed,
            },
            "network": {"allowLocalBinding": True},
        },
    }


def _claude_connection() -> dict[str, object]:
    """Those of the user's own settings that say which model to use, and how to reach it."""
    file = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "settings.json")
    try:
        settings = json.loads(file.read_bytes())
        env = {name: str(value) for name, value in settings.get("env", {}).items()}
        return {key: settings[key] for key in _CLAUDE_CONNECTION if isinstance(settings.get(key), str)} | {"env": env}
    except (OSError, ValueError, AttributeError):  # Claude would pass over such a file too
        return {}


def _read_claude(event: Any, report: Report) -> Iterator[str]:
    match event:
        case {"type": "system", "subtype": "init", "session_id": str(conversation)}:
            report.conversation = conversation
        case {"type": "assistant", "message": {"content": list(blocks)}}:
            report.over = False  # a background task can wake it after a result
            for block in blocks:
                match block:
                    case {"type": "text", "text": str(text)}:
                        yield text
                    case {"type": "tool_use", "name": str(tool), "input": dict(given)}:
                        yield f"{tool} {given.get('file_path') or given.get('command') or given.get('pattern') or ''}"
        case {"type": "result"}:
            text = str(event.get("result") or " ".join(map(str, event.get("errors") or ())))
            # It reports a failed request with exit code 0 and the subtype "success".
            failed = event.get("is_error") or event.get("subtype", "success") != "success"
            report.answer, report.error = ("", text or str(event.get("subtype"))) if failed else (text, "")
            report.cost = f"${cost:.2f}" if (cost := event.get("total_cost_usd")) else ""
            report.denied = sorted({denial["tool_name"] for denial in event.get("permission_denials") or ()})
            report.over = True


def _codex_arguments(conversation: str | None, sandbox: Sandbox | None) -> list[str]:
    resuming = ["resume", conversation] if conversation else []
    confining = _codex_profile(sandbox.rules) if sandbox else ["--sandbox", "danger-full-access"]
    return ["codex", "exec", *confining, "--json", *resuming, "-"]


def _codex_profile(rules: Rules) -> list[str]:
    entries = (f'{json.dumps(str(path), ensure_ascii=False)} = "{access}"' for path, access in by_grants(rules).items())
    settings = (
        'default_permissions="onelane"',
        f'permissions.onelane.filesystem={{":minimal" = "read", {", ".join(entries)}}}',
        "permissions.onelane.network.enabled=true",  # through a proxy with no host allowed: only its own loopback
        "features.network_proxy=true",
        'approval_policy="never"',
        "allow_login_shell=false",  # it would reset the PATH, with the user's profile hidden
    )
    # A command that one of the user's rules allows would run outside the sandbox.
    return ["--ignore-rules", *(f"--config={setting}" for setting in settings)]


def _read_codex(event: Any, report: Report) -> Iterator[str]:
    match event:
        case {"type": "thread.started", "thread_id": str(conversation)}:
            report.conversation = conversation
        case {"type": "item.started", "item": {"type": "command_execution", "command": str(command)}}:
            yield f"Run {command}"
        case {"type": "item.completed", "item": {"type": "file_change", "changes": list(changes)}}:
            yield from (f"Edit {change['path']}" for change in changes)
        case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
            report.answer = text
            yield text
        case {"type": "error", "message": str(message)}:  # it may yet reconnect, and complete its turn
            report.error = message
            yield message
        case {"type": "turn.failed", "error": {"message": str(message)}}:
            report.error, report.over = message, True
        case {"type": "turn.completed", "usage": dict(usage)}:
            report.cost = f"{usage.get('input_tokens', 0) + usage.get('output_tokens', 0):,} tokens"
            report.error, report.over = "", True


PRESETS = {
    "claude": Preset(
        _claude_arguments,
        _read_claude,
        keys=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "CLAUDE_CODE_OAUTH_TOKEN"),
        package="@anthropic-ai/claude-code",
        sign_in="claude auth login",
        resume="claude --resume",
        needs=("socat",),
    ),
    "codex": Preset(
        _codex_arguments,
        _read_codex,
        keys=("CODEX_API_KEY", "OPENAI_API_KEY"),
        package="@openai/codex",
        sign_in="codex login",
        resume="codex resume",
    ),
}
