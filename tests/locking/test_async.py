"""The library, from coroutines."""

import asyncio
import functools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from examples.auction import bid
from onelane import Deadlock, Lock, LockTimeout, TimeLimitExceeded
from tests.locking.support import eventually, labels, python, stranger
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("either_system")


def on_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


async def visit(label, **options):
    async with Lock("k", label=label, **options):
        return labels()[0]


async def for_ever():
    await asyncio.Event().wait()


@on_a_loop
async def test_tasks_that_share_a_decorator_take_turns_in_order_without_threads():
    events, threads = [], set(threading.enumerate())

    @Lock("k")
    async def work(number):
        events.append(number)
        await asyncio.sleep(0)
        events.append(number)
        assert set(threading.enumerate()) <= threads
        return -number

    assert await asyncio.gather(*map(work, range(50))) == [-number for number in range(50)]
    assert events == sorted([*range(50)] * 2)


@on_a_loop
async def test_a_cancelled_waiter_leaves_the_queue(locks):
    with stranger():
        first, second = asyncio.create_task(visit("first")), asyncio.create_task(visit("second"))
        await eventually(lambda: labels() == ["stranger", "first", "second"])
        assert [place.label for place in Lock("k").waiters()] == ["first", "second"]
        first.cancel()
        await eventually(lambda: labels() == ["stranger", "second"])
    assert await second == "second"
    assert list(locks.iterdir()) == []


@on_a_loop
async def test_a_waiter_times_out():
    with stranger(), pytest.raises(LockTimeout, match="stranger"):
        await visit("late", timeout=0.01)


@on_a_loop
async def test_tasks_and_threads_started_inside_count_as_inside():
    async with Lock("k", label="outer"):
        with pytest.raises(Deadlock):
            await asyncio.create_task(visit("task"))
        with pytest.raises(Deadlock):
            await asyncio.to_thread(Lock("k").acquire)
        assert await asyncio.create_task(visit("task", reentrant=True)) == "outer"
        assert await asyncio.to_thread(Lock("k", reentrant=True)(labels)) == ["outer"]


@on_a_loop
async def test_a_task_that_outlives_the_holding_takes_its_own_turn():
    async with Lock("k", label="outer"):
        task = asyncio.create_task(visit("task"))
    assert await task == "task"


@on_a_loop
async def test_a_task_started_before_the_block_waits_even_if_reentrant():
    task = asyncio.create_task(visit("task", reentrant=True))
    async with Lock("k", label="outer"):
        await eventually(lambda: labels() == ["outer", "task"])
    assert await task == "task"


@on_a_loop
async def test_a_sharing_task_keeps_the_lock_after_the_block_that_started_it():
    async with Lock("k", label="outer"):
        sharer = asyncio.create_task(Lock("k", reentrant=True)(for_ever)())
        await asyncio.sleep(0)
    assert Lock("k").try_acquire() is None
    sharer.cancel()
    assert await visit("next") == "next"


@on_a_loop
async def test_blocking_the_loop_that_the_holder_needs_is_a_deadlock():
    holder = asyncio.create_task(Lock("k", label="holder")(for_ever)())
    await asyncio.sleep(0)
    with pytest.raises(Deadlock, match="async with"):
        Lock("k").acquire()
    assert labels() == ["holder"]
    holder.cancel()


@pytest.mark.parametrize("reentrant", [False, True])
@on_a_loop
async def test_a_second_task_on_a_pools_reused_thread_is_kept_out_and_led_to_acquire_async(reentrant):
    lock, loop = Lock("k", reentrant=reentrant), asyncio.get_running_loop()
    with ThreadPoolExecutor(1) as pool:
        first = await loop.run_in_executor(pool, lock.acquire)
        with pytest.raises(Deadlock, match="acquire_async") as refusal:
            await loop.run_in_executor(pool, lambda: lock.acquire())
        assert "reentrant" not in refusal.value.reason
        first.release()
        assert await loop.run_in_executor(pool, lock(Lock("k", reentrant=True)(lambda: "nested"))) == "nested"


@on_a_loop
async def test_the_time_limit_cancels_the_work_and_waits_for_its_clean_up():
    with pytest.raises(TimeLimitExceeded):
        async with Lock("k", time_limit=0.01, label="me") as held, Lock("k", reentrant=True):
            try:
                await for_ever()
            finally:
                during_clean_up = held.cancelled, await asyncio.to_thread(labels)
    assert during_clean_up == (True, ["me"])
    assert (labels(), asyncio.current_task().cancelling()) == ([], 0)


@on_a_loop
async def test_the_time_limit_ends_with_an_early_release():
    async with Lock("k", time_limit=0.2) as held:
        held.release()
        await eventually(lambda: time.monotonic() > held.deadline + 0.01)


@on_a_loop
async def test_a_cancellation_from_outside_is_not_taken_for_the_time_limit():
    task = asyncio.create_task(Lock("k", time_limit=3600)(for_ever)())
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert labels() == []


@on_a_loop
async def test_what_one_task_acquired_another_can_release():
    held = await asyncio.create_task(Lock("k", label="me").acquire_async())
    assert labels() == ["me"]
    held.release()
    assert labels() == []


def test_a_long_queue_raises_the_soft_limit_on_descriptors():
    code = """
        import asyncio, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        async def main():
            print(await asyncio.gather(*(Lock("k")(asyncio.sleep)(0, number) for number in range(100))))
        asyncio.run(main())
    """
    assert subprocess.check_output(python(code), text=True) == f"{list(range(100))}\n"


@on_a_loop
async def test_each_price_of_each_auction_has_one_winner(tmp_path):
    bids = [(auction, f"bidder{n}", price) for price in (10, 20, 15, 30) for n in range(4) for auction in "abc"]
    outcomes = await asyncio.gather(*(bid(tmp_path, *each) for each in bids))
    winners = [each for each, accepted in zip(bids, outcomes, strict=True) if accepted]
    assert winners == [(auction, "bidder0", price) for price in (10, 20, 30) for auction in "abc"]
    assert (tmp_path / "a.txt").read_text() == "bidder0 10\nbidder0 20\nbidder0 30\n"


def test_the_auction_example_runs():
    output = subprocess.check_output([sys.executable, ROOT / "examples" / "auction.py"], text=True)
    assert [line for line in output.splitlines() if line.startswith("vase") and line.endswith("accepted")] == [
        "vase: Ann bids 100, accepted",
        "vase: Bob bids 120, accepted",
    ]
