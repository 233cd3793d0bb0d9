"""What `init` says and asks."""

import sys

import click

from onelane.bot.terminal.output import Printer


class Dialogue:
    def __init__(self, prompts: bool) -> None:
        self.prompts = prompts
        self.troubled = False
        self.say = Printer(sys.stdout).say

    def heading(self, text: str) -> None:
        self.say(f"\n{text}", "bold")

    def done(self, text: str) -> None:
        self.say(f"✓ {text}", "green")

    def problem(self, text: str) -> None:
        """Something that the user must still put right."""
        self.troubled = True
        self.say(f"✗ {text}", "red")

    def ask(self, question: str, default: str = "", *, hidden: bool = False) -> str:
        """Without prompts, the answer is the default."""
        if not self.prompts:
            return default
        return str(click.prompt(question, default, hide_input=hidden, show_default=bool(default))).strip()

    def agrees(self, question: str, *, unasked: bool) -> bool:
        return click.confirm(question, default=True) if self.prompts else unasked
