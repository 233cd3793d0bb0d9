"""Get one reply to its address or, if that cannot be reached, to the person who asked."""

import logging
from contextlib import suppress
from typing import Any

import aiohttp
from msgspec.structs import replace
from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.reply import Aside, File, Reply
from onelane.bot.slack import blocks
from onelane.bot.slack.api import Cause, Trouble, calling
from onelane.jobs.model.records import Address, Message

logger = logging.getLogger(__name__)

_INVITE = "onelane is not in this channel, so it cannot keep a card up to date here. Type /invite @onelane to add it."


class Courier:
    def __init__(self, client: AsyncWebClient, session: aiohttp.ClientSession) -> None:
        self._client = client
        self._session = session

    async def send(self, message: Message, reply: Reply) -> Message:
        """Post or update, and return the message as it now stands. Raise `Trouble` only if a retry can help."""
        try:
            return await self._send(message, reply)
        except Trouble as trouble:
            address = message.address
            if trouble.cause is Cause.REFUSED and reply.parts:
                logger.warning("Slack refused a message (%s), so only its first line is sent.", trouble)
                return await self.send(message, replace(reply, parts=()))
            if trouble.cause not in (Cause.CHANNEL, Cause.MESSAGE, Cause.REFUSED):
                raise
            if message.ts:  # deleted, or too old to edit: its outcome is posted anew
                gone = replace(message, ts=None)
                return await self.send(gone, reply) if message.job and (reply.asks or reply.data) else gone
            if address.response_url and not _by_url(address) and not address.private:
                return await self.send(replace(message, address=replace(address, outside=True)), reply)
            if address.user and not _direct(address) and not (message.spent and message.job is None):
                return await self.send(replace(message, address=_directly(address)), reply)
            logger.error(
                "A message cannot be sent to %s (%s). Invite onelane there: %s",
                address.channel,
                trouble,
                reply.headline,
            )
            return message

    async def attach(self, address: Address, thread: str | None, file: File) -> None:
        try:
            with calling():
                await self._client.files_upload_v2(
                    channel=address.channel, thread_ts=thread, filename=file.name, content=file.content
                )
        except Trouble as trouble:
            if trouble.cause not in (Cause.CHANNEL, Cause.MESSAGE, Cause.REFUSED):
                raise
            logger.error(
                "Slack refused the file %s (%s). `onelane doctor` checks the app's scopes.", file.name, trouble
            )

    async def _send(self, message: Message, reply: Reply) -> Message:
        address = message.address
        if reply.file and (address.private or address.outside) and not _direct(address):
            # A file needs a conversation to be in.
            with suppress(Trouble):
                await self._send(message, Reply(f"{reply.headline} It is long, so it comes as a direct message."))
            message = replace(message, address=(address := _directly(address)))
        if address.outside:
            reply = replace(reply, parts=(*reply.parts, Aside(_INVITE)))
        content = blocks.payload(reply, message.id, message.spent)
        with calling():
            if message.ts:
                await self._client.chat_update(channel=address.channel, ts=message.ts, **content)
            elif _by_url(address):
                await self._respond(address, content, replacing=bool(message.spent) and message.job is None)
            elif address.private and not _direct(address):
                await self._client.chat_postEphemeral(
                    channel=address.channel, user=address.user or "", thread_ts=address.thread, **content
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

    async def _respond(self, address: Address, content: dict[str, Any], *, replacing: bool) -> None:
        body = content | {
            "response_type": "ephemeral" if address.private else "in_channel",
            "replace_original": replacing,  # from a button, the default would replace the card
            **({"thread_ts": address.thread} if address.thread and not replacing else {}),
        }
        async with self._session.post(address.response_url or "", json=body, proxy=self._client.proxy) as response:
            if response.status != 200:
                raise Trouble.answered(response.status, "channel_not_found", response.headers.get("Retry-After"))


def _by_url(address: Address) -> bool:
    return bool(address.response_url) and (address.private or address.outside)


def _direct(address: Address) -> bool:
    return address.channel == address.user


def _directly(address: Address) -> Address:
    return Address(channel=address.user or "", user=address.user)
