"""The agents that onelane knows: how each is started, and what its events mean."""

import json
import os
import re
import tomllib
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from onelane.jobs.agents.access import Rules, by_grants

_CLAUDE_TOOLS = "Bash,Read,Edit,Write,Glob,Grep,NotebookEdit,Agent"
_CLAUDE_BRIEF = "Before you start, read CLAUDE.md or AGENTS.md if the working directory has one, and follow it."
_CLAUDE_CONNECTION = ("model", "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport")
_IMAGES = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8[79]a",
    "image/webp": b"RIFF....WEBP",
}


class Report(Struct, kw_only=True):
    """What an agent has said of its turn so far."""

    conversation: str | None = None
    answer: str = ""
    error: str = ""
    cost: str = ""  # of the whole conversation
    dollars: float = 0  # likewise, if it says
    over_budget: bool = False
    denied: list[str] = []  # the tools that it was not allowed to use
    over: bool = False


class Sandbox(NamedTuple):
    """What a preset needs to set up its maker's sandbox."""

    rules: Rules
    folder: Path  # for its settings, out of the agent's reach


class Options(NamedTuple):
    """What one run of a preset is given, beside its prompt."""

    conversation: str | None = None  # to take up
    model: str | None = None
    budget: float | None = None  # dollars, for this run alone
    brief: str = ""  # standing instructions
    readable: Path | None = None  # a folder of files, outside its worktree
    images: Mapping[Path, str] = {}  # those that have come with this prompt, each with its type


class Preset(NamedTuple):
    """How to start one maker's agent, read its events, and help someone whose copy does not work."""

    arguments: Callable[[Options, Sandbox | None], list[str]]
    stdin: Callable[[str, Options], str]  # given the prompt
    read: Callable[[Any, Report], Iterator[str]]  # notes an event, and yields what the agent is doing
    keys: tuple[str, ...]  # what it gets from .env without being told to; the first is the usual one
    package: str
    sign_in: str
    resume: str
    needs: tuple[str, ...] = ()  # the programs that its sandbox needs on Linux, beside bubblewrap


def images_among(files: Sequence[Path]) -> dict[Path, str]:
    """The files that a model can look at, with their types. A name can be wrong, and then the model refuses it all."""
    return {file: kind for file in files for kind, start in _IMAGES.items() if re.match(start, _start(file), re.DOTALL)}


def _start(file: Path) -> bytes:
    with file.open("rb") as content:
        return content.read(12)


def _claude_arguments(options: Options, sandbox: Sandbox | None) -> list[str]:
    start = ["claude", "-p", "--output-format", "stream-json", "--verbose", "--permission-mode", "acceptEdits"]
    if sandbox:
        settings = sandbox.folder / "claude.json"  # it may hold a key, which arguments would show to every user
        settings.write_text(json.dumps(_claude_settings(sandbox.rules)))
        # Settings files can name hooks, servers and commands that run outside the sandbox, so none is read.
        # `--restricted` passes over CLAUDE.md too, which the brief makes up for.
        start += ["--restricted", "--strict-mcp-config", f"--tools={_CLAUDE_TOOLS}"]
        start += [f"--settings={settings}"]
    given = {
        "append-system-prompt": f"{_CLAUDE_BRIEF} {options.brief}" if sandbox else options.brief,
        "model": options.model,
        "max-budget-usd": options.budget and f"{options.budget:.4f}",
        "add-dir": options.readable,
        "input-format": options.images and "stream-json",
        "resume": options.conversation,
    }
    return start + [f"--{name}={value}" for name, value in given.items() if value]


def _claude_stdin(prompt: str, options: Options) -> str:
    """The prompt as it is or, with images, as a message in JSON."""
    images = [
        {
            "type": "image",
            "source": {"type": "base64", "media_type": kind, "data": b64encode(file.read_bytes()).decode()},
        }
        for file, kind in options.images.items()
    ]
    message = {"role": "user", "content": [*images, {"type": "text", "text": prompt}]}
    return json.dumps({"type": "user", "message": message}) + "\n" if images else prompt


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


def claude_settings_file() -> Path:
    """The user's own settings for Claude."""
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "settings.json")


def _claude_connection() -> dict[str, object]:
    """Those of the user's own settings that say which model to use, and how to reach it."""
    try:
        settings = json.loads(claude_settings_file().read_bytes())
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
            report.dollars = float(event.get("total_cost_usd") or 0)
            report.cost = f"${report.dollars:.2f}" if report.dollars else ""
            report.over_budget = event.get("subtype") == "error_max_budget_usd"
            report.denied = sorted({denial["tool_name"] for denial in event.get("permission_denials") or ()})
            report.over = True


def _codex_arguments(options: Options, sandbox: Sandbox | None) -> list[str]:
    resuming = ["resume", options.conversation] if options.conversation else []
    confining = _codex_profile(sandbox.rules) if sandbox else ["--sandbox", "danger-full-access"]
    instructions = json.dumps(f"{_codex_instructions()}\n\n{options.brief}".strip(), ensure_ascii=False)
    given = [
        f"--config=developer_instructions={instructions}",
        *([f"--model={options.model}"] if options.model else []),
    ]
    images = [f"--image={file}" for file in options.images]
    return ["codex", "exec", *confining, *given, "--json", *resuming, *images, "-"]


def _codex_instructions() -> str:
    """The user's own standing instructions, which onelane's would otherwise replace."""
    file = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex", "config.toml")
    with suppress(OSError, ValueError):
        return str(tomllib.loads(file.read_text()).get("developer_instructions", ""))
    return ""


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
        _claude_stdin,
        _read_claude,
        keys=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "CLAUDE_CODE_OAUTH_TOKEN"),
        package="@anthropic-ai/claude-code",
        sign_in="claude auth login",
        resume="claude --resume",
        needs=("socat",),
    ),
    "codex": Preset(
        _codex_arguments,
        lambda prompt, _: prompt,
        _read_codex,
        keys=("CODEX_API_KEY", "OPENAI_API_KEY"),
        package="@openai/codex",
        sign_in="codex login",
        resume="codex resume",
    ),
}
