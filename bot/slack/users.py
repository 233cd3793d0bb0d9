"""Look up who someone is: their name and time zone, and which of the configuration's user groups they are in."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, TypeVar

from msgspec.structs import replace
from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.slack.api import SlackError, translate_errors
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Person, is_group

Value = TypeVar("Value")

_TIMEOUT = 1.0  # of the three seconds in which Slack wants its acknowledgement
_PROFILE_MAX_AGE = 3600
_GROUP_CALL_EVERY = 3.2  # Slack allows about twenty a minute


class UserDirectory:
    def __init__(self, client: AsyncWebClient) -> None:
        self._client = client
        self._profiles = _Cache(self._profile)
        self._members = _Cache(self._group)

    async def identify(self, user: str, config: Config, known_as: str = "") -> tuple[Person, frozenset[str]]:
        """Return who a user is, and which groups could not be read. Only those that matter to them are asked for."""
        lists = config.user_lists()
        every_group = {who for users in lists for who in users if is_group(who)}
        wanted = every_group.intersection(who for users in lists if user not in users for who in users)
        profile_task = self._profiles.get(user, _PROFILE_MAX_AGE)
        group_tasks = {group: self._members.get(group, _GROUP_CALL_EVERY * len(every_group)) for group in wanted}
        if pending := [task for task in (profile_task, *group_tasks.values()) if not task.done()]:
            await asyncio.wait(pending, timeout=_TIMEOUT)
        members = {group: task.result() if task.done() else None for group, task in group_tasks.items()}
        person = (profile_task.result() if profile_task.done() else None) or Person(user, known_as or user, "slack")
        groups = frozenset(group for group, users in members.items() if users and user in users)
        unreadable = frozenset(group for group, users in members.items() if users is None)
        return replace(person, groups=groups), unreadable

    async def _profile(self, user: str) -> Person:
        found = (await self._client.users_info(user=user))["user"]
        profile = found.get("profile", {})
        name = profile.get("display_name") or profile.get("real_name") or found.get("name") or user
        return Person(user, name, "slack", timezone=found.get("tz"))

    async def _group(self, group: str) -> frozenset[str]:
        return frozenset((await self._client.usergroups_users_list(usergroup=group))["users"])


class _Cache(Generic[Value]):
    """Shares each look-up for a while. None stands for one that failed, which is kept only briefly."""

    def __init__(self, look_up: Callable[[str], Awaitable[Value]]) -> None:
        self._look_up = look_up
        self._entries: dict[str, tuple[float, asyncio.Task[Value | None]]] = {}

    def get(self, key: str, max_age: float) -> asyncio.Task[Value | None]:
        if key in self._entries:
            at, task = self._entries[key]
            failed = task.done() and task.result() is None
            if time.monotonic() - at < (min(max_age, _GROUP_CALL_EVERY) if failed else max_age):
                return task
        self._entries[key] = time.monotonic(), asyncio.create_task(self._attempt(key))
        return self._entries[key][1]

    async def _attempt(self, key: str) -> Value | None:
        with suppress(SlackError), translate_errors():
            return await self._look_up(key)
        return None
