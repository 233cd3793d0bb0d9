"""Check the record of a storm that has ended. Each check yields what it finds wrong."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import groupby

from onelane.bot.reply import EXIT_CODES
from onelane.bot.views.format import ICONS
from tests.support.harm import processes_named
from tests.support.processes import wait_for
from tests.system.chaos.storm import DOOMED, own_descriptors


def read_records(folder):
    """By lock: who wrote each line, and whether that was on the way `in`, `at` work or on the way `out`."""
    return {file.name: [line.split() for line in file.read_text().splitlines()] for file in folder.iterdir()}


def overlaps(records):
    """Find work that shared a lock. Each writes all the while, so its lines then lie around another's."""
    for lock, record in records.items():
        visits = Counter(who for who, _ in groupby(who for who, _ in record))
        yield from (f"{who} overlapped with another on {lock}" for who, count in visits.items() if count > 1)


def runs(jobs, records):
    words = Counter((lock, *line) for lock, record in records.items() for line in record)
    for job in jobs:
        began, ended = (words[job.lane, str(job.id), word] for word in ("in", "out"))
        if began > 1:
            yield f"{job.label} ran {began} times"
        if began and not job.started_at:
            yield f"{job.label} ran, and is on record as {job.state} before its start"
        if job.state == "succeeded" and not ended:
            yield f"{job.label} is on record as a success, and did not run to its end"


class Verdict:
    def __init__(self, storm):
        self._storm, self._world, self._slack = storm, storm.world, storm.slack
        self._jobs = {job.id: job for job in reversed(self._world.store.jobs.history(None, 10**9))}
        self._records = read_records(storm.records)
        self._by_token = defaultdict(list)
        for job in self._jobs.values():
            for token in re.findall(r"token=(\w+)", job.command):
                self._by_token[token].append(job)
        self._stale = [card for card in self._slack.messages() if "Cancel" in card.buttons and card.channel != DOOMED]
        heard = [token for token, attempts in storm.deliveries.items() if any(each.acknowledged for each in attempts)]
        # What is delivered over five minutes late is answered with a button, and not run.
        offers = [message.buttons.get("Do it now") for message in self._slack.messages()]
        self._too_late = {offer.rpartition("token=")[2] for offer in offers if offer}
        self._without_job = [token for token in heard if not self._by_token[token] and token not in self._too_late]
        self._refusals = [message for message in self._slack.messages() if "Nothing was done" in message.text]
        # A busy machine makes these, and the run judges no speed.
        self._late = [breach for breach in self._slack.violations if "acknowledged after" in breach]
        self._slack.violations = [breach for breach in self._slack.violations if breach not in self._late]

    def problems(self):
        checks = [overlaps(self._records), self._order(), runs(self._jobs.values(), self._records), self._outcomes()]
        return [problem for check in (*checks, self._exit_codes(), self._cards(), self._left()) for problem in check]

    def figures(self):
        storm, jobs = self._storm, self._jobs.values()
        return {
            "commands": len(storm.deliveries) + len(storm.questions) + len(storm.terminals),
            "acknowledged by the bot": sum(any(d.acknowledged for d in each) for each in storm.deliveries.values())
            + sum(question.acknowledged for question in storm.questions),
            "answered as too late": len(self._too_late),
            "refused": len(self._refusals),
            "acknowledged late": len(self._late),
            "from terminals": len(storm.terminals),
            "kills": f"{storm.kills.total()} {dict(storm.kills)}",
            "Slack faults": f"{storm.faults.total()} {dict(storm.faults)}",
            "jobs": f"{len(jobs)} {dict(Counter(job.requester.via for job in jobs))}",
            "outcomes": dict(Counter(str(job.state) for job in jobs)),
            "turns on a lock": sum(word == "in" for record in self._records.values() for _, word in record),
            "stale copies of a card": len(self._stale),
        }

    def _order(self):
        for lock, record in self._records.items():
            began = [self._jobs[int(who)] for who, word in record if word == "in" and who.isdecimal()]
            numbers = [job.id for job in began if job.lane == lock and job.requester.via != "terminal"]
            if numbers != sorted(numbers):
                yield f"the bot's jobs on {lock} ran out of order"

    def _outcomes(self):
        yield from (f"{job.label} is still {job.state}" for job in self._jobs.values() if not job.finished)
        yield from (f"{token} made {len(jobs)} jobs" for token, jobs in self._by_token.items() if len(jobs) > 1)
        yield from (f"{job.label}: {job.explanation}" for job in self._jobs.values() if "fault in" in job.explanation)
        if not any(job.state == "succeeded" for job in self._jobs.values()):
            yield "no job succeeded, so the other checks prove nothing"
        threads = {message.thread_ts for message in self._slack.messages()}
        # A store that stays locked for a second makes the bot refuse a command, which is an outcome too.
        if len(self._without_job) > len(self._refusals):
            yield f"{self._without_job} were acknowledged and made no job, and only {len(self._refusals)} were refused"
        for question in self._storm.questions:
            if question.acknowledged and question.ts not in threads:
                yield f"{question} was never answered"

    def _exit_codes(self):
        for token, terminal in self._storm.terminals.items():
            for job in self._by_token[token]:
                if terminal.returncode >= 0 and terminal.returncode != EXIT_CODES.get(job.state, 1):
                    yield f"{job.label} is {job.state}, and its terminal exited with {terminal.returncode}"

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

        def strays():
            spare = processes_named(world, "onelane.jobs.supervisor")[-1:]
            return [process for process in world.processes() if process.pid != world.bot.pid and process not in spare]

        def leaked():
            return max(0, own_descriptors(world) - self._storm.descriptors_at_rest)

        with suppress(AssertionError):  # the last supervisor has recorded its outcome, and may still be on its way out
            wait_for(lambda: not strays() and not leaked(), 15)
        yield from (f"{process} is left" for process in strays())
        if leaked():
            yield f"the bot has leaked {leaked()} descriptors"
        world.onelane("status")  # a killed process's ticket is a dead file until somebody next looks at its queue
        yield from (f"{path} is left" for path in (world.home / "locks").rglob("*"))
        for name in ("serve.log", "terminals.log"):
            if "Traceback" in (world.root / name).read_text():
                yield f"{name} has a traceback"
        yield from self._slack.violations
