"""From a sentence in Slack to production, through a pull request. `make check-gitea` plays it on a real Gitea too."""

from tests.support.processes import wait_for
from tests.support.project import FREE

PATIENCE = 600  # an emulated Gitea takes many seconds over each push and merge


def test_propose_red_fix_green_merge_deploy(world, site, each_forge):
    forge, fixed = each_forge, {"write": {"index.html": "Free tier.\n"}}
    forge.protect()
    settings = {"forge": forge.settings, "dotenv": forge.dotenv, "poll": "0.2s", "protected": True}
    site.configure_agent({"free tier": FREE, "CI has failed": fixed}, production={"confirm": True}, **settings)
    slack = world.serve(rate_limits=False)

    def sees(*words):
        return slack.message_with(*words, timeout=PATIENCE)

    def tip(pattern):
        return site.git("ls-remote", "origin", f"refs/heads/{pattern}").split()[0]

    base = tip("main")
    slack.mention("ask site mention the free tier")
    slack.tap(sees("✅ #1"), "Propose")
    sees("✅ #2", "opened PR 1", forge.page)

    forge.set_status(first := tip("onelane/*"), "test", "failure", description="expected Free tier.")
    red = sees("PR 1", "CI is red")
    slack.mention("merge site pr 1")
    sees("❌ #3", "test")
    slack.tap(red, "Hand it to the agent")
    slack.tap(sees("✅ #4", "+Free tier."), "Update PR 1")
    sees("✅ #5", "updated PR 1")
    assert "> expected Free tier." in world.agent_calls[-1]["prompt"]

    forge.set_status(second := tip("onelane/*"), "test")
    slack.tap(sees("PR 1", "CI is green on"), "Merge and deploy")
    question = sees("❓ #6", second[:7])
    assert (tip("main"), second != first) == (base, True)
    slack.tap(question, next(iter(question.buttons)))

    wait_for(
        lambda: (job := world.store.jobs[6]).finished or (job.state == "deferred" and tip("main") != base), PATIENCE
    )
    assert world.host.deployed == []
    forge.set_status(merged := tip("main"), "test")
    sees("✅ #6", "merged PR 1", "deployed")
    sees("close change 1", "PR 1 was merged")

    assert (world.host.page, world.host.deployed) == ("Free tier.\n", [merged])
    assert forge.deploys == [(merged, "production", "success")]
    assert forge.dotenv.popitem()[1] not in slack.transcript() + world.bot_log
