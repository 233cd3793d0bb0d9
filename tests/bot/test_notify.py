"""A failure mentions its requester, unless they are looking at the card that says it."""

import pytest

from onelane.bot import notify
from onelane.bot.config import load
from onelane.bot.handlers import Request, handle
from onelane.jobs.model import Address, Person

ANN = Person("U0ANN", "Ann", "slack")
CHANNEL, HOME_TAB = Address(channel="C0SITE", user=ANN.id), Address(channel=ANN.id, user=ANN.id)


@pytest.mark.parametrize(
    ("origin", "state", "ended_after", "shown_after", "mentioned"),
    [
        (CHANNEL, "failed", 1, 2, False),
        (CHANNEL, "skipped", 0, 1, False),
        (CHANNEL, "failed", 20, 21, True),
        (CHANNEL, "failed", 1, 300, True),  # Slack was away
        (CHANNEL, "interrupted", 1, 2, True),
        (HOME_TAB, "failed", 1, 2, True),
    ],
)
def test_a_job_that_fails_at_once_is_not_said_twice(world, site, origin, state, ended_after, shown_after, mentioned):
    config, store = load(world.home), world.store
    handle(Request(text="pull site", person=ANN, key="sent", address=origin), config, store)
    sent = store.jobs[1].created_at
    world.edit_job(1, state=state, ended_at=sent + ended_after)
    store.messages._update("job = ?", 1, ts="1.0")

    notify.follow_up(store.messages.card(1), None, store.jobs[1], config, store, sent + shown_after, warning=None)

    assert [ANN.id in message.topic for message in store.messages.all()[1:]] == [True] * mentioned
