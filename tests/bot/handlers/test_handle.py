"""What `handle` decides, on a real store. No runner is started, so a job stays where the test puts it."""

import os
import time

import pytest
from msgspec.structs import replace

from onelane.bot.config import load
from onelane.bot.handlers import Request, Tap, handle, read
from onelane.bot.reply import Buttons
from onelane.bot.topics import Card
from onelane.bot.views import show
from onelane.jobs.commands import line
from onelane.jobs.model import Address, Person, Question, State

HOME_TAB = Tap(None, "row")
THREAD = "1.0"


def question(subject):
    return Question(subject, ("U0BOB",), pin="3f2a9c1", text="?", details=(), asked_at=time.time())


def configure(site, settings=""):
    site.configure('targets.live.steps = "true"', settings, '[slack]\nusers = ["U0ANN", "U0BOB", "U0EVE"]')


@pytest.fixture(autouse=True)
def configured(site):
    configure(site)


def answer_to(world, text, user="U0ANN", tap=None, thread=None):
    """Handle a line from Slack. Return the number of the job whose card answers, or else the reply."""
    config = load(world.home)
    person, address = Person(user, user[2:].title(), "slack"), Address(channel="C0SITE", thread=thread, user=user)
    request = Request(text=text, person=person, key=os.urandom(8).hex(), address=address, tap=tap)
    answer = handle(request, config, world.store)
    return answer.job if isinstance(answer, Card) else show(answer, config, world.store, time.time())


def say(*arguments, **options):
    """As `answer_to`, but of a reply only its first line."""
    answer = answer_to(*arguments, **options)
    return answer if isinstance(answer, int) else answer.headline


def buttons(reply):
    return [line(offer.command) for part in reply.parts if isinstance(part, Buttons) for offer in part.offers]


def put_in_state(world, number, state, **columns):
    world.edit_job(number, state=state, ended_at=None if state is State.ASKING else time.time(), **columns)


def test_a_repeat_is_a_job_of_its_own_when_other_work_has_joined_the_queue_since(world):
    lines = ["deploy", "sync", "deploy", "deploy at v1", "deploy"]

    assert [say(world, line) for line in lines] == [1, 2, 3, 4, 5]
    assert say(world, "deploy", "U0BOB") == "That is #5 deploy site (Ann) already: it is waiting."


def test_a_double_tap_gives_one_job_even_if_that_has_ended_and_a_tap_after_a_change_of_mind_gives_another(world):
    say(world, "freeze", "U0BOB")
    assert say(world, "deploy", tap=HOME_TAB) == 1
    assert say(world, "deploy", tap=HOME_TAB).startswith("That is #1 deploy site (Ann) already: skipped.")

    say(world, "unfreeze", "U0BOB")
    assert say(world, "deploy", tap=HOME_TAB) == 2
    say(world, "cancel")
    assert say(world, "deploy", tap=HOME_TAB) == 3
    put_in_state(world, 3, State.SUCCEEDED)
    assert say(world, "deploy", tap=HOME_TAB) == "That is #3 deploy site (Ann) already: done."


def test_a_spent_button_that_slack_still_shows_starts_nothing(world):
    say(world, "deplyo")
    button = Tap(1, "row")
    say(world, "deploy", tap=button)
    put_in_state(world, 1, State.SUCCEEDED, created_at=time.time() - 60)

    assert say(world, "deploy", tap=button) == "That button has been used already, so nothing was done."


def test_a_button_on_a_card_that_went_by_response_url_works_although_this_clock_is_ahead_of_slacks(world):
    say(world, "deploy")
    card = world.store.messages.card(1)
    world.store.messages.save_sent(replace(card, address=replace(card.address, outside=True)))

    say(world, "cancel 1", tap=Tap(card.id, "row", str(card.created_at - 2)))

    assert world.store.jobs[1].state is State.CANCELLED


def test_a_button_is_not_spent_by_a_question_in_return(world):
    say(world, "freeze")

    assert say(world, "unfreeze", "U0BOB", Tap(1, "row")).startswith("Lift it?")
    assert world.store.messages.get(1).spent == ()


def test_an_edit_to_a_narrower_list_holds_for_jobs_that_were_made_before_it(world, site):
    configure(site, 'users = ["U0ANN", "U0BOB"]')
    say(world, "deploy")

    configure(site, 'users = ["U0ANN", "U0EVE"]')

    for text in ("logs 1", "cancel 1", "retry 1"):
        assert say(world, text, "U0BOB").startswith("You may not")
    assert say(world, "logs 1", "U0EVE") == "#1 deploy site has printed nothing."


