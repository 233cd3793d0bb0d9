"""What a release stored opens, whole, in every later one.

Each file in `stored/` was written by a real bot of its format version, with made-up people, and must never change
once that is released. It was taken with one job running, one waiting and one asking, as `stored/write.py` does.
"""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from onelane.bot.config import load
from onelane.bot.topics import decode
from onelane.bot.views import show
from onelane.jobs.store.schema import MIGRATIONS

STORED = Path(__file__).parents[2] / "support" / "stored"
TABLES = ("jobs", "messages", "deploys", "freezes", "schedules", "changes")


def query(file, sql):
    with closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(sql)]


def within(old, new):
    """Whether all that was stored is still there. A later version may have added fields."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def as_read_today(step):
    """Version 1 had one step for deploys and rollbacks, and each of its values must reach today's two."""
    if "rollback" not in step:
        return step
    same = {key: step[key] for key in ("checkout", "target", "gate", "health", "health_wait", "can_roll_back")}
    same["path"] = step["checkout"]["path"] if step["own_checkout"] else None
    if step["rollback"]:
        return same | {
            "type": "Rollback",
            "script": step["undo"] or step["script"],
            "undoes": step["undoes"],
            "yes": step["yes"],
        }
    return same | {key: step[key] for key in ("type", "script", "ref", "only_branch", "check")}


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1))
def stored(request, world):
    file = STORED / f"version-{request.param}.db"
    assert query(file, "PRAGMA user_version") == [{"user_version": request.param}]
    shutil.copy(file, world.home / "onelane.db")
    projects = (
        f'projects.{n} = {{ path = "{world.project(n)}", targets.production.steps = "true" }}\n'
        for n in ("site", "api")
    )
    world.configure("".join(projects) + 'schedules.nightly = { cron = "0 3 * * *", command = "sync site" }')
    return file


@pytest.mark.parametrize("name", TABLES)
def test_every_value_of_every_row_is_read(world, stored, name):
    table = getattr(world.store, name)
    rows = query(stored, f"SELECT * FROM {name} ORDER BY rowid")

    records = json.loads(msgspec.json.encode(table._select("ORDER BY rowid")))

    parsed = [{k: json.loads(v) if k in table.nested and v else v for k, v in row.items()} for row in rows]
    for job in parsed if name == "jobs" else ():
        for stage in job["plan"]["stages"]:
            stage["steps"] = list(map(as_read_today, stage["steps"]))
    assert rows and within(parsed, records)


def test_every_stored_message_can_be_drawn(world, stored):
    for row in query(stored, "SELECT topic FROM messages"):
        topic = decode(row["topic"])

        assert within(json.loads(row["topic"]), json.loads(msgspec.json.encode(topic)))
        assert show(topic, load(world.home), world.store, time.time()).headline


def test_its_history_deploys_freeze_pause_and_change_are_shown(world, stored):
    first = world.json("history --limit 100")[-1]
    projects = {project["name"]: project for project in world.json("status")["projects"]}

    assert (first["command"], first["url"]) == ("ship site to production: the café page", "https://www.example.com")
    assert projects["site"]["targets"][0]["commit"] == first["commit"]
    assert projects["api"]["freeze"]["reason"] == "an audit"
    assert world.json("schedules")[0]["paused"] is True
    assert [change["title"] for change in world.json("changes")] == ["three"]


def test_its_running_job_is_closed_and_its_waiting_job_runs_from_the_stored_plan(world, stored):
    number = {job.state: job.id for job in world.store.jobs.unfinished()}
    world.edit_job(number["waiting"], ready_at=time.time())

    world.start("serve")

    assert [world.wait_for_job(number[state]).state for state in ("running", "waiting")] == ["interrupted", "succeeded"]
    assert (world.user / "ran").read_text() == "kept\n"


def test_migrations_only_add_so_that_an_old_supervisor_can_go_on_writing(world, stored):
    world.store.close()
    now = world.home / "onelane.db"

    tables = {row["name"] for row in query(stored, "SELECT name FROM sqlite_master WHERE type = 'table'")}
    assert tables > set(TABLES)
    for name in tables:
        old, new = (query(file, f"PRAGMA table_info({name})") for file in (stored, now))
        assert new[: len(old)] == old
        assert not [column for column in new[len(old) :] if column["notnull"] and column["dflt_value"] is None]


def test_the_migrations_still_make_what_each_version_stored(stored):
    (version,) = query(stored, "PRAGMA user_version")[0].values()
    with closing(sqlite3.connect(":memory:")) as fresh:
        for migration in MIGRATIONS[:version]:
            fresh.executescript(";".join(migration))
        made = {sql for (sql,) in fresh.execute("SELECT sql FROM sqlite_master")}

    assert made == {row["sql"] for row in query(stored, "SELECT sql FROM sqlite_master")}


def test_a_commit_reaches_the_drive_on_macos_too(world):
    flushing = [world.store.jobs._database.query(f"PRAGMA {name}") for name in ("synchronous", "fullfsync")]

    assert flushing == [[(2,)], [(1,)]]
