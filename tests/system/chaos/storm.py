"""Send the commands, kill the processes, break Slack, and keep a note of it all."""

import random
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from math import inf
from pathlib import Path
from subprocess import DEVNULL

import psutil
from msgspec.structs import replace

from tests.support.harm import cut_the_power, processes_named, spare_of
from tests.support.processes import wait_for

HERE = Path(__file__).parent
PROJECTS = [f"p{number}" for number in range(6)]
CHANNELS = ["C0DEPLOYS", "C0SITE", "C0TEAM", "C0OPS"]
DOOMED = "C0OPS"  # archived halfway
SCHEDULES = PROJECTS[:2]

KINDS = {"quick": 75, "fails": 8, "chatty": 7, "stubborn": 10}
COMMANDS = {"slash": 42, "mention": 25, "direct": 6, "terminal": 7, "lock": 6, "cancel": 6, "status": 7, "overrun": 1}
KILLS = {"supervisor": 35, "new supervisor": 10, "step": 15, "terminal": 15, "bot": 13, "restart": 7, "everything": 5}
FAULTS = {"429": 8, "500": 8, "lost answer": 8, "deleted card": 6, "refresh": 3, "drop": 2, "away": 1, "silence": 1}


class Storm:
    def __init__(self, world, seed, seconds):
        self.world = world
        self.records = world.root / "records"
        self.deliveries = {}  # by token: a command's first delivery, and those that repeated it
        self.questions = []  # mentions that start no job, and are answered in their threads
        self.terminals = {}  # by token
        self.deleted = []
        self.kills, self.faults = Counter(), Counter()
        self._random = random.Random(seed)
        self._deadline = time.monotonic() + seconds
        self._pending_kills = []
        self._open_terminals = []
        self._back_at = None
        self._archived = False

    def run(self, commands, kills):
        self._set_up()
        plan = self._plan(commands, kills)
        for index, (act, what) in enumerate(plan):
            self._wait_until(self._there_is_room)
            if index == len(plan) // 2:
                self.slack.archive(DOOMED)
                self._archived = True
            act(what, f"c{index}", random.Random(self._random.random()))
        for index in range(len(plan), len(plan) + 50 * len(self._pending_kills)):  # until each kill has met a victim
            if self._pending_kills:
                self._wait_until(self._there_is_room)
                self._command("terminal" if "terminal" in self._pending_kills else "slash", f"c{index}", self._random)
        self._calm_down()

    def _set_up(self):
        self.records.mkdir()
        self._configure(schedules=False)
        self.slack = self.world.open_slack(rate_limits=False)
        self.slack.channels |= dict.fromkeys(CHANNELS, True)
        self._serve(wait=True)
        spare_of(self.world)
        self.descriptors_at_rest = own_descriptors(self.world)
        self._configure(schedules=True)
        # So that a run of under a minute meets a slot too.
        for name in SCHEDULES:
            state = wait_for(lambda name=name: self.world.store.schedules.get(name))
            self.world.store.schedules.put(replace(state, slot=state.slot - 60))
        self._configure(schedules=True)

    def _configure(self, *, schedules):
        def task(name, project, locks=(), extra=""):
            work = step(self.records, "$ONELANE_PARAM_KIND", "$ONELANE_JOB", project, *locks)
            return f"""
                [tasks.{name}]
                project = "{project}"
                locks = {list(locks)}
                params = {{ kind = "text", token = "text" }}
                steps = "{work}"
                {extra}
            """

        text = task("overrun", PROJECTS[-1], extra='time_limit = "1s"')
        for project in PROJECTS:
            if not (self.world.root / project).exists():
                self.world.project(project)
            text += task(f"{project}-work", project) + task(f"{project}-both", project, ["shared"])
            text += f"""
                [projects.{project}]
                path = "{self.world.root / project}"
                targets.production.steps = "{step(self.records, "quick", "$ONELANE_JOB", project)}"
            """
        for name in SCHEDULES if schedules else ():
            text += f'\n[schedules.{name}]\ncron = "* * * * *"\ncommand = "deploy {name}"\n'
        self.world.configure(text)

    def _plan(self, commands, kills):
        """Draw the events. The last tenth is commands alone, so that the last bot lives long enough to leak."""
        calm = commands // 10
        stormy = [
            *((self._command, way) for way in deal(self._random, COMMANDS, commands - calm)),
            *((self._kill, victim) for victim in deal(self._random, KILLS, kills)),
            *((self._fault, fault) for fault in deal(self._random, FAULTS, kills)),
        ]
        self._random.shuffle(stormy)
        return stormy + [(self._command, way) for way in deal(self._random, COMMANDS, calm)]

    # Commands

    def _command(self, way, token, dice):
        project, (kind,) = dice.choice(PROJECTS), dice.choices(list(KINDS), list(KINDS.values()))
        line = f"run {project}-{'both' if dice.random() < 0.1 else 'work'} kind={kind} token={token}"
        channel = dice.choice([name for name in CHANNELS if not (self._archived and name == DOOMED)])
        sender = {"user": dice.choice(["U0ANN", "U0BOB"]), "wait": False}
        match way:
            case "slash":
                self.deliveries[token] = [self.slack.command(line, channel=channel, **sender)]
            case "overrun":
                line = f"run overrun kind=endless token={token}"
                self.deliveries[token] = [self.slack.command(line, channel=channel, **sender)]
            case "mention":
                first = self.slack.mention(line, channel=channel, **sender)
                repeats = [self.slack.redeliver(first, wait=False) for _ in range(dice.choice([0, 0, 1]))]
                self.deliveries[token] = [first, *repeats]
            case "direct":
                self.deliveries[token] = [self.slack.direct(line, **sender)]
            case "cancel" | "status":
                numbers = list(self.world.store.jobs.statuses()) or [1]
                line = f"cancel {dice.choice(numbers)}" if way == "cancel" else f"status {project}"
                self.questions.append(self.slack.mention(line, channel=CHANNELS[0], **sender))
            case "terminal":
                self._open(token, *line.split())
            case "lock":
                self._open(token, "lock", project, "--", *step(self.records, "chatty", token, project).split())

    def _open(self, token, *words):
        with (self.world.root / "terminals.log").open("a") as log:
            self.terminals[token] = self.world.start(*words, stdout=DEVNULL, stderr=log)
        self._open_terminals.append(self.terminals[token])

    def _there_is_room(self):
        """Whether to send more. Queues stay long enough to matter, and short of the limits."""
        self._open_terminals = self._live_terminals()
        recent = time.monotonic() - 1  # what a dead connection has swallowed is never acknowledged
        in_flight = sum(not each.acknowledged and (each.sent_at or inf) > recent for each in self.slack.deliveries[-9:])
        return len(self._open_terminals) < 6 and in_flight < 3 and len(self.world.store.jobs.statuses()) < 18

    # Kills

    def _kill(self, victim, *_):
        self._pending_kills.append(victim)

    def _strike(self, victim):
        """Kill a process of this kind. Return False if there is none at the moment."""
        world = self.world
        if victim not in ("bot", "restart", "everything"):
            number = random.choice([signal.SIGKILL] * 3 + [signal.SIGHUP if victim == "terminal" else signal.SIGTERM])
            with suppress(psutil.NoSuchProcess, IndexError):
                random.choice(self._candidates(victim)).send_signal(number)
                return True
            return False
        if not self.slack.connections:
            return False
        cut_the_power(world) if victim == "everything" else world.stop_bot(kill=victim == "bot")
        world.bot.wait(30)
        self._serve(wait=False)
        return True

    def _candidates(self, victim):
        if victim == "terminal":
            return self._live_terminals()
        if victim == "step":
            return processes_named(self.world, str(HERE / "step.sh"))
        supervisors = processes_named(self.world, "onelane.jobs.supervisor")
        return [each for each in supervisors if bool(each.children()) == (victim == "supervisor")]

    def _live_terminals(self):
        return [terminal for terminal in self._open_terminals if terminal.poll() is None]

    def _serve(self, *, wait):
        self.world.serve(wait=wait, through=[sys.executable, "-P", str(HERE / "hurried.py")])

    # Slack

    def _fault(self, fault, _token, dice):
        slack, method = self.slack, dice.choice(["chat.postMessage", "chat.update", None])
        self.faults[fault] += 1
        match fault:
            case "429" | "500":
                slack.fail(method, int(fault), times=dice.randint(1, 3))
            case "lost answer":
                slack.lose_answer(method)
            case "deleted card":
                for card in [message for message in slack.messages()[-30:] if "Cancel" in message.buttons][-1:]:
                    slack.delete(card)
                    self.deleted.append(card)
            case "refresh":
                slack.refresh()
            case "drop":
                slack.drop_socket()
            case "silence":
                slack.go_silent()
            case "away":
                slack.away()
                self._back_at = time.monotonic() + dice.uniform(1, 5)

    # Time

    def _wait_until(self, condition):
        """Wait for a condition. Meanwhile kills go on, and Slack comes back."""

        def tick():
            assert self.world.bot.poll() is None, f"The bot ended by itself.\n{self.world.bot_log[-3000:]}"
            if self._back_at and time.monotonic() > self._back_at:
                self._back_at = self.slack.back()
            for victim in dict.fromkeys(self._pending_kills):
                if self._strike(victim):
                    self._pending_kills.remove(victim)
                    self.kills[victim] += 1
                    break
            return condition()

        wait_for(tick, self._deadline - time.monotonic(), lambda: self.world.bot_log[-3000:])

    def _calm_down(self):
        """End the faults. Slack sends an event again if it was not acknowledged, but never a slash command."""
        slack, store = self.slack, self.world.store
        self._pending_kills.clear()
        self._wait_until(lambda: not self._back_at and all(delivery.sent_at for delivery in slack.deliveries))
        slack.mend()
        self._configure(schedules=False)
        self._wait_until(lambda: slack.connections and slack.command("whoami").acknowledged)
        for attempts in self.deliveries.values():
            if attempts[0].kind == "events_api" and not any(attempt.acknowledged for attempt in attempts):
                attempts.append(slack.redeliver(attempts[0]))
        self._wait_until(lambda: not (self._live_terminals() or store.jobs.statuses() or store.messages.pending()))


def deal(dice, weights, count):
    """Draw one of each kind, and the rest by weight."""
    return [*weights, *dice.choices(list(weights), list(weights.values()), k=count)][:count]


def step(records, kind, who, *locks):
    """A shell line that writes in the record of each lock while it works."""
    return " ".join(["bash", str(HERE / "step.sh"), kind, who, *(str(records / lock) for lock in locks)])


def own_descriptors(world):
    """Count the bot's descriptors, without those that come and go with its threads and its calls to Slack."""
    bot = psutil.Process(world.bot.pid)
    of_store = [file for file in bot.open_files() if "onelane.db" in file.path]
    return bot.num_fds() - len(of_store) - len(bot.net_connections("inet"))
