"""`onelane lock`, as a shell runs it."""

import fcntl
import os
import shlex
import signal
import subprocess
import termios

import pytest

from onelane import Lock
from tests.locking.support import LOCK, labels, python, stranger, ticket_files
from tests.support.processes import alive, wait_for

IN_SHELL = shlex.join(LOCK)


def lock(*words, **options):
    return subprocess.run([*LOCK, *words], capture_output=True, text=True, **options)


def test_streams_and_the_exit_code_pass_through(locks):
    run = lock("k", "--", "sh", "-c", 'cat; echo "$1" >&2; exit 7', "sh", "--wait", input="text")
    assert (run.stdout, run.stderr, run.returncode) == ("text", "--wait\n", 7)
    assert list(locks.iterdir()) == []


def test_descriptors_and_sigpipe_are_as_the_shell_left_them():
    line = f"{IN_SHELL} k -- cat <(echo substituted); {IN_SHELL} k -- yes | head -1; echo ${{PIPESTATUS[0]}}"
    run = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("substituted\ny\n141\n", "")


@pytest.mark.parametrize(
    ("words", "code", "advice"),
    [
        ("k true", 2, "after --"),
        ("k --", 2, "after --"),
        ("'' -- true", 2, "KEY is empty"),
        ("k --wiat=3s -- true", 2, "not an option"),
        ("k --wait 30 -- true", 2, "a number and a unit"),
        ("k --wait -- true", 2, "--wait"),
        ("k --time-limit 0s -- true", 2, "more than 0s"),
        ("-- true", 2, "KEY"),
        ("k -- no-such-program", 127, "no program named no-such-program"),
        ("k -- /", 126, "cannot be run"),
    ],
)
def test_a_mistake_is_explained(words, code, advice, locks):
    run = lock(*shlex.split(words))
    assert (run.returncode, run.stdout, list(locks.glob("*"))) == (code, "", [])
    assert advice in run.stderr and "Traceback" not in run.stderr


def test_help_has_examples():
    run = lock("--help")
    assert run.returncode == 0 and "Examples:" in run.stdout


def test_an_unusable_home_is_explained(tmp_path):
    (tmp_path / "home").touch()
    run = lock("k", "--", "true")
    assert run.returncode == 1 and "ONELANE_HOME" in run.stderr


def test_without_a_key_it_locks_the_project_of_the_folder(world, site):
    run = world.onelane("lock", "--", *python('print(Lock("site").holder().key)'), cwd=site.path)
    assert run.stdout == "site\n"


def test_a_project_is_locked_in_whatever_case_it_is_named(world, site):
    run = world.onelane("lock", "SITE", "--", *python('print(Lock("site").holder().key)'))
    assert run.stdout == "site\n"


def test_a_freeze_is_only_a_warning(world, site):
    world.output("freeze site: launch day")
    run = world.onelane("lock site -- echo ran")
    assert (run.returncode, run.stdout) == (0, "ran\n") and "launch day" in run.stderr


@pytest.mark.parametrize("wait", ["0s", "0.1s"])
def test_a_busy_lock_names_its_holder_and_exits_75(wait):
    with stranger():
        run = lock("k", "--wait", wait, "--", "echo", "ran")
    assert (run.returncode, run.stdout) == (75, "")
    assert "k is held by stranger" in run.stderr and "echo was not run" in run.stderr


