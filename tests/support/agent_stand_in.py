"""A program that stands in for claude, codex or a plain command: it prints their events, and really edits files.

`agent.json` maps pieces of prompts to turns, and it plays the one whose piece comes last. A turn may have:
    write    files and their text        shell    a line to run          answer   what it says
    error    the failure to report       noise    lines to print first   linger   never exit after the result
"""

import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

ROOT = Path(os.environ["TEST_WORLD"])


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def work(turn):
    for name, text in turn.get("write", {}).items():
        Path(name).write_text(text)
    if code := subprocess.call(turn.get("shell", ":"), shell=True):
        sys.exit(code)


def conversation(resumed, error):
    """The ID of the conversation, which lasts for as long as its file does."""
    if resumed and not (ROOT / f"{resumed}.conversation").exists():
        sys.exit(error)
    name = resumed or str(uuid.uuid4())
    (ROOT / f"{name}.conversation").touch()
    return name


def claude(turn, arguments):
    resumed = next((word.partition("=")[2] for word in arguments if word.startswith("--resume=")), None)
    session = conversation(resumed, f"No conversation found with session ID: {resumed}")
    emit("system", subtype="init", session_id=session)
    for name in turn.get("write", ()):
        use = {"type": "tool_use", "id": "toolu_1", "name": "Edit", "input": {"file_path": os.path.abspath(name)}}
        emit("assistant", message={"content": [use]}, session_id=session)
        emit("user", message={"content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "ok"}]})
    work(turn)
    text = turn.get("error") or turn["answer"]
    emit("assistant", message={"content": [{"type": "text", "text": text}]}, session_id=session)
    facts = {"session_id": session, "total_cost_usd": 0.0421, "permission_denials": []}
    emit("result", subtype="success", is_error="error" in turn, result=text, **facts)


def codex(turn, arguments):
    resumed = arguments[-2] if "resume" in arguments else None
    emit("thread.started", thread_id=conversation(resumed, f"Error: no rollout found for thread id {resumed}"))
    emit("turn.started")
    emit("error", message="Reconnecting... 1/5")
    changes = [{"path": os.path.abspath(name), "kind": "update"} for name in turn.get("write", ())]
    emit("item.completed", item={"id": "item_0", "type": "file_change", "changes": changes, "status": "completed"})
    work(turn)
    if "error" in turn:
        emit("turn.failed", error={"message": turn["error"]})
        sys.exit(1)
    emit("item.completed", item={"id": "item_1", "type": "agent_message", "text": turn["answer"]})
    emit("turn.completed", usage={"input_tokens": 1200, "cached_input_tokens": 0, "output_tokens": 34})


def plain(turn, _):
    work(turn)
    print(turn["answer"])


def main(name, *arguments):
    prompt = sys.stdin.read()
    with (ROOT / "calls").open("a") as calls:
        call = {"arguments": arguments, "prompt": prompt, "folder": os.getcwd(), "env": dict(os.environ)}
        calls.write(json.dumps(call) + "\n")
    turns = json.loads((ROOT / "agent.json").read_text())
    turn = {"answer": "Done."} | turns[max(turns, key=prompt.rfind)]
    print(*turn.get("noise", ()), sep="\n", flush=True)
    {"claude": claude, "codex": codex, "plain": plain}[name](turn, arguments)
    if turn.get("linger"):
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
