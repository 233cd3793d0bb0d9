"""What each kind of sender may do, and that a new kind may do nothing until the table says so."""

import pytest

from onelane.bot.config import load
from onelane.bot.handlers import Request, handle
from onelane.bot.topics import Card, Query
from onelane.jobs.commands import VERBS
from onelane.jobs.model import Command
from onelane.jobs.model.access import RIGHTS, Person, Right

# It gives the ID of a listed Slack user, which must count for nothing.
NEWCOMER = Person("U0ANN", "Ann", "newcomer")


@pytest.fixture
def send(world):
    world.configure(f'projects.site.path = "{world.project()}"')
    config = load(world.home)
    return lambda command: handle(Request(command=command, person=NEWCOMER, key=""), config, world.store)


def test_a_kind_of_sender_that_the_table_lacks_can_give_no_command(world, send):
    for verb in VERBS:
        assert "does not take commands from you" in send(Command(verb, "site", job=1)).reply.headline
    assert not world.store.jobs.history(None, 1)


def test_a_kind_of_sender_can_do_what_its_row_gives_and_no_more(world, send, monkeypatch):
    monkeypatch.setitem(RIGHTS, "newcomer", {Right.SKIP_LISTS, Right.READ})

    assert isinstance(send(Command("status")), Query)
    for verb in (verb for verb in VERBS.values() if not verb.reads):
        assert send(Command(verb.name, "site", job=1)).reply.headline.startswith(f"A newcomer cannot {verb.name}.")
    assert not world.store.jobs.history(None, 1) and not world.store.freezes.all()


def test_who_runs_a_job_does_not_follow_from_who_asked(world, send):
    request = Request(command=Command("pull", "site"), person=Person("terminal", "root", "terminal"), key="")

    assert handle(request, load(world.home), world.store) == Card(1)
    world.serve()
    assert world.wait_for_job(1).state == "succeeded"
