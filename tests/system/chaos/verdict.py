"""Check the record of a storm that has ended. Each check yields what it finds wrong."""

import re
from collections import Counter, defaultdict
from itertools import pairwise

from onelane.bot.reply import EXIT_CODES
from onelane.bot.views.format import ICONS
from tests.support.harm import processes_named
from tests.support.processes import wait_for
from tests.system.chaos.features import CARD, Features
from tests.system.chaos.records import overlaps, read_records, runs
from tests.system.chaos.storm import DOOMED, own_descriptors


def unsound(jobs):
    """Find a job that never ended, or that met a fault in onelane itself."""
    yield from (f"{job.label} is still {job.state}" for job in jobs if not job.finished)
    yield from (f"{job.label}: {job.explanation}" for job in jobs if "fault in" in job.explanation)


def keeps_its_place(job):
    """Whether the bot keeps a job in order. A wait for its time, CI, an answer or its change lets later ones pass."""
    return job.run_by == "bot" and not (job.turn or job.change)


def forgive_lateness(slack):
    """Take the late acknowledgements off Slack's violations, and return them. A storm judges no speed."""
    late = [breach for breach in slack.violations if "acknowledged after" in breach]
    slack.violations = [breach for breach in slack.violations if "acknowledged after" not in breach]
    return late


