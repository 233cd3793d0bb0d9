"""The agents that onelane knows: how each is started, and what its events mean."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct


class Report(Struct, kw_only=True):
    """What an agent has said of its turn so far."""

    conversation: str | None = None
    answer: str = ""
    error: str = ""
    cost: str = ""  # of the whole conversation
    denied: list[str] = []  # the tools that it was not allowed to use
    over: bool = False


class Preset(NamedTuple):
    arguments: Callable[[str | None], list[str]]  # given the conversation to take up, if any
    read: Callable[[Any, Report], Iterator[str]]  # notes an event, and yields what the agent is doing
    keys: tuple[str, ...]  # what it gets from .env without being told to; the first is the usual one
    package: str
    sign_in: str
    resume: str


def _claude_arguments(conversation: str | None) -> list[str]:
    start = ["claude", "-p", "--output-format", "stream-json", "--verbose", "--permission-mode", "acceptEdits"]
    return [*start, f"--resume={conversation}"] if conversation else start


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


def _codex_arguments(conversation: str | None) -> list[str]:
    resuming = ["resume", conversation] if conversation else []
    return ["codex", "exec", "--sandbox", "workspace-write", "--json", *resuming, "-"]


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
