"""A screenshot, a preview, a revision, a pull request, a failed check, its fix and the merge, in one thread."""

from base64 import b64encode

from tests.support.host import COPY
from tests.support.images import png

PREVIEW = "https://preview.example.com/change"


def turn(page, subject):
    return {"write": {"index.html": f"{page}\n"}, "answer": f"Done.\n\nSubject: {subject}"}


def test_from_a_screenshot_to_the_merge_in_one_thread(world, site, forge):
    turns = {
        "like this": turn("There is a free tier.", "Mention the free tier"),
        "a trial": turn("Free trail.", "Mention the free trial"),
        "CI has failed": turn("Free trial.", "Announce the free trial"),
    }
    staging = site.target("staging", preview=True, steps=[COPY, f"echo {PREVIEW}"])
    site.configure_agent(turns, staging, forge=forge.settings, dotenv=forge.dotenv, poll="0.1s", protected=True)
    slack = world.serve(rate_limits=False)

    root = slack.mention("ask site make it look like this", files=[slack.file("shot.png", png())]).ts
    slack.tap(slack.message_with("✅ #1", "was given shot.png", "changed 1 file"), "Preview")
    assert b64encode(png()).decode() in world.agent_calls[0]["prompt"]
    slack.message_with("✅ #2", PREVIEW)
    assert (world.host.page, site.published()) == ("There is a free tier.\n", "first")

    slack.mention("call it a trial", thread=root)
    slack.tap(slack.message_with("✅ #3", "+Free trail."), "Propose")
    slack.message_with("✅ #4", "opened PR 1")
    assert forge.pull(1).title == "Mention the free trial"

    forge.set_check(forge.pull(1).head, "spelling", "failure", event="pull_request", log="trail is not trial")
    slack.tap(slack.message_with("PR 1", "CI is red"), "Hand it to the agent")
    slack.tap(slack.message_with("✅ #5", "+Free trial."), "Update PR 1")
    assert "> trail is not trial" in world.agent_calls[-1]["prompt"]
    slack.message_with("✅ #6", "updated PR 1")
    assert forge.pull(1).title == "Announce the free trial"

    forge.set_check(forge.pull(1).head, "spelling", event="pull_request")
    slack.tap(slack.message_with("PR 1", "CI is green on"), "Merge")
    slack.message_with("close change 1", "PR 1 was merged")

    assert (site.published(), site.remote.git("ls-tree", "--name-only", "main")) == ("Free trial.", "index.html")
    assert {message.thread_ts for message in slack.messages()} == {root}
    assert (world.store.changes[1].state, len(forge.pulls), forge.deploys) == ("merged", 1, [])