class Verdict:
    def __init__(self, storm):
        self._storm, self._world, self._slack = storm, storm.world, storm.slack
        self._jobs = {job.id: job for job in reversed(self._world.store.jobs.history(None, 10**9))}
        self._records = read_records(storm.records)
        self.features = Features(storm)
        self._by_token = defaultdict(list)
        for job in self._jobs.values():
            for token in re.findall(r"token=(\w+)", job.command):
                self._by_token[token].append(job)
        self._answers = defaultdict(list)  # by the token of an order, which names its job only by the card
        for message in self._slack.messages() + storm.deleted:
            if message.channel in storm.orders:
                self._answers[message.channel].append(message.text)
        for token, answers in self._answers.items():
            self._by_token[token] = [self._jobs[n] for n in {int(card[2]) for card in map(CARD.match, answers) if card}]
        self._stale = [card for card in self._slack.messages() if "Cancel" in card.buttons and card.channel != DOOMED]
        heard = [token for token, attempts in storm.deliveries.items() if any(each.acknowledged for each in attempts)]
        # What is delivered over five minutes late is answered with a button, and not run.
        offers = [message.buttons.get("Do it now") for message in self._slack.messages()]
        self._too_late = {offer.rpartition("token=")[2] for offer in offers if offer and "token=" in offer}
        self._without_job = [token for token in heard if not self._by_token[token] and token not in self._too_late]
        # An order or a question may be refused for its own reasons, and that must not excuse a task that was dropped.
        asked = {question.ts for question in storm.questions}
        on_tasks = [it for it in self._slack.messages() if it.channel not in storm.orders and it.thread_ts not in asked]
        self._refusals = [message for message in on_tasks if "Nothing was done" in message.text]
        self._late = forgive_lateness(self._slack)

    def problems(self):
        with_steps = [job for job in self._jobs.values() if job.verb == "run" or job.target]
        checks = [overlaps(self._records), self._order(), runs(with_steps, self._records), self._outcomes()]
        checks += [self._exit_codes(), self._cards(), self._left(), self.features.problems(), self._too_rare()]
        return [problem for check in checks for problem in check]

    def figures(self):
        storm, jobs = self._storm, self._jobs.values()
        return {
            "commands": storm.commands,
            "acknowledged by the bot": sum(any(d.acknowledged for d in each) for each in storm.deliveries.values())
            + sum(question.acknowledged for question in storm.questions),
            "answered as too late": len(self._too_late),
            "tasks refused": len(self._refusals),
            "acknowledged late": len(self._late),
            "from terminals": len(storm.terminals),
            "kills": f"{storm.kills.total()} {dict(storm.kills)}",
            "Slack faults": f"{storm.faults.total()} {dict(storm.faults)}",
            "jobs": f"{len(jobs)} {dict(Counter(job.requester.via for job in jobs))}",
            "outcomes": dict(Counter(str(job.state) for job in jobs)),
            "turns on a lock": sum(word == "in" for record in self._records.values() for _, word in record),
            "stale copies of a card": len(self._stale),
            "orders that made no job": sum(token in storm.orders for token in self._without_job),
            **self.features.counts(),
        }

    def _too_rare(self):
        """A feature must have happened, and in a long storm more often than its calm end alone could bring about."""
        least = max(1, self._storm.commands // 2000)
        for feature, times in self.features.counts().items():
            if times < least:
                yield f"there were {times} {feature}, and it takes {least} for the checks to prove anything"

    def _order(self):
        for lock, record in self._records.items():
            began = [self._jobs[int(who)] for who, word in record if word == "in" and who.isdecimal()]
            for earlier, later in pairwise(job for job in began if job.lane == lock and keeps_its_place(job)):
                if earlier.id > later.id:
                    yield f"{earlier.label} ran before {later.label} on {lock}"

    def _outcomes(self):
        yield from unsound(self._jobs.values())
        yield from (f"{token} made {len(jobs)} jobs" for token, jobs in self._by_token.items() if len(jobs) > 1)
        if not any(job.state == "succeeded" for job in self._jobs.values()):
            yield "no job succeeded, so the other checks prove nothing"
        threads = {message.thread_ts for message in self._slack.messages()}
        # A store that stays locked for a second makes the bot refuse a command, which is an outcome too.
        tasks = [token for token in self._without_job if token not in self._storm.orders]
        if len(tasks) > len(self._refusals):
            yield f"{tasks} were acknowledged and made no job, and only {len(self._refusals)} were refused"
        for token in self._storm.orders.keys() & self._without_job:
            if not self._answers[token] and not any(each.ack_payload for each in self._storm.deliveries[token]):
                yield f"{token} was acknowledged, and has no outcome"
        for question in self._storm.questions:
            if question.acknowledged and question.ts not in threads:
                yield f"{question} was never answered"

    def _exit_codes(self):
        for token, terminal in self._storm.terminals.items():
            for job in self._by_token[token]:
                if terminal.returncode >= 0 and terminal.returncode != EXIT_CODES.get(job.state, 1):
                    yield f"{job.label} is {job.state}, and its terminal exited with {terminal.returncode}"
        for terminal in map(self._storm.terminals.get, self._storm.last_commands):
            if terminal.returncode:
                yield f"`{' '.join(terminal.args[1:])}` did not work after the storm"

    def _cards(self):
        """Check each job's last card. A post whose answer was lost is made again, and its first copy stays stale."""
        final = defaultdict(list)
        for message in self._slack.messages() + self._storm.deleted:
            if shown := re.match(r"(\S+) #(\d+) [^·]*?: ", message.text):
                job = self._jobs[int(shown[2])]
                final[job.id].append(message)
                if shown[1] != ICONS[job.state]:
                    yield f"{job.label} is {job.state}, and its card says {message.text}"
        for token, attempts in self._storm.deliveries.items():
            for job in self._by_token[token]:
                if not any(attempts[0].channel in (card.channel, DOOMED) for card in final[job.id]):
                    yield f"the channel of {job.label} never learnt its outcome"
        for job in self._jobs.values():
            silent = job.schedule and job.state == "succeeded"
            if self._world.store.messages.card(job.id) and not silent and not final[job.id]:
                yield f"{job.label} has no final card"
        for card in self._stale:
            if not any(later.ts > card.ts for later in final[int(card.buttons["Cancel"].split()[1])]):
                yield f"no true card follows {card}"

    def _left(self):
        world = self._world

        def excess():
            spare = processes_named(world, "onelane.jobs.supervisor")[-1:]
            strays = [process for process in world.processes() if process.pid != world.bot.pid and process not in spare]
            leaked = own_descriptors(world) - self._storm.descriptors_at_rest
            leaks = [f"the bot has leaked {leaked} descriptors"] if leaked > 0 else []
            return [f"{process} is left" for process in strays] + leaks

        try:  # the last supervisor may still be on its way out, and each poll for pushes runs git
            wait_for(lambda: not excess(), 15)
        except AssertionError:
            yield from excess()
        world.onelane("status")  # a killed process's ticket is a dead file until somebody next looks at its queue
        yield from (f"{path} is left" for path in (world.home / "locks").rglob("*"))
        for name in ("serve.log", "terminals.log"):
            if "Traceback" in (world.root / name).read_text():
                yield f"{name} has a traceback"
        yield from self._slack.violations
