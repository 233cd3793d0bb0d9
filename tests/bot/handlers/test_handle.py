"""What `handle` decides, on a real store. No runner is started, so a job stays where the test puts it."""

import os
import time

import pytest
from msgspec.structs import replace

from onelane.bot.config import load
from onelane.bot.handlers import Request, Tap, handle
from onelane.bot.reply import Buttons
from onelane.bot.topics import Card
from onelane.bot.views import show
from onelane.jobs.commands import line
from onelane.jobs.model.access import Person
from onelane.jobs.model.job import Question, State
from onelane.jobs.model.records import Address

HOME_TAB = Tap(None, "row")


class Desk:
    def __init__(self, world):
        self._world = world
        self._site = world.project()
        self.thread = None
        self.configure()

    def configure(self, extra=""):
        site = f'[projects.site]\npath = "{self._site}"\ntargets.live.steps = "true"\n'
        self._world.configure(f'{site}{extra}\n[slack]\nusers = ["U0ANN", "U0BOB", "U0EVE"]')

    def say(self, text, user="U0ANN", tap=None):
        """The number of the job whose card answers, or else the answer's first line. Its buttons go to `offered`."""
        config, store = load(self._world.home), self._world.store
        person, address = (
            Person(user, user[2:].title(), "slack"),
            Address(channel="C0SITE", thread=self.thread, user=user),
        )
        request = Request(text=text, person=person, key=os.urandom(8).hex(), address=address, tap=tap)
        answer = handle(request, config, store)
        if isinstance(answer, Card):
            return answer.job
        reply = show(answer, config, store, time.time())
        self.offered = [
            line(offer.command) for part in reply.parts if isinstance(part, Buttons) for offer in part.offers
        ]
        return reply.headline

    def move(self, number, state, **changes):
        self._world.edit_job(number, state=state, ended_at=None if state is State.ASKING else time.time(), **changes)


@pytest.fixture
def desk(world):
    return Desk(world)


def test_a_repeat_is_a_job_of_its_own_when_other_work_has_joined_the_queue_since(desk):
    lines = ["deploy", "sync", "deploy", "deploy at v1", "deploy"]

    assert [desk.say(line) for line in lines] == [1, 2, 3, 4, 5]
    assert desk.say("deploy", "U0BOB") == "That is #5 deploy site (Ann) already: it is waiting."


def test_a_double_tap_gives_one_job_even_if_that_has_ended_and_a_tap_after_a_change_of_mind_gives_another(desk):
    desk.say("freeze", "U0BOB")
    assert desk.say("deploy", tap=HOME_TAB) == 1
    assert desk.say("deploy", tap=HOME_TAB).startswith("That is #1 deploy site (Ann) already: skipped.")

    desk.say("unfreeze", "U0BOB")
    assert desk.say("deploy", tap=HOME_TAB) == 2
    desk.say("cancel")
    assert desk.say("deploy", tap=HOME_TAB) == 3
    desk.move(3, State.SUCCEEDED)
    assert desk.say("deploy", tap=HOME_TAB) == "That is #3 deploy site (Ann) already: done."


def test_a_spent_button_that_slack_still_shows_starts_nothing(world, desk):
    desk.say("deplyo")
    button = Tap(1, "row")
    desk.say("deploy", tap=button)
    desk.move(1, State.SUCCEEDED, created_at=time.time() - 60)

    assert desk.say("deploy", tap=button) == "That button has been used already, so nothing was done."


def test_a_button_is_not_spent_by_a_question_in_return(world, desk):
    desk.say("freeze")

    assert desk.say("unfreeze", "U0BOB", Tap(1, "row")).startswith("Lift it?")
    assert world.store.messages.get(1).spent == ()


def test_an_edit_to_a_narrower_list_holds_for_jobs_that_were_made_before_it(desk):
    desk.configure('users = ["U0ANN", "U0BOB"]')
    desk.say("deploy")

    desk.configure('users = ["U0ANN", "U0EVE"]')

    for text in ("logs 1", "cancel 1", "retry 1"):
        assert desk.say(text, "U0BOB").startswith("You may not")
    assert desk.say("logs 1", "U0EVE") == "#1 deploy site has printed nothing."


def test_a_job_whose_project_has_left_the_configuration_keeps_its_own_list(world, desk):
    desk.configure('users = ["U0ANN"]')
    desk.say("deploy")

    world.configure("")

    assert desk.say("cancel 1", "U0BOB").startswith("You may not")
    assert desk.say("cancel 1") == "Cancelled #1 deploy site."


