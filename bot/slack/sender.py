"""Speak as the bot: send one reply to its address or, if that cannot be reached, to the next best."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from msgspec.structs import replace
from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot import notify
from onelane.bot.config import ConfigSource
from onelane.bot.reply import File, Footnote, Reply
from onelane.bot.slack import blocks
from onelane.bot.slack.api import Cause, SlackError, token_refused, translate_errors, unreachable, wait_and_clear
from onelane.jobs.errors import ConfigError, LogOnce
from onelane.jobs.model import Address, Message

logger = logging.getLogger(__name__)

_INVITE = "onelane is not in this channel, so it cannot keep a card up to date here. Type /invite @{} to add it."
_URL_VALID_FOR = 30 * 60
_PRIVATE_TIMEOUT = 5
_CHECK_TOKEN_EVERY = 300


class MessageSender:
    def __init__(self, client: AsyncWebClient, live: ConfigSource) -> None:
        self.bot_user, self.bot_name = "", "onelane"  # until Slack has told them
        self._client = client
        self._live = live
        self._token_errors = LogOnce()
        self._told_of_token: set[int] = set()

    async def identify_bot(self) -> None:
        """Learn the bot's own user ID and name, waiting for as long as Slack cannot be reached."""
        log_once = LogOnce()
        for attempt in count(1):
            try:
                with translate_errors():
                    bot = await self._client.auth_test()
                self.bot_user, self.bot_name = bot["user_id"], bot["user"]
                return
            except SlackError as error:
                if error.rejects_token:
                    raise ConfigError(token_refused("SLACK_BOT_TOKEN", error)) from None
                log_once.error(unreachable(error))
                await asyncio.sleep(error.pause(attempt))

    async def watch_token(self, connection_lost: asyncio.Event) -> None:
        """Check the bot's token now and then. Otherwise a revoked one would be noticed only when something is sent."""
        while True:
            await wait_and_clear(connection_lost, _CHECK_TOKEN_EVERY)
            try:
                with translate_errors():
                    await self._client.auth_test()
            except SlackError as error:
                if error.cause is Cause.TOKEN:
                    self._token_errors.error(token_refused("SLACK_BOT_TOKEN", error))

    async def send(self, message: Message, reply: Reply) -> Message:
        """Post or update, and return the message as it now stands. Raise `SlackError` only if a retry can help."""
        try:
            return await (self._update(message, reply) if message.ts else self._post(message, reply))
        except SlackError as error:
            if error.cause is Cause.TOKEN:
                await self._report_refused_token(message, error)
            raise

    async def tell(self, address: Address, reply: Reply) -> None:
        """Send a reply now, with no retry, for when the outbox cannot be used."""
        await self.send(Message(id=0, key="", topic="", address=address, created_at=time.time()), reply)

    async def attach(self, address: Address, file: File) -> None:
        try:
            with translate_errors():
                await self._client.files_upload_v2(
                    channel=address.channel, thread_ts=address.thread, filename=file.name, content=file.content
                )
        except SlackError as error:
            if not error.permanent:
                raise
            logger.error("Slack refused the file %s (%s). `onelane doctor` checks the scopes.", file.name, error)

    async def _update(self, message: Message, reply: Reply) -> Message:
        try:
            return await self._call(message, reply)
        except SlackError as error:
            if not error.permanent:
                raise
        # It was deleted, or can no longer be edited. A card's question or outcome is posted anew.
        gone = replace(message, ts=None)
        return await self._post(gone, reply) if message.job and (reply.asks or message.settled) else gone

    async def _post(self, message: Message, reply: Reply) -> Message:
        intended, refusal = message.address, ""
        for address in self._addresses(message):
            if reply.file and (_by_url(address) or _ephemeral(address)):
                continue  # a file needs a conversation to be in
            note = _INVITE.format(self.bot_name) if address.outside else refusal if not intended.user else ""
            noted = replace(reply, parts=(*reply.parts, Footnote(note))) if note else reply
            try:
                posted = await self._call(replace(message, address=address), noted)
            except SlackError as error:
                if not error.permanent and not (_by_url(address) and _waited_enough(message, address)):
                    raise
                refusal = refusal or f"onelane cannot write to {intended.channel} ({error}). Invite it there."
                continue
            if reply.file and _ephemeral(intended):
                with suppress(SlackError):
                    await self._call(message, Reply(f"{reply.headline} It is long, so it comes as a direct message."))
            return posted
        logger.error("%s This reached nobody: %s", refusal, reply.headline)
        return message

    def _addresses(self, message: Message) -> Iterator[Address]:
        """Yield the addresses to try, best first."""
        address = message.address
        yield address
        if _replaces(message):
            return
        if address.response_url and not _by_url(address):
            yield replace(address, outside=True)
        yield from notify.fallback_addresses(address, self._live.config)

    async def _call(self, message: Message, reply: Reply) -> Message:
        """Send a reply to exactly this address, as its headline alone if Slack refuses the rest."""
        try:
            with translate_errors():
                return await self._request(message, blocks.payload(reply, message.id, message.spent))
        except SlackError as error:
            if error.cause is not Cause.REFUSED or not reply.parts:
                raise
            logger.warning("Slack refused a message (%s), so only its first line is sent.", error)
            return await self._call(message, replace(reply, parts=()))

    async def _request(self, message: Message, content: dict[str, Any]) -> Message:
        address = message.address
        if message.ts:
            await self._client.chat_update(channel=address.channel, ts=message.ts, **content)
        elif _by_url(address):
            await self._respond(address, content, replacing=_replaces(message))
        elif _ephemeral(address):
            await self._client.chat_postEphemeral(
                channel=address.channel, user=address.user or "", thread_ts=_thread(address), **content
            )
        else:
            posted = await self._client.chat_postMessage(
                channel=address.channel,
                thread_ts=address.thread,
                reply_broadcast=bool(address.thread and address.broadcast),
                unfurl_links=False,
                unfurl_media=False,
                **content,
            )
            # An update needs the conversation's own ID, where a post takes a user's.
            address = replace(address, channel=posted["channel"], private=False, response_url=None)
            return replace(message, ts=posted["ts"], address=address)
        return message

    async def _respond(self, address: Address, content: dict[str, Any], *, replacing: bool = False) -> None:
        body = content | {
            "response_type": "ephemeral" if address.private else "in_channel",
            "replace_original": replacing,  # from a button, the default would replace the card
            **({"thread_ts": thread} if (thread := _thread(address)) and not replacing else {}),
        }
        assert self._client.session and address.response_url
        async with self._client.session.post(address.response_url, json=body, proxy=self._client.proxy) as response:
            if response.status != 200:
                raise SlackError.from_response(response.status, "channel_not_found", response.headers)

    async def _report_refused_token(self, message: Message, error: SlackError) -> None:
        """Log it, and tell whoever asked through their response URL, which needs no token."""
        refusal = token_refused("SLACK_BOT_TOKEN", error)
        self._token_errors.error(refusal)
        if message.address.response_url and message.id not in self._told_of_token:
            self._told_of_token.add(message.id)
            notice = Reply(f"⚠️ Your command was taken, but its answer must wait. {refusal}")
            with suppress(SlackError), translate_errors():
                await self._respond(replace(message.address, private=True), blocks.payload(notice))


def _by_url(address: Address) -> bool:
    return bool(address.response_url) and (address.private or address.outside)


def _ephemeral(address: Address) -> bool:
    return address.private and address.channel != address.user


def _thread(address: Address) -> str | None:
    """The thread to post in. Slack shows an ephemeral message in a thread only if that has replies already."""
    return None if address.private and address.starts_thread else address.thread


def _replaces(message: Message) -> bool:
    """Whether it was read already, and is sent again only to take its used buttons away."""
    return bool(message.spent) and message.job is None


def _waited_enough(message: Message, address: Address) -> bool:
    """Whether to give up on a response URL, whose host can be out of reach while the rest of Slack is not."""
    return time.time() > message.created_at + (_PRIVATE_TIMEOUT if address.private else _URL_VALID_FOR)
