"""With a full disk, or a locked or damaged store, no command is acknowledged and then lost, and the cause is named."""

import shutil
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from onelane import Lock
from onelane.bot.config import load
from onelane.bot.handlers import Request, handle
from onelane.jobs.errors import StoreError
from onelane.jobs.model import Progress
from onelane.jobs.run import logs
from onelane.jobs.run.queue import JobQueue
from onelane.jobs.store import Store
from tests.support.harm import ANN, can_unshare, database, limited
from tests.support.processes import wait_for

LARGEST_FILE = 3000  # in blocks of 1,024 bytes
SMALL_DISK = limited(f"-f {LARGEST_FILE}")


@pytest.fixture
def tasks(world):
    world.configure(f"""
        tasks.slow.steps = "{world.gate("slow")}; head -c 4000000 /dev/zero | tr -c x x; touch {world.root}/finished"
        tasks.quick.steps = "true"
    """)


@contextmanager
def no_room(world):
    """Push the end of the store's journal past the largest file that a process under SMALL_DISK may write."""
    with database(world) as store:
        store.executescript("PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 0; CREATE TABLE ballast (n)")
        while (world.home / "onelane.db-wal").stat().st_size <= LARGEST_FILE * 1024:
            store.execute("INSERT INTO ballast VALUES (1)")
        yield
        wait_for(lambda: store.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0)


def test_on_a_full_disk_commands_are_refused_and_a_running_job_finishes_and_is_recorded_later(world, tasks):
    slack = world.serve(through=SMALL_DISK)
    slack.command("run slow")
    card = slack.message_with("⏳ #1 run slow")
    world.wait_at("slow")

    with no_room(world):
        assert "The disk may be full" in slack.command("run quick").ack_payload["text"]
        mention = slack.mention("run quick")
        (answer,) = slack.wait_for(lambda: [each for each in slack.messages() if each.thread_ts == mention.ts])
        assert "The disk may be full" in answer.text
        refused = world.onelane("run quick", through=SMALL_DISK)
        assert (refused.returncode, "The disk may be full" in refused.stderr) == (1, True)
        world.open("slow")
        wait_for((world.root / "finished").exists)
        assert Lock("slow", directory=world.home / "locks").holder()

    assert slack.message_with("✅ #1 run slow") is card
    slack.command("run quick")
    slack.message_with("✅ #2 run quick")


def test_a_terminal_job_whose_turn_comes_on_a_full_disk_says_so_and_keeps_its_turn(world, tasks):
    holder = Lock("quick", directory=world.home / "locks")
    holder.acquire()
    terminal = world.start("run quick", through=SMALL_DISK)
    wait_for(lambda: (job := world.store.jobs.get(1)) and job.blocker)

    with no_room(world):
        holder.release()
        assert "The disk may be full" in terminal.stdout.readline()

    assert terminal.wait(60) == 0


@pytest.mark.parametrize("lines", [["true"], []], ids=["its next line", "its result"])
def test_a_deploy_that_cannot_store_what_comes_next_waits_and_goes_on(world, lines):
    site = world.project()
    world.configure(f"projects.site = {{ path = '{site}', targets.live.steps = {[world.gate('first'), *lines]} }}")
    terminal = world.start("deploy", through=SMALL_DISK)
    world.wait_at("first")

    with no_room(world):
        world.open("first")
        assert any("Waiting for the store" in line for line in terminal.stdout)

    assert world.wait_for_job(1).state == "succeeded"
    assert world.store.deploys.current("site", "live").state == "good"


