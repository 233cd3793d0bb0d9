"""A running job outlives the bot, and waiting jobs keep their order."""

import sys
import time

import pytest

from onelane import Lock
from onelane.bot.config import load
from onelane.bot.handlers import Request, handle
from tests.support.harm import ANN
from tests.support.processes import alive, wait_for


@pytest.mark.parametrize("kill", [False, True], ids=["SIGTERM", "SIGKILL"])
@pytest.mark.both_engines
def test_a_deploy_finishes_under_its_lock_and_the_next_bot_reports_it_and_keeps_the_order(world, kill, record_property):
    site, record = world.project(), world.root / "record"
    world.configure(f"""
        projects.site.path = "{site}"
        projects.site.targets.production.steps = "{world.gate("deploy")}; echo deployed >> {record}"
        tasks.next = {{ project = "site", steps = "echo $ONELANE_JOB >> {record}" }}
    """)
    slack = world.serve()
    slack.command("deploy site")
    shell = world.wait_at("deploy")
    for _ in range(3):
        slack.command("run next")
    card = slack.message_with("⏳ #1 deploy site")
    wait_for(lambda: world.store.messages.card(1).ts)

    asked_at = time.monotonic()
    world.stop_bot(kill=kill)
    record_property("seconds to stop", time.monotonic() - asked_at)

    assert world.bot.returncode == (-9 if kill else 0)
    assert alive(shell)
    assert Lock("site", directory=world.home / "locks").holder().label == "#1 deploy site"
    world.open("deploy")
    assert world.wait_for_job(1).state == "succeeded"

    world.serve()
    assert slack.message_with("✅ #1 deploy site", site.head[:7]) is card
    slack.message_with("✅ #4 run next")
    assert record.read_text().split() == ["deployed", "2", "3", "4"]


def test_a_surviving_job_takes_up_a_worker_and_an_approved_job_stays_at_the_back(world):
    record = world.root / "record"
    world.configure(f"""
        workers = 1
        projects.site.path = "{world.project()}"
        tasks.asks = {{ project = "site", confirm = true, steps = "echo asks >> {record}" }}
        tasks.slow.steps = "{world.gate("slow")}; echo slow >> {record}"
        tasks.plain = {{ project = "site", steps = "echo plain >> {record}" }}
    """)
    slack = world.serve()
    slack.command("run asks")
    world.wait_for_job(1, "asking")
    for line in ("run slow", "run plain", "approve 1"):
        slack.command(line)
    world.wait_at("slow")
    world.wait_for_job(1, "waiting")

    world.stop_bot(kill=True)
    world.serve()
    wait_for(lambda: Lock("site", directory=world.home / "locks").waiters())
    world.open("slow")

    assert world.wait_for_job(1).state == "succeeded"
    assert record.read_text().split() == ["slow", "plain", "asks"]


def test_waiting_jobs_keep_their_order_when_the_clock_is_set_back(world, monkeypatch):
    world.configure(f'tasks.note.steps = "echo $ONELANE_JOB >> {world.root}/record"')
    now = time.time()
    with monkeypatch.context() as clock:
        for ahead in (900, 600, 300):
            clock.setattr(time, "time", lambda ahead=ahead: now + ahead)
            request = Request(text="run note", person=ANN, key="", reports=False, sent_at=time.time())
            handle(request, load(world.home), world.store)
    world.edit_job(2, turn=1, arrival=99, ready_at=time.time(), queued=False)  # to the back, as after an approval
    assert world.store.jobs.last_waiting("note").id == 2

    world.serve()

    wait_for(lambda: not world.store.jobs.unfinished())
    assert (world.root / "record").read_text().split() == ["1", "3", "2"]


def test_a_job_can_restart_the_bot_that_started_it(world):
    slack = world.open_slack()
    restart = f"kill $(cat {world.root}/bot); nohup onelane serve >> {world.root}/serve.log 2>&1 &"
    world.configure(f'tasks.restart.steps = ["{restart}", "{world.gate("restarted")}"]', secrets=slack.env)
    world.serve()
    (world.root / "bot").write_text(str(world.bot.pid))

    slack.command("run restart")
    assert world.bot.wait(60) == 0
    world.open("restarted")

    slack.message_with("✅ #1 run restart")
    assert world.bot_log.count("Serving") == 2
    # The new bot inherited the job's ticket, and must not keep the lock with it.
    wait_for(lambda: not Lock("restart", directory=world.home / "locks").holder())


def test_a_job_can_upgrade_the_code_and_the_store_under_its_own_supervisor(world):
    upgrade = world.root / "upgrade"
    upgrade.write_text(f"""
import pathlib, sqlite3
store = sqlite3.connect({str(world.home / "onelane.db")!r}, timeout=30)
store.executescript("ALTER TABLE jobs ADD COLUMN newer TEXT NOT NULL DEFAULT ''; PRAGMA user_version = 999")
pathlib.Path({str(world.root / "upgraded")!r}).touch()
""")
    # From the upgrade on, no file of onelane's can be imported by a process that began before it.
    (world.root / "sitecustomize.py").write_text(f"""
import os, sys
def refuse(event, arguments):
    if event == "import" and arguments[0].startswith("onelane") and os.path.exists({str(world.root / "upgraded")!r}):
        raise ImportError(arguments[0])
if "onelane.jobs.supervisor" in sys.orig_argv:
    sys.addaudithook(refuse)
""")
    world.configure(f"""
        projects.site.path = "{world.project()}"
        projects.site.targets.production.steps = "true"
        tasks.upgrade = {{ project = "site", steps = ["python {upgrade}", {{ do = "deploy" }}] }}
    """)
    slack = world.serve(env={"PYTHONPATH": str(world.root)})

    slack.command("run upgrade")

    slack.message_with("✅ #1 run upgrade", "deploy production")
    assert (world.root / "upgraded").exists()


def test_a_fault_in_the_runner_or_in_a_view_does_not_end_the_bot(world):
    faulty = world.root / "faulty.py"
    faulty.write_text("""
import sys
from onelane.bot import cli
from onelane.bot.slack import publisher
from onelane.jobs.run.runner import Runner

def first_tick(runner, now, tick=Runner.tick):
    Runner.tick = tick
    raise KeyError

Runner.tick, publisher.card = first_tick, None
del sys.argv[0]
cli.main()
""")
    world.configure('tasks.quick.steps = "true"')
    slack = world.serve(through=[sys.executable, faulty])

    slack.command("run quick")

    slack.message_with("#1 run quick (succeeded) cannot be shown")
    world.stop_bot()
    assert world.bot.returncode == 0
    assert "No job can start for now. This is a fault in onelane (KeyError).\nTraceback" in world.bot_log
    (world.root / "serve.log").unlink()  # these tracebacks are meant
