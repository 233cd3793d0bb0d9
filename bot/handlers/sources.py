"""Give a request's files and thread to the agent that it sets to work, and let no file be dropped in silence."""

import time

from msgspec.structs import replace

from onelane.bot.handlers.access import Call, Request
from onelane.bot.reply import Reply, Text
from onelane.bot.topics import Card, Query, StaticReply, enqueue
from onelane.jobs.agents.fetched import file_name
from onelane.jobs.commands import VERBS
from onelane.jobs.model import MOST_FILES, Attachment, Change, Command, HeldFiles, Refusal, Sources, Thread
from onelane.jobs.store import Store
from onelane.jobs.text import listed

_HELD_FOR = 3600


def of(call: Call, change: Change | None) -> Sources | None:
    """What the agent is to get, if the command is for one. It takes the files that were held for its sender."""
    request, store, verb = call.request, call.store, VERBS[call.command.verb]
    if request.retries:
        return request.retries.plan.sources
    if not (verb.prompts and request.address):
        return None
    files = (*_held(request, store), *request.files)
    store.held_files.remove(_key(request))
    thread = _thread_again(request, change, store) if change else _thread(request, store)
    return Sources(files, thread) if files or thread else None


def question(request: Request, *, revising: bool) -> Refusal:
    """The answer to a message that has only files."""
    where = "Reply in this thread" if request.address and request.address.thread else "Reply"
    how = "what the agent should do" if revising else "`ask` and what the agent should do"
    return Refusal(f"What should be done with {_names(request.files)}? {where} with {how}.")


def account_for(
    request: Request, result: Command | Refusal, answer: Card | Query | Reply, store: Store
) -> Card | Query | Reply:
    """Hold the files of a request that was refused, or say that its command has not used them."""
    if not request.files:
        return answer
    if isinstance(result, Command) and not VERBS[result.verb].prompts:
        unused = f"⚠️ `{result.verb}` takes no files, so it did not use {_names(request.files)}."
        notice = Reply(f"{unused} Files go to an agent, with `ask` or a revision.")
        enqueue(store, f"{request.key}:files", StaticReply(notice), request.address)
    elif isinstance(answer, Reply):
        files = (*_held(request, store), *request.files)[-10 * MOST_FILES :]
        store.held_files.remove_old(time.time() - _HELD_FOR)
        store.held_files.put(HeldFiles(_key(request), files, time.time()))
        kept = Text(f"For an hour, your next request to the agent here gets {_names(files)}.")
        return replace(answer, parts=(kept, *answer.parts))
    return answer


def _thread(request: Request, store: Store) -> Thread | None:
    """The thread that a request was made in, unless that began with the request itself."""
    tapped = store.messages.get(request.tap.message or 0) if request.tap else None
    address = request.address
    if not address or not address.thread or address.starts_thread or (tapped and tapped.address.starts_thread):
        return None
    return Thread(address.channel, address.thread, f"{request.sent_at:.6f}")


def _thread_again(request: Request, change: Change, store: Store) -> Thread | None:
    """The thread of a revision, from where the change's earlier turns have stopped reading it."""
    address = request.address
    if not address or not address.thread or address.starts_thread:
        return None
    turns = [job for job in store.jobs.of_change(change.id) if job.started_at or not job.finished]
    threads = [job.plan.sources.thread for job in turns if job.plan.sources and job.plan.sources.thread]
    read = [thread.until for thread in threads if (thread.channel, thread.root) == (address.channel, address.thread)]
    return Thread(address.channel, address.thread, f"{request.sent_at:.6f}", since=max(read, key=float, default="0"))


def _held(request: Request, store: Store) -> tuple[Attachment, ...]:
    held = store.held_files.get(_key(request))
    return held.files if held and time.time() < held.at + _HELD_FOR else ()


def _key(request: Request) -> str:
    assert request.address
    return f"{request.person.id} {request.address.channel} {request.address.thread}"


def _names(files: tuple[Attachment, ...]) -> str:
    return listed([file_name(file.name) for file in files])
