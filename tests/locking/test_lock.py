"""The library, from threads."""

import contextvars
import gc
import itertools
import logging
import os
import pickle
import subprocess
import sys
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import timedelta
from threading import Barrier

import psutil
import pytest

from onelane import Deadlock, InvalidOption, Lock, LockError, LockTimeout, ReleaseFailed, TimeLimitExceeded
from tests.locking.support import labels, python, stranger
from tests.support.processes import wait_for


def elsewhere(function, *arguments):
    with ThreadPoolExecutor() as pool:
        return pool.submit(function, *arguments).result()


def test_acquire_try_and_release(locks):
    lock = Lock("k", label="me")
    assert lock.holder() is None
    assert lock.acquire().key == "k"
    assert (lock.holder().label, lock.waiters()) == ("me", [])
    assert elsewhere(lock.try_acquire) is None
    lock.release()
    lock.try_acquire().release()
    assert list(locks.iterdir()) == []


def test_the_decorator_holds_the_lock_and_returns_the_value():
    @Lock("k", label="me")
    def double(number):
        """Twice."""
        return 2 * number, labels()

    assert double(number=4) == (8, ["me"])
    assert (double.__name__, double.__doc__, labels()) == ("double", "Twice.", [])


def test_the_decorator_refuses_a_generator():
    with pytest.raises(InvalidOption, match="generator"):
        Lock("k")(lambda: (yield))


def test_the_decorator_refuses_a_coroutine_that_would_run_unlocked():
    async def work(): ...

    with pytest.raises(InvalidOption, match="coroutine"):
        Lock("k")(lambda: work())()


@pytest.mark.parametrize("nested", [False, True])
def test_ctrl_c_at_any_moment_leaves_the_lock_free(nested):
    def visit(moment):
        moments = itertools.count()

        def interrupt(frame, event, _):
            # Python handles signals as a function starts and after a built-in one. `__exit__` cannot guard its start.
            unguarded = event == "call" and frame.f_code is Lock.__exit__.__code__
            if event in ("call", "c_return") and not unguarded and next(moments) == moment:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            with lock:
                pass
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False

    lock = Lock("k", reentrant=True, timeout=0)
    for moment in itertools.count():
        with lock if nested else nullcontext():
            interrupted = visit(moment)
        assert labels() == [], moment
        if not interrupted:
            break
    assert moment > 20


def test_an_exception_releases_and_passes_through():
    with pytest.raises(ZeroDivisionError), Lock("k"):
        raise ZeroDivisionError
    assert labels() == []


def test_threads_that_share_one_object_exclude_each_other():
    lock, counter = Lock("k"), [0]

    def count(_):
        with lock:
            value = counter[0]
            time.sleep(0)
            counter[0] = value + 1

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(count, range(300)))
    assert counter == [300]


def test_one_of_several_simultaneous_tries_gets_a_free_lock():
    together = Barrier(4)

    def attempt(_):
        together.wait()
        return Lock("k").try_acquire()

    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            [winner] = filter(None, list(pool.map(attempt, range(4))))
            winner.release()


@pytest.mark.parametrize("timeout", [0, 0.02, timedelta(milliseconds=20)])
def test_a_timeout_names_the_holder_and_leaves_the_queue(timeout):
    with stranger(), pytest.raises(TimeoutError, match=r"stranger \(pid \d+\) has held it since 2") as caught:
        try:
            Lock("k", timeout=timeout).acquire()
        finally:
            assert labels() == ["stranger"]
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, LockTimeout) and isinstance(error, LockError)
    assert (error.key, error.code, error.reason, error.holder.pid) == ("k", "timeout", str(caught.value), os.getpid())


def test_a_pickled_lock_keeps_its_options_only():
    lock = Lock("k", timeout=0)
    with lock, pytest.raises(LockTimeout):
        elsewhere(pickle.loads(pickle.dumps(lock)).acquire)


def test_snapshots_are_frozen():
    with Lock("k"), pytest.raises(AttributeError):
        Lock("k").holder().pid = 1


@pytest.mark.parametrize("ask", [Lock.acquire, Lock.try_acquire])
def test_asking_again_is_a_deadlock(ask, locks, tmp_path):
    (tmp_path / "link").symlink_to(locks)
    with Lock("k"), pytest.raises(Deadlock, match="reentrant=True"):
        ask(Lock("k", directory="link"))


def test_the_same_key_in_another_directory_is_another_lock():
    with Lock("k"), Lock("k", directory="other", label="other"):
        assert Lock("k", directory="other").holder().label == "other"


