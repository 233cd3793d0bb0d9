"""Several hosts on PostgreSQL, beside one machine on SQLite.

Each host is a home with its own `serve`. The server is on loopback, with fsync on and no proxy in between.
"""

import io
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import turns
from benchmarks.locks import hand_offs
from benchmarks.measuring import Target, Unavailable, figure, table
from benchmarks.worlds import scratch
from onelane import Lock
from onelane.jobs import paths
from onelane.jobs.hosts.asker import Asker
from onelane.jobs.store.postgres import Postgres
from onelane.locking.waiting import wait
from tests.support.hosts import serve_without_slack, task
from tests.support.postgres import INITDB, MISSING, Server
from tests.support.processes import wait_for
from tests.support.slack_stand_in import Slack
from tests.support.team import Team
from tests.support.world import World


@contextmanager
def scratch_team() -> Iterator[Team]:
    if not INITDB:
        raise Unavailable(MISSING)
    with (
        Server(fsync="on") as server,
        tempfile.TemporaryDirectory() as root,
        redirect_stdout(io.StringIO()),
        Team(Path(root), server) as team,
    ):
        yield team


def join(team: Team, name: str) -> World:
    host = team.host(name)
    paths.env(host.home).write_text(f"ONELANE_DATABASE={team.url}\n")
    host.configure("")
    return host


def starting() -> Iterator[Target]:
    """The two are sent commands in turns, so that both meet the same load."""
    with scratch() as alone, scratch_team() as team:
        leader, owner = join(team, "leader"), join(team, "owner")
        signals = turns.Signals(alone)
        for world in (alone, owner):
            world.configure(task("ping", signals.lines["ping"]))
        serve_without_slack(owner)
        slacks = {"SQLite": alone.serve(), "PostgreSQL, with the job on another host": leader.serve()}
        samples = {name: [] for name in slacks}
        for _ in range(turns.ROUNDS):
            for name, slack in slacks.items():
                time.sleep(turns.IDLE)
                sent, delivery = time.perf_counter(), slack.command("run ping", wait=False)
                started = signals.next() - sent
                delivery.wait(60)
                samples[name].append((delivery.latency, started))
    results = {name: [median(column) for column in zip(*pairs, strict=True)] for name, pairs in samples.items()}
    rows = [(name, *(figure(seconds * 1e3) for seconds in pair)) for name, pair in results.items()]
    print(table(("Store", "Acknowledgement, ms", "Command to first step, ms"), rows), "\n")
    sqlite, postgres = results.values()
    yield Target("Acknowledgement, against SQLite", postgres[0] / sqlite[0], 2)
    yield Target("Command to first step on another host, against SQLite", postgres[1] / sqlite[1], 2)


class KeptElsewhere:
    """A lock that another host keeps, taken as a job or `onelane lock` takes it. Each process has its own home."""

    def __init__(self, team: Team) -> None:
        self._asker = Asker(team.root / str(os.getpid()), Postgres(team.url), team.url)

    def __enter__(self) -> None:
        self._ticket = self._asker.join("db", "benchmark")
        wait(self._ticket, 60)

    def __exit__(self, *raised: object) -> None:
        self._ticket.release()


def hand_off() -> Iterator[Target]:
    """Neither machine is the keeper, which is the longest way: a leaving, an offer, and its taking."""
    with scratch_team() as team:
        keeper = join(team, "keeper")
        keeper.configure('keeps = ["db"]')
        serve_without_slack(keeper)
        makers = {"One machine": partial(Lock, "db", directory=team.root / "locks")}
        makers["Between two machines, by way of a third"] = partial(KeptElsewhere, team)
        samples = hand_offs(makers, 100)
    local, remote = (median(each) for each in samples.values())
    print(table(("Lock", "Hand-off, ms"), [(name, figure(median(each) * 1e3)) for name, each in samples.items()]), "\n")
    yield Target("Lock hand-off between hosts, against the local one", remote / local, 20)


def failover() -> Iterator[Target]:
    """From the signal to the first command that the other host takes."""
    with scratch_team() as team:
        leader, other = join(team, "mac"), join(team, "web")
        slack = leader.serve(rate_limits=False)
        slowest = {False: 0.0, True: 0.0}
        for kill in (False, True) * 3:
            other.serve(wait=False)
            serving = other.bot_log.count("Serving")
            wait_for(lambda other=other, serving=serving: other.bot_log.count("Serving") > serving)
            time.sleep(1)
            signalled, sent = time.monotonic(), []
            leader.stop_bot(kill=kill)
            while not any(delivery.acknowledged and not delivery.ack_payload for delivery in sent):
                sent.append(slack.command("whoami", wait=False))
                sent[-1].wait(0.25)
                assert len(sent) < 240, other.bot_log
            slowest[kill] = max(slowest[kill], time.monotonic() - signalled)
            leader, other = other, leader
    yield Target("Another host answers Slack after a clean stop, slowest of 3", slowest[False], 3, " s")
    yield Target("Another host answers Slack after a kill, slowest of 3", slowest[True], 10, " s")


def many_hosts() -> Iterator[Target]:
    """One after the other, since idle hosts are part of the cost. Commands go to every host in turn."""

    def add(number: int) -> World:
        host, names = join(team, f"h{number}"), [f"h{number}p{index}" for index in range(5)]
        projects = (f'projects.{name}.path = "{host.project(name)}"\n' for name in names)
        host.configure("".join([*projects, *(task(f"{name}-work", "true", project=name) for name in names)]))
        return host

    def latency(slack: Slack, hosts: int) -> float:
        time.sleep(2)
        samples = []
        for number in range(60):
            delivery = slack.command(f"run h{number % hosts}p{number // hosts % 5}-work")
            assert delivery.wait(60) and not delivery.ack_payload, delivery.ack_payload
            samples.append(delivery.latency)
            time.sleep(0.3)
        return median(samples)

    with scratch_team() as team:
        slack, results = add(0).serve(rate_limits=False), {}
        for hosts, new in ((2, range(1, 2)), (20, range(2, 20))):
            for number in new:
                serve_without_slack(add(number))
            seconds = latency(slack, hosts)
            ((connections,),) = team.query("SELECT count(*) - 1 FROM pg_stat_activity WHERE datname IS NOT NULL")
            results[hosts] = seconds, connections - hosts  # this process has one for each host
        assert team.query("SELECT count(*), count(DISTINCT host) FROM jobs") == [(120, 20)]
    rows = [(str(hosts), figure(seconds * 1e3), str(count)) for hosts, (seconds, count) in results.items()]
    print(table(("Hosts, with 5 projects each", "Acknowledgement, ms", "Connections to the database"), rows), "\n")
    yield Target("Acknowledgement with 20 hosts, against 2", results[20][0] / results[2][0], 2)


PARTS = (hand_off, starting, failover, many_hosts)
