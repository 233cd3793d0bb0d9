"""Which messages the publisher sends next, on a clock that the test moves."""

import pytest
from msgspec.structs import replace

from onelane.bot.slack.api import Cause, SlackError
from onelane.bot.slack.ordering import PendingMessage, SendQueues, TokenBucket, back_off, choose
from onelane.jobs.model import Address, Message
from onelane.jobs.store.jobs import JobStatus

NEW = JobStatus("waiting", 0, queued=False, blocked=False)
BLOCKED = JobStatus("waiting", 0, queued=True, blocked=True)
RUNNING = JobStatus("running", 0, queued=True, blocked=False)
ASKING = JobStatus("asking", 0, queued=True, blocked=False)
ENDED = None


class Outbox:
    """Messages are numbered from 1, and a card's job has the same number."""

    def __init__(self):
        self.now = 0
        self.pending, self.statuses, self.sending = {}, {}, set()
        self.queues, self.entered = SendQueues(), {}

    def answer(self, channel="C1", **address):
        number = len(self.pending) + 1
        message = Message(id=number, key="", topic="", address=Address(channel=channel, **address), created_at=0)
        self.pending[number] = PendingMessage(message, saved=message, created_at=self.now)
        return number

    def card(self, status, channel="C1", shown=None, age=0, ts="1.0"):
        """`shown` is a phase as the store has it. A card that has one was drawn `age` seconds ago."""
        number = self.answer(channel)
        pending = self.pending[number]
        pending.message = replace(pending.message, job=number, phase=shown, ts=shown and ts)
        if shown:
            pending.drawn_at = self.now - age
        if status:
            self.statuses[number] = status
        return number

    def start(self):
        outbox = reversed(self.pending.values())  # so that no order comes from the order given
        chosen = choose(outbox, self.statuses, self.sending, self.queues, self.now)
        entered = {pending.message.id: queue for pending, queue in chosen}
        self.entered |= entered
        self.sending |= set(entered)
        return list(entered)

    def leave(self, number):
        """Slack has answered, and the store has not been told yet."""
        self.entered.pop(number).leave()

    def finish(self, number):
        self.leave(number)
        self.sending.remove(number)
        self.pending[number].not_before = float("inf")

    def fail(self, number, error):
        back_off(self.pending[number], self.entered[number], error, self.now)
        self.leave(number)
        self.sending.remove(number)

    def drain(self):
        """Send all that can be sent without the clock moving."""
        sent = []
        while started := self.start():
            sent += started
            for number in started:
                self.finish(number)
        return sent


@pytest.fixture
def outbox():
    return Outbox()


def test_news_goes_before_a_change_of_state_and_that_before_progress(outbox):
    progress = outbox.card(RUNNING, shown="running:0:clear", age=60)
    started = outbox.card(RUNNING, shown="waiting:0:clear", age=30)
    outcome = outbox.card(ENDED, shown="running:0:clear")
    question = outbox.card(ASKING, shown="running:0:clear")
    assert outbox.drain() == [outcome, question, started, progress]


def test_progress_goes_first_to_the_card_that_was_drawn_longest_ago(outbox):
    first, second, third = (outbox.card(RUNNING, shown="running:0:clear", age=age) for age in (4, 9, 6))
    assert outbox.drain() == [second, third, first]


def test_a_long_queue_takes_one_turn_in_the_round_of_progress(outbox):
    waiting = [outbox.card(BLOCKED, shown="waiting:0:blocked", age=age) for age in (*range(900, 800, -1), 2)]
    running = outbox.card(RUNNING, shown="running:0:clear", age=4)
    assert outbox.drain() == [running, *waiting[:3]]


@pytest.mark.parametrize(
    ("status", "shown", "due_after"), [(RUNNING, "running:0:clear", 3), (BLOCKED, "waiting:0:blocked", 10)]
)
def test_a_card_whose_phase_has_not_changed_is_redrawn_only_now_and_then(outbox, status, shown, due_after):
    card = outbox.card(status, shown=shown)
    outbox.now += due_after - 0.1
    assert outbox.drain() == []
    outbox.now += 0.1
    assert outbox.drain() == [card]


def test_a_question_is_left_alone_once_shown_and_a_card_without_an_id_gets_only_news(outbox):
    outbox.card(ASKING, shown="asking:0:clear", age=600)
    outbox.card(RUNNING, shown="waiting:0:clear", age=600, ts=None)
    outcome = outbox.card(ENDED, shown="running:0:clear", ts=None)
    assert outbox.drain() == [outcome]


def test_a_card_whose_button_was_used_is_redrawn_at_once(outbox):
    pending = outbox.pending[card := outbox.card(RUNNING, shown="running:0:clear")]
    pending.message = replace(pending.message, revision=1)
    assert outbox.drain() == [card]


