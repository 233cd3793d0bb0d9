"""A storm on three hosts and two guests: partitions, kills of whole machines, a frozen leader and database restarts.

Each command from Slack is sent in a channel of its own, so whatever appears there is its answer. Faults come in
groups, and last while commands go on. This process stands for the hosts' service managers too.
"""

import random
import signal
import time
from collections import Counter, deque
from contextlib import suppress
from functools import partial
from subprocess import DEVNULL

from onelane.jobs.errors import StoreError
from tests.support.harm import cut_the_power
from tests.support.processes import wait_for
from tests.system.chaos.records import KINDS, step
from tests.system.chaos.storm import deal, serve

HOSTS, GUESTS = ["mac", "web", "nas"], ["ci", "laptop"]
PROJECTS = {f"{host}{number}": host for host in HOSTS for number in range(3)}
SHARED = "db"  # the first host keeps it, and every machine takes it

COMMANDS = {"task": 34, "deploy": 15, "guest": 8, "lock": 2, "terminal": 1, "cancel": 5, "status": 20, "logs": 15}
FAULTS = {
    "partition": 28,
    "killed host": 16,
    "frozen leader": 9,
    "database restart": 12,
    "killed guest": 10,
    "reset": 10,
    "unheard commit": 9,
    "stopped serve": 6,
}
BACKLOG = 70  # unfinished jobs, which keep the hosts at work while none of them answers in Slack


