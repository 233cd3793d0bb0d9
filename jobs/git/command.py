"""Run the `git` program in a folder, and turn its failures into errors."""

import json
import os
import re
import signal
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from onelane.jobs.errors import OnelaneError
from onelane.jobs.process.executor import Executor, Finished, Listener, ProgramCall
from onelane.jobs.text import span

Variables = Mapping[str, str] | None

NO_HOOKS = ("-c", "core.hooksPath=/dev/null")
NO_LOCKS = {"GIT_OPTIONAL_LOCKS": "0"}
FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--refmap=")
SILENCE_LIMIT = 60.0  # seconds for which a remote may show no progress
HUGE = 100 << 20  # bytes. A larger file is committed only if it is allowed, and is never scanned or merged.
LARGE = 8 << 20  # bytes. No diff shows a larger file: to compare two versions, git needs several times their size.

_SETTINGS = (
    # A detached clean-up would outlive the job, and hold its lock.
    *("-c", "gc.autoDetach=false", "-c", "maintenance.autoDetach=false"),
    *("-c", "color.ui=false", "-c", "core.quotePath=false", "-c", "log.showSignature=false"),
    *("-c", "submodule.recurse=false"),
    # Git then streams a huge file, and maps only a part of a pack at a time.
    *("-c", f"core.bigFileThreshold={HUGE}", "-c", "core.packedGitWindowSize=1m", "-c", "core.packedGitLimit=32m"),
)
_PROGRESS_METER = re.compile(
    rb"(?:remote: )?(?:[A-Z][a-z]+ing (?:objects|deltas|connectivity):|Delta compression|Total \d)[^\r\n]*[\r\n]"
)
_LOCAL_WORK = ("maintenance", "gc", "rev-list")


class GitError(OnelaneError):
    """Git failed, or the repository is not fit for what was asked."""


class Unreachable(GitError):
    """The remote did not answer."""


class Git:
    """Runs git in `root`. Arguments are git's own, and may start with `-c NAME=VALUE`.

    `capture` and the `output` methods ask a question, and log nothing. `run` and the `try` methods log git's output.
    `capture` and the `try` methods leave the exit code to the caller, unless git is killed. The others raise GitError.
    """

    def __init__(self, executor: Executor, root: str, env: Variables = None) -> None:
        self.executor = executor
        self.root = root
        self.env = {"GIT_TERMINAL_PROMPT": "0", **(env or {})}
        self.options: tuple[str, ...] = ()  # git's own, for every command

    def with_settings(self, settings: Mapping[str, str]) -> Self:
        """A copy that uses these settings in place of the user's."""
        other = copy(self)
        other.options += tuple(word for key in sorted(settings) for word in ("-c", f"{key}={settings[key]}"))
        return other

    def command(self, *arguments: str) -> list[str]:
        return ["git", *_SETTINGS, *self.options, *arguments]

    def capture(
        self, *arguments: str, env: Variables = None, stdin: bytes = b"", listen: Listener | None = None
    ) -> Finished:
        return _answered(self.executor.capture(self._call(arguments, NO_LOCKS | dict(env or {}), listen, stdin)))

    def output(self, *arguments: str, env: Variables = None, stdin: bytes = b"", listen: Listener | None = None) -> str:
        """What git prints, less its last newline. `listen` takes the bytes instead."""
        return _checked(self.capture(*arguments, env=env, stdin=stdin, listen=listen))

    def output_or_none(self, *arguments: str, env: Variables = None, stdin: bytes = b"") -> str | None:
        """What git prints, or None if it says "no" by exiting with 1."""
        result = self.capture(*arguments, env=env, stdin=stdin)
        return None if result.code == 1 else _checked(result)

    def output_list(self, *arguments: str, env: Variables = None) -> list[str]:
        """The entries that git prints when it is given `-z`."""
        return self.output(*arguments, env=env).split("\0")[:-1]

    def run(self, *arguments: str, env: Variables = None, stdin: bytes = b"") -> None:
        _checked(self.try_run(*arguments, env=env, stdin=stdin))

    def try_run(self, *arguments: str, env: Variables = None, stdin: bytes = b"") -> Finished:
        return _answered(self.executor.run(self._call(arguments, env, None, stdin)))

    def try_remote(
        self, remote: str, *arguments: str, env: Variables = None, listen: Listener | None = None
    ) -> Finished:
        """Run a command that talks to a remote, and raise Unreachable if that goes silent. Give it `--progress`."""
        with TemporaryDirectory(prefix="onelane-") as folder:
            silence = _SilenceTimer(Path(folder))
            call = self._call(arguments, silence.variables | dict(env or {}), listen, b"")
            result = self.executor.run(call._replace(until=silence.has_run_out, filter_stderr=silence.take_meters))
        doubt = " The push may have arrived all the same." if "push" in arguments else ""
        if result.code and silence.ran_out:
            raise Unreachable(f"{remote} did not answer for {span(SILENCE_LIMIT)}, so onelane gave up on it.{doubt}")
        return _answered(result, doubt)

    def tracks(self, file: Path) -> bool:
        """Whether a file is in the index. One outside the work tree is not."""
        return self.capture("ls-files", "--error-unmatch", "--", f":(literal){file}").code == 0

    def _call(self, arguments: Iterable[str], env: Variables, listen: Listener | None, stdin: bytes) -> ProgramCall:
        return ProgramCall(self.command(*arguments), self.root, self.env | dict(env or {}), listen, stdin)


