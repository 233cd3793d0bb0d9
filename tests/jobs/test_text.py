"""Lengths of time are read with their units, and written short."""

import pytest

from onelane.jobs.text import seconds, span


@pytest.mark.parametrize(
    ("text", "length"),
    [("0", 0), ("0s", 0), ("90s", 90), ("1h30m", 5400), (" 1H 30 min ", 5400), ("2 hours", 7200), ("1.5d", 129600)],
)
def test_reads_numbers_with_units(text, length):
    assert seconds(text) == length


@pytest.mark.parametrize("text", ["", "30", "-1h", "1h 30", "1,5h", "2 months", "1e3s", "nan", "٣h"])
def test_refuses_what_could_mean_anything(text):
    with pytest.raises(ValueError, match="a number and a unit"):
        seconds(text)


def test_refuses_more_than_a_year():
    with pytest.raises(ValueError, match="more than a year"):
        seconds("53w")


@pytest.mark.parametrize(
    ("length", "text"),
    [(-3, "0s"), (48.4, "48s"), (59.6, "1m"), (130, "2m 10s"), (10800, "3h"), (3725, "1h 2m"), (90000, "1d 1h")],
)
def test_writes_the_two_largest_units(length, text):
    assert span(length) == text
