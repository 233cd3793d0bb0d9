"""Whatever a reply holds, its payload is valid, stays text, and notifies only those whom it names."""

import json
import re

from hypothesis import given, settings
from hypothesis import strategies as some

from onelane.bot.reply import Buttons, Footnote, Heading, Hyperlink, Output, Reply, Text
from onelane.bot.slack import blocks, mrkdwn
from onelane.jobs.model import Offer

PIECES = ["<!channel>", "<@U0BOB>", "<https://evil.example|site>", "@here", "```", "`", "&", "*x*", "\n", " ", "é", "a"]
texts = some.builds(
    lambda pieces, times: "x" + "".join(pieces) * times,
    some.lists(some.sampled_from(PIECES), max_size=8),
    some.sampled_from([1, 40, 900]),
)
offers = some.lists(some.builds(Offer, texts, some.just("status")), max_size=30).map(tuple)
parts = some.one_of(
    *(some.builds(kind, texts) for kind in (Text, Footnote, Heading, Output)),
    some.builds(Hyperlink, texts, texts.map("https://example.com/".__add__)),
    some.builds(Buttons, offers),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(texts, some.lists(parts, max_size=8), some.sampled_from([1, 20]))
def test_any_reply_keeps_slacks_limits_and_holds_no_markup_of_the_users(headline, parts, times):
    payload = blocks.payload(Reply(headline, tuple(parts * times), mention=("U0ANN",)))

    assert len(payload["blocks"]) <= 50 and len(payload["text"]) <= 4000
    rows = [block for block in payload["blocks"] if block["type"] == "actions"]
    assert len({row["block_id"] for row in rows}) == len(rows)
    assert all(0 < len(row["elements"]) <= 25 for row in rows)
    assert all(0 < len(button["text"]["text"]) <= 75 for row in rows for button in row["elements"])
    for block in payload["blocks"]:
        if block not in rows:
            text = block.get("text", block.get("elements", [None])[0])["text"]
            assert 0 < len(text) <= 3000
            assert text.count("```") == (2 if text.startswith("```") else 0)
    everything = json.dumps(payload)
    markup = json.dumps([payload["text"], *(block for block in payload["blocks"] if block not in rows)])
    assert "@here" not in re.sub(r"<https://example.com/[^|]*", "", markup)
    assert set(re.findall(r"<(@U0ANN>|https://example.com/|.)", everything)) <= {"@U0ANN>", "https://example.com/"}


def test_a_file_name_keeps_its_underscores_and_stars():
    assert re.search(r"(^|\s)[_*]", mrkdwn.escape("edit __init__.py, _private_ and *starred*")) is None
    assert mrkdwn.escape("my_file_name, 0 3 * * 1") == "my_file_name, 0 3 * * 1"