class HostsStorm:
    def __init__(self, team, seed, seconds):
        self.team = team
        self.records = team.root / "records"
        self.deliveries = {}  # by channel: a command's first delivery, and those that repeated it
        self.locks, self.terminals = {}, {}  # by token
        self.faults = Counter()
        self.crashes = []
        self.last_deploys = {}  # by project: the channel of a deploy after the last fault
        self._random = random.Random(seed)
        self._deadline = time.monotonic() + seconds
        self._coming = []  # when each fault is due, and its name
        self._lasting = {}  # by fault and victim: when it ends, and how
        self._unacknowledged = deque()
        self._open = []
        self._starts = {}  # by host: how often its log said "Serving" before its latest start
        self._unfinished, self._looked_at, self._sent_at = [], 0, 0

    def run(self, commands, faults):
        self._set_up()
        kinds, plan = (deal(self._random, *each) for each in ((FAULTS, faults), (COMMANDS, commands)))
        groups = [kinds[start : start + 3] for start in range(0, faults, 3)]
        due = {(number + 1) * commands // (len(groups) + 1): group for number, group in enumerate(groups)}
        self._random.shuffle(plan)
        for index, way in enumerate(plan):
            self._wait_until(partial(self._there_is_room, way))
            self._command(way)
            self._coming += [(time.monotonic() + self._random.uniform(0, 2), name) for name in due.get(index, ())]
        self._calm_down()

    def _set_up(self):
        self.records.mkdir()
        self.hosts = {name: self.team.host(name) for name in HOSTS}
        self.projects = {name: self.hosts[host].project(name) for name, host in PROJECTS.items()}
        self._colleagues = {name: project.colleague() for name, project in self.projects.items()}
        self.store = self.hosts[HOSTS[0]].store
        self.slack = self.team.open_slack(rate_limits=False)
        for host in self.hosts.values():
            tables = (self._tables(name) for name, owner in PROJECTS.items() if owner == host.name)
            host.configure(f"keeps = {[SHARED] if host.name == HOSTS[0] else []}\n" + "".join(tables))
            self._serve(host)
            wait_for(lambda host=host: "Serving" in host.bot_log, explain=lambda host=host: host.bot_log)
        self.guests = {name: self.team.guest(name, self._login(host, name)) for name in GUESTS}
        self.machines = self.hosts | self.guests

    def _login(self, host, name):
        address = host.onelane(f"hosts guest {name}").stdout.strip()
        return address.replace(f":{host.link.port}/", f":{self.team.server.port}/")

    def _tables(self, project):
        def work(kind, *locks):
            return step(self.records, kind, "$ONELANE_JOB", project, *locks)

        live = self.team.root / f"{project}.html"
        return f"""
[projects.{project}]
path = "{self.projects[project]}"
targets.production.steps = "cp index.html {live} && {work("quick")}"
targets.staging = {{ locks = ["{SHARED}"], steps = "{work("quick", SHARED)}" }}
[tasks.{project}-work]
project = "{project}"
params = {{ kind = "text", token = "text" }}
steps = "{work("$ONELANE_PARAM_KIND")}"
[tasks.{project}-both]
project = "{project}"
locks = ["{SHARED}"]
params = {{ kind = "text", token = "text" }}
steps = "{work("$ONELANE_PARAM_KIND", SHARED)}"
"""

    def _serve(self, host):
        self._starts[host.name] = host.bot_log.count("Serving")
        serve(host, wait=False)

    # Commands

    def _command(self, way):
        dice, token = self._random, self._token()
        project, (kind,) = dice.choice(list(PROJECTS)), dice.choices(list(KINDS), list(KINDS.values()))
        shares = dice.random() < 0.1
        task = f"run {project}-{'both' if shares else 'work'} kind={kind} token={token}"
        match way:
            case "task":
                self._send(task)
            case "deploy":
                if dice.random() < 0.3:
                    self._push(project, token)
                self._send(f"deploy {project} {'staging' if shares else 'production'}")
            case "cancel" | "logs":
                self._send(f"{way} {dice.choice(self._unfinished or [1])}")
            case "status":
                self._send(f"status {project}")
            case "guest" | "lock":
                self._lock(
                    self.machines[dice.choice(GUESTS if way == "guest" else HOSTS)], dice.choice([project, SHARED])
                )
            case "terminal":
                self.terminals[token] = self._start(self.hosts[PROJECTS[project]], *task.split())

    def _token(self):
        return f"C{len(self.deliveries) + len(self.locks) + len(self.terminals):08}"

    def _send(self, line, *, mention=None):
        self.slack.channels[channel := self._token()] = True
        mention = self._random.random() < 0.4 if mention is None else mention
        delivery = (self.slack.mention if mention else self.slack.command)(line, channel=channel, wait=False)
        self.deliveries[channel] = [delivery]
        if mention and self._random.random() < 0.1:  # as if Slack had missed the acknowledgement
            self.deliveries[channel].append(self.slack.redeliver(delivery, wait=False))
        self._unacknowledged += self.deliveries[channel]
        self._sent_at = time.monotonic()
        return channel

    def _push(self, project, page):
        self._colleagues[project].commit({"index.html": page}, push=True)

    def _lock(self, machine, key):
        token = self._token()
        self.locks[token] = self._start(machine, "lock", key, "--", *step(self.records, "chatty", token, key).split())

    def _start(self, machine, *words):
        with (machine.root / "terminals.log").open("a") as log:
            self._open.append(process := machine.start(*words, stdout=DEVNULL, stderr=log))
        return process

    def _there_is_room(self, way):
        """Whether to send more. Only two a second go to a leader that is deaf, or has no database."""
        if way in ("guest", "lock", "terminal"):
            return len(self._open) < 14
        now = time.monotonic()
        if ("down", "database") in self._lasting and now < self._sent_at + 0.5:
            return False
        in_flight = sum(not each.acknowledged and (each.sent_at or now) > now - 1 for each in self._unacknowledged)
        return in_flight < 2 and len(self._unfinished) < BACKLOG

    # Faults

    def _strike(self, fault):
        """Begin a fault. Return False if it has no victim at the moment."""
        dice = self._random
        up = [host for host in self.hosts.values() if not self._is_down(host)]
        machine, host = dice.choice(list(self.machines.values())), up and dice.choice(up)
        match fault:
            case "partition":
                machine.link.cut()
                self._last(fault, machine.name, dice.choice([1, 2, 3, 7, 12]), machine.link.repair)
            case "reset":
                machine.link.reset()
            case "unheard commit" if host:
                host.link.break_at("COMMIT", delivered=dice.random() < 0.7)
            case "killed host" | "stopped serve" if host:
                cut_the_power(host) if fault == "killed host" else host.bot.terminate()
                self._last("down", host.name, dice.uniform(0, 3), lambda: None)
            case "killed guest" if busy := [name for name in GUESTS if self.guests[name].processes()]:
                cut_the_power(guest := self.guests[dice.choice(busy)])
                # Only its next command can prove that its work has stopped.
                self._last(fault, guest.name, dice.uniform(0, 2), partial(self._clear, guest))
            case "frozen leader" if leaders := [host for host in up if host.name == self._leader()]:
                (bot := leaders[0].bot).send_signal(signal.SIGSTOP)
                self._last("down", leaders[0].name, dice.choice([2, 5, 8]), partial(bot.send_signal, signal.SIGCONT))
            case "database restart" if ("down", "database") not in self._lasting:
                self.team.server.stop(crash=dice.random() < 0.7)
                self._last("down", "database", dice.choice([0, 0, 1, 5]), self.team.server.start)
            case _:
                return False
        return True

    def _last(self, fault, victim, seconds, end):
        self._lasting[fault, victim] = time.monotonic() + seconds, end

    def _is_down(self, host):
        return ("down", host.name) in self._lasting or host.bot.poll() is not None

    def _leader(self):
        with suppress(StoreError):
            return next((host.name for host in self.store.hosts.all() if host.leads), None)
        return None

    def _clear(self, guest):
        """Have a guest take a lock, as often as it takes for that to work."""
        process = self._start(guest, "lock", SHARED, "--", "true")

        def check():
            if process.poll() is None:
                self._last("clearing", process.pid, 0.5, check)
            elif process.returncode:
                self._clear(guest)

        check()

    # Time

    def _wait_until(self, condition):
        wait_for(lambda: self._tick() or condition(), self._deadline - time.monotonic(), self._describe)

    def _tick(self):
        now = time.monotonic()
        for key, (until, end) in list(self._lasting.items()):
            if now > until:
                del self._lasting[key]
                end()
        for due, fault in list(self._coming):
            if now > due and self._strike(fault):
                self._coming.remove((due, fault))
                self.faults[fault] += 1
        if now > self._looked_at + 0.25:
            self._looked_at = now
            self._restart_hosts()
            self._deliver_again()
            self._open = [process for process in self._open if process.poll() is None]
            with suppress(StoreError):
                self._unfinished = list(self.store.jobs.statuses())

    def _restart_hosts(self):
        """`serve` may end by itself only at its start, when it cannot reach the database."""
        for host in self.hosts.values():
            if ("down", host.name) not in self._lasting and (code := host.bot.poll()) is not None:
                if code > 0 and host.bot_log.count("Serving") > self._starts[host.name]:
                    self.crashes.append(f"serve ended by itself on {host.name}: {host.bot_log[-500:]}")
                self._serve(host)

    def _deliver_again(self):
        """Slack sends an event again if it was not acknowledged, but never a slash command."""
        for _ in range(len(self._unacknowledged)):
            if (delivery := self._unacknowledged.popleft()).acknowledged:
                continue
            if not delivery.sent_at or time.monotonic() < delivery.sent_at + 3:
                self._unacknowledged.append(delivery)
            elif delivery.kind == "events_api" and delivery.attempt < 3:
                self._unacknowledged.append(again := self.slack.redeliver(delivery, wait=False))
                self.deliveries[delivery.channel].append(again)

    def _calm_down(self):
        """Let the faults end. Then deploy each project once more, to see that none was left unable to."""
        while any(fault == "killed guest" for _, fault in self._coming):
            self._lock(self.guests[GUESTS[0]], SHARED)
            self._wait_until(lambda: not self._coming or not self._open)
        self._wait_until(lambda: not self._coming and not self._lasting and self._is_idle())
        for project in PROJECTS:
            self._push(project, "last")
            self._wait_until(partial(self._deploy_last, project))
        self._wait_until(self._is_idle)

    def _deploy_last(self, project):
        """Return whether the last deploy has been taken. A slow machine may refuse one, and it is then sent again."""
        channel = self._send(f"deploy {project} production", mention=False)
        self.last_deploys[project] = channel
        return (delivery := self.deliveries[channel][0]).wait(10) and not delivery.ack_payload

    def _is_idle(self):
        if self._open or self._unacknowledged or any(map(self._is_down, self.hosts.values())):
            return False
        with suppress(StoreError):
            return self.slack.connections == 1 and not (self.store.jobs.statuses() or self.store.messages.pending())
        return False

    def _describe(self):
        jobs = [f"{job.label} is {job.state} on {job.host}: {job.blocker}" for job in self.store.jobs.unfinished()]
        places = self.team.query("SELECT key, state, label FROM places WHERE state <> 'left' ORDER BY number")
        logs = [f"{host.name}:\n{host.bot_log[-1500:]}" for host in self.hosts.values()]
        own = [self._coming, self._lasting, self._open, self._unacknowledged, f"{self.slack.connections} on Slack"]
        return "\n".join(map(str, [*logs, *own, *jobs, *places, *self.store.messages.pending()]))
