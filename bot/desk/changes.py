"""Which change a request is about, and when plain words are meant for an agent."""

from msgspec.structs import replace

from onelane.bot.desk.request import Request, job_numbered
from onelane.bot.views.words import shorten
from onelane.jobs.commands import VERBS, NotACommand, line, parse
from onelane.jobs.config.settings import Config
from onelane.jobs.model.change import ON_A_CHANGE, Change
from onelane.jobs.model.command import Command, Offer, Refusal
from onelane.jobs.model.job import Job, Plan
from onelane.jobs.plan import plan
from onelane.jobs.store import Store

_MOST_AGENTS_OFFERED = 5
_LIST = Offer("Changes", "changes")


def read(request: Request, config: Config, store: Store) -> Command:
    """Parse a request. In a change's thread, whatever is not exactly a command is a message to its agent."""
    address, text = request.address, request.text.strip()
    change = store.changes.in_thread(address.channel, address.thread or "") if address and address.thread else None
    if not change or request.tap or text.lower().rstrip(".!") in VERBS:
        try:
            return parse(request.text, config, change.project if change else request.here)
        except NotACommand as refusal:
            raise Refusal(str(refusal), *refusal.offers, *_asks(text, request.here, config)) from None
    try:
        if not _only_sounds_like(command := parse(text, config, change.project), text, store):
            return command
    except Refusal:
        pass
    revision = parse(f"revise {change.id}: {text}", config)
    if change.ended:  # "thanks" must not set an agent to work
        raise _ended(change, revision, config)
    return revision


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
    exists = change.base and not change.ended and (change.folder(store.home) / ".git").is_file()
    opening = not exists and all(job.finished for job in store.jobs.of_change(change.id))
    return plan(replace(command, project=change.project), config, request.person, change.id, opening=opening)


def begin(job: Job, command: Command, config: Config, store: Store) -> None:
    """Record the change that a stored `ask` begins. It has the job's number, which its plan could not know before."""
    title = shorten(" ".join((command.text or "").partition("\n")[0].split()), 72)
    store.changes.put(Change(id=job.id, project=job.project or "", title=title, touched_at=job.created_at))
    store.jobs.note(job.id, change=job.id, plan=plan(command, config, job.requester, job.id))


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
        offers.insert(0, Offer("Bring it back", line(command)))
    return Refusal(f"{change.ending} Nothing was done.", *offers or [_LIST])


def _asks(text: str, here: str | None, config: Config) -> list[Offer]:
    able = [name for name, project in config.projects.items() if project.agent]
    names = [here] if here in able else able[:_MOST_AGENTS_OFFERED]
    plain = here in able or len(config.projects) == 1 or (len(able) == 1 and not here)
    return [
        Offer(
            "Ask the agent" if plain else f"Ask the agent of {name}", line(Command(verb="ask", project=name, text=text))
        )
        for name in names
    ]
