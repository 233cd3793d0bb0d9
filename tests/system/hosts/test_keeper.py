"""A keeper and its askers in one process, where time and lost writes can be arranged."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import pytest

from onelane import Lock
from onelane.bot.hosts.keeper import Keeper
from onelane.jobs import paths
from onelane.jobs.errors import ConfigError
from onelane.jobs.hosts.absent import forget, skip_overdue
from onelane.jobs.hosts.asker import Asker, joiner
from onelane.jobs.model import Refusal
from onelane.jobs.store.places import Places
from onelane.locking.directory import queue
from tests.support.hosts import published, send, task
from tests.system.upgrade.conftest import released_source  # noqa: F401


class Scene(ExitStack):
    """`web` keeps `db`, and has been connected for an hour."""

    def __init__(self, team):
        super().__init__()
        self.team, self.web = team, team.host("web")
        self.web.configure('keeps = ["db"]')
        self.config = published(self.web)
        self.lock = Lock("db", directory=paths.locks(self.web.home), label="local")
        self.keeper = None
        self.start_keeper()
        self.callback(self.kill_keeper)

    def start_keeper(self):
        self.keeper = Keeper(self.web.store, lambda: self.config, self.web.store.hosts.all)
        self.keeper.connected_since -= 3600

    def kill_keeper(self):
        for proxy in self.keeper._proxies.values():
            proxy.hand_over()

    def tick(self):
        self.keeper._review_at = 0
        self.keeper.tick()

    def join(self, name, host=""):
        """Queue an asker that is heard from only when the test asks for it."""
        asker = self.enter_context(closing(Asker(self.team.root / name, self.web.store.database, "test", host)))
        asker.close()
        asker.machine = name
        ticket = asker.join("db", "deploy.sh")
        self.callback(ticket.hand_over)
        self.tick()
        return ticket

    def hold(self, name, host=""):
        ticket = self.join(name, host)
        assert self.holds(ticket)
        return ticket

    def holds(self, ticket):
        self.tick()
        ticket.ask()
        self.tick()
        return ticket.taken

    def pass_time(self, seconds):
        self.team.query("UPDATE places SET heard_at = heard_at - ?", seconds)
        self.tick()
        self.tick()

    @property
    def queue(self):
        return [place.label for place in queue(self.lock.directory, "db")]

    def told(self, words):
        return [message for message in self.web.store.messages.all() if words in message.topic]


@pytest.fixture
def scene(team):
    with Scene(team) as scene:
        yield scene


def test_age_never_frees_a_holder_and_the_channel_is_told_once(scene):
    holder = scene.hold("ci")
    scene.pass_time(12 * 60)
    assert scene.queue == ["ci: deploy.sh, not heard from for 12m"]
    scene.kill_keeper()
    scene.start_keeper()
    scene.pass_time(365 * 86400)
    assert scene.lock.try_acquire() is None
    assert not scene.holds(scene.join("laptop"))
    (message,) = scene.told("ci: deploy.sh holds db, and has gone silent")
    assert message.address.channel == "C0DEPLOYS"
    holder.ask()
    scene.tick()
    assert scene.queue[0] == "ci: deploy.sh"


def test_a_silent_waiter_is_dropped_and_joins_again_at_the_back(scene):
    with scene.lock:
        paused, other = scene.join("paused"), scene.join("other")
    scene.tick()  # the lock is on offer to the first
    scene.team.query("UPDATE places SET heard_at = heard_at - 31 WHERE id = ?", paused.id)
    scene.tick()
    assert not scene.holds(paused)
    assert scene.holds(other)
    assert scene.queue == ["other: deploy.sh", "paused: deploy.sh"]


def test_nobody_is_dropped_for_an_outage_of_the_database(scene):
    scene.keeper.connected_since += 3600
    with scene.lock:
        scene.join("ci")
        scene.pass_time(600)
        assert scene.queue == ["local", "ci: deploy.sh"]


def test_a_holder_passes_the_lock_straight_to_the_next_machine_but_never_past_a_local_waiter(scene):
    first, second = scene.hold("first"), scene.join("second")
    local = scene.web.start("lock", "db", "--", "sh", "-c", scene.web.gate("local"))
    assert "Waiting" in local.stderr.readline()
    third = scene.join("third")
    first.release()
    second.ask()  # with no tick of the keeper
    assert second.taken
    scene.tick()
    second.release()
    assert not scene.holds(third)
    scene.web.wait_at("local")
    assert not scene.holds(third)
    scene.web.open("local")
    local.wait(60)
    assert scene.holds(third)


@pytest.mark.parametrize("restore", ["DELETE FROM places", "UPDATE places SET state = 'waiting'"])
def test_lost_writes_let_no_second_holder_in(scene, restore):
    holder = scene.hold("ci")
    scene.team.query(restore)
    scene.kill_keeper()
    scene.start_keeper()
    scene.pass_time(600)
    other = scene.join("laptop")
    assert not scene.holds(other)
    assert scene.told("has gone silent")
    holder.release()
    assert scene.holds(other)


def test_a_holder_that_is_heard_from_outlasts_a_restore_that_its_keeper_slept_through(scene):
    holder = scene.join("ci")
    scene.kill_keeper()
    holder.ask()
    assert holder.taken
    scene.team.query("UPDATE places SET state = 'waiting', heard_at = heard_at - 600")
    holder._asker.tend()
    scene.start_keeper()
    scene.pass_time(0)
    assert scene.lock.try_acquire() is None


@pytest.mark.parametrize("forgotten", [False, True])
def test_a_holder_that_is_evicted_after_a_long_silence_still_learns_of_it(scene, forgotten):
    holder, places, stopped = scene.hold("mac", host="mac"), Places(scene.web.store.database), []
    scene.pass_time(30 * 86400)
    if forgotten:
        places.leave_all_of("mac", "Ann")
    else:
        places.evict(holder.id, "Ann")
    scene.keeper._clear_at = 0
    scene.tick()
    holder._asker.on_evicted = stopped.append
    holder._asker.tend()
    assert stopped == [holder]


def test_the_end_of_a_jobs_wait_frees_no_lock_since_a_restore_may_have_made_it_waiting(scene):
    mac = scene.team.host("mac")
    mac.configure(task("migrate", "true", locks=["db"]))
    published(mac)
    job = send("run migrate", taken_by=mac, owner=mac)
    holder = scene.hold("mac", host="mac")
    scene.team.query("UPDATE places SET job = ?", job.id)
    skip_overdue(scene.web.store, scene.web.store.hosts.all(), time.time() + 86400)
    assert mac.store.jobs[job.id].state == "skipped"
    scene.tick()
    assert scene.lock.try_acquire() is None
    holder.release()
    assert scene.holds(scene.join("ci"))


def test_a_proxy_names_no_process_and_is_alive_to_the_first_release_while_its_keeper_runs(scene, released_source):  # noqa: F811
    scene.hold("ci")
    script = f"import onelane; print(onelane.Lock('db', directory={str(scene.lock.directory)!r}).try_acquire())"
    old = subprocess.run(
        [sys.executable, "-P", "-c", script], env={"PYTHONPATH": str(released_source)}, capture_output=True
    )
    assert old.stdout == b"None\n", old.stderr
    assert (scene.lock.holder().pid, scene.lock.holder().program) == (0, None)


def test_a_proxy_that_is_removed_is_made_again(scene):
    scene.hold("ci")
    for file in scene.lock.directory.glob("db-*"):
        os.unlink(file)
    scene.tick()
    scene.tick()
    assert scene.queue == ["ci: deploy.sh"]


def test_a_schedule_cannot_vouch_for_a_silent_holder(scene):
    scene.hold("ci")
    scene.pass_time(600)
    scene.web.configure('keeps = ["db"]\n' + task("tidy", "onelane evict db --yes"))
    assert "Have you made sure" in scene.web.output("run tidy", 1)
    scene.tick()
    assert scene.lock.try_acquire() is None


def test_forgetting_a_host_leaves_its_places_and_names_who_said_so(scene):
    scene.team.host("mac")
    scene.hold("mac", host="mac")
    waiting = scene.join("ci")
    forget(scene.web.store, "mac", "Ann")
    assert scene.holds(waiting)
    assert scene.told("Ann confirmed that mac: deploy.sh has stopped")


def test_a_forgotten_keepers_lock_is_nobodys_and_moves_only_once_it_is_free(scene):
    mac, pi = scene.team.host("mac"), scene.team.host("pi")
    for host in (mac, pi):
        host.configure(task(f"migrate-{host.name}", "true", locks=["db"]))
        published(host)
    holder = scene.hold("ci")
    forget(mac.store, "web", "Ann")
    with pytest.raises(Refusal, match="no host keeps it"):
        joiner(mac.home, mac.store)("db", send("run migrate-mac", taken_by=mac, owner=mac))
    mac.configure('keeps = ["db"]')
    with pytest.raises(ConfigError, match="cannot move here while ci: deploy"):
        published(mac)
    holder.release()
    published(mac)


@pytest.mark.parametrize(
    ("first", "second", "refusal"),
    [
        (
            task("a", "true", locks=["db"]),
            task("b", "true", locks=["db"]),
            'both name the lock "db", and no host keeps',
        ),
        ('keeps = ["db"]', 'keeps = ["db"]', '"db" is kept by web'),
        ('keeps = ["db"]', task("db", "true"), '"db" is kept by web'),
        ('keeps = ["db"]', task("b", "true", locks=["DB"]), "only in case"),
    ],
)
def test_a_configuration_that_would_give_a_lock_two_queues_is_refused(team, first, second, refusal):
    web, mac = team.host("web"), team.host("mac")
    web.configure(first)
    published(web)
    mac.configure(second)
    with pytest.raises(ConfigError, match=refusal):
        published(mac)


def test_a_keeper_cannot_give_up_a_lock_that_two_hosts_name_or_that_is_held(scene):
    mac = scene.team.host("mac")
    mac.configure(task("a", "true", locks=["db"]))
    published(mac)
    scene.web.configure(task("b", "true", locks=["db"]))
    with pytest.raises(ConfigError, match="mac and web both name"):
        published(scene.web)
    scene.web.configure("")
    with scene.lock, pytest.raises(ConfigError, match="while local has it"):
        published(scene.web)
    published(scene.web)
