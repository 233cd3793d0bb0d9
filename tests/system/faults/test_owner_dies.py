"""When a job's supervisor or terminal dies, its work is stopped before the lock passes on."""

import os
import pty
import subprocess
import sys

import psutil
import pytest

from onelane import Lock
from tests.support.harm import cut_the_power, processes_named, stubborn, supervisor_of
from tests.support.processes import alive, wait_for


def configure(world, first):
    """Configure two tasks on one lock. `next` succeeds only if the stubborn work of `first` has stopped."""
    gone = f"! ps -o stat= -p $(cat {world.root}/stubborn.at) | grep -v Z"
    world.configure(f"""
        tasks.first = {{ locks = ["lane"], steps = "echo once >> {world.root}/runs; {first}" }}
        tasks.next = {{ locks = ["lane"], steps = "{gone}" }}
    """)


@pytest.mark.both_engines
def test_a_killed_supervisors_job_is_stopped_announced_and_not_run_again(world):
    configure(world, f"{stubborn(world)} & wait")
    slack = world.serve()
    slack.command("run first")
    world.wait_at("stubborn")
    slack.command("run next")

    supervisor_of(world, 1).kill()

    card = slack.message_with("💥 #1 run first", "It was not run again")
    slack.wait_for(lambda: [m for m in slack.messages() if m.thread_ts == card.ts and m.mentions == {"U0ANN"}])
    slack.message_with("✅ #2 run next")
    assert world.store.jobs[1].state == "interrupted"
    assert (world.root / "runs").read_text() == "once\n"


def test_a_plain_waiter_is_kept_out_though_no_bot_runs_and_the_shell_dies_before_its_child(world):
    configure(world, f"echo $$ > {world.root}/shell.at; {stubborn(world)} & wait")
    terminal = world.start("run first")
    shell, child = world.wait_at("shell"), world.wait_at("stubborn")
    lock = Lock("lane", directory=world.home / "locks", timeout=60)

    terminal.kill()
    wait_for(lambda: not alive(shell))

    with lock:
        assert not alive(child)
    wait_for(lambda: world.json("history")[0]["state"] == "interrupted")
    assert "Its terminal died" in world.store.jobs[1].explanation


def test_a_chatty_step_whose_owner_is_killed_can_still_print_while_it_cleans_up(world):
    clean_up = f"seq 100000 && touch {world.root}/cleaned; exit"
    configure(world, f"trap '{clean_up}' TERM; echo $$ > {world.root}/shell.at; while echo chat; do sleep 0.01; done")
    terminal = world.start("run first", stdout=subprocess.DEVNULL)
    shell = world.wait_at("shell")

    terminal.kill()
    wait_for(lambda: not alive(shell))

    assert (world.root / "cleaned").exists()


def test_the_next_job_waits_even_if_the_guard_is_killed_too(world):
    configure(world, f"{stubborn(world)} & wait")
    slack = world.serve()
    slack.command("run first")
    world.wait_at("stubborn")
    slack.command("run next")

    for process in [*processes_named(world, "onelane-guard"), supervisor_of(world, 1)]:
        process.kill()

    assert world.wait_for_job(2).state == "succeeded"
    assert world.store.jobs[1].state == "interrupted"


def test_after_a_power_cut_the_running_job_is_interrupted_and_a_stranger_with_its_process_id_is_left_alone(world):
    configure(world, stubborn(world))
    slack = world.serve()
    slack.command("run first")
    world.wait_at("stubborn")
    slack.command("run next")
    session = world.wait_for_job(1, "running").session

    cut_the_power(world)
    stranger = subprocess.Popen(["sleep", "600"], env=world.env, start_new_session=True)
    world.edit_job(1, session={"id": stranger.pid, "started": session.started - 60})
    world.serve()

    slack.message_with("💥 #1 run first", "the machine went down")
    slack.message_with("✅ #2 run next")
    assert (world.root / "runs").read_text() == "once\n"
    assert stranger.poll() is None
    stranger.kill()
    stranger.wait()


def test_a_job_whose_terminal_is_closed_is_stopped_and_announced(world):
    configure(world, world.gate("first"))
    slack = world.serve()
    window, device = pty.openpty()
    hear_hangup = "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)"  # the tests may run under nohup
    adopt = f"{hear_hangup}; import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    options = {"stdin": device, "through": [sys.executable, "-c", adopt], "start_new_session": False}
    terminal = world.start("run first", **options)
    shell = world.wait_at("first")
    assert psutil.Process(terminal.pid).terminal() == os.ttyname(device)

    os.close(device)
    os.close(window)

    slack.message_with("💥 #1 run first", "Its terminal was closed")
    assert not alive(shell)
    assert terminal.wait(60) == 1


def test_a_supervisor_that_cannot_start_ends_its_job_with_the_reason_and_frees_the_lock(world):
    configure(world, "true")
    (world.root / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if 'onelane.jobs.supervisor' in sys.orig_argv:\n"
        "    os.write(2, b'half installed')\n"
        "    os._exit(1)\n"
    )
    slack = world.serve(env={"PYTHONPATH": str(world.root)})

    slack.command("run first")

    slack.message_with("💥 #1 run first", "before its first step. half installed")
    assert not Lock("lane", directory=world.home / "locks").holder()
