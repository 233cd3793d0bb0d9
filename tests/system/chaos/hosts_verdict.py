"""Check the record of a storm on several hosts. Each check yields what it finds wrong."""

import re
from collections import Counter, defaultdict
from contextlib import suppress

from onelane.bot.views.format import ICONS
from onelane.jobs.run.host import lock_queues
from tests.support.processes import wait_for
from tests.system.chaos.records import overlaps, read_records, runs
from tests.system.chaos.verdict import forgive_lateness, unsound

NOT_DONE, IN_DOUBT = "Nothing was done", "may or may not have been recorded"


class HostsVerdict:
    def __init__(self, storm):
        self._storm, slack = storm, storm.slack
        self.jobs = {job.id: job for job in storm.store.jobs.history(None, 10**9)}
        self.records = read_records(storm.records)
        self.answers = defaultdict(list)  # by channel
        for message in slack.messages():
            self.answers[message.channel].append(message.text)
        self.made = defaultdict(set)  # by a command's token, which is also its channel: the numbers of its jobs
        for job in self.jobs.values():
            for token in re.findall(r"token=(\w+)", job.command):
                self.made[token].add(job.id)
        self.acknowledged = {}  # by channel: the command
        for channel, attempts in storm.deliveries.items():
            command = attempts[0].payload.get("event", attempts[0].payload)["text"].split("> ")[-1]
            for delivery in (each for each in attempts if each.acknowledged):
                self.acknowledged[channel] = command
                self.answers[channel] += [delivery.ack_payload["text"]] if delivery.ack_payload else []
            if command.startswith("deploy"):  # it has no token, and one that repeats another gets that one's card
                cards = (re.match(r"\S+ #(\d+) deploy", text) for text in self.answers[channel])
                self.made[channel] = {int(card[1]) for card in cards if card}
        self._late = forgive_lateness(slack)

    def problems(self):
        checks = [overlaps(self.records), self.repeats(), self.outcomes(), self._deploys(), self._left()]
        return [problem for check in checks for problem in check]

    def figures(self):
        storm, jobs = self._storm, self.jobs.values()

        def answered(words):
            return sum(any(words in text for text in self.answers[channel]) for channel in storm.deliveries)

        return {
            "commands": len(storm.deliveries) + len(storm.locks) + len(storm.terminals),
            "from Slack": len(storm.deliveries),
            "acknowledged": len(self.acknowledged),
            "acknowledged late": len(self._late),
            "refused": answered(NOT_DONE),
            "answered as in doubt": answered(IN_DOUBT),
            "`onelane lock`, by exit code": dict(Counter(process.returncode for process in storm.locks.values())),
            "faults": f"{storm.faults.total()} {dict(storm.faults)}",
            "terms as leader": {name: host.bot_log.count("now answers in Slack") for name, host in storm.hosts.items()},
            "jobs": f"{len(jobs)} {dict(Counter(job.host for job in jobs))}",
            "outcomes": dict(Counter(str(job.state) for job in jobs)),
            "deploys": dict(Counter(str(job.state) for job in jobs if job.command.startswith("deploy"))),
            "turns on a lock": sum(word == "in" for record in self.records.values() for _, word in record),
        }

    def repeats(self):
        """Find anything that ran twice, or ran after its sender was told that it would not."""
        yield from runs(self.jobs.values(), self.records)
        for token, jobs in self.made.items():
            if len(jobs) > 1:
                yield f"{token} made {len(jobs)} jobs"
            if jobs and any(NOT_DONE in text for text in self.answers[token]):
                yield f'{token} was told "{NOT_DONE}", and made #{min(jobs)}'
        words = Counter(tuple(line) for record in self.records.values() for line in record)
        for token, process in self._storm.locks.items():
            code, began, ended = process.returncode, words[token, "in"], words[token, "out"]
            if began > 1 or (code >= 0 and (began, ended) != ((0, 0) if code else (1, 1))):
                yield f"the lock {token} exited with {code}, and its program began {began} times and ended {ended}"

    def outcomes(self):
        """Find a command that was acknowledged, or made a job, and whose channel was not told truly how it ended."""
        yield from unsound(self.jobs.values())
        for number in self.jobs.keys() - set().union(*self.made.values()):
            yield f"{self.jobs[number].label} has no card"
        for channel in self._storm.deliveries:
            answers, command = self.answers[channel], self.acknowledged.get(channel)
            for number in self.made[channel]:
                state = self._state(number)
                if not any(text.startswith(f"{ICONS.get(state)} #{number} ") for text in answers):
                    yield f"#{number} is {state}, and its channel has only {answers}"
            if command and not self.made[channel]:
                starts_job = command.startswith(("run", "deploy"))
                if not any(NOT_DONE in text or IN_DOUBT in text or not starts_job for text in answers):
                    yield f"`{command}` in {channel} was acknowledged, and has no outcome: {answers}"
        for token, terminal in self._storm.terminals.items():
            if terminal.returncode == 0 and [*map(self._state, self.made[token])] != ["succeeded"]:
                yield f"the terminal of {token} exited with 0, and its job did not succeed"

    def _state(self, number):
        return self.jobs[number].state if number in self.jobs else "lost"

    def _deploys(self):
        for project, channel in self._storm.last_deploys.items():
            live = self._storm.team.root / f"{project}.html"
            if [*map(self._state, self.made[channel])] != ["succeeded"] or live.read_text() != "last":
                yield f"{project} could not be deployed after the storm: {self.answers[channel]}"

    def _left(self):
        storm = self._storm

        def taken():
            places = storm.team.query("SELECT key, label FROM places WHERE state <> 'left'")
            return places + [place for host in storm.hosts.values() for place in lock_queues(host.home).items()]

        with suppress(AssertionError):  # the keeper may not have heard of the last leaving yet
            wait_for(lambda: not taken(), 15)
        yield from (f"{place} is left" for place in taken())
        yield from storm.crashes
        for log in storm.team.root.glob("*/*.log"):
            if "Traceback" in log.read_text():
                yield f"{log} has a traceback"
        yield from storm.slack.violations
