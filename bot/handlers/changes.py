"""Which change a request is about, and when plain words are meant for an agent."""

import re

from msgspec.structs import replace

from onelane.bot.handlers.access import Request, job_numbered
from onelane.bot.views.changes import next_steps
from onelane.jobs import paths
from onelane.jobs.commands import VERBS, NotACommand, is_verdict, parse, split_verb
from onelane.jobs.commands.plan import plan
from onelane.jobs.config.schema import Config
from onelane.jobs.model.change import ON_A_CHANGE, Change
from onelane.jobs.model.command import Command, Offer, Refusal
from onelane.jobs.model.job import Job, Plan
from onelane.jobs.store import Store
from onelane.jobs.text import shorten

_MOST_AGENTS_OFFERED = 5
_LIST = Offer("Changes", Command("changes"))
_DECISIONS = ("land", "propose", "discard")
_ON_THE_PROJECT = ("commit", "push", "sync", "ship", "deploy")  # they would succeed, and leave the change out
_NUMBER = re.compile(r"\s*#?\d")


def read(request: Request, config: Config, store: Store) -> Command:
    """Parse a request. What is typed in a change's thread is about that change."""
    change, text = of_thread(request, store), request.text.strip()
    if change and not request.tap:
        return _read_in_thread(text, change, request.sent_at, config, store)
    try:
        return parse(request.text, config, change.project if change else request.here)
    except NotACommand as refusal:
        raise Refusal(str(refusal), *refusal.offers, *_asks(text, request.here, config)) from None


def of_thread(request: Request, store: Store) -> Change | None:
    address = request.address
    return store.changes.in_thread(address.channel, address.thread) if address and address.thread else None


def project_of(command: Command, store: Store) -> str | None:
    job = store.jobs.get(command.job or 0)
    return job.project if job else command.project


def acted_on(command: Command, config: Config, store: Store, now: float) -> Change | None:
    """The change that a job command names by the number of any of its jobs, if the command can still work on it."""
    if command.verb not in ON_A_CHANGE:
        return None
    job = job_numbered(command.job, store)
    if not job.change:
        raise Refusal(f"{job.label} is not an agent's change. Give the number on the card with its diff.", _LIST)
    change = store.changes[job.change]
    if change.project not in config.projects:
        raise Refusal(f"Change #{change.id} belongs to {change.project}, which is no longer in onelane.toml.")
    reopens = change.state == "discarded" and command.verb == "revise"
    expires = change.state == "discarded" and command.verb == "discard" and change.due(now)
    deploys_again = command.target and (change.state, change.shown_by) == ("landed", job.id)
    if change.ended and not (reopens or expires or deploys_again):
        raise _ended(change, command, config)
    if command.verb in ("land", "propose") and not job.finished:
        raise Refusal(f"{job.label} is still {job.state}, so it has shown no diff yet.")
    return change


def plan_on(change: Change, command: Command, request: Request, config: Config, store: Store) -> Plan:
    """A revision needs the project's lock only if its worktree is missing, and no job before it will make one."""
    exists = change.base and not change.ended and (paths.worktree(store.home, change.id) / ".git").is_file()
    opening = not exists and all(job.finished for job in store.jobs.of_change(change.id))
    return plan(replace(command, project=change.project), config, request.person, change.id, opening=opening)


def begin(job: Job, command: Command, config: Config, store: Store) -> None:
    """Record the change that a stored `ask` begins. It has the job's number, which its plan could not know before."""
    title = shorten(" ".join((command.text or "").partition("\n")[0].split()), 72)
    store.changes.put(Change(id=job.id, project=job.project or "", title=title, touched_at=job.created_at))
    store.jobs.set_change(job.id, plan(command, config, job.requester, job.id))


def _read_in_thread(text: str, change: Change, sent_at: float, config: Config, store: Store) -> Command:
    """Whatever is neither exactly a command nor a verdict on the change is a message to its agent."""
    verb, rest = split_verb(text)
    command = _command_in_thread(verb, rest, change, sent_at, config, store)
    if command and verb not in _ON_THE_PROJECT and not _only_sounds_like(command, text, store):
        return command
    revision = parse(f"revise {change.id}: {text}", config)
    send = [] if change.ended else [Offer("Send to the agent", revision)]
    if verb in ("ship", "deploy") or (command and verb in _ON_THE_PROJECT):
        raise _undecided(f"`{verb}` works on the project, and this thread is about a change.", change, config, *send)
    if change.ended:  # "thanks" must not set an agent to work
        raise _ended(change, revision, config)
    if verb == "land" or is_verdict(text, config):
        raise _undecided("What should happen to this change?", change, config, *send)
    return revision


def _command_in_thread(
    verb: str, rest: str, change: Change, sent_at: float, config: Config, store: Store
) -> Command | None:
    """The command that the words make, with the change's number where it is left out."""
    alone = rest.strip(" ,.!?").lower() in ("", "please")
    if verb == "diff" and alone:
        return Command(verb, project=change.project, job=change.latest)
    implied = verb in _DECISIONS and not _NUMBER.match(rest)
    try:
        command = parse(f"{verb} {change.latest}{rest}" if implied else verb + rest, config, change.project)
    except Refusal:
        if alone and verb in VERBS and not is_verdict(verb, config):
            raise
        return None
    if implied and (store.jobs[change.latest].ended_at or 0) > sent_at:
        raise Refusal(f"#{change.latest} has shown a diff since you wrote that, so nothing was done.")
    return command


def _undecided(reason: str, change: Change, config: Config, *more: Offer) -> Refusal:
    """Start nothing, and offer what can be done with the change."""
    state = change.ending if change.ended else "" if change.state == "open" else f"Change #{change.id} has no diff."
    return Refusal(f"{reason} Nothing was started. {state}".strip(), *next_steps(change, config), *more)


def _only_sounds_like(command: Command, text: str, store: Store) -> bool:
    """Any prose completes `ask` and `revise`, as in "ask for the email first" and "revise 2 of the headings"."""
    if command.verb == "ask":
        opening = text.removesuffix(command.text or "").lower()
        return ":" not in opening and (command.project or "").lower() not in opening.split()
    job = store.jobs.get(command.job or 0)
    return command.verb == "revise" and not (job and job.change)


def _ended(change: Change, command: Command, config: Config) -> Refusal:
    offers = _asks(command.text or "", change.project, config) if command.verb == "revise" else []
    if command.verb == "revise" and change.state == "discarded":
        offers.insert(0, Offer("Bring it back", command))
    return Refusal(f"{change.ending} Nothing was done.", *offers or [_LIST])


def _asks(text: str, here: str | None, config: Config) -> list[Offer]:
    able = [name for name, project in config.projects.items() if project.agent]
    names = [here] if here in able else able[:_MOST_AGENTS_OFFERED]
    plain = here in able or len(config.projects) == 1 or (len(able) == 1 and not here)
    return [
        Offer("Ask the agent" if plain else f"Ask the agent of {name}", Command("ask", name, text=text))
        for name in names
    ]
