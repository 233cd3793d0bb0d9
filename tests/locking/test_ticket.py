"""The queue underneath, as the job runner uses it."""

import fcntl
import os
import select
import stat
import subprocess
import time

import pytest

from onelane import LockError
from onelane.locking.directory import home, queue, queues, remove
from onelane.locking.ticket import Ticket, held_above, held_variable
from tests.locking.support import labels, python, stranger, ticket_files


def has_rung(ticket):
    return bool(select.select([ticket.wake_pipe], [], [], 0)[0])


@pytest.fixture
def join(locks):
    tickets = []

    def join(label, key="k", **options):
        tickets.append(Ticket.join(locks, key, label=label, **options))
        return tickets[-1]

    yield join
    for ticket in tickets:
        ticket.release()


def test_the_home_is_private_and_independent_of_the_current_folder(join, monkeypatch, tmp_path):
    join("first")
    assert stat.S_IMODE(home().stat().st_mode) == 0o700
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ONELANE_HOME", "~/elsewhere")
    assert home() == tmp_path / "elsewhere"
    monkeypatch.delenv("ONELANE_HOME")
    assert home() == tmp_path / ".onelane"


@pytest.mark.usefixtures("either_system")
def test_a_release_rings_the_next_ticket_only(join):
    first, second, third = join("first"), join("second"), join("third")
    assert [first.holds(), second.holds(), third.holds()] == [True, False, False]
    assert not has_rung(second)
    first.release()
    assert has_rung(second) and not has_rung(third)
    assert second.holds() and not third.holds()


def test_a_waiter_that_leaves_lets_nobody_pass_the_holder(join):
    _, second, third = join("first"), join("second"), join("third")
    third.holds()
    second.release()
    assert not third.holds()
    with pytest.raises(LockError, match="given up"):
        second.holds()


def test_a_ticket_with_an_early_number_goes_behind_the_holder(join, monkeypatch):
    join("first")
    monkeypatch.setattr(time, "monotonic_ns", lambda: 1)
    assert not join("late").holds()
    assert labels() == ["first", "late"]


def test_a_ticket_that_joins_again_never_reuses_its_path(join, locks, monkeypatch):
    join("first")
    monkeypatch.setattr(time, "monotonic_ns", lambda: 1)
    late = join("late")
    before = ticket_files(locks)[1]
    late.step_aside()
    assert not late.holds()
    assert ticket_files(locks)[1] > before


def test_a_probe_between_creating_and_locking_costs_only_a_retry(join, locks, monkeypatch):
    def probed_first(*arguments):
        monkeypatch.setattr(fcntl, "flock", flock)
        assert queue(locks, "k") == []
        flock(*arguments)

    flock = fcntl.flock
    monkeypatch.setattr(fcntl, "flock", probed_first)
    assert join("first").holds()
    assert labels() == ["first"]


def test_a_ticket_is_not_shown_while_it_can_still_be_overtaken(join, monkeypatch):
    def look_then_make(path):
        shown.append(labels())
        mkfifo(path)

    join("first")
    shown, mkfifo = [], os.mkfifo
    monkeypatch.setattr(os, "mkfifo", look_then_make)
    join("second")
    assert (shown, labels()) == ([["first"]], ["first", "second"])


def test_a_waiter_whose_ticket_was_removed_joins_again_at_the_back(join, locks):
    first, second = join("first"), join("second")
    ticket_files(locks)[1].unlink()
    third = join("third")
    first.release()
    assert not second.holds() and third.holds()
    assert [place.id for place in queue(locks, "k")] == [third.id, second.id]


def test_places_describe_their_owners(join, locks):
    first, second = join("first", job=41), join("second")
    join("other", key="a/b")
    holder, waiter = queue(locks, "k")
    assert (holder.id, holder.pid, holder.label, holder.job, holder.holding) == (
        first.id,
        os.getpid(),
        "first",
        41,
        True,
    )
    assert (waiter.job, waiter.holding) == (None, False)
    assert set(queues(locks)) == {"k", "a/b"}
    first.release()
    second.holds()
    assert waiter.since < queue(locks, "k")[0].since <= time.time()


def test_a_child_adopts_a_ticket_without_the_lock_coming_free(join, spawn, locks):
    given, waiter = join("giver"), join("waiter")
    assert min(given.descriptors()) >= 100
    adopt = python("""
        from onelane.locking.ticket import Ticket
        ticket = Ticket.adopt(sys.argv[1], [*map(int, sys.argv[2:])], label="receiver", job=7)
        print(ticket.holds(), ticket.intact(), flush=True)
        input()
        ticket.release()
    """)
    child = spawn(*adopt, given.pack(), *map(str, given.descriptors()), pass_fds=given.descriptors())
    given.hand_over()
    given.release()
    assert not waiter.holds()
    assert child.stdout.readline() == "True True\n"
    holder = queue(locks, "k")[0]
    assert (holder.id, holder.pid, holder.label, holder.job) == (given.id, child.pid, "receiver", 7)
    child.communicate("\n")
    assert waiter.holds()


def test_remove_frees_a_ticket_that_a_leftover_process_keeps(join, spawn, locks):
    dead, waiter = join("dead"), join("waiter")
    spawn("cat", pass_fds=dead.descriptors(), stdout=subprocess.DEVNULL)
    dead.hand_over()
    assert not waiter.holds()
    remove(locks, queue(locks, "k")[0])
    assert has_rung(waiter) and waiter.holds()


def test_only_a_live_ticket_named_in_the_environment_is_held_above(join, locks, monkeypatch):
    outer, inner = join("outer"), join("inner", key="other")
    assert held_above(locks, "k") is None
    monkeypatch.setenv("ONELANE_HELD", held_variable([outer]))
    monkeypatch.setenv("ONELANE_HELD", held_variable([inner]))
    assert [held_above(locks, key).label for key in ("k", "other")] == ["outer", "inner"]
    outer.release()
    with stranger():
        assert held_above(locks, "k") is None


def test_a_ticket_that_is_taken_back_keeps_its_place_and_dies_without_the_children_that_had_it(locks, spawn):
    holder = Ticket.join(locks, "k", label="holder")
    waiter = Ticket.join(locks, "k", label="waiter")
    child = spawn("sleep", "600", pass_fds=holder.descriptors())
    before = queue(locks, "k")

    holder.take_back()

    assert (queue(locks, "k"), holder.intact(), waiter.holds()) == (before, True, False)
    holder.hand_over()  # closes its descriptors, as its death would
    assert waiter.holds() and child.poll() is None
    waiter.release()
    assert list(locks.iterdir()) == []


def test_taking_back_does_not_revive_a_ticket_that_was_removed(locks):
    with stranger() as holder:
        ticket_files(locks)[0].unlink()
        holder.take_back()
        assert (holder.intact(), ticket_files(locks)) == (False, [])
