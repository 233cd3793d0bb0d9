"""What `init` says and asks. Without prompts, each question has its default answer."""

import re
import sys

import click

from onelane.bot.terminal.output import Printer


class Dialogue:
    def __init__(self, prompts: bool) -> None:
        self.prompts = prompts
        self.has_problems = False
        self.say = Printer(sys.stdout).say

    def heading(self, text: str) -> None:
        self.say(f"\n{text}", "bold")

    def done(self, text: str) -> None:
        self.say(f"✓ {text}", "green")

    def problem(self, text: str) -> None:
        """Say what the user must still put right, which makes `init` exit with 1."""
        self.has_problems = True
        self.say(f"✗ {text}", "red")

    def ask(self, question: str, default: str = "", *, hidden: bool = False) -> str:
        """What the user types or, without prompts, the default."""
        if not self.prompts:
            return default
        return str(click.prompt(question, default, hide_input=hidden, show_default=bool(default))).strip()

    def ask_token(self, name: str) -> str:
        """The token that the user pastes for a variable, even as a line from another `.env`. Empty to stop."""
        pasted = self.ask("Paste it (it stays hidden), or Enter to stop", hidden=True)
        return re.sub(rf"\A.*{name}=|[\"'`]", "", pasted)

    def confirm(self, question: str, *, default: bool = True, without_prompts: bool = False) -> bool:
        return click.confirm(question, default=default) if self.prompts else without_prompts
