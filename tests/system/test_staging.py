"""A team's week through Slack, with the configuration and every command of docs/staging.md."""

import re

import pytest

from tests.support.host import COPY
from tests.system.test_docs import examples

GUIDE = "docs/staging.md"
ANN, BOB = "U0ANN", "U0BOB"


@pytest.fixture
def site(world):
    """The guide's project. Production is `world.host`, and staging only notes its commits."""
    site = world.project()
    script = f"""#!/bin/sh
        echo "https://$1.example.com"
        [ "$1" = staging ] && echo "$ONELANE_COMMIT" >> "$TEST_WORLD/staged" && exit
        LIVE={world.host.folder}; {COPY}
    """
    site.write("deploy.sh", script, executable=True)
    site.commit({"deploy.sh": script}, "Add the deploy script", push=True)
    targets = examples(GUIDE, "toml")[0].replace("https://example.com", world.host.url)
    site.configure(targets + 'health_wait = "1s"\n')
    return site


@pytest.mark.both_engines
def test_a_bad_promotion_is_rolled_back_its_fix_passes_the_freeze_and_the_history_tells_it_all(world, site):
    slack = world.serve(rate_limits=False)
    lines = iter("".join(examples(GUIDE, "onelane")).splitlines())

    def send(start, user=ANN):
        """Send the guide's next line."""
        line = next(lines)
        assert line.startswith(start)
        slack.command(line, user=user)

    good = site.head
    slack.command("deploy site to staging")
    slack.tap(slack.message_with("✅ #1 "), "Promote")
    slack.tap(world.wait_for_question(2), "Approve", user=BOB)
    slack.message_with("✅ #2 ")

    # What is promoted is what staging had, although the branch moves on.
    site.write("index.html", "broken tiers")
    send("ship site to staging")
    slack.message_with("✅ #3 ")
    bad, colleague = site.head, site.colleague()
    colleague.commit({"about.html": "us"}, "Add a page about us", push=True)
    send("promote")
    question = world.wait_for_question(4)
    assert f'{bad[:7]} "Add the new tiers" (Machine)' in question.content
    assert "about us" not in question.content
    slack.tap(question, "Approve", user=BOB)

    slack.message_with("❌ #4 ", f"deployed {bad[:7]}", "unhealthy", f"rolled back to {good[:7]}")
    assert (world.host.deployed, world.host.page) == ([good, bad, good], "first\n")
    assert len(world.store.jobs[4].approvals) == 1

    # Production is frozen, and staging is not.
    site.write("index.html", "working tiers")
    send("ship site to staging", user=BOB)
    staged = slack.message_with("✅ #5 ")
    fix = site.head
    assert world.lines("staged") == [good, bad, fix]
    slack.command("status", user=BOB)
    slack.message_with("with production frozen", f"production: 3 commits behind main\n{good[:7]}", "rolled back auto")
    slack.tap(staged, "Promote", user=BOB)
    slack.tap(slack.message_with("#6 ", "skipped", "frozen"), "Deploy anyway", user=BOB)
    slack.tap(world.wait_for_question(7), "Confirm", user=BOB)
    slack.message_with("Bob let #7 ", channel="D0ANN")
    question = world.wait_for_question(7, times=2)
    assert world.host.deployed[-1] == good
    slack.tap(question, "Approve", user=ANN)
    slack.message_with("✅ #7 ")
    assert (world.host.deployed, world.host.page) == ([good, bad, good, fix], "working tiers")
    assert [freeze.target for freeze in world.store.freezes.of("site")] == ["production"]
    send("unfreeze")
    slack.wait_for(lambda: not world.store.freezes.of("site"))

    colleague.git("pull", "-q")
    colleague.commit({"about.html": "all of us"}, "Say who we are", push=True)
    send("status")
    slack.message_with("site is free.", f'{fix[:7]} "Fix the tiers"', "https://production.example.com")
    send("diff")
    slack.message_with("site production is 1 commit behind main", "Say who we are")
    send("history")
    history = slack.message_with("4 deploys to site production since").content
    assert re.sub(r"\w{3} \d+ \w{3} \d{4}, \d\d:\d\d \S+", "DATE", history).splitlines()[-8:] == [
        f'✅ {fix[:7]} "Fix the tiers"',
        "DATE · #7 · Bob · approved by Ann · despite a freeze",
        f'↩️ back to {good[:7]} "Add the deploy script"',
        "DATE · #4 · automatic",
        f'❌ {bad[:7]} "Add the new tiers", unhealthy',
        "DATE · #4 · Ann · approved by Bob",
        f'✅ {good[:7]} "Add the deploy script"',
        "DATE · #2 · Ann · approved by Bob",
    ]
    assert [deploy["approved_by"] for deploy in world.json("history production")] == [[ANN], [], [BOB], [BOB]]

    colleague.git("switch", "-qc", "feature/search")
    search = colleague.commit({"search.html": "find"}, "Add a search page", push=True)
    send("deploy feature/search")
    slack.message_with("✅ #8 ", search[:7])
    send("deploy site")
    slack.message_with("✅ #9 ", site.remote.head[:7])
    send("promote")
    slack.tap(world.wait_for_question(10), "Approve", user=BOB)
    slack.message_with("🕒 #10 ", "Say who we are")
    send("freeze")
    assert slack.wait_for(lambda: world.store.freezes.get("site production")).until
    assert (next(lines, None), world.host.deployed[-1], world.json("status")["locks"]) == (None, fix, [])