def test_a_reentrant_lock_is_freed_by_its_last_sharer():
    outer = Lock("k", label="outer").acquire()
    with Lock("k", reentrant=True):
        assert elsewhere(Lock("k", reentrant=True).try_acquire) is None
        outer.release()
        outer.release()
        assert labels() == ["outer"]
    assert labels() == []


def test_a_thread_cannot_release_what_another_holds():
    lock = Lock("k", label="me")
    with lock:
        with pytest.raises(ReleaseFailed, match="does not hold"):
            elsewhere(lock.release)
        assert labels() == ["me"]


def test_leaving_a_block_after_an_early_release_spares_the_next_holder():
    lock = Lock("k", label="me")
    with lock:
        lock.release()
        elsewhere(lock.__enter__)
    assert labels() == ["me"]
    contextvars.Context().run(lock.__exit__, None, None, None)
    assert labels() == []


def test_a_block_that_was_left_from_elsewhere_is_forgotten():
    lock = Lock("k")
    held = weakref.ref(lock.__enter__())
    elsewhere(lock.__exit__, None, None, None)
    with lock:
        assert held() is None


def test_past_the_time_limit_the_lock_is_kept_until_the_work_leaves():
    with pytest.raises(TimeLimitExceeded), Lock("k", time_limit=0.01, label="me") as held:
        wait_for(lambda: held.cancelled)
        assert labels() == ["me"]
    assert labels() == []


def test_work_within_the_time_limit_is_not_cancelled():
    with Lock("k", time_limit=timedelta(hours=1)) as held:
        assert not held.cancelled
    assert not held.cancelled


def test_a_sharer_has_the_time_limit_of_the_holding():
    with pytest.raises(TimeLimitExceeded), Lock("k", time_limit=0.01), Lock("k", reentrant=True) as inner:
        wait_for(lambda: inner.cancelled)


def test_any_string_is_its_own_key(locks, tmp_path):
    keys = [
        "a/b",
        "a_b",
        "..",
        ".",
        "../../x",
        "/",
        "🔒",
        "x" * 1000,
        "x" * 1001,
        "Site",
        "site",
        "\0",
        "\ud800",
        " ",
        '"\n',
    ]
    holdings = [Lock(key, timeout=0).acquire() for key in keys]
    assert [Lock(key).holder().key for key in keys] == keys
    assert len({file.name.lower().partition(".")[0] for file in locks.iterdir()}) == len(keys)
    for held in holdings:
        held.release()
    assert sorted(tmp_path.rglob("*")) == [locks.parent, locks]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("key", ""),
        ("key", b"k"),
        ("timeout", -1),
        ("timeout", "30"),
        ("timeout", True),
        ("timeout", float("nan")),
        ("time_limit", 0),
        ("time_limit", timedelta(seconds=-1)),
        ("reentrant", "yes"),
        ("label", 3),
        ("directory", 3),
        ("directory", ""),
        ("directory", "\0"),
        ("history", -1),
        ("history", 1.5),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(InvalidOption, match=f"^{name} must be") as caught:
        Lock(**{"key": "k", name: value})
    assert isinstance(caught.value, ValueError)


def test_waits_acquisitions_and_releases_are_logged(caplog):
    caplog.set_level(logging.DEBUG, "onelane")
    with stranger():
        Lock("k").try_acquire()
    with Lock("k"):
        pass
    assert [message.split()[0] for message in caplog.messages] == ["Waiting", "Stopped", "Acquired", "Released"]
    assert "stranger" in caplog.messages[0]


def test_history_keeps_the_last_holdings():
    for label in ("first", "second"):
        with Lock("k", history=2, label=label):
            pass
    with pytest.raises(KeyError), Lock("k", history=2, label="third"):
        raise KeyError
    third, second = Lock("k").history()
    assert [(each.label, each.outcome) for each in (third, second)] == [("third", "failed"), ("second", "released")]
    assert second.acquired_at <= second.released_at <= third.acquired_at
    assert Lock("other").history() == []


def test_idle_keys_leave_nothing_in_memory():
    def memory_after_using(keys):
        for key in keys:
            with Lock(f"key {key}"):
                pass
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    descriptors = psutil.Process().num_fds()
    tracemalloc.start()
    try:
        before = memory_after_using(range(50))
        assert memory_after_using(range(50, 550)) - before < 10_000
    finally:
        tracemalloc.stop()
    assert psutil.Process().num_fds() <= descriptors


def test_only_the_standard_library_is_loaded():
    code = """
        import sys
        before = set(sys.modules)
        import onelane
        print(*set(sys.modules) - before)
        from onelane import *
        with Lock("k"):
            print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
        print("asyncio" in set(sys.modules) - before)
    """
    assert subprocess.check_output(python(code, bare=True), text=True).split() == ["onelane", "onelane", "False"]
