"""Which change a request is about, and when plain words are meant for an agent."""

import re
from pathlib import Path

from msgspec.structs import replace

from onelane.bot.handlers.access import Call, Request
from onelane.bot.views.changes import next_steps
from onelane.jobs import paths
from onelane.jobs.commands import VERBS, NotACommand, parse, plan
from onelane.jobs.commands.suggest import is_verdict
from onelane.jobs.commands.tokenize import split_verb
from onelane.jobs.commands.verbs import Verb
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Change, Command, Job, Offer, Plan, Refusal
from onelane.jobs.store import Store
from onelane.jobs.text import excerpt

_MOST_AGENTS_OFFERED = 5
_LIST = Offer.to("changes")
_TURNS = [name for name, verb in VERBS.items() if verb.prompts]
_NUMBER = re.compile(r"\s*#?\d")


def parse_request(request: Request, change: Change | None, config: Config, store: Store) -> Command:
    """Parse a request's text. What is typed in the thread of a `change` is about that change."""
    text = request.text.strip()
    if change and not request.tap:
        return _read_in_thread(text, change, request.sent_at, config, store)
    try:
        return parse(request.text, config, change.project if change else request.here)
    except NotACommand as refusal:
        raise Refusal(str(refusal), *refusal.offers, *_asks(text, request.here, config)) from None


def of_thread(request: Request, store: Store) -> Change | None:
    address = request.address
    return store.changes.in_thread(address.channel, address.thread, _TURNS) if address and address.thread else None


def acted_on(call: Call, now: float) -> Change:
    """The change that a job command names by the number of any of its jobs, if the command can still work on it."""
    job, verb = call.job(), VERBS[call.command.verb]
    if not job.change:
        raise Refusal(f"{job.label} is not an agent's change. Give the number on the card with its diff.", _LIST)
    change = call.store.changes[job.change]
    if change.project not in call.config.projects:
        raise Refusal(f"Change #{change.id} belongs to {change.project}, which is no longer in onelane.toml.")
    reopens = change.state == "discarded" and verb.change == "revises"
    expires = change.state == "discarded" and verb.change == "ends" and change.due(now)
    deploys_again = call.command.target and not verb.previews and (change.state, change.shown_by) == ("landed", job.id)
    if change.ended and not (reopens or expires or deploys_again):
        raise _ended(change, call.command, call.config)
    _require_diff(verb, job)
    return change


def completed(command: Command, change: Change, config: Config) -> Command:
    """Fill in a preview's target, which the parser cannot: its line names no project."""
    able = config.projects[change.project].preview_targets
    inferred = VERBS[command.verb].previews and not command.target and len(able) == 1
    return replace(command, target=able[0]) if inferred else command


def plan_on(call: Call, change: Change) -> Plan:
    """Plan a job on a change. A revision needs the project's lock only if it has to make the worktree again."""
    if call.config.is_elsewhere(change.project):  # its host looks at its disk when it plans the job again
        exists = bool(change.base) and not change.ended
    else:
        exists = has_worktree(change, call.config.home)
    opening = not exists and all(job.finished for job in call.store.jobs.of_change(change.id))
    return plan(replace(call.command, project=change.project), call.config, call.sender, change.id, opening=opening)


def has_worktree(change: Change, home: Path) -> bool:
    return bool(change.base) and not change.ended and (paths.worktree(home, change.id) / ".git").is_file()


def begin(call: Call, job: Job) -> None:
    """Record the change that a stored `ask` begins. It has the job's number, which its plan could not know before."""
    title = excerpt((call.command.text or "").partition("\n")[0], 72)
    call.store.changes.put(Change(id=job.id, project=job.project or "", title=title, touched_at=job.created_at))
    planned = plan(call.command, call.config, job.requester, job.id)
    call.store.jobs.set_change(job.id, replace(planned, sources=job.plan.sources))


