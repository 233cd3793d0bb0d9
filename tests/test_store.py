"""A store that a released version wrote opens whole, and work goes on in it."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from onelane.bot.topics import decode
from onelane.bot.views import show
from onelane.jobs.config.current import load


def test_a_version_1_store_opens_whole(world):
    with closing(sqlite3.connect(world.home / "onelane.db")) as database:
        database.executescript((Path(__file__).parent / "cases/store-1.sql").read_text())
        messages = [number for (number,) in database.execute("SELECT id FROM messages")]
    world.configure(f"""
        projects.site = {{ path = "{world.project()}", targets.production.steps = "true" }}
        projects.api.path = "{world.project("api")}"
    """)
    store, config = world.store, load(world.home)

    assert [job.id for job in store.jobs.history(None, 100)] == list(range(28, 0, -1))
    assert (store.jobs[1].command, store.jobs[1].state) == ("ship site to production: fix the footer", "succeeded")
    assert [store.changes[number].state for number in (15, 18, 20, 22)] == ["landed", "proposed", "discarded", "open"]
    assert store.deploys.current("site", "production").commit.startswith("790b87f")
    assert [freeze.project for freeze in store.freezes.all()] == ["site"]
    assert store.schedules.get("nightly").paused
    for number in messages:
        assert show(decode(store.messages.get(number).topic), config, store, time.time()).headline
    job = world.job("pull api")
    assert (job["id"], job["state"]) == (29, "succeeded")
