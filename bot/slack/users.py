"""Who someone is: their name, and which of the configuration's user groups they are in."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, TypeVar

from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.slack.api import SlackError, translate_errors
from onelane.jobs.config.schema import Config
from onelane.jobs.model.access import is_group

Value = TypeVar("Value")

_PATIENCE = 1.0  # of the three seconds in which Slack wants its acknowledgement
_NAME_LASTS = 3600
_GROUP_CALL_EVERY = 3.2  # Slack allows about twenty a minute


class Identity(NamedTuple):
    name: str
    groups: frozenset[str]
    unreadable: frozenset[str]


class People:
    def __init__(self, client: AsyncWebClient) -> None:
        self._client = client
        self._names = _Recent(self._name)
        self._members = _Recent(self._group)

    async def identify(self, user: str, config: Config, handle: str | None = None) -> Identity:
        """Only the groups that could change what this user may do are looked up."""
        lists = config.user_lists()
        every_group = {who for users in lists for who in users if is_group(who)}
        wanted = list(every_group.intersection(who for users in lists if user not in users for who in users))
        naming = self._names.ask(user, _NAME_LASTS)
        asked = [self._members.ask(group, _GROUP_CALL_EVERY * len(every_group)) for group in wanted]
        if pending := [task for task in (naming, *asked) if not task.done()]:
            await asyncio.wait(pending, timeout=_PATIENCE)
        members = {group: task.result() if task.done() else None for group, task in zip(wanted, asked, strict=True)}
        return Identity(
            name=(naming.result() if naming.done() else None) or handle or user,
            groups=frozenset(group for group, users in members.items() if users and user in users),
            unreadable=frozenset(group for group, users in members.items() if users is None),
        )

    async def _name(self, user: str) -> str:
        found = (await self._client.users_info(user=user))["user"]
        profile = found.get("profile", {})
        return str(profile.get("display_name") or profile.get("real_name") or found.get("name") or user)

    async def _group(self, group: str) -> frozenset[str]:
        return frozenset((await self._client.usergroups_users_list(usergroup=group))["users"])


class _Recent(Generic[Value]):
    """Answers that are shared for a while. None stands for a look-up that failed, which is kept only briefly."""

    def __init__(self, look_up: Callable[[str], Awaitable[Value]]) -> None:
        self._look_up = look_up
        self._asked: dict[str, tuple[float, asyncio.Task[Value | None]]] = {}

    def ask(self, key: str, lasts: float) -> asyncio.Task[Value | None]:
        if key in self._asked:
            at, task = self._asked[key]
            failed = task.done() and task.result() is None
            if time.monotonic() - at < (min(lasts, _GROUP_CALL_EVERY) if failed else lasts):
                return task
        self._asked[key] = time.monotonic(), asyncio.create_task(self._attempt(key))
        return self._asked[key][1]

    async def _attempt(self, key: str) -> Value | None:
        try:
            with translate_errors():
                return await self._look_up(key)
        except SlackError:
            return None