@pytest.mark.skipif(not can_unshare(), reason="needs a private mount namespace")
def test_a_disk_that_is_really_full(world, tasks):
    shutil.copy(world.home / "onelane.toml", world.root)
    mount = f'mount -t tmpfs -o size=2m none {world.home} && cp {world.root}/onelane.toml {world.home} && exec "$@"'
    slack = world.serve(through=["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "small"])
    ballast = Path(f"/proc/{world.bot.pid}/root{world.home}/ballast")
    slack.command("run slow")
    slack.command("run slow")
    slack.message_with("#2 run slow", "is next")
    world.wait_at("slow")

    with suppress(OSError):
        ballast.write_bytes(bytes(3_000_000))
    assert "the disk is full" in slack.command("run quick").ack_payload["text"]
    ballast.unlink()

    for number in (2, 1):
        slack.command(f"cancel {number}")
        slack.message_with(f"🚫 #{number} run slow")
    slack.command("run quick")
    slack.message_with("✅ #3 run quick")


def test_a_locked_store_refuses_commands_and_delays_an_outcome(world, tasks):
    slack = world.serve()
    slack.command("run slow")
    world.wait_at("slow")

    with database(world) as store:
        store.execute("BEGIN IMMEDIATE")
        refusal = slack.command("run quick", wait=False)
        assert "is locked by another program" in wait_for(lambda: refusal.ack_payload)["text"]
        world.open("slow")
        wait_for((world.root / "finished").exists)

    slack.message_with("✅ #1 run slow")
    assert world.store.jobs.get(2) is None


@pytest.mark.parametrize(("content", "cause"), [(b"not a store" * 999, "is damaged"), (b"", "is missing or empty")])
def test_a_damaged_store_is_named_and_never_replaced(world, tasks, content, cause):
    store = world.home / "onelane.db"
    logs.Log(world.home, 1).close()
    store.write_bytes(content)

    for command in ("run quick", "serve"):
        refused = world.onelane(command, env=world.open_slack().env)
        assert refused.returncode == 1
        assert f"{store} {cause}" in refused.stderr

    assert store.read_bytes() == content


def test_a_store_that_is_damaged_under_the_bot_is_reported_to_the_channel_and_to_whoever_asks(world, tasks):
    slack = world.serve()
    with database(world) as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        pages = store.execute("SELECT rootpage FROM sqlite_master WHERE tbl_name = 'messages'").fetchall()
        for (page,) in pages:  # by another process, since closing the file here would drop this one's locks on it
            scribble = ["dd", "if=/dev/zero", f"of={world.home}/onelane.db", "bs=4096", f"seek={page - 1}", "count=1"]
            subprocess.run([*scribble, "conv=notrunc"], check=True, capture_output=True)
        store.execute("CREATE TABLE another (n)")  # any write makes the bot drop the pages that it remembers

    slack.message_with("onelane cannot report on jobs", "is damaged", channel="C0DEPLOYS")
    assert "is damaged" in slack.command("run quick").ack_payload["text"]
    assert world.bot.poll() is None


def test_a_store_that_is_removed_under_the_bot_takes_no_more_commands_and_is_not_made_anew(world, tasks):
    slack = world.serve()
    slack.command("run quick")
    slack.message_with("✅ #1 run quick")

    (world.home / "onelane.db").unlink()

    assert "was removed or replaced" in slack.command("run quick").ack_payload["text"]
    assert not (world.home / "onelane.db").exists()


def test_a_row_that_cannot_be_read_is_named_and_does_not_end_the_bot(world, tasks):
    slack = world.serve()
    with Lock("quick", directory=world.home / "locks"):
        slack.command("run quick")
        slack.message_with("#1 run quick", "is next")
        with database(world) as store:
            store.execute("UPDATE jobs SET progress = 'x' || progress, turn = turn + 1")
            wait_for(lambda: "No job can start for now" in world.bot_log and "a row of jobs" in world.bot_log)
            slack.mention("whoami")
            slack.message_with("U0ANN")
            store.execute("UPDATE jobs SET progress = substr(progress, 2)")

    slack.message_with("✅ #1 run quick")


def test_a_row_of_an_older_version_whose_plan_has_no_stages_is_named_as_damage(world, tasks):
    world.onelane("run quick")
    with database(world) as store:
        store.execute("UPDATE jobs SET run_by = NULL, plan = '{}'")

    assert "a row of jobs cannot be read" in world.onelane("history").stderr


def test_a_tick_that_meets_a_locked_store_loses_no_ticket(world, tasks):
    for name in ("quick", "slow"):
        handle(Request(text=f"run {name}", person=ANN, key="", reports=False), load(world.home), world.store)
    store = Store(world.home, timeout=0)

    with closing(store), closing(JobQueue(world.home, store, mine=lambda job: True)) as queue:
        with Lock("slow", directory=world.home / "locks"), database(world) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError, match="locked"):  # as it notes who blocks the second job
                queue.tick(time.time())

        started = queue.tick(time.time())
        for _, (ticket,) in started:
            ticket.release()

    assert started[0][0].label == "#1 run quick"


def test_a_stored_commit_that_git_would_take_for_an_option_is_never_used(world, site):
    site.configure(site.target())
    one, two = map(site.release, ["one", "two"])
    option = f"--output={world.root}/written"
    world.store.deploys.put(replace(world.store.deploys.current("site", "production"), commit=option))
    assert "a row of deploys cannot be read" in world.output("rollback site", code=1)

    world.edit_job(1, progress=Progress(fixed={0: option}))
    assert world.store.jobs[1].unknown
    assert (world.host.deployed, (world.root / "written").exists()) == ([one, two], False)
