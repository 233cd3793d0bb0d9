"""`onelane join`: a first home, a later one, what is refused, and a join that is cut off."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from onelane.jobs.model import Change
from onelane.jobs.store.database import SqlTable
from tests.support import stored
from tests.support.processes import wait_for

TASK = '[tasks.{}]\nsteps = "true"\n'


def contents(store):
    """Every record of every table, whichever host has it."""
    tables = {table.name: table.all() for table in vars(store).values() if isinstance(table, SqlTable)}
    return tables | {"jobs": [msgspec.structs.replace(job, host="") for job in tables["jobs"]]}


def with_a_job(team, name):
    machine = team.machine(name)
    machine.configure(TASK.format(f"on-{name}"))
    machine.succeeds(f"run on-{name}")
    machine.use_database()
    return machine


@pytest.mark.parametrize("version", [1, 2])
def test_the_first_home_is_moved_whole_and_its_numbers_go_on(team, version):
    mac = team.machine("mac")
    mac.configure(TASK.format("next"))
    shutil.copy(Path(stored.__file__).with_name(f"version-{version}.db"), mac.home / "onelane.db")
    given = {"ONELANE_DATABASE": mac.address}

    assert "Nothing was moved, because #" in mac.onelane("join", env=given).stderr
    for job in mac.store.jobs.unfinished():
        mac.edit_job(job.id, state="cancelled")
    before = contents(mac.store)
    joined = mac.json("join", env=given)

    assert contents(mac.store) == before
    assert {job.host for job in mac.store.jobs.all()} == {"mac"}
    assert (joined["whole"], joined["moved"]["job"]) == (True, len(before["jobs"]))
    assert [file.name for file in mac.home.glob("onelane*.d*")] == ["onelane-before-join.db"]
    with closing(sqlite3.connect(joined["kept"][0])) as kept:
        assert kept.execute("SELECT count(*) FROM jobs").fetchall() == [(len(before["jobs"]),)]
    assert Path(joined["kept"][0]).stat().st_mode & 0o077 == 0
    assert mac.succeeds("run next").id == before["jobs"][-1].id + 1  # with only `.env`, which `join` has written
    assert "has already joined" in mac.output("join")


def test_a_later_home_brings_what_is_in_force_and_says_what_stays_behind(team):
    mac, web = with_a_job(team, "mac"), team.machine("web")
    site = web.project()
    project = f'[projects.site]\npath = "{site}"\ntargets.live.steps = "true"\ntargets.next.steps = "true"\n'
    web.configure(project + '[schedules.nightly]\ncron = "0 3 * * *"\ncommand = "pull site"\n')
    web.succeeds("pull site")
    first = web.succeeds("deploy site to live").progress.commit
    site.write("index.html", "second\n")
    web.succeeds("ship site to live: second")
    web.output("freeze site next")
    web.output("pause nightly")
    web.store.changes.put(Change(id=1, project="site", title="open", state="open", touched_at=0))
    web.use_database()
    mac.output("join")

    assert "onelane discard 1" in web.output("join", code=1)
    assert [host.name for host in mac.store.hosts.all()] == ["mac"]
    web.store.changes.end(1, "discarded")
    web.succeeds("pull site")  # its file is in use until it is moved
    said = web.output("join")

    assert "only this came along: 2 jobs, 2 deploys, 1 freeze, 1 schedule" in said
    assert (
        f"stays behind in {web.home}/onelane-before-join.db and {web.home}/logs-before-join: 2 jobs, 1 change" in said
    )
    assert (web.home / "logs-before-join/3.log").exists() and not (web.home / "logs").exists()
    assert mac.store.jobs[1].title == "run on-mac"
    assert web.store.schedules["nightly"].paused and web.store.freezes.get("site next")
    assert first[:7] in web.output("history site live")
    assert [deploy.job for deploy in web.store.deploys.all()] == [5, 6]  # which none of its old buttons has
    assert web.succeeds("rollback site live").id == 7
    assert web.store.deploys.current("site", "live").commit == first


def test_a_later_homes_old_button_does_not_act_on_the_first_homes_job_of_that_number(team):
    mac, web = team.machine("mac"), team.machine("web")
    cards = {}
    for machine in (mac, web):
        machine.configure(f'[tasks.on-{machine.name}]\nsteps = "false"\n')
        slack = machine.serve(rate_limits=False)
        slack.command(f"run on-{machine.name}")
        cards[machine] = slack.message_with("❌ #1", f"on-{machine.name}")
        wait_for(lambda machine=machine: not machine.store.messages.pending())
        machine.stop_bot()
        machine.use_database()
        machine.output("join")
    mac.serve()

    slack.tap(cards[web], "Retry")
    slack.message_with("that button is from before `onelane join`")
    assert len(mac.store.jobs.all()) == 1
    slack.tap(cards[mac], "Retry")
    slack.message_with("❌ #2", "on-mac")


def test_an_env_file_that_others_could_read_is_made_private(team):
    mac = with_a_job(team, "mac")
    (mac.home / ".env").chmod(0o644)

    assert ".env was open to other users" in mac.output("join")
    assert (mac.home / ".env").stat().st_mode & 0o777 == 0o600
    assert ".env" not in mac.output("join")


def test_a_name_that_another_host_has_is_refused_and_nothing_moves(team):
    with_a_job(team, "mac").output("join")
    twin = team.machine("twin")
    given = {"ONELANE_DATABASE": twin.address}
    twin.configure('host = "mac"\n' + TASK.format("own"))
    twin.succeeds("run own")

    assert 'another machine has joined as "mac"' in twin.json("join", env=given)["error"]
    twin.configure(TASK.format("on-mac"))
    assert "has the name of a task on mac" in twin.json("join", env=given)["error"]

    assert twin.succeeds("run on-mac").id == 2  # on its own file, as before
    assert team.query("SELECT name FROM hosts") == [("mac",)]


def test_join_says_what_it_lacks(team, world):
    mac = team.machine("mac")
    given = {"ONELANE_DATABASE": mac.address}
    world.configure("")
    assert "Add ONELANE_DATABASE=" in world.output("join", code=2)
    assert 'write host = "NAME"' in world.onelane("join", env=given).stderr

    mac.configure('[schedules.x]\ncron = "0 3 * * *"\ncommand = "run x"\n' + TASK.format("x"))
    assert "run `onelane join`" in mac.onelane("run x", env=given).stderr
    mac.serve()
    assert "Stop that one first" in mac.onelane("join", env=given).stderr
    mac.stop_bot()
    assert "run `onelane join`" in mac.onelane("serve", env=given).stderr


@pytest.mark.parametrize("delivered", [True, False], ids=["after its commit", "before it"])
def test_a_join_that_is_killed_is_finished_by_the_next_and_copies_nothing_twice(team, delivered):
    mac = with_a_job(team, "mac")
    killed = mac.link.break_at("INSERT INTO jobs", "COMMIT", delivered=delivered, then=lambda: joining.kill())
    joining = mac.start("join")
    assert killed.wait(60) and joining.wait(60) == -9
    assert "run it again" in mac.output("run on-mac", code=1)

    assert "moved there whole: 1 job" in mac.output("join")

    assert [job.title for job in mac.store.jobs.all()] == ["run on-mac"]
    assert (mac.home / "logs/1.log").exists()
