"""`doctor`'s checks of the hooks that `integrate` wrote. A tool says nothing of a hook that it does not run."""

import json
import os
import shutil
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onelane.bot.setup.doctor.environment import Finding, fault, warning
from onelane.bot.setup.integrate import hooks
from onelane.jobs.agents.presets import claude_settings_file
from onelane.jobs.errors import ConfigError

_CODEX_ANSWERS_WITHIN = 20


def check(home: Path, project: str, folder: Path) -> Iterator[Finding]:
    """Yield nothing for a tool that has none of onelane's hooks in this project."""
    for name, tool in hooks.TOOLS.items():
        try:
            own, _ = hooks.split(hooks.read(folder / tool.file))
        except (ConfigError, OSError) as error:
            yield warning(str(error))
            continue
        times = hooks.times_in(own)
        if own and not (times and own == hooks.wanted(name, home, project, folder, *times)):
            cause = "were edited, or name another Python, home or project"
            yield fault(f"The hooks in {folder / tool.file} {cause}. Run: onelane integrate {name} {project}")
        elif own:
            yield from [*_WOULD_SKIP[name](folder)] or [Finding(f"{name} takes the lane by itself.")]


def _claude_would_skip(folder: Path) -> Iterator[Finding]:
    users = claude_settings_file()
    for file in (folder / hooks.TOOLS["claude"].file, folder / ".claude/settings.json", users):  # the first wins
        try:
            disabled = hooks.read(file).get("disableAllHooks")
        except (ConfigError, OSError):  # Claude passes over it too
            continue
        if disabled:
            yield fault(f"claude edits without the lane, because {file} sets disableAllHooks. Remove that.")
        if disabled is not None:
            return


def _codex_would_skip(folder: Path) -> Iterator[Finding]:
    listed = codexs_hooks(folder) if shutil.which("codex") else None
    if listed is None:
        yield warning("codex is not on the PATH, or did not say whether it trusts the hooks. Look at its `/hooks`.")
        return
    own = [hook for hook in listed if hooks.is_own(hook.get("command"))]
    if not own or not all(hook["enabled"] and hook["trustStatus"] == "trusted" for hook in own):
        remedy = f"Start codex in {folder}, trust the folder, and review `/hooks`."
        yield fault(f"codex edits without the lane, because it has not been told to trust onelane's hooks. {remedy}")


def codexs_hooks(folder: Path) -> list[dict[str, Any]] | None:
    """Ask Codex which hooks it has in a folder. Its trust goes by a hash that only it can work out."""
    requests = (
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "onelane", "version": "1"}}},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(folder)]}},
    )
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(["codex", "app-server"], cwd=folder, stdin=pipe, stdout=pipe, stderr=nowhere) as codex:
        assert codex.stdin and codex.stdout
        (timer := threading.Timer(_CODEX_ANSWERS_WITHIN, codex.terminate)).start()
        try:
            os.write(codex.stdin.fileno(), "".join(f"{json.dumps(request)}\n" for request in requests).encode())
            answer = next(it for it in map(json.loads, codex.stdout) if it.get("id") == 2)
            return list(answer["result"]["data"][0]["hooks"])
        except (OSError, ValueError, LookupError, StopIteration):
            return None
        finally:
            timer.cancel()
            codex.terminate()


_WOULD_SKIP = {"claude": _claude_would_skip, "codex": _codex_would_skip}
