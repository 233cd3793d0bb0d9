"""A verb's definition is all that a command needs, and it is complete."""

from typing import get_args

import pytest

import onelane.jobs.supervisor  # noqa: F401 (it loads every step's function)
from onelane.bot.handlers import HANDLERS
from onelane.bot.views import VIEWS
from onelane.jobs.commands import VERBS
from onelane.jobs.model import AnyStep, Unknown
from onelane.jobs.steps.context import perform


@pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
def test_a_verb_has_exactly_one_of_a_plan_a_handler_and_a_view(verb):
    assert [bool(verb.plan), verb.name in HANDLERS, verb.name in VIEWS].count(True) == 1
    assert (verb.name in VIEWS) == verb.reads
    assert (verb.users_of == "plan") == bool(verb.plan), "only a job's plan is checked by `users_of='plan'`"


def test_every_step_has_its_function():
    assert set(perform.registry) - {object} == set(get_args(AnyStep)) - {Unknown}
