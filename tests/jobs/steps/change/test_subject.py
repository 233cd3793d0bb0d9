"""A landed commit's subject describes the change as it was shown."""

import pytest

from onelane.jobs.steps.change import subject
from onelane.jobs.text import inert
from tests.support.project import FREE


@pytest.mark.parametrize("program", ["claude", "codex", "plain"])
def test_the_subject_is_the_agents_latest(world, site, program):
    paid = {"write": {"index.html": "Paid.\n"}, "answer": "Done.\n\nSubject: Say that plans are paid"}
    site.configure_agent({"free tier": FREE, "no, paid": paid, "why?": {}}, program=program)
    world.succeeds("ask site mention the free tier")
    assert world.succeeds("revise 1 no, paid").progress.answer == "Done."
    assert "Subject: Say that plans are paid" in world.output("revise 1 why?")

    world.succeeds("land 3")

    assert site.remote.git("log", "-1", "--format=%s") == "Say that plans are paid"
    assert "a commit subject" in str(world.agent_calls[1])


def test_an_agents_subject_does_not_act_on_a_forge_and_hides_no_character(world, site):
    site.configure_agent({"": FREE | {"answer": "Subject: Ping @team, fixes #7 and GH-8 [Skip CI]"}})
    world.succeeds("ask site free")

    world.succeeds("land 1")

    assert site.remote.git("log", "-1", "--format=%s") == "Ping `@team`, fixes `#7` and `GH-8` (Skip CI)"


@pytest.mark.parametrize(
    ("said", "written"),
    [
        ("Use #333 and #0af, from @types/node.", "Use `#333` and `#0af`, from `@types/node`."),
        ("Closes:acme/site#7, !8", "Closes:`acme/site#7`, `!8`"),
        ("Fixes https://example.com/a/b/-/issues/7", "Fixes `https://example.com/a/b/-/issues/7`"),
        ("Say `fixes #7`", "Say `fixes `#7`"),
        ("Mail ann@example.com about `@media` and #fff", "Mail ann@example.com about `@media` and #fff"),
    ],
)
def test_only_the_words_that_would_act_are_quoted(said, written):
    assert inert(said) == inert(written) == written


def test_the_first_request_is_no_subject_for_work_that_has_changed_since(world, site):
    site.configure_agent({"free tier": FREE, "no, paid": {"write": {"index.html": "Paid.\n"}}})
    assert world.succeeds("ask site mention the free tier").progress.review.subject == "mention the free tier"
    assert world.succeeds("revise 1 no, paid").progress.review.subject == "Update index.html"


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ("Done.\n**Subject:** `Fix it`\n", "Fix it"),
        ("Subject: Rename `a` to `b`", "Rename `a` to `b`"),
        ("The mail has\nSubject: Hello\nand a body.", ""),
    ],
)
def test_only_an_answers_last_line_is_its_subject(answer, said):
    assert subject.split(answer)[1] == said


def test_a_pull_requests_title_follows_the_subject_until_someone_edits_it(world, site, any_forge):
    turns = {
        word: {"write": {"index.html": word}, "answer": f"Subject: Say {word}"} for word in ("red", "blue", "pink")
    }
    site.configure_agent(turns, forge=any_forge.settings, dotenv=any_forge.dotenv)
    for command in ("ask site red", "propose 1", "revise 1 blue", "propose 3"):
        world.succeeds(command)
    assert any_forge.pull(1).title == "Say blue"

    any_forge.pull(1).title = "A reviewer's title"
    for command in ("revise 1 pink", "propose 5"):
        world.succeeds(command)
    assert any_forge.pull(1).title == "A reviewer's title"
