"""What the outbox stores."""

import pytest

from onelane.bot.topics import ENDED, LIVE, Phase
from onelane.jobs.model import Address, Message, State


@pytest.mark.parametrize(
    ("stored", "phase"),
    [
        ("waiting:0:blocked", Phase(State.WAITING, 0, blocked=True)),
        ("asking:12:clear", Phase(State.ASKING, 12, blocked=False)),
        ("ended", ENDED),
        ("live", LIVE),
    ],
)
def test_a_phase_is_read_and_written_as_the_first_release_did(stored, phase):
    message = Message(id=1, key="", topic="", address=Address(channel="C1"), created_at=0, phase=stored)
    assert Phase.shown_by(message) == phase
    assert phase.encode() == stored