class _SilenceTimer:
    """Notices that a remote has gone silent. Git itself would wait for ever, and hold the project's lock.

    It follows git's traces, which show each packet over any transport, and each hook's start and end.
    """

    def __init__(self, folder: Path) -> None:
        self._packets, self._events = folder / "packets", folder / "events"
        self._packets.touch()
        self._events.touch()
        self.variables = dict.fromkeys(("GIT_TRACE_PACKET", "GIT_TRACE_PACKFILE"), str(self._packets))
        self.variables["GIT_TRACE2_EVENT"] = str(self._events)
        self.ran_out = False
        self._last_progress = time.monotonic()
        self._events_read = 0
        self._working: set[tuple[str, int]] = set()  # hooks, filters and clean-ups, which may take their time

    def take_meters(self, stderr: bytes) -> bytes:
        """Return stderr without git's progress meters, and count them as progress: an upload shows no other."""
        if _PROGRESS_METER.search(stderr):
            self._last_progress = time.monotonic()
        return _PROGRESS_METER.sub(b"", stderr)

    def has_run_out(self) -> bool:
        self._follow_events()
        if self._working or self._packets.stat().st_size:
            os.truncate(self._packets, 0)
            self._last_progress = time.monotonic()
        self.ran_out = time.monotonic() - self._last_progress > SILENCE_LIMIT
        return self.ran_out

    def _follow_events(self) -> None:
        with self._events.open("rb") as file:
            file.seek(self._events_read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._events_read += sum(map(len, lines))
        for line in lines:
            with suppress(ValueError):  # a full disk can cut a line
                event = json.loads(line.decode(errors="replace"))
                if event["event"] == "child_start":
                    if event["child_class"] in ("hook", "subprocess") or set(event["argv"][:2]) & set(_LOCAL_WORK):
                        self._working.add((event["sid"], event["child_id"]))
                elif event["event"] == "child_exit":
                    self._working.discard((event["sid"], event["child_id"]))
                elif event["event"] == "atexit":
                    self._working = {child for child in self._working if child[0] != event["sid"]}


def nul_separated(entries: Iterable[str]) -> bytes:
    """The stdin of a command that is given `-z`."""
    return os.fsencode("".join(f"{entry}\0" for entry in entries))


def one_per_line(entries: Iterable[str]) -> bytes:
    """The stdin of a command that reads lines."""
    return os.fsencode("".join(f"{entry}\n" for entry in entries))


def excluding(paths: Iterable[str]) -> list[str]:
    """The pathspecs for everything but these paths."""
    return [".", *(f":(exclude,literal){path}" for path in paths)]


def over(limit: int) -> str:
    """A limit on a file's size, for people."""
    return f"over {limit >> 20} MB"


def error_message(result: Finished) -> str:
    """Git's reason for failing, as a sentence or two."""
    if result.code == 127:
        return "git was not found. Install it, or add its folder to PATH."
    return f"Git says: {words}." if (words := stderr_summary(result)) else f"git exited with {result.code}."


def stderr_summary(result: Finished) -> str:
    """The gist of what git or a hook printed, on one line."""
    lines = [line.strip()[:300] for line in result.stderr.splitlines() if line.strip() and not line.startswith("hint:")]
    if len(lines) > 7:  # git gives its reason first, and a hook last
        lines[3:-3] = ["…"]
    return " ".join(re.sub(r"^(fatal|error): ", "", line) for line in lines).rstrip(".")


def _answered(result: Finished, doubt: str = "") -> Finished:
    """The result of a git that was left to finish. The exit code of one that was killed would be taken for a "no"."""
    if -result.code in (signal.SIGKILL, signal.SIGTERM):
        raise GitError(f"git was killed by a signal ({signal.strsignal(-result.code)}).{doubt}")
    return result


def _checked(result: Finished) -> str:
    """The output of a command that has succeeded."""
    if result.code:
        raise GitError(error_message(result))
    return result.stdout.removesuffix("\n")
