"""Cron expressions mean what they mean in a crontab."""

import json
from datetime import datetime
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from onelane.jobs.config import cron

CASES = json.loads((Path(__file__).parent / "cron.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["note"])
def test_fires_when_crontab_would(case):
    cron.validate(case["cron"])
    after = datetime.fromisoformat(case["after"]).astimezone(ZoneInfo(case["timezone"]))
    assert [time.isoformat() for time in islice(cron.times_after(case["cron"], after), 3)] == case["next"]


@pytest.mark.parametrize(
    ("expression", "fault"),
    [
        ("", "five fields"),
        ("0 3 * *", "five fields"),
        ("0 0 3 * * *", "five fields"),
        ("0 3 * * * onelane sync", "five fields"),
        ("@reboot", "@daily"),
        ("60 * * * *", '"60" as its minute'),
        ("*/0 * * * *", '"*/0" as its minute'),
        ("0 24 * * *", '"24" as its hour'),
        ("0 22-2 * * *", "low to high"),
        ("0 0 ? * *", '"?" as its day of the month'),
        ("0 0 1 13 *", '"13" as its month'),
        ("0 0 * * monday", "sun-sat"),
        ("0 0 30 2 *", "never run"),
        ("0 0 31 4,6 *", "never run"),
        ("0 0 */31 * 1#3", "never run"),
    ],
)
def test_a_bad_expression_is_refused_by_name(expression, fault):
    with pytest.raises(ValueError) as refused:
        cron.validate(expression)
    assert f'"{expression}"' in str(refused.value)
    assert fault in str(refused.value)


@pytest.mark.parametrize(
    ("expression", "english"),
    [("0 3 * * 1-5", "At 03:00 on Monday through Friday"), (" @Daily", "At 00:00 every day")],
)
def test_explains_in_english(expression, english):
    assert cron.explain(expression) == english
