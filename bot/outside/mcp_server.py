"""`onelane mcp`: the lane and the commands as an agent's tools, on stdio. Their docstrings are for its model."""

import io
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from onelane.bot.config import load
from onelane.bot.handlers import Request, handle, read
from onelane.bot.hosts.merged import merged
from onelane.bot.outside import lane
from onelane.bot.reply import Reply
from onelane.bot.terminal.identity import identify, project_for_path
from onelane.bot.terminal.output import Printer
from onelane.bot.topics import Card, Topic
from onelane.bot.views import changes, show
from onelane.bot.views.format import job_data
from onelane.jobs.errors import EXPECTED, explained
from onelane.jobs.model import Job, State
from onelane.jobs.run import holdings, host
from onelane.jobs.run.recovery import recover
from onelane.jobs.store import Store
from onelane.jobs.text import find, span
from onelane.jobs.waiting import wait_until
from onelane.locking.agent import OutsideAgent
from onelane.locking.ticket import inherited_ids, shared_key

_INSTRUCTIONS = """\
onelane lets one party at a time change a project: you, other agents, and jobs such as commits and deploys.
Commit, push and deploy with `run_command`. Unless a hook does it for you, call `take_lane` before you change files, \
and `leave_lane` when you are done. You cannot approve, confirm or override anything: people do that in Slack."""
_HOOKED = {"claude-code": "claude", "codex-mcp-client": "codex"}  # by the names that they give as clients
_LONGEST_TEXT = 60_000
_PLACED_WITHIN = 10
_READS = ToolAnnotations(read_only_hint=True)

ProjectName = Annotated[str | None, Field(description="By default, the project of the folder that you started in.")]
Wait = Annotated[float, Field(ge=0, le=50, description="Seconds to wait at most.")]  # Codex allows a tool 60


def serve(home: Path, idle: float) -> None:
    server = MCPServer("onelane", instructions=_INSTRUCTIONS, version=version("onelane"), log_level="WARNING")

    @server.tool(annotations=_READS, structured_output=False)
    def status(context: Context, project: ProjectName = None) -> str:
        """Show who is in a project's lane and who waits, any freeze, and what is deployed."""
        with _tool_call(home, context) as call:
            return call.send(f"status {call.project(project) if project or call.here else ''}")[1]

    @server.tool(annotations=_READS, structured_output=False)
    def diff(context: Context, project: ProjectName = None) -> str:
        """Show a project's uncommitted and undeployed work."""
        with _tool_call(home, context) as call:
            return call.send(f"diff {call.project(project)}")[1]

    @server.tool(structured_output=False)
    def take_lane(context: Context, project: ProjectName = None, wait: Wait = 20) -> str:
        """Take a project's lane before you change its files. If it is busy you keep your place, so call again.

        Call it again after a pause, too, and after `run_command`: it returns only when your own jobs have ended.
        """
        with _tool_call(home, context) as call:
            lane.take(home, call.agent, name := call.own_project(project), wait=wait, idle=idle)
            return f"You are in the lane of {name}, until you leave it or have been idle for {span(idle)}."

    @server.tool(structured_output=False)
    def leave_lane(context: Context, project: ProjectName = None) -> str:
        """Leave a project's lane, or its queue, so that others can go on."""
        with _tool_call(home, context) as call:
            return call.leave(call.own_project(project))

    @server.tool()
    def run_command(context: Context, line: str) -> dict[str, Any]:
        """Give one onelane command, such as `ship site: fix the footer`, `deploy to staging`, `logs 4` or `help`.

        If it starts a job, this returns the job's number at once. Follow it with `job`, and change no file meanwhile.
        """
        with _tool_call(home, context) as call:
            number, text = call.send(line)
            return {"job": number, "text": text}

    @server.tool(annotations=_READS)
    def job(context: Context, number: Annotated[int, Field(ge=1, lt=2**53)], wait: Wait = 20) -> dict[str, Any]:
        """Wait for a job to end, and show it. Call again while its state is waiting, running, asking or deferred.

        Once people have answered its question, a job of yours goes on while you wait here, or when you leave the lane.
        """
        with _tool_call(home, context) as call:
            found = call.follow(number, wait)
            return job_data(found) | {"text": call.describe(found)}

    server.run()


