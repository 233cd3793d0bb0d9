"""Fetch the files and the thread that came with a request to an agent.

The job is stored and acknowledged first, and says what is to be fetched. So nothing waits for a download but that job,
and a restart loses nothing. Its supervisor, which has no token, waits for the result.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeVar

import aiohttp
from slack_sdk.web.async_client import AsyncWebClient
from yarl import URL

from onelane.bot.config import ConfigSource
from onelane.bot.slack.api import Cause, SlackError, translate_errors, wait_and_clear
from onelane.bot.slack.incoming import TYPED, Payload, as_typed, attachment, files_of, words_in
from onelane.bot.slack.users import UserDirectory
from onelane.jobs.agents import fetched
from onelane.jobs.hosts import parcels
from onelane.jobs.model import (
    LARGEST_FILE,
    MOST_FILES,
    MOST_POSTS,
    Attachment,
    Fetched,
    Job,
    Post,
    Thread,
    is_direct,
)
from onelane.jobs.store import Store

Result = TypeVar("Result")

_LOOK_EVERY = 1  # for a terminal's `retry`
_AT_ONCE = 4
_ATTEMPTS = 4
_MOST_REDIRECTS = 5
_PAGE, _MOST_PAGES = 200, 10
_DOMAINS = (".slack.com", ".slack-files.com", ".slack-edge.com")  # a download can be redirected to the last two
_TOO_LARGE = f"it is over the limit of {LARGEST_FILE // 10**6} MB"
_NO_ACCESS = "Slack would not hand it over, as when the app lacks the scope files:read. `onelane doctor` checks that"
_NO_HISTORY = "the app lacks the scope to read this conversation. `onelane doctor` says how to add it"


class Unavailable(Exception):
    """Something cannot be had. The text completes "because"."""


class Fetcher:
    def __init__(
        self, client: AsyncWebClient, store: Store, users: UserDirectory, live: ConfigSource, bot_user: str
    ) -> None:
        self._client = client
        self._store = store
        self._users = users
        self._live = live
        self._bot_user = bot_user
        self._woken = asyncio.Event()
        self.wake = self._woken.set

    async def run(self) -> None:
        fetching: dict[int, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                fetching = {number: task for number, task in fetching.items() if not task.done()}
                for job in await asyncio.to_thread(self._due):
                    if job.id not in fetching and len(fetching) < _AT_ONCE:
                        fetching[job.id] = tasks.create_task(self._fetch(job))
                await wait_and_clear(self._woken, _LOOK_EVERY)

    def _due(self) -> list[Job]:
        return [job for job in self._store.jobs.with_sources() if not fetched.read(self._live.home, job)]

    async def _fetch(self, job: Job) -> None:
        assert job.plan.sources and job.change
        found, files = Fetched(), list(job.plan.sources.files)
        if thread := job.plan.sources.thread:
            try:
                files += await self._read_thread(thread, job, found)
            except Unavailable as why:
                if thread.since is None or str(why) != _NO_HISTORY:  # or every revision would repeat it
                    found.thread_fault = str(why)
        downloads = fetched.downloads_folder(self._live.home, job.change)
        for number, sent in enumerate({file.id or file.url: file for file in files}.values(), 1):
            file = sent
            try:
                if len(found.files) == MOST_FILES:
                    raise Unavailable(f"a request takes at most {MOST_FILES} files")
                if not file.url:  # in a channel that is shared with another workspace, a message has only its ID
                    info = await _patiently(partial(self._client.files_info, file=file.id), _NO_ACCESS)
                    file = attachment(info["file"])
                content = await _patiently(partial(self._download, file), _NO_ACCESS)
                # Each has a folder of its own, since every pasted screenshot is image.png.
                path = Path(f"{job.id}-{number}", fetched.file_name(file.name))
                await asyncio.to_thread(_save, downloads / path, content)
                found.files.append(str(path))
            except Unavailable as why:
                found.left_out.append((fetched.file_name(file.name), str(why)))
        if job.host != self._store.host:
            await asyncio.to_thread(parcels.send, self._live.home, self._store, job, found)
        await asyncio.to_thread(fetched.write, self._live.home, job, found)

    async def _download(self, file: Attachment) -> bytes:
        """Follow each redirect by hand, so that the token goes only to Slack."""
        client, url = self._client, file.url
        assert client.session
        if file.size > LARGEST_FILE:
            raise Unavailable(_TOO_LARGE)
        for _ in range(_MOST_REDIRECTS):
            if not is_slacks(url, client.base_url):
                raise Unavailable("Slack does not keep it itself. Upload a copy")
            headers = {"Authorization": f"Bearer {client.token}"}
            async with client.session.get(url, headers=headers, proxy=client.proxy, allow_redirects=False) as response:
                if response.status // 100 != 3:
                    return await _content(response, file)
                url = str(response.url.join(URL(response.headers.get("Location", ""))))
        raise Unavailable(_NO_ACCESS)

    async def _read_thread(self, thread: Thread, job: Job, found: Fetched) -> list[Attachment]:
        """Add a thread's first and latest messages, and return the files of listed users, newest first."""
        messages = await self._messages(thread)
        earlier = [message for message in messages if self._is_news(message, thread)]
        found.posts_left_out = max(0, len(earlier) - MOST_POSTS)
        del earlier[1 : 1 + found.posts_left_out]
        files: list[Attachment] = []
        for message in earlier:
            author, is_listed = await self._author(message, job)
            text, rest = as_typed(message.get("text") or ""), [*words_in(message.get("attachments"))]
            sent = [f"(sent the file {fetched.file_name(file.name)})" for file in files_of(message)]
            if is_listed:  # what they forward, and a link's preview, are still someone else's words
                files[:0] = files_of(message)
                post = Post(author, _joined([text, *sent]), _joined(rest))
            else:
                post = Post(author, data=_joined([text, *words_in(message.get("blocks")), *rest, *sent]))
            found.posts.append(post)
        # A mention has been seen to arrive without its files.
        return [*(file for message in messages if message["ts"] == thread.until for file in files_of(message)), *files]

    def _is_news(self, message: Payload, thread: Thread) -> bool:
        """Whether a message is for the agent to read. In a revision, it knows what the bot has said and been told."""
        if not float(thread.since or 0) < float(message["ts"]) < float(thread.until):
            return False
        with_bot = message.get("user") == self._bot_user or f"<@{self._bot_user}" in (message.get("text") or "")
        return thread.since is None or not (with_bot or is_direct(thread.channel))

    async def _messages(self, thread: Thread) -> list[Payload]:
        messages: dict[str, Payload] = {}  # each page may repeat the first
        replies = partial(self._client.conversations_replies, channel=thread.channel, ts=thread.root, limit=_PAGE)
        cursor = None
        for _ in range(_MOST_PAGES):
            page = await _patiently(partial(replies, latest=thread.until, inclusive=True, cursor=cursor), _NO_HISTORY)
            messages |= {message["ts"]: message for message in page["messages"]}
            if not (cursor := (page.get("response_metadata") or {}).get("next_cursor")):
                return sorted(messages.values(), key=lambda message: float(message["ts"]))
        raise Unavailable("it is too long")

    async def _author(self, message: Payload, job: Job) -> tuple[str, bool]:
        """Who wrote a message, and whether they could have given the job's command. An app may post as a person."""
        if message.get("bot_id") or not message.get("user") or message.get("subtype") not in TYPED:
            return message.get("username") or (message.get("bot_profile") or {}).get("name") or "An app", False
        config = self._live.config
        owner = config.of_host(job.host)
        person, _ = await self._users.identify(message["user"], config)
        return person.name, all(map(person.is_on, (config.slack.users, owner.slack.users, *job.plan.users)))