@pytest.mark.usefixtures("either_system")
def test_it_waits_its_turn_under_a_label_without_the_arguments(spawn):
    with stranger():
        first = spawn(*LOCK, "k", "--", "/bin/echo", "secret")
        assert "k is held by stranger" in first.stderr.readline()
        second = spawn(*LOCK, "--label", "nightly", "k", "--", "true")
        wait_for(lambda: labels() == ["stranger", "echo", "nightly"])
    assert (first.stdout.read(), first.wait(), second.wait()) == ("secret\n", 0, 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_takes_a_waiter_out_of_the_queue(number, spawn, locks):
    with stranger():
        waiter = spawn(*LOCK, "k", "--", "true", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
        waiter.stderr.readline()
        waiter.send_signal(number)
        assert (waiter.wait(), waiter.stderr.read()) == (128 + number, "")
    assert list(locks.iterdir()) == []


def test_signals_reach_the_program_which_keeps_the_lock_until_it_ends(spawn):
    numbers = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2]
    program = f"""
        import os, signal
        numbers = {[int(number) for number in numbers]}
        for number in numbers:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        print("ready", flush=True)
        for _ in numbers:
            print(int(signal.sigwait(numbers)), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    holder = spawn(*LOCK, "k", "--label", "me", "--", *python(program, bare=True))
    holder.stdout.readline()
    for number in numbers:
        assert labels() == ["me"]
        holder.send_signal(number)
        assert int(holder.stdout.readline()) == number
    assert holder.wait() == 128 + signal.SIGKILL


def test_a_program_has_the_terminal_and_gets_ctrl_c_once(spawn):
    program = """
        import signal
        numbers = [signal.SIGINT, signal.SIGTERM]
        for number in numbers:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        print(open("/dev/tty").readline().strip(), flush=True)
        while (number := signal.sigwait(numbers)) != signal.SIGTERM:
            print(number.name, flush=True)
    """
    keyboard, terminal = os.openpty()
    login = {"process_group": None, "start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY)}
    holder = spawn(*LOCK, "k", "--", *python(program, bare=True), stdin=terminal, **login)
    os.write(keyboard, b"typed\n")
    assert holder.stdout.readline() == "typed\n"
    os.write(keyboard, b"\x03")
    assert holder.stdout.readline() == "SIGINT\n"
    holder.terminate()
    assert (holder.stdout.read(), holder.wait()) == ("", 0)
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.usefixtures("either_system")
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGALRM])
def test_when_it_is_killed_its_program_keeps_the_lock_to_the_end(number, spawn):
    holder = spawn(*LOCK, "k", "--", "sh", "-c", "exec 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-; echo $$; read line")
    program = int(holder.stdout.readline())
    wait_for(lambda: Lock("k").holder().program == program)
    holder.send_signal(number)
    holder.wait()
    waiter = spawn(*LOCK, "k", "--", "true")
    assert "Waiting" in waiter.stderr.readline()
    holder.stdin.close()
    assert waiter.wait() == 0


@pytest.mark.usefixtures("either_system")
def test_a_daemon_left_behind_does_not_keep_the_lock(spawn):
    holder = spawn(*LOCK, "k", "--", "sh", "-c", "sleep 600 & echo $!; read line")
    daemon = int(holder.stdout.readline())
    waiter = spawn(*LOCK, "k", "--", "true")
    waiter.stderr.readline()
    holder.stdin.close()
    assert waiter.wait() == 0
    assert alive(daemon)


def test_the_time_limit_stops_every_descendant_before_the_next_holder_enters(spawn):
    daemon = python('import time; os.setsid(); os.write(1, b"%d\\n" % os.getpid()); time.sleep(600)')
    script = f"""
        sleep 600 & echo $!
        (sleep 600 & echo $!)
        ({shlex.join(daemon)} &)
        sh -c 'trap "" TERM; echo $$; exec sleep 600' &
        wait
    """
    line = f"sleep 600 & echo $!; exec {IN_SHELL} k --time-limit 1h -- sh -c {shlex.quote(script)}"
    holder = spawn("sh", "-c", line)
    bystander, *descendants = (int(holder.stdout.readline()) for _ in range(5))
    wait_for(lambda: Lock("k").holder().program)
    holder.send_signal(signal.SIGALRM)  # What the timer sends, now that the whole family is there.
    with Lock("k"):
        assert [alive(pid) for pid in descendants] == [False] * 4
    assert holder.wait() == 124
    assert alive(bystander)


def test_the_time_limit_stops_only_a_program_that_passes_it():
    run = lock("k", "--time-limit", "0.1s", "--", "sleep", "600")
    assert run.returncode == 124 and "time limit" in run.stderr
    assert lock("k", "--time-limit", "1h", "--", "sh", "-c", "exit 3").returncode == 3


def test_a_nested_request_fails_at_once_unless_reentrant():
    refused = lock("k", "--", *LOCK, "other", "--", *LOCK, "k", "--", "echo", "ran")
    assert (refused.returncode, refused.stdout) == (2, "") and "--reentrant" in refused.stderr
    line = f"{IN_SHELL} k --reentrant -- echo ran; ONELANE_HELD= {IN_SHELL} k --wait 0s -- true"
    shared = lock("k", "--", "sh", "-c", line)
    assert (shared.returncode, shared.stdout) == (75, "ran\n")


def test_a_lost_ticket_is_reported(spawn, locks):
    holder = spawn(*LOCK, "k", "--", "sh", "-c", "echo in; read line")
    holder.stdout.readline()
    ticket_files(locks)[0].unlink()
    assert "was removed" in holder.communicate("\n")[1]