class _ToolCall:
    """One call by an agent, with the configuration as it is now."""

    def __init__(self, home: Path, agent: OutsideAgent, store: Store) -> None:
        self._home, self._store, self._config = home, store, load(home)
        recover(home, store, store.jobs.recoverable(store.host))  # there may be no bot to notice a dead owner
        self.agent, self._person = agent, identify(store, agent)
        if self._person.borrowed:  # a server runs outside its agent's sandbox, and would lend it the requester's rights
            raise ToolError("These tools are off, because a job of onelane's started you. Do your work without them.")
        self.here = project_for_path(Path(), self._config)
        if store.host:
            self._config = merged(self._config, store)

    def project(self, given: str | None) -> str:
        if name := find(given, self._config.projects) if given else self.here:
            return name
        cause = "There is no such project" if given else "The server's folder belongs to no project"
        raise ToolError(f"{cause}. Name one of: {', '.join(self._config.projects) or 'none yet'}.")

    def own_project(self, given: str | None) -> str:
        """A project whose lane is on this machine."""
        name = self.project(given)
        if (owner := self._config.owner("projects", name)) in self._config.other_hosts:
            raise ToolError(f"{name} is on the host {owner}, so only an agent that runs there can be in its lane.")
        return name

    def send(self, text: str) -> tuple[int | None, str]:
        """Carry out a line. Return its job's number, if it has one, and its answer."""
        config, store = self._config, self._store
        request = Request(
            text=text,
            person=self._person,
            key=f"agent:{os.urandom(12).hex()}",
            here=self.here,
            reports=host.reaches_slack(self._home, store),
            run_by="bot" if host.serving(self._home) and not inherited_ids() else "terminal",
        )
        reading = read(request, config, store)
        with ExitStack() as stack:
            with store.transaction():
                answer = handle(request, config, store, reading)
                if isinstance(answer, Card):  # before the job can be seen
                    stack.enter_context(holdings.awaiting(self._home, self.agent, answer.job))
                    if supervise_here := store.jobs[answer.job].run_by == "terminal":
                        ownership = stack.enter_context(host.own_job(self._home, answer.job))
            if isinstance(answer, Card):
                if supervise_here:
                    _detach(answer.job, ownership)
                return answer.job, self.describe(self._placed(answer.job))
        reply = show(answer, config, store, time.time())
        if reply.code:
            raise ToolError(_text([reply]))
        return None, _text([reply])

    def _placed(self, number: int) -> Job:
        """Wait until a new job has its place, so that the agent's next edit comes after it."""
        wait_until(lambda: (job := self._store.jobs[number]).queued or job.state is not State.WAITING, _PLACED_WITHIN)
        return self._store.jobs[number]

    def follow(self, number: int, wait: float) -> Job:
        jobs = self._store.jobs
        if not (job := jobs.get(number)):
            raise ToolError(f"There is no job #{number}.")
        with ExitStack() as stack:
            if job.requester.id == self._person.id:
                stack.enter_context(holdings.awaiting(self._home, self.agent, number))
                wait_until(lambda: jobs[number].state is not State.WAITING, 1)  # long enough for it to enter
            wait_until(lambda: jobs[number].finished, wait)
        return jobs[number]

    def describe(self, job: Job) -> str:
        topics: list[Topic] = [Card(job.id), *(changes.documents(job) if job.finished else [])]
        replies = [show(topic, self._config, self._store, time.time()) for topic in topics]
        return _text(replies) + ("\nA person must answer this in Slack." if job.state is State.ASKING else "")

    def leave(self, project: str) -> str:
        reservation = holdings.read_reservation(holdings.reservation_file(self._home, self.agent, project))
        if not reservation:
            return f"You had not taken the lane of {project}."
        lane.leave(self._home, self.agent, project)
        if wait_until(lambda: all(place.id != reservation.ticket for place in host.lock_queue(self._home, project)), 1):
            return f"You have left the lane of {project}."
        jobs = ", ".join(place.label for place in host.lock_queue(self._home, shared_key(project)) if place.job)
        return f"You leave the lane of {project} {f'after {jobs}' if jobs else 'in a moment'}."


@contextmanager
def _tool_call(home: Path, context: Context) -> Iterator[_ToolCall]:
    try:
        with closing(Store(home)) as store:
            yield _ToolCall(home, _caller(context), store)
    except EXPECTED as error:
        raise ToolError(explained(error)) from None


def _caller(context: Context) -> OutsideAgent:
    """The agent as its hooks name it. Any other client is known by this server, since it may be a whole editor."""
    client = context.session.client_params
    name = client.client_info.name if client else ""
    if name not in _HOOKED:
        return OutsideAgent(re.sub(r"[^\w .-]", "", name)[:40] or "agent", os.getpid())
    meta: dict[str, Any] = dict(context.request_context.meta or {})
    return OutsideAgent(_HOOKED[name], os.getppid(), meta.get("x-codex-turn-metadata", {}).get("session_id", ""))


def _detach(job: int, ownership: int) -> None:
    """Have a job run by a process that outlives this server, for want of a bot."""
    subprocess.run(
        [sys.executable, "-P", "-m", "onelane.bot.outside.detached", str(job)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[ownership],
        start_new_session=True,
    )


def _text(replies: list[Reply]) -> str:
    printer = Printer(written := io.StringIO())
    for reply in replies:
        printer.show(reply, hints=not reply.asks)
    text = written.getvalue().strip()
    cut = f"\n[{len(text) - _LONGEST_TEXT:,} more characters are left out.]"
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + cut
