"""Locks across machines, with real hosts and guests: one queue, and nothing but proof or a person frees a holder."""

import os
import signal
from contextlib import closing, nullcontext

import pytest

from onelane import Lock, LockError
from onelane.jobs import paths
from onelane.jobs.hosts.absent import forget
from onelane.jobs.store.postgres import Postgres
from onelane.jobs.store.postgres_connection import Refused
from onelane.locking.directory import queue
from tests.support.harm import cut_the_power
from tests.support.hosts import published, send, serve_without_slack, task
from tests.support.processes import alive, wait_for


@pytest.fixture
def web(team):
    """The host that keeps `db`. It is not serving yet."""
    web = team.host("web")
    web.configure('keeps = ["db"]\n' + task("backup", f"echo web >> {web.root}/order", locks=["db"]))
    published(web)
    return web


def db_queue(web):
    return queue(paths.locks(web.home), "db")


def line_up(web, machine, name, *options, script=None):
    """Start an `onelane lock db`, and wait until it is in the keeper's queue."""
    script = script or f"echo {name} >> {web.root}/order"
    process = machine.start("lock", "db", "--label", name, *options, "--", "sh", "-c", script)
    wait_for(lambda: any(place.label.endswith(name) for place in db_queue(web)), explain=lambda: web.bot_log)
    return process


def hold(web, machine, name="first"):
    process = line_up(web, machine, name, script=f"{web.gate(name)}; echo {name} >> {web.root}/order")
    return process, web.wait_at(name)


def user_of_db(team, *steps, **keys):
    mac = team.host("mac")
    mac.configure(task("migrate", *steps, locks=["db"], **keys))
    published(mac)
    return mac


def test_guests_jobs_and_local_programs_take_turns_in_order_of_arrival(team, web):
    mac = user_of_db(team, f"echo job >> {web.root}/order")
    serve_without_slack(web)
    serve_without_slack(mac)
    ci = team.guest("ci")
    with Lock("db", directory=paths.locks(web.home), label="local"):
        guest = line_up(web, ci, "guest")
        job = send("run migrate", taken_by=web, owner=mac)
        wait_for(lambda: len(db_queue(web)) == 3)
        others = [line_up(web, web, "keeper"), line_up(web, mac, "host"), line_up(web, ci, "guest-again")]
        assert wait_for(lambda: web.store.jobs[job.id].blocker).label == "local"
        refused = ci.onelane("lock db --wait 0s -- true")
        assert (refused.returncode, "db is held by local" in refused.stderr) == (75, True)
        assert web.lines("order") == []
    assert [process.wait(60) for process in (guest, *others)] == [0] * 4
    assert web.lines("order") == ["guest", "job", "keeper", "host", "guest-again"]
    assert "db is held by local" in guest.stderr.read()
    assert ci.onelane("lock", "db", "--wait", "0s", "--", "sh", "-c", "exit 7").returncode == 7
    nested = ci.onelane("lock db -- onelane lock db -- true")
    assert (nested.returncode, "--reentrant" in nested.stderr) == (2, True)
    assert ci.onelane("lock db -- onelane lock db --reentrant -- true").returncode == 0
    wait_for(lambda: not db_queue(web))
    assert [file for file in ci.home.rglob("*") if not file.is_dir()] == []


def test_a_terminal_job_needs_no_serve_of_its_own_and_one_with_no_wait_gets_a_free_lock(team, web):
    mac = user_of_db(team, "true", wait="0s")
    serve_without_slack(web)
    mac.succeeds("run migrate")
    wait_for(lambda: not db_queue(web))
    with Lock("db", directory=paths.locks(web.home), label="local"):
        job = mac.run_job("run migrate")
    assert (job.state, job.blocker.label) == ("skipped", "local")


def test_a_holder_that_is_cut_off_keeps_the_lock_while_its_keeper_is_killed(team, web):
    serve_without_slack(web)
    ci = team.guest("ci")
    first, _ = hold(web, ci)
    second = line_up(web, team.guest("laptop"), "second")
    ci.link.cut()
    web.stop_bot(kill=True)
    third = line_up(web, web, "third")
    assert Lock("db", directory=paths.locks(web.home)).try_acquire() is None
    serve_without_slack(web)
    web.open("first")
    assert "db is not free yet" in first.stderr.readline()
    assert web.lines("order") == ["first"]
    ci.link.repair()
    assert [process.wait(60) for process in (first, second, third)] == [0] * 3
    assert web.lines("order") == ["first", "second", "third"]


