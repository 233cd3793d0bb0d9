"""A time means one moment in its sender's zone, or nothing runs."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onelane.bot.terminal.argv import from_arguments, take_options
from onelane.jobs.commands import line, parse
from onelane.jobs.commands.times import fix_times
from onelane.jobs.model import Refusal
from tests.jobs.commands.test_parsing import ONE

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime(2027, 3, 24, 14, 30, tzinfo=BERLIN)  # a Wednesday. The clocks go forward on Sunday.


def fixed(text, now=NOW):
    command = parse(text, ONE)
    assert parse(line(command), ONE) == command
    command = fix_times(command, now)
    assert fix_times(parse(line(command), ONE), now) == command
    return command


def refusal(text, now=NOW):
    with pytest.raises(Refusal) as refused:
        fix_times(parse(text, ONE), now)
    return str(refused.value), [offer.command.when or offer.command.until for offer in refused.value.offers]


@pytest.mark.parametrize(
    ("written", "means"),
    [
        *((clock, "03-24T17:00:00+01:00") for clock in ("at 17:00", "at 5pm", "At 5:00 P.M.", "at 16:00 UTC")),
        ("at midnight", "03-25T00:00:00+01:00"),
        ("in 2 hours", "03-24T16:30:00+01:00"),
        ("in an hour", "03-24T15:30:00+01:00"),
        ("in half an hour", "03-24T15:00:00+01:00"),
        ("in 1h 15m", "03-24T15:45:00+01:00"),
        ("in 4 days", "03-28T15:30:00+02:00"),
        *((day, "03-26T09:00:00+01:00") for day in ("on friday 9:00", "on Fri, at 9am", "at 9:00 on friday")),
        ("at 12am tomorrow", "03-25T00:00:00+01:00"),
        ("at noon tomorrow", "03-25T12:00:00+01:00"),
        ("on monday 9:00", "03-29T09:00:00+02:00"),
        ("on wednesday 9:00", "03-31T09:00:00+02:00"),
        ("on next wednesday 17:00", "03-31T17:00:00+02:00"),
        *((f"on {day} 9:00", "04-02T09:00:00+02:00") for day in ("apr 2", "2nd April", "april 2 2027", "2027-04-02")),
        ("at 2027-04-02T07:00Z", "04-02T09:00:00+02:00"),
        ("at 2027-04-02T09:00", "04-02T09:00:00+02:00"),
    ],
)
def test_a_time_is_read_in_the_zone_of_its_sender(written, means):
    assert fixed(f"deploy site to production {written}").when == f"2027-{means}"
    assert fixed(f"deploy {written} to production --yes").when == f"2027-{means}"


def test_a_date_early_in_the_year_is_next_years_at_its_end():
    assert fixed("deploy on jan 4 9:00", NOW.replace(month=12, day=30)).when == "2028-01-04T09:00:00+01:00"


@pytest.mark.parametrize(
    ("written", "says", "offers"),
    [
        ("at 9:00", "Wed 24 Mar 2027, 09:00 CET has passed", ["2027-03-25T09:00:00+01:00", None]),
        ("on mar 23 9:00", "has passed", [None]),
        ("in 0s", "has passed", [None]),
        ("at 2027-03-24T13:29Z", "has passed", [None]),
        ("on wednesday 17:00", "could be", ["2027-03-24T17:00:00+01:00", "2027-03-31T17:00:00+02:00"]),
        ("on next friday 9:00", "could be", ["2027-03-26T09:00:00+01:00", "2027-04-02T09:00:00+02:00"]),
        ("on friday at midnight", "could be", ["2027-03-26T00:00:00+01:00", "2027-03-27T00:00:00+01:00"]),
        ("on 2027-10-31 2:30", "could be", ["2027-10-31T02:30:00+02:00", "2027-10-31T02:30:00+01:00"]),
        ("on sunday 2:30", "skip 02:30", []),
        ("on 4/5 9:00", "the day or the month first", []),
        *((day, "A day needs an hour", []) for day in ("on friday", "on friday 9", "on apr 2")),
        *((bad, "no such time", []) for bad in ("at 25:00", "at 13pm", "at 9:60", "on feb 30 9:00")),
        ("on 2029-01-01 9:00", "more than a year", []),
        ("tomorrow at 9:00", "does not fit", ["tomorrow at 9:00"]),
        *((odd, "does not fit", []) for odd in ("at 17:00 EST", "at 17:00 in 2 hours", "at v1 in 2")),
        ("in an hour and a half", "does not fit", []),
    ],
)
def test_a_past_or_doubtful_time_runs_nothing_and_offers_each_reading(written, says, offers):
    reason, offered = refusal(f"deploy site to production {written}")
    assert says in reason
    assert offered == offers


@pytest.mark.parametrize("ref", ["friday", "2027-04-02", "17", "1700", "17.00", '"5pm"', '"noon"'])
def test_a_ref_may_be_named_like_a_time(ref):
    assert (fixed(f"deploy at {ref}").ref, fixed(f"deploy at {ref}").when) == (ref.strip('"'), None)
    both = fixed(f"deploy at {ref} at 17:00")
    assert (both.ref, both.when) == (ref.strip('"'), "2027-03-24T17:00:00+01:00")


def test_a_colon_between_digits_starts_no_message():
    text = "freeze production until monday 9:00 --json: back at 10:30"
    taken, arguments = take_options(text.split(), ["--json"])
    assert taken == ["--json"]
    for command in (fixed(text.replace(" --json", "")), fixed(from_arguments(arguments))):
        assert (command.until, command.text) == ("2027-03-29T09:00:00+02:00", "back at 10:30")
    assert fixed(from_arguments(["freeze", "until", "monday 9:00"])).until == "2027-03-29T09:00:00+02:00"
    assert "does not fit" in refusal("freeze for 2h until 17:00")[0]


@pytest.mark.parametrize(
    ("written", "means"),
    [
        ("--since tuesday", "2027-03-23T00:00:00"),
        ("since wednesday", "2027-03-24T00:00:00"),
        ("--since=thursday", "2027-03-18T00:00:00"),
        ("--since last wednesday", "2027-03-17T00:00:00"),
        ("--since yesterday 17:00 --limit 3", "2027-03-23T17:00:00"),
        *((f"--since {length}", "2027-03-21T14:30:00") for length in ("3d", "3 days ago", '"3 days ago"')),
        ("--since dec 1", "2026-12-01T00:00:00"),
    ],
)
def test_since_looks_back_and_a_day_starts_at_midnight(written, means):
    assert fixed(f"history production {written}").since == f"{means}+01:00"


def test_since_refuses_a_time_to_come():
    assert "still to come" in refusal("history production --since tomorrow")[0]


PIECES = "at in on until since tomorrow friday next 9:00 2:30 5pm 99:99 midnight utc 2h jan 31 0000-00-00 9999-12-31"


@settings(derandomize=True, deadline=None, database=None, max_examples=500)
@given(
    st.sampled_from(["deploy at", "deploy on", "freeze until", "history --since"]),
    st.lists(st.sampled_from([*PIECES.split(), "0001-01-01T00:00Z", "9999-12-31T23:59-12:00"]), max_size=3),
)
def test_any_words_are_refused_or_give_a_time_on_the_right_side_of_now(opening, words):
    try:
        command = fixed(" ".join([opening, *words]))
    except Refusal:
        return
    assert all(datetime.fromisoformat(moment) > NOW for moment in (command.when, command.until) if moment)
    assert not command.since or datetime.fromisoformat(command.since) <= NOW
