"""Run a command that Slack takes too. If it starts a job, this process waits its turn, supervises it and asks."""

import json
import os
import select
import signal
import sys
import termios
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

from onelane.bot import notify
from onelane.bot.config import load
from onelane.bot.handlers import Request, handle, read
from onelane.bot.reply import BAD_COMMAND, Buttons, Reply
from onelane.bot.terminal.argv import from_arguments, take_options
from onelane.bot.terminal.identity import at_keyboard, identify, project_for_path
from onelane.bot.terminal.output import Printer, prompt, read_yes
from onelane.bot.topics import Card
from onelane.bot.views import card, changes, lock_held, show
from onelane.jobs.errors import OnelaneError
from onelane.jobs.model import Command, Job, Person, Question, Right, State
from onelane.jobs.run.holdings import agent_above, awaiting
from onelane.jobs.run.host import own_job, reaches_slack
from onelane.jobs.run.queue import JobQueue, Replan
from onelane.jobs.run.recovery import recover
from onelane.jobs.run.waiter import JoinElsewhere
from onelane.jobs.steps.stopping import stop_for_signal
from onelane.jobs.store import Store
from onelane.jobs.supervisor import supervise
from onelane.jobs.waiting import catch_signals
from onelane.locking.directory import home


def main(arguments: Sequence[str]) -> int:
    wants_json, words = take_options(arguments, ["--json"])
    text = from_arguments(words)
    if not wants_json:
        return Terminal(Printer(sys.stdout)).run(text).code
    try:
        reply = Terminal(Printer(sys.stderr)).run(text)
    except OnelaneError as error:
        print(json.dumps({"error": str(error)}))
        raise
    print(json.dumps({"error" if reply.code else "message": reply.headline} if reply.data is None else reply.data))
    return reply.code