def test_others_wait_for_a_keeper_that_is_down_and_its_own_programs_need_no_database(team, web):
    ci = team.guest("ci")
    done = ci.onelane("lock db --wait 0s -- true")
    assert (done.returncode, "its keeper, web, which does not answer" in done.stderr) == (75, True)
    serve_without_slack(web)
    profiled = web.onelane("lock db -- true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (profiled.returncode, "psycopg2" in profiled.stderr, "msgspec" in profiled.stderr) == (0, False, False)
    ci.link.break_at("ask(", delivered=False, then=ci.link.cut)
    done = ci.onelane("lock db -- echo ran")
    assert (done.returncode, done.stdout, "cannot be reached" in done.stderr) == (1, "", True)


def test_a_killed_guests_program_keeps_the_lock_and_its_next_command_frees_it(team, web):
    serve_without_slack(web)
    ci = team.guest("ci")
    first, shell = hold(web, ci)
    first.kill()
    assert ci.onelane("lock db --wait 0s -- true").returncode == 75
    web.open("first")
    wait_for(lambda: not alive(shell))
    assert ci.onelane("lock db -- true").returncode == 0


def test_a_vanished_holder_keeps_the_lock_until_a_person_confirms_evict(team, web):
    mac = user_of_db(team, "true")
    serve_without_slack(web)
    slack = mac.serve()
    first, _ = hold(web, team.guest("ci"))
    slack.mention("run migrate")
    slack.message_with("db", ": first", "#1 run migrate")
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    team.query("UPDATE places SET heard_at = heard_at - 86400 WHERE state = 'held'")
    slack.mention("status")
    slack.message_with("db is held by", ": first", "1. mac: #1 run migrate")

    slack.mention("evict DB", user="U0BOB")
    question = mac.wait_for_question(2)
    assert "Have you made sure that its work has stopped?" in question.content
    assert (mac.store.jobs[1].state, mac.store.jobs[2].host) == ("waiting", "web")
    slack.tap(question, "Confirm", user="U0BOB")
    assert mac.wait_for_job(1).state == "succeeded"
    slack.message_with("Bob confirmed that", "first has stopped, and freed db")


def test_evict_has_a_holder_that_is_heard_from_stop_its_own_work(team, web):
    serve_without_slack(web)
    first, shell = hold(web, team.guest("ci"))
    second = line_up(web, web, "second")
    web.succeeds("evict db --yes")
    assert not alive(shell)
    assert (first.wait(60), second.wait(60)) == (128 + signal.SIGTERM, 0)
    assert "first was evicted from db" in first.stderr.read()
    assert web.bot.poll() is None  # a proxy names no process


def test_a_job_holds_its_place_until_recovery_or_a_person_ends_it(team, web):
    mac = user_of_db(team, web.gate("job"))
    serve_without_slack(web)

    def reboot_during_a_job():
        (web.root / "job.at").unlink(missing_ok=True)
        serve_without_slack(mac)
        job = send("run migrate", taken_by=web, owner=mac)
        web.wait_at("job")
        cut_the_power(mac)
        mac._end_processes()
        mac._started.clear()
        assert web.onelane("lock db --wait 0s -- true").returncode == 75
        return job

    job = reboot_during_a_job()
    web.fails("evict db --yes", saying="hosts forget mac")
    mac.onelane("history")
    assert web.store.jobs[job.id].state == "interrupted"
    assert web.onelane("lock db -- true").returncode == 0

    reboot_during_a_job()
    team.query("UPDATE hosts SET serving = 0 WHERE name = 'mac'")
    forget(web.store, "mac", "Ann")
    assert web.onelane("lock db -- true").returncode == 0


def test_what_cannot_be_locked_from_here_is_refused(team, web):
    mac, ci = user_of_db(team, "true"), team.guest("ci")
    done = ci.onelane("lock bd -- echo ran")
    assert (done.returncode, done.stdout) == (2, "")
    assert 'No host keeps a lock "bd"' in done.stderr
    assert "backup, db, migrate" in done.stderr

    serve_without_slack(mac)
    for key in ("db", "Backup"):
        with pytest.raises(LockError, match=f"host web.*onelane lock {key}") as raised:
            Lock(key, directory=paths.locks(mac.home)).acquire()
        assert raised.value.code == "kept_elsewhere"
    for key in ("migrate", "anything else"):
        Lock(key, directory=paths.locks(mac.home)).acquire().release()


def test_a_host_that_is_not_serving_learns_that_another_now_keeps_its_lock(team):
    mac, web = user_of_db(team, "true"), team.host("web")
    mac.output("lock db -- true")
    web.configure('keeps = ["db"]')
    published(web)
    with Lock("db", directory=paths.locks(web.home)):
        assert mac.onelane("lock db --wait 0s -- true").returncode == 75


@pytest.mark.parametrize(
    ("variable", "env", "config", "guest"),
    [
        (True, "", "", True),
        (False, "export ONELANE_DATABASE='postgresql://127.0.0.1:1/x'", "", True),
        (False, "# ONELANE_DATABASE=postgresql://127.0.0.1:1/x\nONELANE_DATABASE=\nOTHER=1", "", False),
        (True, "", task("other", "true"), True),
        (True, "", 'host = "mac"\n' + task("feedback", "true"), True),
        (True, "", 'host = "mac"\n' + task("db", "true"), False),
    ],
)
def test_the_library_takes_no_local_lock_for_a_guest(tmp_path, monkeypatch, variable, env, config, guest):
    monkeypatch.setenv("ONELANE_HOME", str(tmp_path))
    monkeypatch.setenv("ONELANE_DATABASE", "postgresql://127.0.0.1:1/x" * variable)
    paths.env(tmp_path).write_text(env)
    if config:
        paths.config(tmp_path).write_text(config)
    with pytest.raises(LockError, match="guest") if guest else nullcontext():
        Lock("db").acquire().release()
    Lock("db", directory=tmp_path / "own").acquire().release()


def test_a_projects_lock_warns_a_guest_of_its_freeze_and_the_channel_of_the_wait(team, web):
    web.project().configure()
    slack = web.serve()
    web.output("freeze site: launch day")
    wait_for(lambda: "launch day" in web.output("lock site -- true"))
    with Lock("site", directory=paths.locks(web.home), label="editor"):
        guest = team.guest("ci").start("lock site -- true")
        slack.message_with("site", "editor", ": true")
    assert guest.wait(60) == 0
    assert "launch day" in guest.stderr.read()


def test_an_owner_that_is_no_superuser_is_told_what_guests_need(team):
    owner = f"{team.database}_owner"
    team.query(f"CREATE ROLE {owner} LOGIN PASSWORD '{team.server.password}'")
    team.query(f"ALTER DATABASE {team.database} OWNER TO {owner}")
    web = team.machine("web")
    web.address = web.address.replace("onelane:", f"{owner}:")
    web.use_database()
    web.configure('keeps = ["db"]')
    ci = team.guest("early")
    assert "run `onelane join` on a host" in ci.output("lock db -- true", 1)
    assert "uses `Lock`" in web.output("join")

    team.query(web.output("hosts guest ci", 1).rpartition("run: ")[2])
    made = web.onelane("hosts guest ci")
    with closing(Postgres(made.stdout.strip())) as guest, web.store.transaction():
        held = guest.query("SELECT locktype, relation FROM pg_locks WHERE mode = 'ExclusiveLock' AND database <> 0")
    assert [kind for kind, _ in held] == ["relation"]  # and no advisory lock, which this guest could take
    team.query(made.stderr.rpartition("here: ")[2])
    made = web.onelane("hosts guest ci")
    assert "superuser" not in made.stderr
    assert "Guests: ci" in web.output("hosts")
    serve_without_slack(web)
    ci.env["ONELANE_DATABASE"] = made.stdout.strip()
    ci.output("lock db -- true")


def test_a_guests_login_takes_locks_and_does_nothing_else(team, web):
    def login(name):
        address = web.onelane(f"hosts guest {name}").stdout.strip()
        return address.replace(f":{web.link.port}/", f":{team.server.port}/")

    serve_without_slack(web)
    old, address, other = login("ci"), login("ci"), Postgres(login("laptop"))
    first, _ = hold(web, team.guest("runner", address))
    (place,) = db_queue(web)
    assert place.label == "ci: first"
    assert "Check the user and password" in team.guest("stale", old).onelane("lock db -- true").stderr

    tables = [name for (name,) in team.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]
    forbidden = [f"{verb} FROM {table}" for table in tables for verb in ("SELECT *", "DELETE")]
    forbidden += ["CREATE TABLE mine ()", "CREATE TEMP TABLE places ()"]
    forbidden += ["SELECT 1; LOCK hosts_only.write_lock", "PREPARE locking AS DELETE FROM hosts_only.write_lock"]
    for statement in [*forbidden, "SELECT lo_create(0)", "CREATE ROLE mine"]:
        with pytest.raises(Refused, match="permission denied"):
            other.query(statement)
    other.query("SELECT leave(?)", [place.id])
    assert team.query("SELECT state FROM places WHERE id = ?", place.id) == [("held",)]
    other.close()

    web.open("first")
    assert first.wait(60) == 0
    assert "cannot name a guest" in web.output("hosts guest a;b", 2)
    web.output("hosts guest ci --remove")
    assert team.guest("gone", address).onelane("lock db -- true").returncode == 1
    assert "The guests are: laptop" in web.output("hosts guest ci --remove", 2)
