"""Follow a page of docs/guides as its reader would, one fenced block after another, on the real program.

    with Guide(world, "staging") as guide:    # it fails if a block is left over
        guide.configure()                     # the next block is `toml`, and goes into onelane.toml
        site.write("index.html", "new")       # what the page's prose says has happened
        guide.play()                          # the next block is `console` or `slack`

A `console` block has commands after `$`, or after `web$` for a machine, and what they print. A `slack` block has:

    Ann: /onelane ship                  a slash command, or a mention that starts with @onelane
    Ann, in the thread: @onelane more   a reply to the last mention
    Bob taps Approve                    that button, on the last message that was shown with it
        ✅ #1 ship site: …               an indented paragraph is one of the bot's messages
        [Promote] [Log]

What is shown must appear in that order, though lines may be left out and wrapped. `…` stands for any text, and a
made-up commit ID stands for one real commit throughout the page.
"""

import re
import subprocess
from collections import deque

from tests.support import DOCS

_COMMIT = r"\b(?=\d*[a-f])[0-9a-f]{7}\b"
_COMMAND = re.compile(r"(?ms)^(\w*)\$ ([^\n]*)(.*?)(?=^\w*\$ |\Z)")
_ACTION = re.compile(r"(\w+)(?: taps (.+)|(, in the thread)?: ([/@])onelane (.+))")


class Guide:
    def __init__(self, world, name, folder=None):
        self.world = world
        self.folder = folder  # where commands are typed, if not in the user's own
        self.machines = {"": world}
        self.stand_ins = {}  # replacements for what a test cannot have, such as a public address
        self._commits = {}  # the real ID for each made-up one
        page = (DOCS / "guides" / f"{name}.md").read_text()
        self.blocks = deque(re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page))
        self._shown = []
        self._thread = None
        self._since = -1  # what Slack had before the last action is no answer to it

    def __enter__(self):
        return self

    def __exit__(self, failed, *_):
        assert failed or not self.blocks, f"This block was not followed: {self.blocks[0]}"

    def take(self, language):
        """The next block, for a test to use in its own way."""
        found, text = self.blocks.popleft()
        assert found == language, text
        for shown, actual in self.stand_ins.items():
            text = text.replace(shown, actual)
        return text

    def configure(self, secrets=None):
        self.world.configure(self.take("toml"), secrets)

    def play(self, blocks=1):
        """Do what the next blocks show, and check what comes of it. Return what the last shell command printed."""
        printed = None
        for _ in range(blocks):
            if self.blocks[0][0] == "console":
                for machine, command, shown in _COMMAND.findall(self.take("console")):
                    self.check(shown, printed := self._run(self.machines[machine], command))
            else:
                for part in re.findall(r"(?m)^\S.*|(?:^ +.*\n)+", self.take("slack")):
                    self._see(part) if part.startswith(" ") else self._act(*_ACTION.fullmatch(part).groups())
        return printed

    def check(self, shown, actual):
        assert self._matches(shown, actual), f"The page shows:\n{shown}\nThe program printed:\n{actual}"

    def _run(self, world, command):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(["bash", "-c", command], env=world.env, cwd=self.folder or world.user, **options)
        assert done.returncode == 0, f"$ {command}\n{done.stdout}"
        return done.stdout

    def _act(self, name, button, reply, way, text):
        slack, user = self.world.slack, f"U0{name.upper()}"
        self._since = max((message.sequence for message in slack.messages()), default=-1)
        if button:
            slack.tap(next(seen for seen in reversed(self._shown) if button in seen.buttons), button, user=user)
        elif way == "/":
            slack.command(text, user=user)
        elif reply:
            slack.mention(text, user=user, thread=self._thread)
        else:
            self._thread = slack.mention(text, user=user).ts

    def _see(self, shown):
        slack = self.world.slack

        def find():
            versions = (seen for sent in slack.messages() for seen in sent.versions if seen.sequence > self._since)
            return next((seen for seen in versions if self._matches(shown, _as_read(seen))), None)

        self._shown.append(slack.wait_for(find, what=f"the page's message:\n{shown}"))

    def _matches(self, shown, actual):
        """Whether the text has what the page shows. A made-up commit ID keeps to the first real one that it meets."""

        def commit(found):
            return self._commits.get(found[0], f"(?P<id{found[0]}_{found.start()}>[0-9a-f]{{7}})")

        lines = (re.escape(" ".join(line.split())) for line in shown.strip().splitlines())
        pattern = re.sub(_COMMIT, commit, ".*?".join(lines).replace("…", ".*?").replace(r"\ ", " "))
        if found := re.search(pattern, " ".join(actual.split())):
            for group, real in found.groupdict().items():
                assert self._commits.setdefault(group[2:9], real) == real, f"{group[2:9]} stands for two commits"
        return found


def _as_read(message):
    """A message's text with no markup, and then its buttons."""
    text = re.sub(r"<https?:[^|>]*\|([^>]*)>|[*`]", r"\1", message.content)
    return " ".join([text, *(f"[{label}]" for label in message.buttons)])
