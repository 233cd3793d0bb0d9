"""Send the commands, kill the processes, break Slack, and keep a note of it all."""

import random
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from math import inf
from statistics import mode
from subprocess import DEVNULL

import psutil
from msgspec.structs import replace

from tests.support.harm import cut_the_power, spare_of
from tests.support.host import serving
from tests.support.processes import wait_for
from tests.support.project import AGENT_STAND_IN
from tests.system.chaos.configuration import SCHEDULES, configure
from tests.system.chaos.features import Features
from tests.system.chaos.orders import draw_order
from tests.system.chaos.projects import BusyProject, GitServer
from tests.system.chaos.records import HERE, KINDS, step

FORGES = {"p0": "github", "p1": "gitea", "p2": "gitlab", "p3": "github"}  # by project
CHANNELS = ["C0DEPLOYS", "C0SITE", "C0TEAM", "C0OPS"]
DOOMED = "C0OPS"  # archived halfway

# Of a thousand commands. A job costs ten to fifty times the CPU of an answer, which sets the length of a storm.
TASKS = {"slash": 250, "mention": 160, "direct": 45, "terminal": 25, "lock": 25, "overrun": 4, "terminal sync": 3}
ORDERS = {"sync": 14, "pull": 3, "shelve": 4, "ship": 8, "promote": 12, "timed": 10, "ask": 8, "land": 12}
ORDERS |= {"deploy": 8, "deploy older": 5, "deploy pending": 5, "deploy red": 2}
QUESTIONS = {"status": 120, "history": 110, "logs": 110, "schedules": 20, "cancel": 37}
COMMANDS = TASKS | ORDERS | QUESTIONS
COMMANDS_A_PUSH = 100  # by the colleague

KILLS = {"supervisor": 22, "supervisor in git": 20, "new supervisor": 7, "step": 10, "git": 8, "agent": 2}
KILLS |= {"terminal": 12, "bot": 9, "restart": 5, "everything": 5}
FAULTS = {"429": 22, "500": 23, "lost answer": 23, "deleted card": 16, "refresh": 8, "drop": 5, "away": 2, "silence": 1}

# The commands that bring about a feature, or a victim for a kill, which a short storm has not met by chance.
BRINGS = {
    "syncs": ["shelve", "sync"],
    "shelves": ["shelve"],
    "promotions": ["deploy pending", "promote"],
    "timed deploys": ["deploy pending", "timed"],
    "deploys after a wait for CI": ["deploy pending"],
    "deploys refused for red CI": ["deploy red"],
    "changes landed": ["ask", "land"],
    "terminal": ["terminal"],
    "agent": ["ask"],
    "git": ["sync"],
    "supervisor in git": ["sync"],
}


