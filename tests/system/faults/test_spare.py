"""The bot keeps a supervisor ready for the next job, and no job depends on it."""

import shutil

import pytest

from onelane import Lock
from tests.support.harm import processes_named, spare_of, supervisor_of
from tests.support.processes import wait_for


@pytest.fixture
def slack(world):
    world.configure("".join(f'tasks.{name}.steps = "{world.gate(name)}"\n' for name in ("one", "two", "three")))
    return world.serve()


def test_a_job_goes_to_the_spare_and_another_takes_its_place(world, slack):
    spare = spare_of(world)

    slack.command("run one")

    world.wait_at("one")
    assert supervisor_of(world, 1) == spare != spare_of(world)


def test_a_job_runs_although_the_spare_has_died(world, slack):
    spare_of(world).kill()
    world.open("one")

    slack.command("run one")

    assert world.wait_for_job(1).state == "succeeded"


def test_a_job_without_a_lock_runs_although_the_spare_is_stopped(world, slack):
    spare_of(world).suspend()

    slack.command("evict one")

    job = world.wait_for_job(1)
    assert (job.state, job.locks) == ("succeeded", ())


def test_a_job_runs_although_the_spare_dies_as_it_is_sent(world):
    first = world.root / "first"
    (world.root / "sitecustomize.py").write_text(f"""
import os, select, sys
if "onelane.jobs.supervisor" in sys.orig_argv and not os.path.exists({str(first)!r}):
    os.mkdir({str(first)!r})
    select.select([0], [], [])
    os._exit(1)
""")
    world.configure('tasks.quick.steps = "true"')
    slack = world.serve(env={"PYTHONPATH": str(world.root)})
    wait_for(first.exists)

    slack.command("run quick")

    assert world.wait_for_job(1).state == "succeeded"


@pytest.mark.parametrize("call", ["socket.send_fds", "socket.socket.sendall", "socket.socket.recv"])
def test_a_job_runs_once_although_the_bot_dies_as_it_hands_it_over(world, call):
    (world.root / "sitecustomize.py").write_text(f"""
import os, socket, sys
def call_and_die(*arguments, real={call}):
    result = real(*arguments)
    if sys._getframe(1).f_code.co_name == "assign":
        os._exit(9)
    return result
{call} = call_and_die
""")
    world.configure(f"""
        projects.site.path = "{world.project()}"
        projects.blog.path = "{world.project("blog")}"
        tasks.both.steps = [{{ do = "pull site" }}, {{ do = "pull blog" }}, "echo ran >> {world.root}/record"]
    """)
    world.serve(env={"PYTHONPATH": str(world.root)}).command("run both", wait=False)
    assert world.bot.wait(60) == 9

    world.serve()

    assert world.wait_for_job(1).state == "succeeded"
    assert (world.root / "record").read_text() == "ran\n"
    wait_for(lambda: len(processes_named(world, "onelane.jobs.supervisor")) == 1)


def test_jobs_that_start_together_do_not_wait_for_spares(world, slack):
    for name in ("one", "two", "three"):
        slack.command(f"run {name}", wait=False)

    assert len({world.wait_at(name) for name in ("one", "two", "three")}) == 3


@pytest.mark.parametrize("kill", [False, True], ids=["SIGTERM", "SIGKILL"])
def test_the_spare_ends_with_the_bot_and_a_job_does_not(world, slack, kill):
    slack.command("run one")
    world.wait_at("one")
    spare_of(world)

    world.stop_bot(kill)

    wait_for(lambda: processes_named(world, "onelane.jobs.supervisor") == [supervisor_of(world, 1)])
    world.open("one")
    assert world.wait_for_job(1).state == "succeeded"


def test_edits_made_after_the_spare_started_reach_its_job(world):
    def configure(word, value):
        step = f"echo {word} $KEY $NO_PROXY > {world.root}/seen"
        world.configure(f'tasks.show = {{ steps = "{step}", secrets = ["KEY"] }}', {"KEY": value, "NO_PROXY": value})

    world.env = {name: value for name, value in world.env.items() if name.upper() != "NO_PROXY"}
    configure("first", "old.example")
    slack = world.serve()
    slack.command("run show")
    world.wait_for_job(1)
    spare_of(world)

    configure("second", "new.example")
    slack.command("run show")

    world.wait_for_job(2)
    assert (world.root / "seen").read_text() == "second new.example new.example\n"


def test_no_job_starts_on_a_store_that_was_replaced(world, slack):
    spare_of(world)
    with Lock("one", directory=world.home / "locks"), Lock("two", directory=world.home / "locks"):
        for name in ("one", "two"):  # the second finds no spare
            slack.command(f"run {name}")
            slack.message_with(f"run {name}", "is next")
        shutil.copy(world.home / "onelane.db", world.home / "copy")
        (world.home / "copy").replace(world.home / "onelane.db")

    for name in ("one", "two"):
        with Lock(name, directory=world.home / "locks", timeout=60):
            assert not (world.root / f"{name}.at").exists()
    wait_for(lambda: "was removed or replaced" in world.bot_log)
