"""An agent's Markdown, and a diff, as Slack is sent them."""

import pytest

from onelane.bot.reply import Patch, Prose, Reply, buttons
from onelane.bot.slack.blocks import payload
from onelane.jobs.model import Command, Offer
from tests.support.slack_stand_in.limits import MESSAGE_BLOCKS, block_breaches, pings


def sections(part):
    message = payload(Reply("Headline", (part,)))
    assert [*block_breaches(message["blocks"], MESSAGE_BLOCKS), *pings(**message)] == []
    return [block["text"]["text"] for block in message["blocks"][1:]]


@pytest.mark.parametrize(
    ("markdown", "shown"),
    [
        ("**bold**, *slanted* and ~~gone~~", "*bold*, _slanted_ and ~gone~"),
        ("# The **plan**\nOne\nTwo", "*The plan*\n\nOne\nTwo"),
        ("- a\n  - b\n\n3. c\n4. d", "• a\n    • b\n\n3. c\n4. d"),
        ("> said\n> twice", "> said\n> twice"),
        ("`a < b && __init__`", "`a &lt; b &amp;&amp; __init__`"),
        ("```py\nx = '**'\n```", "```\nx = '**'\n```"),
        ("| a | long |\n|---|---|\n| one | 2 |", "```\na    long\none  2\n```"),
        ("[docs](https://example.com) [page](src/page.tsx)", "<https://example.com|docs> page"),
        ("See https://example.com/a_b_.", "See <https://example.com/a_b_|https://example.com/a_b_>."),
        ("<!here> <@U0BOB> &lt;!channel&gt;", "&lt;!here&gt; &lt;@U0BOB&gt; &lt;!channel&gt;"),
        ("[<!here>](https://example.com/|<@U1>)", "<https://example.com/%7C%3C@U1%3E|&lt;!here&gt;>"),
    ],
)
def test_markdown_is_readable_and_pings_nobody(markdown, shown):
    assert sections(Prose(markdown)) == [shown]


@pytest.mark.parametrize("part", [Prose("x & " * 1000), Prose(f"```\n{'x & ' * 1000}"), Patch("+<x>\n" * 700)])
def test_what_is_too_long_for_one_section_loses_nothing(part):
    assert "".join(sections(part)).count("x") == part.text.count("x")


@pytest.mark.parametrize(
    "answer",
    [
        "*" * 1900 + "a" + "*" * 1900,
        f"|{'a long heading that pads a lot|' * 6}\n|{'-|' * 6}\n" + "|a|a|a|a|a|a|\n" * 150,
    ],
    ids=["deep emphasis", "padded table"],
)
def test_no_answer_costs_a_card_its_diff_and_buttons(answer):
    card = Reply("Headline", (Prose(answer), Patch("+x\n" * 800), *buttons(Offer("Land", Command("land", job=1)))))
    *_, diff, row = payload(card)["blocks"]
    assert (diff["text"]["text"].count("+x"), row["type"]) == (800, "actions")
