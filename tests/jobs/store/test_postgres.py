"""The PostgreSQL adapter, on a real server, behind a network that fails."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from urllib.parse import quote

import pytest
import trustme

from onelane.jobs.errors import StoreError, UnheardCommit
from onelane.jobs.model import Address, Deployment, ScheduleState
from onelane.jobs.store import Store, retry_write
from onelane.jobs.store.postgres import Postgres
from onelane.jobs.store.postgres_connection import Connection, DatabaseAddress
from tests.support.postgres import Server
from tests.support.processes import wait_for

ATTEMPT = Deployment(id=0, project="site", target="live", commit="c0ffee", job=1, state="good", at=1798710090.123456)


@pytest.fixture
def mac(team):
    return team.host("mac")


@pytest.fixture
def store(mac):
    """The store as the host reaches it, through its link."""
    with closing(Store(mac.home, timeout=1)) as store:
        yield store


def slot(name, at=0):
    return ScheduleState(name=name, timing="", slot=at)


@pytest.mark.both_engines
def test_an_error_undoes_only_its_own_block(world):
    store = world.store
    with store.transaction():
        with store.transaction():
            store.schedules.put(slot("before"))
        for name in ("undone", "not UTF-8: \udc80"):
            with suppress(KeyError, UnicodeError), store.transaction():
                store.schedules.put(slot(name))
                raise KeyError
        store.schedules.put(slot("later"))
    with suppress(KeyError), store.transaction():
        store.schedules.put(slot("outer"))
        raise KeyError

    assert [each.name for each in store.schedules.all()] == ["before", "later"]


@pytest.mark.both_engines
def test_text_stays_text_and_sorts_alike(world):
    names = ["100%", "%s %(1)s", "? ?1", "'; DROP TABLE jobs; --", "back\\slash\\", "$$", "Zebra", "apple", "é🧊"]
    for name in names:
        world.store.schedules.put(slot(name))

    assert [each.name for each in world.store.schedules.all()] == sorted(names)


@pytest.mark.both_engines
def test_writers_that_read_first_lose_no_update(world):
    world.store.schedules.put(slot("count"))

    def count(_):
        with closing(Store(world.home)) as store:
            for _ in range(20):
                with store.transaction():
                    store.schedules.put(slot("count", store.schedules["count"].slot + 1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, range(4)))

    assert world.store.schedules["count"].slot == 80


def test_a_host_that_is_cut_off_in_a_transaction_does_not_keep_the_write_lock(mac, store):
    with pytest.raises(StoreError, match="cannot be reached"), store.transaction():
        store.schedules.put(slot("cut off"))
        mac.link.cut()
        mac.store.schedules.put(slot("another host's"))
        mac.link.repair()

    assert [each.name for each in store.schedules.all()] == ["another host's"]


def test_no_new_connection_goes_on_with_a_broken_transaction(mac, store):
    with pytest.raises(StoreError), store.transaction():
        store.schedules.put(slot("first half"))
        mac.link.reset()
        for _ in range(2):
            with suppress(StoreError):
                store.schedules.put(slot("second half"))

    assert store.schedules.all() == []


def test_a_commit_whose_answer_is_lost_counts_once_and_one_that_never_arrived_fails(mac, store):
    unheard = mac.link.break_at("INSERT INTO deploys", "COMMIT")
    assert (store.deploys.put(ATTEMPT), unheard.is_set()) == (1, True)

    mac.link.break_at("INSERT INTO deploys", "COMMIT", delivered=False)
    with pytest.raises(StoreError) as failure:
        store.deploys.put(ATTEMPT)

    assert not isinstance(failure.value, UnheardCommit)
    assert [(each.id, each.at) for each in store.deploys.all()] == [(1, ATTEMPT.at)]


def test_a_commit_that_cannot_be_looked_up_is_in_doubt_unless_its_writer_can_wait(team, mac, store):
    def crash_at_commit():
        """Return what starts the server again. The writer notices the crash before the server is quite gone."""
        gone = mac.link.break_at("INSERT INTO deploys", "COMMIT", then=lambda: team.server.stop(crash=True))
        return lambda *_: gone.wait(20) and team.server.start()

    restart = crash_at_commit()
    try:
        with pytest.raises(UnheardCommit, match="may have been made"):
            store.deploys.put(ATTEMPT)
    finally:
        restart()

    number = retry_write(lambda: store.deploys.put(ATTEMPT), tell=crash_at_commit())

    assert [each.id for each in store.deploys.all()] == [1, number]


def test_a_silent_server_is_given_up_and_a_connection_that_it_closed_is_replaced_unnoticed(mac, store):
    mac.link.reset()
    assert store.schedules.all() == []
    mac.link.reset()
    store.schedules.put(slot("written"))

    mac.link.cut()
    with pytest.raises(StoreError, match=r"no answer in 5 s.*Check that the server is running"):
        store.schedules.all()
    mac.link.repair()

    assert len(store.schedules.all()) == 1


def test_a_listener_is_woken_by_another_hosts_write_and_again_after_it_was_cut_off(mac, store):
    wakings = threading.Semaphore(0)
    with store.listening("messages", wakings.release):
        for key in ("first", "second"):
            assert wakings.acquire(timeout=30)  # for what it may have missed
            mac.store.messages.add(key, "{}", Address(channel="C0DEPLOYS"))
            assert wakings.acquire(timeout=30)
            mac.link.reset()


def test_a_listener_hears_only_what_may_be_about_it(team, store):
    wakings = []
    with store.listening("jobs", lambda: wakings.append(1), about="mac"):
        wait_for(lambda: wakings)
        with store.listening("jobs", lambda: wakings.append(0), about="web"):
            wait_for(lambda: 0 in wakings)
            team.query("NOTIFY jobs, 'web'")
            wait_for(lambda: wakings.count(0) == 2)

    assert wakings == [1, 0, 0]


def test_each_fault_of_the_address_has_its_remedy_and_never_shows_the_password(team):
    good, password = team.url, team.server.password
    with team.machine("closed").link as link:
        closed = team.server.url(team.database, link.port)
    for address, remedy in {
        good.replace(password, f"{password}x"): "Check the user and password",
        f"{good}x": "Create it",
        closed: "Check that the server is running",
        f"{good}?sslmode=require": "Turn on `ssl`",
        f"{good}?sslmode=maybe": "invalid sslmode",
        f"{good}?unknown={password}": "is not an address like",
        good.replace(password, f"x@{password}"): "write @ as %40",
        good.replace(password, f"1/{password}"): "/ as %2F",
        good.replace(password, f"%{password[:1]}z{password}"): "% as %25",
        good.replace("postgresql", "mysql"): "is not an address like",
        good.rpartition("/")[0]: "is not an address like",
    }.items():
        with pytest.raises(StoreError, match=remedy) as failure:
            Postgres(address).query("SELECT")
        assert password not in str(failure.value)


@pytest.mark.parametrize("host", ["db.example.com", "192.0.2.1", "localhost,192.0.2.1"])
def test_a_server_on_another_machine_must_prove_who_it_is(host):
    """A `DatabaseAddress` only reads the text, so nothing is contacted."""
    assert DatabaseAddress(f"postgresql://me@{host}/onelane").settings["sslmode"] == "verify-full"
    for weaker in ("disable", "prefer", "require", "verify-ca"):
        with pytest.raises(StoreError, match="sslmode=verify-full"):
            DatabaseAddress(f"postgresql://me@{host}/onelane?sslmode={weaker}")


def test_tls_works_with_the_right_authority_and_no_other(postgres, tmp_path):
    authority, server = trustme.CA(), Server()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(tmp_path / "right")
    trustme.CA().cert_pem.write_to_path(tmp_path / "wrong")
    with server:
        server.stop()
        pem = server.keep("server.pem", issued.private_key_and_cert_chain_pem.bytes())
        server.start(ssl="on", ssl_cert_file=pem, ssl_key_file=pem)
        verified = f"{server.url('postgres')}?sslmode=verify-full&sslrootcert={quote(str(tmp_path))}"

        with closing(Connection(DatabaseAddress(f"{verified}/right"))) as connection:
            assert connection.tls.startswith("TLSv1.")
            assert connection.run("SELECT repeat('x', 300000)") == [("x" * 300000,)]
        with pytest.raises(StoreError, match="sslrootcert=FILE"):
            Connection(DatabaseAddress(f"{verified}/wrong"))


def test_one_machine_loads_no_driver_and_a_host_without_one_is_told_what_to_install(world, mac):
    def without_driver(machine):
        program = "import sys; sys.modules['psycopg2'] = None; from onelane.bot.cli import main; sys.exit(main())"
        machine.configure("")
        return subprocess.run(
            [sys.executable, "-c", program, "status"], env=machine.env, capture_output=True, text=True
        )

    assert without_driver(world).returncode == 0
    assert "onelane[postgres]" in without_driver(mac).stderr


def test_many_threads_share_a_few_connections_and_slow_calls_hold_up_no_other(team, mac):
    def connections(state="%"):
        sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pool' AND wait_event LIKE ?"
        return team.query(sql, state)[0][0]

    with closing(Postgres(f"{team.url}?application_name=pool")) as database, ThreadPoolExecutor(10) as threads:
        with closing(Postgres(team.url)) as other, other.transaction():
            other.query("SET LOCAL idle_in_transaction_session_timeout = 0; SELECT pg_advisory_xact_lock(1)")
            slow = [threads.submit(database.query, "SELECT pg_advisory_xact_lock_shared(1)") for _ in range(10)]
            wait_for(lambda: connections("advisory") == 10)
            assert database.query("SELECT 1") == [(1,)]
        assert all(call.result() for call in slow)
        wait_for(lambda: connections() == 3)
    wait_for(lambda: not connections())


def test_several_may_set_up_an_empty_database_at_once(team):
    together = threading.Barrier(4)

    def set_up(_):
        with closing(Postgres(team.url, timeout=60)) as database:
            together.wait()
            database.migrate()
            return database.version

    assert team.query("SELECT to_regnamespace('hosts_only')") == [(None,)]
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(set_up, range(4)))) == 1