class Storm:
    def __init__(self, world, seed, seconds):
        self.world = world
        self.records, self.deploys = world.root / "records", world.root / "deploys"
        self.deliveries = {}  # by token: a command's first delivery, and those that repeated it
        self.orders = {}  # by token, which is also a channel that has nothing but the answer to that order
        self.questions = []  # mentions that start no job, and are answered in their threads
        self.terminals = {}  # by token
        self.last_commands = []  # the tokens of terminals that ran after the storm, and must succeed
        self.waited_for_ci = set()  # jobs. Their cards seldom have the time to show it.
        self.deleted = []
        self.kills, self.faults = Counter(), Counter()
        self._random = random.Random(seed)
        self._began = time.monotonic()
        self._deadline = self._began + seconds
        self._tokens = (f"C{number:08}" for number in count())
        self._pending_kills = []
        self._open_terminals = []
        self._answered_at = {}  # by job
        self._back_at = None
        self._archived = False
        self._background = []

    @property
    def commands(self):
        return len(self.deliveries) + len(self.questions) + len(self.terminals)

    def run(self, commands, kills):
        with ExitStack() as self._stack:
            self._set_up()
            self._stack.callback(self._write_notes)
            plan = self._plan(commands, kills)
            for index, (act, what) in enumerate(plan, 1):
                self._wait_until(self._there_is_room)
                if index == len(plan) // 2:
                    self.slack.archive(DOOMED)
                    self._archived = True
                act(what, random.Random(self._random.random()))
                if index % 500 == 0:
                    self._say(f"{100 * index // len(plan)}%: {self.commands} commands, {self.kills.total()} kills")
            self._finish_kills()
            self._calm_down()
            self._finish_features()
            self._use_each_project()

    def _set_up(self):
        world = self.world
        self.records.mkdir()
        self.deploys.mkdir()
        self._log = self._stack.enter_context((world.root / "storm.log").open("w", buffering=1))
        server = self._stack.enter_context(serving(GitServer(world)))
        self.projects = [BusyProject(world, name, server, kind) for name, kind in FORGES.items()]
        configure(self, schedules=False)
        self.slack = world.open_slack(rate_limits=False)
        self.slack.channels |= dict.fromkeys(CHANNELS, True)
        serve(world, wait=True)
        spare_of(world)
        wait_for(lambda: len(world.store.watches.all()) == len(self.projects))  # earlier pushes would not go out
        self.descriptors_at_rest = mode(own_descriptors(world) for _ in range(20))  # a poll has some for a moment
        configure(self, schedules=True)
        # So that a run of under a minute meets a slot too.
        for name in SCHEDULES:
            state = wait_for(lambda name=name: world.store.schedules.get(name))
            world.store.schedules.put(replace(state, slot=state.slot - 60))
        configure(self, schedules=True)
        self._repeat(self._run_ci, every=0.25)
        self._stop_editing = self._repeat(lambda project: project.editor.work(), every=0.2)

    def _plan(self, commands, kills):
        """Draw the events. The last tenth is commands alone, so that the last bot lives long enough to leak."""
        events = [(self._command, way) for way in deal(self._random, COMMANDS, commands)]
        stormy, calm = events[: commands - commands // 10], events[commands - commands // 10 :]
        stormy += [(self._push, self._random.choice(self.projects)) for _ in range(commands // COMMANDS_A_PUSH)]
        stormy += [(self._kill, victim) for victim in deal(self._random, KILLS, kills)]
        stormy += [(self._fault, fault) for fault in deal(self._random, FAULTS, kills)]
        self._random.shuffle(stormy)
        return stormy + calm

    # Commands

    def _command(self, way, dice, project=None):
        token, project = next(self._tokens), project or dice.choice(self.projects)
        name, (kind,) = project.name, dice.choices(list(KINDS), list(KINDS.values()))
        line = f"run {name}-{'both' if dice.random() < 0.1 else 'work'} kind={kind} token={token}"
        channel = dice.choice([each for each in CHANNELS if not (self._archived and each == DOOMED)])
        match way:
            case "slash" | "mention" | "direct":
                self._send(token, line, way, channel, dice)
            case "overrun":
                self._send(token, f"run overrun kind=endless token={token}", "slash", channel, dice)
            case "terminal":
                self._open(token, *line.split())
            case "terminal sync":
                self._open(token, "sync", name, "-m", f"token={token}")
            case "lock":
                self._open(token, "lock", name, "--", *step(self.records, "chatty", token, name).split())
            case "cancel" | "logs":
                self._ask(f"{way} {dice.choice(list(self.world.store.jobs.statuses()) or [1])}")
            case "status" | "history":
                self._ask(f"{way} {name}")
            case "schedules":
                self._ask(way)
            case _:
                self.orders[token] = order = draw_order(way, project, self.world.store, dice)
                self.slack.channels[token] = True
                self._send(token, order.line, dice.choice(["slash", "mention"]), token, dice)

    def _send(self, token, line, way, channel, dice):
        self._note(f"{token} {way}: {line}")
        slack, sender = self.slack, {"user": dice.choice(["U0ANN", "U0BOB"]), "wait": False}
        if way == "direct":
            self.deliveries[token] = [slack.direct(line, **sender)]
        elif way == "slash":
            self.deliveries[token] = [slack.command(line, channel=channel, **sender)]
        else:
            first = slack.mention(line, channel=channel, **sender)
            self.deliveries[token] = [first, *(slack.redeliver(first, wait=False) for _ in range(dice.random() < 0.3))]

    def _ask(self, line):
        """Ask in a new channel. Each gets its posts one by one, so thousands in one would outlast the storm."""
        self.slack.channels[channel := next(self._tokens)] = True
        self.questions.append(self.slack.mention(line, channel=channel, wait=False))

    def _open(self, token, *words):
        self._note(f"{token} terminal: {' '.join(words)}")
        with (self.world.root / "terminals.log").open("a") as log:
            self.terminals[token] = self.world.start(*words, stdout=DEVNULL, stderr=log)
        self._open_terminals.append(self.terminals[token])

    def _push(self, project, _):
        project.colleague.push()

    def _run_ci(self, project):
        awaited = {job.id: job.deferral.commit for job in self.world.store.jobs.deferred() if job.awaits_ci}
        self.waited_for_ci.update(awaited)
        project.ci.work(project.tips(), awaited.values())

    def _answer_jobs(self):
        """A job that has waited asks before it undoes a newer deploy. An answer may be lost, and is then sent again."""
        now = time.monotonic()
        for number, status in self.world.store.jobs.statuses().items():
            if status.state == "asking" and now > self._answered_at.get(number, -inf) + 5:
                self._answered_at[number] = now
                self._ask(f"{random.choice(['approve', 'approve', 'decline'])} {number}")

    def _there_is_room(self):
        """Whether to send more. Queues stay long enough to matter, and short of the limits."""
        self._open_terminals = self._live_terminals()
        recent = time.monotonic() - 1  # what a dead connection has swallowed is never acknowledged
        in_flight = sum(not each.acknowledged and (each.sent_at or inf) > recent for each in self.slack.deliveries[-9:])
        return len(self._open_terminals) < 6 and in_flight < 3 and len(self.world.store.jobs.statuses()) < 18

    # Kills

    def _kill(self, victim, _):
        self._pending_kills.append(victim)

    def _strike(self, victim, processes):
        """Kill a process of this kind. Return False if there is none at the moment."""
        world = self.world
        if victim not in ("bot", "restart", "everything"):
            number = random.choice([signal.SIGKILL] * 3 + [signal.SIGHUP if victim == "terminal" else signal.SIGTERM])
            with suppress(psutil.NoSuchProcess, IndexError):
                process = random.choice(self._candidates(victim, processes))
                words = process.args if victim == "terminal" else process.cmdline()
                process.send_signal(number)
                self._note(f"{number.name} to the {victim} {process.pid}: {' '.join(words)[-200:]}")
                return True
            return False
        if not self.slack.connections:
            return False
        self._note(f"kill: {victim}")
        cut_the_power(world) if victim == "everything" else world.stop_bot(kill=victim == "bot")
        world.bot.wait(30)
        serve(world, wait=False)
        return True

    def _candidates(self, victim, processes):
        def running(word):
            return [process for process in processes if word in process.cmdline()]

        supervisors = running("onelane.jobs.supervisor")
        gits = [each for each in processes if each.name() == "git" and each.parent() in supervisors]
        match victim:
            case "terminal":
                return self._live_terminals()
            case "step" | "agent":
                return running(str(HERE / "step.sh") if victim == "step" else AGENT_STAND_IN)
            case "git":
                return gits
            case "supervisor in git":
                return [each for each in supervisors if any(git.ppid() == each.pid for git in gits)]
        return [each for each in supervisors if bool(each.children()) == (victim == "supervisor")]

    def _live_terminals(self):
        return [terminal for terminal in self._open_terminals if terminal.poll() is None]

    # Slack

    def _fault(self, fault, dice):
        slack, method = self.slack, dice.choice(["chat.postMessage", "chat.update", None])
        self.faults[fault] += 1
        self._note(f"Slack: {fault}")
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

    def _repeat(self, work, every):
        """Have a thread do some work on each project, again and again. Return the function that stops it."""
        stopped, pool = threading.Event(), ThreadPoolExecutor(1)

        def repeat():
            while not stopped.wait(every):
                for project in self.projects:
                    work(project)

        def stop():
            stopped.set()
            pool.shutdown()

        self._background.append(pool.submit(repeat))
        self._stack.callback(stop)
        return stop

    def _wait_until(self, condition):
        """Wait for a condition. Meanwhile kills go on, questions are answered, and Slack comes back."""

        def tick():
            assert self.world.bot.poll() is None, f"The bot ended by itself.\n{self.world.bot_log[-3000:]}"
            for thread in self._background:
                if thread.done():
                    thread.result()
            if self._back_at and time.monotonic() > self._back_at:
                self._back_at = self.slack.back()
            processes = self.world.processes() if self._pending_kills else []
            for victim in dict.fromkeys(self._pending_kills):
                if self._strike(victim, processes):
                    self._pending_kills.remove(victim)
                    self.kills[victim] += 1
                    break
            self._answer_jobs()
            return condition()

        wait_for(tick, self._deadline - time.monotonic(), self._describe)

    # The end

    def _finish_kills(self):
        """Go on until each kill has met a victim."""
        while self._pending_kills:
            (way,) = BRINGS.get(self._pending_kills[0], ["slash"])
            self._command(way, self._random)
            self._wait_until(lambda: not self._pending_kills or self._is_idle())

    def _calm_down(self):
        """End the faults. Slack sends an event again if it was not acknowledged, but never a slash command."""
        slack = self.slack
        self._wait_until(lambda: not self._back_at and all(delivery.sent_at for delivery in slack.deliveries))
        slack.mend()
        configure(self, schedules=False)
        self._stop_editing()
        for project in self.projects:
            project.ci.calm = True
        self._wait_until(lambda: slack.connections and slack.command("whoami").acknowledged)
        for attempts in self.deliveries.values():
            if attempts[0].kind == "events_api" and not any(attempt.acknowledged for attempt in attempts):
                attempts.append(slack.redeliver(attempts[0]))
        self._wait_until(self._is_idle)

    def _finish_features(self):
        """Give each feature that has not happened some more chances, so that no short storm fails by bad luck."""
        for _ in range(10):
            if not (missing := [feature for feature, times in Features(self).counts().items() if not times]):
                return
            for feature in missing:
                project = self._random.choice(self.projects)
                for way in BRINGS.get(feature, ["sync"]):
                    self._command(way, self._random, project)
                    self._wait_until(self._is_idle)

    def _use_each_project(self):
        """See that no project was left unable to work. `shelve` is the way out of a conflict."""
        for verb in ("shelve", "sync"):
            for project in self.projects:
                project.editor.save()
                self.last_commands.append(token := next(self._tokens))
                self._open(token, verb, project.name)
            self._wait_until(lambda: not self._live_terminals())
        self._deadline = min(self._deadline, time.monotonic() + 120)
        with suppress(AssertionError):  # the verdict says what did not go out
            self._wait_until(lambda: all(map(self._last_push_is_out, self.projects)) and self._is_idle())

    def _last_push_is_out(self, project):
        latest = self.world.store.deploys.latest(project.name, "latest")
        return latest and latest.commit == project.tips()[-1]

    def _is_idle(self):
        store, recent = self.world.store, time.monotonic() - 5
        in_flight = any(not each.acknowledged and (each.sent_at or inf) > recent for each in self.slack.deliveries[-9:])
        return not (in_flight or self._live_terminals() or store.jobs.unfinished() or store.messages.pending())

    # Evidence

    def _note(self, text):
        print(f"{time.time():.3f} {text}", file=self._log)

    def _say(self, text):
        print(f"{time.monotonic() - self._began:5.0f} s, {text}", file=sys.stderr)

    def _describe(self):
        jobs = [f"{job.label} is {job.state}: {job.blocker}" for job in self.world.store.jobs.unfinished()]
        return "\n".join([self.world.bot_log[-3000:], f"Kills still to come: {self._pending_kills}", *jobs])

    def _write_notes(self):
        """Write down the evidence that is only in this process."""
        (self.world.root / "slack.txt").write_text(self.slack.transcript(last=10**9))
        for project in self.projects:
            for commit, moment in project.ci.green_at.items():
                print(f"{moment:.3f} CI is green on {commit} of {project.name}", file=self._log)


def serve(world, *, wait):
    world.serve(wait=wait, through=[sys.executable, "-P", str(HERE / "hurried.py")])


def deal(dice, weights, count):
    """Draw one of each kind, and the rest by weight."""
    return [*weights, *dice.choices(list(weights), list(weights.values()), k=count)][:count]


def own_descriptors(world):
    """Count the bot's descriptors, without those that come and go with its threads and its calls to Slack."""
    bot = psutil.Process(world.bot.pid)
    of_store = [file for file in bot.open_files() if "onelane.db" in file.path]
    return bot.num_fds() - len(of_store) - len(bot.net_connections("inet"))