def _read_in_thread(text: str, change: Change, sent_at: float, config: Config, store: Store) -> Command:
    """Read a text as a command or, if it is neither exactly that nor a verdict, as a message to the agent."""
    word, rest = split_verb(text)
    verb = VERBS.get(word)
    role, deploys = (verb.change, "target" in verb.takes) if verb else (None, False)
    if verb and (merge := _merge_in_thread(verb, rest, change, config)):
        return merge
    command = verb and _command_in_thread(verb, rest, change, sent_at, config, store)
    if command and role != "ignores" and not _only_sounds_like(command, text, store):
        return command
    revision = parse(f"revise {change.id}: {text}", config)
    send = [] if change.ended else [Offer("Send to the agent", revision)]
    if role == "ignores" and (command or deploys):
        raise _undecided(f"`{word}` works on the project, and this thread is about a change.", change, config, *send)
    if change.ended:  # "thanks" must not set an agent to work
        raise _ended(change, revision, config)
    if (role == "publishes" and deploys) or is_verdict(text, config):
        raise _undecided("What should happen to this change?", change, config, *send)
    return revision


def _merge_in_thread(verb: Verb, rest: str, change: Change, config: Config) -> Command | None:
    """The command of a verb that needs a pull request, if the words make one with the change's."""
    if "pr" not in verb.takes or "ref" in verb.takes or not change.pull_request or change.ended:
        return None
    try:
        command = parse(f"{verb.name} pr {change.pull_request}{rest}", config, change.project)
    except Refusal:
        return None
    if change.proposed_by != change.shown_by:
        raise _undecided(f"PR {change.pull_request} lacks the diff of #{change.shown_by}.", change, config)
    return replace(command, ref=command.ref or change.commit)


def _command_in_thread(
    verb: Verb, rest: str, change: Change, sent_at: float, config: Config, store: Store
) -> Command | None:
    """The command that the words make, with the change's number where it is left out."""
    alone = rest.strip(" ,.!?").lower() in ("", "please")
    if verb.change == "shows" and alone:
        return Command(verb.name, project=change.project, job=change.latest)
    implied = verb.change in ("publishes", "ends") and not _NUMBER.match(rest)
    try:
        command = parse(f"{verb.name} {change.latest}{rest}" if implied else verb.name + rest, config, change.project)
    except Refusal:
        if alone and not is_verdict(verb.name, config):
            raise
        return None
    if implied:
        latest = store.jobs[change.latest]
        _require_diff(verb, latest)  # now, since it may have ended by the time that the command is carried out
        if (latest.ended_at or 0) > sent_at:
            raise Refusal(f"#{latest.id} has shown a diff since you wrote that, so nothing was done.")
    return command


def _require_diff(verb: Verb, job: Job) -> None:
    if verb.change == "publishes" and not job.finished:
        raise Refusal(f"{job.label} is still {job.state}, so it has shown no diff yet.")


def _undecided(reason: str, change: Change, config: Config, *more: Offer) -> Refusal:
    """Start nothing, and offer what can be done with the change."""
    state = change.ending if change.ended else "" if change.state == "open" else f"Change #{change.id} has no diff."
    return Refusal(f"{reason} Nothing was started. {state}".strip(), *next_steps(change, config), *more)


def _only_sounds_like(command: Command, text: str, store: Store) -> bool:
    """Whether prose merely opens with a verb, as "ask for the email first" and "revise 2 of the headings" do."""
    role = VERBS[command.verb].change
    if role == "opens":
        opening = text.removesuffix(command.text or "").lower()
        return ":" not in opening and (command.project or "").lower() not in opening.split()
    job = store.jobs.get(command.job or 0)
    return role == "revises" and not (job and job.change)


def _ended(change: Change, command: Command, config: Config) -> Refusal:
    revising = VERBS[command.verb].change == "revises"
    offers = _asks(command.text or "", change.project, config) if revising else []
    if revising and change.state == "discarded":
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
