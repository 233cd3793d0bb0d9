"""Have a real bot write the sample of the newest store version: `python -m tests.support.stored.write`.

Run it when that version changes, and never after its release.
"""

import re
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from onelane.jobs.store.schema import MIGRATIONS
from tests.support.processes import wait_for
from tests.support.world import World

CONFIGURATION = """
    [projects.site]
    path = "{site}"
    check = "true"
    agent = {{ command = "date +%s | tee -a note-$ONELANE_JOB.txt", sandbox = false }}
    targets.production.steps = ["! grep -q bad index.html", "echo https://www.example.com"]

    [projects.api]
    path = "{api}"
    targets.production = {{ steps = "true", approvers = ["U0BOB"], secrets = ["DEPLOY_KEY"] }}

    [tasks]
    careful = {{ confirm = true, steps = "true" }}
    slow = {{ project = "site", steps = "{gate}" }}
    note = {{ locks = ["site"], wait = "364d", steps = "echo kept > $HOME/ran" }}

    [schedules]
    nightly = {{ cron = "0 3 * * *", command = "sync site" }}
"""


def play(world):
    site = world.project("site")
    settings = CONFIGURATION.format(site=site, api=world.project("api"), gate=world.gate("slow"))
    world.configure(settings, {"DEPLOY_KEY": "a-made-up-value"})
    slack = world.serve(rate_limits=False)
    numbers = iter(range(1, 100))

    def job(line, state="succeeded"):
        slack.command(line)
        return world.wait_for_job(next(numbers), state).id

    site.write("index.html", "café\n")
    job("ship site: the café page")
    site.write("index.html", "bad\n")
    job("ship site: a bad page", "failed")
    job("rollback site")
    slack.command("unfreeze site")
    asked = job("deploy api", "asking")
    slack.command(f"approve {asked}", user="U0BOB")
    world.wait_for_job(asked, "succeeded")
    site.write("draft.txt", "unfinished\n")
    job("shelve site")
    job(f"land {job('ask site: add a note')}")
    job(f"propose {job('ask site: one')}")
    job(f"discard {job('ask site: two')}")
    job("ask site: three")
    job("evict site --yes")
    for line in ("pause nightly", "status", "deplyo", "freeze api: an audit"):
        slack.command(line)
    job("run careful", "asking")
    job("run slow", "running")
    world.wait_at("slow")
    slack.command(f"cancel {job('pull site', 'waiting')}")
    last = job("run note", "waiting")
    wait_for(lambda: world.store.jobs[last].blocker and world.store.messages.card(last).ts)


def save(world, sample):
    """Copy the store, without this machine's paths, ports and process IDs."""
    with closing(sqlite3.connect(world.home / "onelane.db")) as store, closing(sqlite3.connect(":memory:")) as copy:
        store.backup(copy)

        def elsewhere(text):
            text = text.replace(f'"{world.user}"', '"/"')  # the waiting job needs a folder that is there
            text = text.replace(str(world.user), "/home/owner").replace(str(world.root), "/home/owner")
            return re.sub(r"127\.0\.0\.1:\d+", "127.0.0.1:9", text)

        copy.create_function("elsewhere", 1, elsewhere)
        columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE c.type = 'TEXT'"
        with copy:
            for table, column in copy.execute(columns).fetchall():
                copy.execute(f'UPDATE {table} SET "{column}" = elsewhere("{column}") WHERE "{column}" NOT NULL')
            copy.execute("UPDATE jobs SET session = json_set(session, '$.id', 99999999) WHERE session NOT NULL")
        sample.unlink(missing_ok=True)
        copy.execute("VACUUM INTO ?", [str(sample)])
    with closing(sqlite3.connect(sample)) as saved:
        saved.execute("PRAGMA journal_mode = WAL")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, World(Path(folder).resolve()) as world:
        play(world)
        save(world, Path(__file__).with_name(f"version-{len(MIGRATIONS)}.db"))
