"""Print replies and errors in a terminal, and ask for a yes."""

import os
import re
import shlex
import sys
from typing import TextIO

from onelane.bot.reply import Buttons, Footnote, Heading, Hyperlink, Output, Reply
from onelane.jobs.commands import line

# A commit subject or a label could otherwise move the cursor, or retitle the window.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_USUAL_WIDTH = 80
_ANSI = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}


class Printer:
    """Writes to one stream. The text is plain when piped, or under NO_COLOR."""

    def __init__(self, stream: TextIO) -> None:
        self.styled = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._stream = stream

    @property
    def width(self) -> int:
        """The columns of the terminal that a styled stream goes to."""
        try:
            return os.get_terminal_size(self._stream.fileno()).columns or _USUAL_WIDTH
        except OSError:  # it has been closed
            return _USUAL_WIDTH

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            # A job goes on when its reader has left, as after `| head`. A failed flush at exit would mean code 120.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())

    def say(self, text: str, style: str = "") -> None:
        """Print a line. A style is words of _ANSI, such as "bold red"."""
        text, codes = _CONTROLS.sub("", text), ";".join(str(_ANSI[word]) for word in style.split())
        self.write(f"\x1b[{codes}m{text}\x1b[0m\n" if codes and self.styled else f"{text}\n")

    def show(self, reply: Reply, *, output: bool = True, hints: bool = True) -> None:
        """Print a reply. `hints` are its buttons. `output` is off where the lines have just been streamed."""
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
                        self.say(f"  {label}{_shell_line(line(offer.command))}", "dim")
                case Output():
                    if output and not (reply.file and part.excerpt):
                        self.say(part.text)
                case _:
                    self.say(part.text)
        if reply.file:
            self.write(_CONTROLS.sub("", reply.file.content).removesuffix("\n") + "\n")


def prompt(override: str | None) -> str:
    """Ask for a yes, or for the name in `override`: a habit of typing y must not pass the approvers."""
    return f"To override its approvers, type {override}. The channel is told: " if override else "Go ahead? [y/N] "


def read_yes(override: str | None) -> bool:
    return sys.stdin.readline().strip().casefold() in ([override.casefold()] if override else ["y", "yes"])


def print_error(error: object) -> None:
    print(f"onelane: {error}", file=sys.stderr)


def _shell_line(line: str) -> str:
    """Write a command so that it can be pasted into a shell."""
    return "onelane " + (line if re.fullmatch(r"[\w ./=:@+-]*", line) else shlex.quote(line))
