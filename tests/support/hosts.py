"""Drive the hosts of a `team` without Slack."""

from msgspec.structs import replace

from onelane.bot.config import load
from onelane.bot.handlers import Request, handle
from onelane.jobs.hosts.published import config_of, publish, with_owners
from onelane.jobs.model import Person
from tests.support.processes import wait_for
from tests.support.project import toml

ANN = Person("U0ANN", "Ann", "slack")


def task(name, *steps, **keys):
    return f"[tasks.{name}]\n{toml(steps=list(steps), **keys)}"


def published(world):
    """Publish a host's file, as its `serve` would."""
    publish(world.store, config := load(world.home))
    return config


def send(text, *, taken_by, owner):
    """Take a command from Slack on one host, knowing only what another has published. Return its job."""
    store = taken_by.store
    config = with_owners(replace(config_of(store, owner.name), home=taken_by.home), store.hosts.all())
    answer = handle(Request(text=text, person=ANN, key=f"test:{len(store.jobs.all())}"), config, store)
    return store.jobs[answer.job]


def serve_without_slack(world):
    started = world.bot_log.count("Serving")
    with (world.root / "serve.log").open("a") as log:
        world.bot = world.start("serve", stdout=log, stderr=log)
    wait_for(lambda: world.bot_log.count("Serving") > started or world.bot.poll() is not None)
    assert world.bot.poll() is None, world.bot_log
