"""`onelane hook`: what Claude Code and Codex run before an edit or a shell command, and when a turn ends.

    onelane hook take TOOL HOME PROJECT FOLDER WAIT IDLE PID
    onelane hook leave TOOL HOME PID

These lines are stored in users' settings, so they must go on working. `take` must finish within 5 times a bare Python.
"""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

from onelane.bot.outside import lane
from onelane.locking.agent import OutsideAgent
from onelane.locking.errors import OnelaneError

BLOCKS = 2  # any other exit code lets the edit through, and at the end of a turn this one would prolong it
GIVES_UP_AFTER = 20  # seconds beyond its wait. The tool's own timeout is later, since that may let the edit through.


def main(arguments: list[str]) -> int:
    taking = arguments[:1] != ["leave"]
    try:
        _run(arguments)
    except lane.Busy as busy:
        print(f"onelane: {busy}", file=sys.stderr)
    except BaseException as error:
        cause = str(error) if isinstance(error, OnelaneError | OSError) else f"{type(error).__name__}: {error}."
        what = "could not be taken, so this was not done" if taking else "could not be left"
        print(f"onelane: The lane {what}. {cause} Tell the user. `onelane doctor` checks the set-up.", file=sys.stderr)
    else:
        return 0
    return BLOCKS if taking else 1


def _run(arguments: list[str]) -> None:
    match arguments:
        case ["take", tool, home, project, folder, wait, idle, pid]:
            signal.signal(signal.SIGALRM, _give_up)
            signal.setitimer(signal.ITIMER_REAL, float(wait) + GIVES_UP_AFTER)
            event = json.load(sys.stdin.buffer)
            lane.begin_turn(Path(home), agent := _agent(tool, pid, event))
            if not _in_another_worktree(event, folder):
                lane.take(Path(home), agent, project, wait=float(wait), idle=float(idle))
        case ["leave", tool, home, pid]:
            lane.leave(Path(home), _agent(tool, pid, json.load(sys.stdin.buffer)))
        case _:
            raise OnelaneError("`onelane hook` is for the lines that `onelane integrate` writes. Run that again.")


def _agent(tool: str, pid: str, event: dict[str, Any]) -> OutsideAgent:
    # Claude's session ID changes at `/clear`, and its MCP servers are not told.
    return OutsideAgent(tool, int(pid), event["session_id"] if tool == "codex" else "")


def _in_another_worktree(event: dict[str, Any], folder: str) -> bool:
    """Whether a call works in a linked worktree, such as a change's. It has the hooks too, but needs no turn."""
    given = event.get("tool_input")
    named = given.get("file_path", "") if isinstance(given, dict) else ""
    place = Path(os.path.realpath(os.path.join(event.get("cwd", ""), named)))
    for top in (place, *place.parents):
        if (link := top / ".git").exists():
            linked = link.is_file() and Path(os.fsdecode(link.read_bytes())).parent.name == "worktrees"
            return linked and top != Path(os.path.realpath(folder))
    return False


def _give_up(number: int, frame: object) -> NoReturn:
    raise OnelaneError("It took too long.")
