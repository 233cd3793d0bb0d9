"""Several machines on one database and one Slack stand-in.

def test_something(team):
    mac, web = team.host("mac"), team.host("web")   # each is a `World` that has joined
    site = web.project("site")
    site.configure()
    slack = mac.serve()
    web.link.cut()                                  # its own network to the database: see `Link`
    team.guest("ci").onelane("lock site -- true")   # it has only the variable
"""

import re
import textwrap
from contextlib import ExitStack, closing

from onelane.jobs import paths
from onelane.jobs.config.schema import Config
from onelane.jobs.hosts.published import publish
from onelane.jobs.store import Store
from onelane.jobs.store.postgres import Postgres
from tests.support.link import Link
from tests.support.slack_stand_in import Slack
from tests.support.world import World


class Team(ExitStack):
    def __init__(self, root, server):
        super().__init__()
        self.root = root
        self.server = server
        self.database = server.create()
        self.callback(server.drop, self.database)
        self.url = server.url(self.database)
        self.slack = None
        self._slacks = self.enter_context(ExitStack())  # it is closed after every machine

    def machine(self, name, root=None):
        """A machine with a name, and an `address` for the database that nothing uses yet."""
        return self.enter_context(Machine(root or self.root / name, self, name))

    def host(self, name, root=None):
        """A machine that has joined."""
        world = self.machine(name, root)
        world.use_database()
        with closing(Postgres(self.url)) as database:
            database.migrate()
        paths.joined(world.home).write_text(f"{name} id-of-{name}")
        publish(world.store, Config(host=name, home=world.home))
        return world

    def guest(self, name, url=None):
        """A machine with only the variable. `url` is a guest's login, which is then reached through its link."""
        world = self.machine(name)
        world.env["ONELANE_DATABASE"] = (url or self.url).replace(f":{self.server.port}/", f":{world.link.port}/")
        return world

    def query(self, sql, *values):
        return self.server.query(sql, values, self.database)

    def open_slack(self, **options):
        self.slack = self.slack or self._slacks.enter_context(Slack(**options))
        return self.slack


class Machine(World):
    def __init__(self, root, team, name):
        super().__init__(root)
        self.team = team
        self.name = name
        self.link = self._stack.enter_context(Link(team.server.port))
        self.address = team.server.url(team.database, self.link.port)
        self._dotenv = {}

    def use_database(self):
        """Put the address in `.env`, and keep it there."""
        self._dotenv = {"ONELANE_DATABASE": self.address}
        with paths.env(self.home).open("a") as file:
            file.write(f"ONELANE_DATABASE={self.address}\n")
        paths.env(self.home).chmod(0o600)

    def configure(self, text, secrets=None):
        text = textwrap.dedent(text)
        text = text if re.search("^host =", text, re.MULTILINE) else f'host = "{self.name}"\n{text}'
        super().configure(text, secrets and secrets | self._dotenv)

    def open_slack(self, **options):
        self.slack = self.team.open_slack(**options)
        return self.slack

    @property
    def store(self):
        """The test's own view, which no fault of the link touches."""
        if not paths.joined(self.home).exists():
            return super().store
        if not self._store or not isinstance(self._store.database, Postgres):
            self._store = Store(self.home, database=Postgres(self.team.url))
        return self._store