class Terminal:
    """This process as the sender of one command, and as the runner of its job."""

    def __init__(self, printer: Printer) -> None:
        self._config = own = load(home())
        self._store = Store(home())
        self._replan: Replan | None = None
        self._elsewhere: JoinElsewhere | None = None
        if self._store.host:
            from onelane.bot.hosts.merged import merged  # late, as one machine needs none of it
            from onelane.bot.hosts.replan import for_terminal
            from onelane.jobs.hosts.asker import joiner

            self._replan = for_terminal(own, self._store)
            self._elsewhere = joiner(own.home, self._store)
            self._config = merged(own, self._store)
        # Without `serve`, nobody else would notice that a job's owner has died.
        recover(self._config.home, self._store, self._store.jobs.recoverable(self._store.host))
        self._agent = agent_above(self._config.home)
        self._person = identify(self._store, self._agent)
        self._here = project_for_path(Path(), own)
        if not self._here and self._config.other_hosts and len(own.projects) == 1:  # as before there were other hosts
            (self._here,) = own.projects
        self._printer = printer
        self._stderr = Printer(sys.stderr)
        self._shown: tuple[State, int] | None = None
        self._has_status_line = False

    def run(self, text: str) -> Reply:
        """Run a command. If its reply is a question and someone is at the keyboard, ask, and run what a yes means."""
        reply = self._carry_out(self._request(text))
        if reply.asks and at_keyboard(self._person):
            self._stderr.write(prompt(reply.override))
            if read_yes(reply.override):
                yes = next(part for part in reply.parts if isinstance(part, Buttons)).offers[0]
                return self._carry_out(self._request(yes.command, reply.override))
        return reply

    def _request(self, given: str | Command, overrides: str | None = None) -> Request:
        return Request(
            text=given if isinstance(given, str) else "",
            command=given if isinstance(given, Command) else None,
            person=self._person,
            key=f"terminal:{os.urandom(12).hex()}",
            here=self._here,
            reports=reaches_slack(self._config.home, self._store),
            unattended=not at_keyboard(self._person),
            overrides=overrides,
            run_by="terminal",
        )

    def _carry_out(self, request: Request) -> Reply:
        """Handle a request, run its job to the end if it starts one, and print the reply."""
        config, store = self._config, self._store
        reading = read(request, config, store)
        with ExitStack() as ownership:
            with store.transaction():
                answer = handle(request, config, store, reading)
                if isinstance(answer, Card):  # before the job can be seen, or it would be taken for an orphan
                    ownership.enter_context(own_job(config.home, answer.job))
                    if self._agent:
                        ownership.enter_context(awaiting(self._config.home, self._agent, answer.job))
                    signals = catch_signals()
                    # Stopped with Ctrl-Z, it would keep its place and block everyone behind it.
                    signal.signal(signal.SIGTSTP, lambda *_: None)
            if isinstance(answer, Card):
                self.run_job(answer.job, signals)
        reply = show(answer, config, store, time.time())
        printer = self._stderr if reply.code == BAD_COMMAND else self._printer
        printer.show(reply, output=not isinstance(answer, Card))
        for document in changes.documents(store.jobs[answer.job]) if isinstance(answer, Card) else ():
            self._printer.show(changes.document(document, config, store))
        return reply

    def run_job(self, number: int, signals: list[int]) -> None:
        """Wait for the job's turn, supervise it and put its questions, until it has ended or is the bot's."""
        queue = JobQueue(self._config.home, self._store, lambda job: job.id == number, self._replan, self._elsewhere)
        echo = _Echo(self._printer)
        try:
            while not (job := self._store.jobs[number]).finished and job.run_by == "terminal":
                if signals:
                    halt = stop_for_signal(signals[0])
                    self._store.jobs.end(job, halt.state, str(halt))
                elif ready := queue.tick(time.time()):
                    self._redraw("")
                    supervise(self._config.home, self._store, *ready[0], signals, echo.write)
                elif job.state is State.ASKING and job.question:
                    self._ask(job, job.question)
                elif job.state is State.DEFERRED:
                    self._show_deferral(job)
                    queue.sleep()
                elif number in queue.jobs:
                    self._show_wait(job)
                    queue.sleep()
        finally:
            self._redraw("")
            queue.close()
            echo.close()
        notify.report_replacements(self._store.jobs[number], self._store)  # the job may have no card

    def _show_wait(self, job: Job) -> None:
        if self._shown == (job.state, job.turn) and not self._stderr.styled:
            return
        if warning := lock_held.warning(job, self._config, self._store, time.time()):
            if self._state_changed(job):
                self._stderr.show(warning)
            else:
                self._redraw(warning.headline)

    def _show_deferral(self, job: Job) -> None:
        if self._state_changed(job):
            self._stderr.show(card.card(job, self._config, self._store, time.time()), hints=False)

    def _ask(self, job: Job, question: Question) -> None:
        interactive = at_keyboard(self._person)
        override = question.name if question.approvers else None
        if self._state_changed(job):
            if interactive:  # what was typed during the wait, or for an earlier question, is no answer to this one
                termios.tcflush(sys.stdin, termios.TCIFLUSH)
            self._stderr.show(card.card(job, self._config, self._store, time.time()), hints=False)
            # The bot may have started or stopped since the job was made.
            reports = reaches_slack(self._config.home, self._store)
            in_slack = reports and notify.ask_in_slack(job, question, self._config, self._store)
            if interactive:
                waiting = "Waiting for an approver in Slack. " if in_slack and override else ""
                self._stderr.write(waiting + prompt(override))
            elif in_slack:
                self._stderr.say(f"Waiting for an answer in Slack. {_remedy(question, job.requester)}")
            else:
                nobody = "Nobody is here to answer its question, and it cannot be put in Slack."
                self._store.jobs.skip(job, "declined", f"{nobody} {_remedy(question, job.requester)}")
                return
        if select.select([sys.stdin] if interactive else [], [], [], 0.25)[0]:
            verb = "approve" if read_yes(override) else "decline"
            handle(self._request(Command(verb, job=job.id), override), self._config, self._store)

    def _state_changed(self, job: Job) -> bool:
        """Whether the job has moved on since the last call."""
        shown, self._shown = self._shown, (job.state, job.turn)
        return shown != self._shown

    def _redraw(self, text: str) -> None:
        """Replace the status line, on a terminal that can."""
        if self._stderr.styled and (text or self._has_status_line):
            shown = "".join(filter(str.isprintable, text))[: self._stderr.width - 4]
            self._stderr.write(f"\r\x1b[K{shown}")
            self._has_status_line = bool(text)


class _Echo:
    """Prints a job's output from a thread, so that a reader who has stalled cannot keep the job from stopping."""

    def __init__(self, printer: Printer) -> None:
        self._printer = printer
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="echo")
        self._given_up = False

    def write(self, text: str, must_stop: Callable[[], object]) -> None:
        """Wait for the reader, unless the job must stop. From then on, only the log gets its output."""
        if self._given_up:
            return
        writing = self._thread.submit(self._printer.write, text)
        while not wait([writing], timeout=0.5).done:
            if must_stop():
                self._given_up = True
                return
        writing.result()

    def close(self) -> None:
        """Wait for the last write, so that the outcome comes after it."""
        self._thread.shutdown()


def _remedy(question: Question, sender: Person) -> str:
    if question.approvers:
        return "It needs one of its approvers, or a person at a keyboard."
    return (
        "Add --yes to answer in advance."
        if question.takes_yes and sender.may(Right.CONFIRM)
        else "It needs a person's answer."
    )
