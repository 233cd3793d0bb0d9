"""What the bot's longest queue costs: to take its jobs in, and to keep them waiting."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

import psutil

from benchmarks.measuring import Target, figure, table
from benchmarks.worlds import scratch, twenty_projects
from onelane.jobs import paths
from onelane.locking.ticket import Ticket
from tests.support.processes import wait_for

LANES = 10  # the fewest that 2,000 jobs fit in
CHANNELS = 100  # so that Slack's rate lets all their cards out within half a minute


@contextmanager
def queued(count: int) -> Iterator[tuple[psutil.Process, float]]:
    """Have a new bot queue jobs behind held locks. Yield it, and its processor time until the last card was posted.

    Each command is sent when the one before it has been acknowledged.
    """
    with scratch() as world, ExitStack() as holders:
        slack = world.open_slack()
        twenty_projects(world, slack)
        slack.channels |= {f"C{number:08}": True for number in range(CHANNELS)}
        for lane in range(LANES):
            holders.callback(Ticket.join(paths.locks(world.home), f"p{lane}", label="benchmark").release)
        world.serve().command(f"run t{LANES}")  # so that what is loaded on first use is not counted
        slack.message_with("✅ #1")
        bot = psutil.Process(world.bot.pid)
        before = sum(bot.cpu_times()[:2])
        for number in range(count):
            delivery = slack.command(f"run t{number % LANES}", channel=f"C{number % CHANNELS:08}", wait=False)
            assert delivery.wait(60) and not delivery.ack_payload, delivery.ack_payload
        posted = "SELECT count(*) FROM messages WHERE phase = 'waiting:0:blocked'"
        wait_for(lambda: time.sleep(0.1) or world.store.database.query(posted) == [(count,)], timeout=600)
        yield bot, sum(bot.cpu_times()[:2]) - before
        assert world.store.jobs.count_waiting(None)[1] == count


def waiting_jobs() -> Iterator[Target]:
    def seconds_to_queue(count: int) -> float:
        with queued(count) as (_, seconds):
            return seconds

    few = median(seconds_to_queue(200) for _ in range(3))
    with queued(2000) as (bot, many):
        share = bot.cpu_percent(30)
    print(table(("Jobs queued", "The bot's CPU, s"), [("200", figure(few)), ("2,000", figure(many))]), "\n")
    yield Target("The bot's CPU to queue 2,000 jobs, over 200", many / few, 12)
    yield Target("The bot's share of a core while 2,000 jobs wait", share, 2, "%")


PARTS = (waiting_jobs,)