def is_slacks(url: str, api: str) -> bool:
    """Whether an address is on one of Slack's own hosts, or where the Web API is."""
    try:
        address, own = URL(url), URL(api)
        if address.user or address.password:
            return False
        if (address.scheme, address.host, address.port) == (own.scheme, own.host, own.port):
            return True
        return (address.scheme, address.port) == ("https", 443) and f".{address.host}".endswith(_DOMAINS)
    except ValueError:
        return False


async def _content(response: aiohttp.ClientResponse, file: Attachment) -> bytes:
    if response.status in (401, 403):
        raise Unavailable(_NO_ACCESS)
    if response.status != 200:
        raise SlackError.from_response(response.status, f"HTTP {response.status}", response.headers)
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > LARGEST_FILE:
            raise Unavailable(_TOO_LARGE)
    if response.content_type == "text/html" and len(content) != file.size:  # a page to sign in at
        raise Unavailable(_NO_ACCESS)
    return bytes(content)


async def _patiently(call: Callable[[], Awaitable[Result]], without_scope: str) -> Result:
    """Call Slack, and again if its failure may pass."""
    failures = count(1)
    while True:
        try:
            with translate_errors():
                return await call()
        except ValueError:
            raise Unavailable("Slack's answer could not be read") from None
        except SlackError as error:
            if str(error) == "missing_scope":
                raise Unavailable(without_scope) from None
            if (failed := next(failures)) == _ATTEMPTS or error.permanent or error.cause is Cause.TOKEN:
                raise Unavailable(f"the call to Slack failed ({error})") from None
            await asyncio.sleep(error.pause(failed))


def _save(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise Unavailable(f"it could not be saved ({error.strerror})") from None


def _joined(lines: list[str]) -> str:
    """The lines as one text, each once, since a message's text is often in its blocks as well."""
    return "\n".join(dict.fromkeys(filter(None, lines)))
