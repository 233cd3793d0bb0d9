"""`/metrics`. Each figure is read from the store or the locks, so it counts terminals' jobs, and survives a restart."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from onelane.jobs.config.schema import Config
from onelane.jobs.model import UNFINISHED, State
from onelane.jobs.run import host
from onelane.jobs.store import Store


def registry(config: Config, store: Store, now: float) -> CollectorRegistry:
    """The figures, which are read when they are encoded."""
    figures = CollectorRegistry()
    figures.register(_Figures(config, store, now))
    ProcessCollector(registry=figures)
    return figures


@dataclass(eq=False)
class _Figures:
    """Labels are only names from the configuration, so that the number of series has a limit."""

    config: Config
    store: Store
    now: float

    def collect(self) -> Iterator[Metric]:
        yield from self._jobs()
        yield from self._locks()
        yield from self._targets()
        yield _gauge("slack_connected", "Whether the bot takes commands from Slack.", host.connected(self.config.home))
        yield _gauge("pending_messages", "Messages that Slack has yet to get.", len(self.store.messages.pending()))

    def _jobs(self) -> Iterator[Metric]:
        counts = Counter[tuple[str, str]]()
        for lane, state, count in self.store.jobs.count_by_lane(self.store.host):
            counts[lane if lane in self.config.projects else "", state] += count
        unfinished = GaugeMetricFamily("onelane_jobs", "Jobs that have not ended.", labels=["project", "state"])
        ended = CounterMetricFamily("onelane_jobs_ended", "Jobs that have ended.", labels=["project", "state"])
        for project in (*self.config.projects, ""):
            for state in State:  # zeros too, or `increase` would miss the first failure
                (unfinished if state in UNFINISHED else ended).add_metric([project, state], counts[project, state])
        yield from (unfinished, ended)

    def _locks(self) -> Iterator[Metric]:
        held = GaugeMetricFamily("onelane_lock_held_seconds", "How long the holder has had it.", labels=["project"])
        waiters = GaugeMetricFamily("onelane_lock_waiters", "Jobs and programs that wait for it.", labels=["project"])
        for project in self.config.projects:
            places = host.lock_queue(self.config.home, project)
            held.add_metric([project], max(self.now - places[0].since, 0) if places else 0)
            waiters.add_metric([project], len(places[1:]))
        yield from (held, waiters)

    def _targets(self) -> Iterator[Metric]:
        labels = ["project", "target"]
        at = GaugeMetricFamily("onelane_deploy_timestamp_seconds", "When the last deploy went out.", labels=labels)
        good = GaugeMetricFamily("onelane_deploy_good", "Whether the last deploy ended well.", labels=labels)
        for name, project in self.config.projects.items():
            for target in project.targets:
                if current := self.store.deploys.current(name, target):
                    at.add_metric([name, target], current.at)
                    good.add_metric([name, target], current.state == "good")
        yield from (at, good)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"onelane_{name}", meaning, value)
