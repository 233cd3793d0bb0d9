"""A project: its folder, which is a clone of a bare remote, and its table in `onelane.toml`."""

import json
import shlex
import sys
from pathlib import Path

from tests.support.host import COPY
from tests.support.repository import Repository

AGENT_STAND_IN = str(Path(__file__).with_name("agent_stand_in.py"))
ONE_PAGE = {"index.html": "first\n"}
TWO_PAGES = ONE_PAGE | {"pricing.html": "free\n", ".gitignore": "*.local\n"}
FREE = {"write": {"index.html": "There is a free tier.\n"}}  # a turn of the agent stand-in


def toml(**keys):
    def value(item):
        if isinstance(item, dict):
            return "{ " + ", ".join(f"{name} = {value(each)}" for name, each in item.items()) + " }"
        return f"[{', '.join(map(value, item))}]" if isinstance(item, list) else json.dumps(item)

    return "".join(f"{name} = {value(item)}\n" for name, item in keys.items())


class Project(Repository):
    def __init__(self, world, name, path, files):
        super().__init__(path, world.env, Repository(world.root / f"{name}.git", world.env))
        self._world, self._name = world, name
        for repository, options in ((self.remote, ["--bare"]), (self, [])):
            repository.path.mkdir()
            repository.git("init", "-q", *options)
        self.git("remote", "add", "origin", self.remote)
        self.commit(files, "First")
        self.git("push", "-q", "-u", "origin", "main")

    def configure(self, *tables, dotenv=None, **settings):
        """Write `onelane.toml`: this project with these settings, then the tables. `dotenv` is onelane's `.env`."""
        own = f"[projects.{self._name}]\n" + toml(**{"path": str(self)} | settings)
        self._world.configure("\n".join([own, *tables]), dotenv)

    def target(self, name="production", **settings):
        """A target's table. Unless it is given other steps, it deploys to `world.host`."""
        defaults = {"steps": COPY, "env": {"LIVE": str(self._world.host.folder)}}
        return f"[projects.{self._name}.targets.{name}]\n" + toml(**defaults | settings)

    def configure_agent(self, turns, *tables, program="claude", production=None, **settings):
        """Configure the project with the agent stand-in, which plays `turns`, and with a target of these settings.

        The stand-in keeps its records outside the worktree, so it has no sandbox.
        """
        self._world.install(program, f'exec {shlex.join([sys.executable, "-IS", AGENT_STAND_IN, program])} "$@"')
        (self._world.root / "agent.json").write_text(json.dumps(turns))
        agent = {"command" if program == "plain" else "preset": program, "sandbox": False}
        self.configure(self.target(**production or {}), *tables, agent=agent, **settings)

    def push(self, page):
        return self.commit({"index.html": page}, f"Say {page}", push=True)

    def release(self, page):
        """Push a page and deploy it from the terminal, however that ends."""
        commit = self.push(page)
        self._world.onelane(f"deploy {self._name} production --yes")
        return commit

    @property
    def checkout(self):
        """The checkout that onelane keeps for `production`."""
        return Repository(self._world.home / f"checkouts/{self._name}/targets/production/{self._name}", self._env)