def test_an_approver_who_was_removed_cannot_answer_an_open_question(desk):
    desk.configure('targets.live.approvers = ["U0BOB"]')
    desk.say("deploy")
    desk.move(1, State.ASKING, question=Question("deploy site live", "3f2a9c1", "?", (), ("U0BOB",), time.time()))

    desk.configure('targets.live.approvers = ["U0EVE"]')

    assert desk.say("approve 1", "U0BOB").startswith("You may not")
    assert desk.say("approve 1", "U0EVE") == "Approved #1 deploy site."


def test_an_approver_who_was_removed_cannot_answer_a_tasks_later_question_either(desk):
    task = '[tasks.out]\nsteps = [{{ do = "deploy site at v1" }}]\napprovers = ["{}"]'
    desk.configure(task.format("U0BOB"))
    desk.say("run out")
    desk.move(1, State.ASKING, question=Question("run out at v1", "3f2a9c1", "?", (), ("U0BOB",), time.time()))

    desk.configure(task.format("U0EVE"))

    assert desk.say("approve 1", "U0BOB").startswith("You may not")


@pytest.fixture
def thread(world, desk):
    """The desk, in the thread of change 1, whose diff has been shown."""
    desk.configure('agent = "claude"')
    desk.thread = "1.0"
    desk.say("ask add a footer")
    desk.move(1, State.SUCCEEDED)
    world.store.changes.show(1, "open", 1)
    return desk


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("land", "land 1"),
        ("Please land.", "land 1"),
        ("land to live --yes: Add a footer", "land 1 to live --yes: Add a footer"),
        ("land #1", "land 1"),
        ("propose: 2 links", "propose 1: 2 links"),
        ("`discard`", "discard 1"),
        ("pull", "pull site"),
        *(
            (text, f"revise 1: {text}")
            for text in ("looks good, but make it blue", "not good", "discard the second link", "the site", "2")
        ),
    ],
)
def test_what_is_said_in_a_changes_thread_is_about_that_change(world, thread, text, command):
    assert world.store.jobs[thread.say(text)].command == command


@pytest.mark.parametrize(
    "text",
    [
        *("ship", "ship it", "ship site: add a footer", "deploy to live", "deploy this when you can", "sync", "push"),
        *("land it", "land to nowhere", "land?", "merge", "discard it", "approve", "can you deploy this to live?"),
        *("commit this", "sync it", "merge into main", "let's ship this one", "merge 12", "nice one", "I like it"),
        *("great stuff", "spot on", "thanks, that's exactly what I wanted"),
        *("looks good, thanks", "LGTM", "That’s perfect, thank you!", "ok go ahead", ":+1::skin-tone-3:", "👍", "+1"),
    ],
)
def test_shipping_and_approving_in_a_changes_thread_start_nothing_and_get_its_buttons(world, thread, text):
    thread.say(text)

    assert world.store.jobs.get(2) is None
    assert thread.offered[:4] == ["land 1", "land 1 to live", "propose 1", "discard 1"]


def test_a_polite_diff_in_a_changes_thread_is_that_changes_too(thread):
    assert thread.say("diff, please") == thread.say("diff") != thread.say("diff site")


def test_a_button_for_an_earlier_freeze_does_not_lift_ones_own_later_one(world, desk):
    desk.say("freeze site", user="U0BOB")
    desk.say("unfreeze site")
    (lift,) = desk.offered
    bobs = world.store.freezes.get("site")
    world.store.freezes.put(replace(bobs, by=Person("U0ANN", "Ann", "slack"), since=bobs.since + 1))

    assert desk.say(lift).startswith("Lift it?")
    assert world.store.freezes.get("site")


def test_a_yes_can_still_be_sent_to_the_agent(world, thread):
    thread.say("yes")

    assert world.store.jobs[thread.say(thread.offered[-1], tap=HOME_TAB)].command == "revise 1: yes"


def test_a_secret_of_the_changes_project_is_not_kept_in_a_button(world, thread):
    thread.configure(f'agent = "claude"\n[projects.api]\npath = "{world.project("api")}"')
    (world.root / "site" / ".env").write_text("API_TOKEN=q8Zr4Lm2Xv9Tb7Kd\n")

    assert "API_TOKEN" in thread.say("deploy with q8Zr4Lm2Xv9Tb7Kd")
    assert thread.offered == []


def test_a_land_without_a_number_takes_no_diff_that_came_after_it_was_written(world, thread):
    world.edit_job(1, ended_at=time.time() + 60)

    assert "has shown a diff since" in thread.say("land")