def test_a_job_whose_project_has_left_the_configuration_keeps_its_own_list(world, site):
    configure(site, 'users = ["U0ANN"]')
    say(world, "deploy")

    world.configure("")

    assert say(world, "cancel 1", "U0BOB").startswith("You may not")
    assert say(world, "cancel 1") == "Cancelled #1 deploy site."


def test_an_approver_who_was_removed_cannot_answer_an_open_question(world, site):
    configure(site, 'targets.live.approvers = ["U0BOB"]')
    say(world, "deploy")
    put_in_state(world, 1, State.ASKING, question=question("deploy site live"))

    configure(site, 'targets.live.approvers = ["U0EVE"]')

    assert say(world, "approve 1", "U0BOB").startswith("You may not")
    assert say(world, "approve 1", "U0EVE") == "Approved #1 deploy site."


def test_an_approver_who_was_removed_cannot_answer_a_tasks_later_question_either(world, site):
    task = '[tasks.out]\nsteps = [{{ do = "deploy site at v1" }}]\napprovers = ["{}"]'
    configure(site, task.format("U0BOB"))
    say(world, "run out")
    put_in_state(world, 1, State.ASKING, question=question("run out at v1"))

    configure(site, task.format("U0EVE"))

    assert say(world, "approve 1", "U0BOB").startswith("You may not")


@pytest.fixture
def change(world, site):
    """Change 1, whose diff has been shown in THREAD."""
    configure(site, 'agent = "claude"')
    say(world, "ask add a footer", thread=THREAD)
    put_in_state(world, 1, State.SUCCEEDED)
    world.store.changes.show(1, "open", 1)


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
def test_what_is_said_in_a_changes_thread_is_about_that_change(world, change, text, command):
    assert world.store.jobs[say(world, text, thread=THREAD)].command == command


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
def test_shipping_and_approving_in_a_changes_thread_start_nothing_and_get_its_buttons(world, change, text):
    reply = answer_to(world, text, thread=THREAD)

    assert world.store.jobs.get(2) is None
    assert buttons(reply)[:4] == ["land 1", "land 1 to live", "propose 1", "discard 1"]


def test_a_polite_diff_in_a_changes_thread_is_that_changes_too(world, change):
    assert (
        say(world, "diff, please", thread=THREAD)
        == say(world, "diff", thread=THREAD)
        != say(world, "diff site", thread=THREAD)
    )


def test_a_button_for_an_earlier_freeze_does_not_lift_ones_own_later_one(world):
    say(world, "freeze site", user="U0BOB")
    (lift,) = buttons(answer_to(world, "unfreeze site"))
    bobs = world.store.freezes.get("site")
    world.store.freezes.put(replace(bobs, by=Person("U0ANN", "Ann", "slack"), since=bobs.since + 1))

    assert say(world, lift).startswith("Lift it?")
    assert world.store.freezes.get("site")


def test_a_yes_can_still_be_sent_to_the_agent(world, change):
    *_, send = buttons(answer_to(world, "yes", thread=THREAD))

    assert world.store.jobs[say(world, send, tap=HOME_TAB, thread=THREAD)].command == "revise 1: yes"


def test_a_secret_of_the_changes_project_is_not_kept_in_a_button(world, site, change):
    configure(site, f'agent = "claude"\n[projects.api]\npath = "{world.project("api")}"')
    (world.root / "site" / ".env").write_text("API_TOKEN=q8Zr4Lm2Xv9Tb7Kd\n")

    reply = answer_to(world, "deploy with q8Zr4Lm2Xv9Tb7Kd", thread=THREAD)

    assert "API_TOKEN" in reply.headline
    assert buttons(reply) == []


def test_a_land_without_a_number_takes_no_diff_that_came_after_it_was_written(world, change):
    world.edit_job(1, ended_at=time.time() + 60)

    assert "has shown a diff since" in say(world, "land", thread=THREAD)


def test_a_land_without_a_number_takes_no_diff_that_came_while_it_was_being_read(world, change):
    config, address = load(world.home), Address(channel="C0SITE", thread=THREAD)
    request = Request(text="land", person=Person("U0ANN", "Ann", "slack"), key="land", address=address)
    world.edit_job(1, state=State.RUNNING, ended_at=None)
    reading = read(request, config, world.store)
    world.edit_job(1, state=State.SUCCEEDED, ended_at=request.sent_at + 1)

    handle(request, config, world.store, reading)

    assert world.store.jobs.get(2) is None
