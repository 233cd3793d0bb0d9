"""Replies as terminal text. It is plain when piped, or under NO_COLOR."""

import os
import re
import shlex
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TextIO

from rich.console import Console

from onelane.bot.reply import Buttons, Footnote, Heading, Hyperlink, Output, Reply
from onelane.jobs.commands import line

# A commit subject or a label could otherwise move the cursor, or retitle the window.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Printer:
    def __init__(self, stream: TextIO) -> None:
        self.fancy = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self.console = Console(
            file=stream, force_terminal=self.fancy, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._stream = stream

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            # A job goes on when its reader has left, as after `| head`. A failed flush at exit would mean code 120.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())

    def say(self, text: str, style: str = "") -> None:
        with self.console.capture() as captured:
            self.console.print(_CONTROLS.sub("", text), style=style)
        self.write(captured.get())

    def show(self, reply: Reply, *, output: bool = True, hints: bool = True) -> None:
        """`output` is turned off where the lines have just been streamed."""
        self.say(reply.headline, "bold red" if reply.code else "bold")
        for part in reply.parts:
            match part:
                case Heading():
                    self.say(f"\n{part.text}", "bold")
                case Footnote():
                    self.say(part.text, "dim")
                case Hyperlink():
                    self.say(part.url if part.label == part.url else f"{part.label}: {part.url}", "cyan")
                case Buttons():
                    for offer in part.offers if hints else ():
                        label = "" if offer.label == line(offer.command) else f"{offer.label}: "
                        self.say(f"  {label}{_typed(line(offer.command))}", "dim")
                case Output():
                    if output and not (reply.file and part.excerpt):
                        self.say(part.text)
                case _:
                    self.say(part.text)
        if reply.file:
            self.write(_CONTROLS.sub("", reply.file.content).removesuffix("\n") + "\n")


def prompt(override: str | None) -> str:
    """`override` is the name to type in place of a yes, since a habit of typing y must not pass the approvers."""
    return f"To override its approvers, type {override}. The channel is told: " if override else "Go ahead? [y/N] "


def read_yes(override: str | None) -> bool:
    return sys.stdin.readline().strip().casefold() in ([override.casefold()] if override else ["y", "yes"])


def print_error(error: object) -> None:
    print(f"onelane: {error}", file=sys.stderr)


def _typed(line: str) -> str:
    """A line as it can be pasted into a shell."""
    return "onelane " + (line if re.fullmatch(r"[\w ./=:@+-]*", line) else shlex.quote(line))


_PATIENCE = 0.5


class Echo:
    """A write cannot be given up halfway, so a thread does it while the job keeps watch."""

    def __init__(self, screen: Printer) -> None:
        self._screen = screen
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="echo")
        self._given_up = False

    def write(self, text: str, must_stop: Callable[[], object]) -> None:
        """Wait for the reader, unless the job must stop. From then on, only the log gets its output."""
        if self._given_up:
            return
        writing = self._thread.submit(self._screen.write, text)
        while not wait([writing], _PATIENCE).done:
            if must_stop():
                self._given_up = True
                return
        writing.result()

    def close(self) -> None:
        """Wait for the last write, so that the outcome comes after it."""
        self._thread.shutdown()
