"""What an outside agent pays before each edit: its hook, as the tool runs it, beside a bare Python."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.measuring import Target, figure, table
from onelane.bot.setup.integrate import hooks
from onelane.jobs.run.host import lock_queue


def measure(scratch: Path, rounds: int = 40) -> dict[str, float]:
    home, site = scratch / "home", scratch / "site"
    home.mkdir()
    subprocess.run(["git", "init", "--quiet", site], check=True)
    (home / "onelane.toml").write_text(f"projects.site.path = {json.dumps(str(site))}")
    lines = hooks.wanted("claude", home, "site", site, wait=30, idle=300)
    take, leave = (["/bin/sh", "-c", lines[event][0]["hooks"][0]["command"]] for event in ("PreToolUse", "Stop"))
    edit = {
        "cwd": str(site),
        "tool_name": "Write",
        "tool_input": {"file_path": f"{site}/page", "content": "x" * 9999},
    }
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    def timed(*command: str) -> float:
        start = time.monotonic()
        subprocess.run(command, input=json.dumps(edit), text=True, env=environment, check=True)
        return time.monotonic() - start

    def end_turn() -> None:
        timed(*leave)
        while lock_queue(home, "site"):
            time.sleep(0.01)

    firsts = []
    for _ in range(5):
        end_turn()
        firsts.append(timed(*take))
    pairs = [(timed(*take), timed(sys.executable, "-c", "pass")) for _ in range(rounds)]
    end_turn()

    own, python = map(median, zip(*pairs, strict=True))
    return {"A turn's first hook": median(firsts), "The hook, in its own lane": own, "`python -c pass`": python}


def before_an_edit() -> Iterator[Target]:
    with tempfile.TemporaryDirectory() as folder:
        times = measure(Path(folder))
    print(table(("", "ms"), ((what, figure(took * 1e3)) for what, took in times.items())), end="\n\n")
    _, own, python = times.values()
    yield Target("The hook in its own lane, over `python -c pass`", own / python, 5)


PARTS = (before_an_edit,)