def test_a_card_that_was_not_worth_posting_is_drawn_again_as_soon_as_its_job_meets_a_lock(outbox):
    outbox.pending[card := outbox.card(RUNNING)].drawn_at = outbox.now
    assert outbox.drain() == []
    outbox.statuses[card] = BLOCKED
    assert outbox.drain() == [card]


def test_a_live_answer_is_redrawn_every_three_seconds(outbox):
    pending = outbox.pending[answer := outbox.answer()]
    pending.message, pending.drawn_at = replace(pending.message, phase="live", ts="1.0"), outbox.now
    assert outbox.drain() == []
    outbox.now += 3
    assert outbox.drain() == [answer]


def test_no_warning_comes_before_the_card_of_the_job_that_it_names(outbox):
    holder, warning, elsewhere = outbox.card(NEW), outbox.card(BLOCKED), outbox.answer("C2")
    assert outbox.drain() == [elsewhere]
    outbox.statuses[holder] = RUNNING
    assert outbox.drain() == [holder, warning]


def test_a_card_that_the_runner_does_not_see_holds_up_its_channel_for_only_two_seconds(outbox):
    card, answer = outbox.card(NEW), outbox.answer()
    outbox.now += 2
    assert outbox.drain() == [card, answer]


def test_a_channel_gets_one_post_at_a_time_and_one_person_several(outbox):
    first, _ = outbox.answer(), outbox.answer()
    private = [outbox.answer(user="U1", private=True) for _ in range(5)]
    assert outbox.start() == [first, *private[:4]]
    assert outbox.start() == []


def test_an_outcome_waits_for_an_earlier_one_whose_card_is_still_being_recorded(outbox):
    first = outbox.card(RUNNING, shown="running:0:clear", age=5)
    assert outbox.start() == [first]
    outbox.leave(first)
    del outbox.statuses[first]
    second = outbox.card(ENDED, shown="running:0:clear")
    assert outbox.start() == []
    outbox.sending.remove(first)
    assert outbox.drain() == [first, second]


def test_a_post_that_is_still_being_recorded_is_not_sent_again_and_holds_up_nothing(outbox):
    first, second = outbox.answer(), outbox.answer()
    assert outbox.start() == [first]
    outbox.leave(first)
    assert outbox.start() == [second]


def test_progress_leaves_calls_for_changes_of_state_and_those_for_news(outbox):
    for status, shown, calls in [(RUNNING, "running", 4), (RUNNING, "waiting", 2), (ENDED, "running", 2)]:
        cards = [outbox.card(status, shown=f"{shown}:0:clear", age=5) for _ in range(10)]
        assert outbox.drain() == cards[:calls]


def test_a_throttled_channel_keeps_its_order_and_holds_up_no_other(outbox):
    first, second = outbox.answer(), outbox.answer()
    assert outbox.start() == [first]
    outbox.fail(first, SlackError(Cause.THROTTLED, "ratelimited", retry_after=7))
    elsewhere, update = outbox.answer("C2"), outbox.card(ENDED, shown="running:0:clear")
    outbox.now += 6.9
    assert outbox.drain() == [elsewhere, update]
    outbox.now += 0.1
    assert outbox.drain() == [first, second]


def test_an_outage_keeps_the_order_and_is_tried_less_and_less_often(outbox):
    first, _ = outbox.answer(), outbox.answer()
    tries = []
    while outbox.now <= 10:
        for number in outbox.start():
            tries.append((outbox.now, number))
            outbox.fail(number, SlackError(Cause.UNREACHABLE, "down"))
        outbox.now += 0.25
    assert tries == [(at, first) for at in (0, 0.5, 1.5, 3, 5, 7.5, 10)]


@pytest.mark.parametrize(
    ("error", "tries"),
    [(SlackError(Cause.FAULT, "HTTP 500"), 3), (SlackError(Cause.TOKEN, "token_revoked"), 1), (KeyError(), 1)],
)
def test_a_message_that_keeps_failing_by_itself_lets_the_others_go_first(outbox, error, tries):
    failing, other = outbox.answer(), outbox.answer()
    sent = []
    while other not in sent and outbox.now < 60:
        for number in outbox.start():
            sent.append(number)
            outbox.fail(number, error)
        outbox.now += 0.125
    assert sent == [failing] * tries + [other]


def test_a_message_that_has_failed_for_long_is_still_tried_twice_a_minute(outbox):
    outbox.pending[answer := outbox.answer()].failures = 1000
    outbox.fail(*outbox.start(), KeyError())
    outbox.now += 29
    assert outbox.drain() == []
    outbox.now += 1
    assert outbox.drain() == [answer]


def test_a_bucket_refills_evenly_and_never_beyond_its_burst():
    bucket = TokenBucket(per_minute=30, burst=3)
    calls = [sum(bucket.take(now) for _ in range(10)) for now in (0, 1, 2, 6, 1000)]
    assert calls == [3, 0, 1, 2, 3]
