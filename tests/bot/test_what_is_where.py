"""`status`, `diff` and `history` say what each target has, who put it there, and what it lacks."""

import shutil
import time

import pytest
from msgspec.structs import replace

from onelane.bot.config import load
from onelane.bot.handlers import Request, handle
from onelane.bot.slack.blocks import payload
from onelane.bot.topics import Query
from onelane.bot.views import show
from onelane.bot.views.status import status
from onelane.jobs.commands import VERBS, line
from onelane.jobs.model import Command, Person

ANN = Person("U0ANN", "Ann", "slack", timezone="Asia/Tokyo")
OWNER = Person("terminal", "owner", "terminal")


def ask(world, text, person=OWNER):
    config = load(world.home)
    return show(
        handle(Request(text=text, person=person, key=text), config, world.store), config, world.store, time.time()
    )


def words(reply):
    return "\n".join(
        [reply.headline, *(getattr(part, "text", None) or getattr(part, "url", "") for part in reply.parts)]
    )


def offered(reply):
    return [line(offer.command) for part in reply.parts for offer in getattr(part, "offers", ())]


def targets(world, text="status"):
    return {target["name"]: target for target in ask(world, text).data["projects"][0]["targets"]}


def test_status_and_diff_show_each_targets_commit_and_how_far_behind_it_is(world, site):
    site.configure(site.target(steps="echo https://www.example.com"), site.target("staging"), site.target("demo"))
    live = site.release("one")
    colleague = site.colleague()
    colleague.git("switch", "-qc", "tiers")
    trial = colleague.commit({"tiers.html": "free"}, "Try <new> tiers", push=True)
    world.succeeds("deploy site to staging at tiers")
    site.push("two")

    shown = words(ask(world, "status", ANN))
    assert f'production: 1 commit behind main\n{live[:7]} "Say one"\nmain · ' in shown
    assert "ago\nhttps://www.example.com" in shown
    assert f'staging: 1 commit behind main\n{trial[:7]} "Try <new> tiers"\ntiers · ' in shown
    assert targets(world)["demo"]["commit"] is None

    site.colleague().commit({"index.html": "three"}, "Say three", push=True)
    assert "production: 2 commits behind" in words(ask(world, "status", ANN))
    one = ask(world, "status production")
    assert ("2 commits behind" in words(one), "staging" in words(one)) == (True, False)
    assert offered(one)[0] == "deploy site to production"
    expected = {"subject": "Say one", "branch": "main", "deployed_by": "terminal", "result": "good", "behind": 2}
    assert targets(world)["production"].items() >= expected.items()

    site.write("index.html", "uncommitted")
    diff = ask(world, "diff staging")
    assert diff.headline == "site staging is 2 commits behind main."
    assert [text[8:] for text in diff.data["undeployed"]["staging"]] == ["Say three", "Say two"]
    assert diff.data["unmerged"] == [f"{trial[:7]} Try <new> tiers"]
    assert "has not deployed" in ask(world, "diff demo").headline

    world.store.deploys.put(replace(world.store.deploys.latest("site", "staging"), commit="f" * 40))
    assert (ask(world, "diff staging").code, targets(world)["staging"]["behind"]) == (1, None)

    shutil.rmtree(site.remote.path)
    shown = words(ask(world, "status"))
    assert ("The remote did not answer" in shown, "up to date" in shown, "behind main" in shown) == (True, False, False)
    shutil.rmtree(site.path)
    assert targets(world)["production"].items() >= (expected | {"behind": None}).items()


def test_a_status_that_is_drawn_again_asks_the_remote_again_only_after_a_deploy(world, site):
    site.configure(site.target(), site.target("staging"))
    world.succeeds("deploy production")
    config, lags = load(world.home), {}

    def drawn():
        return words(status(Query(Command("status"), ANN), config, world.store, time.time(), home_tab=True, lags=lags))

    assert "production: up to date" in drawn()
    site.push("two")
    assert "production: up to date" in drawn()
    world.succeeds("deploy staging")
    assert "production: 1 commit behind" in drawn()


def test_only_commits_under_a_targets_paths_count(world, site):
    site.configure(site.target("web", paths=["/web/"]), site.target("api", paths=["/api/"]))
    world.succeeds("deploy site web"), world.succeeds("deploy site api")
    for name in ("web/a", "notes", "web/b"):
        site.commit({name: "new"}, f"Add {name}", push=True)

    assert {name: target["behind"] for name, target in targets(world).items()} == {"web": 2, "api": 0}
    undeployed = ask(world, "diff").data["undeployed"]
    assert ([text[8:] for text in undeployed["web"]], undeployed["api"]) == (["Add web/b", "Add web/a"], [])
    assert offered(ask(world, "diff")) == ["deploy site to web"]
    assert ask(world, "diff api").headline == "site api has all of main."


def test_commits_that_a_rewritten_branch_has_lost_do_not_count(world, site):
    site.configure(site.target())
    colleague = site.colleague()
    site.push("dropped")
    colleague._env = colleague._env | {"GIT_COMMITTER_DATE": f"{int(time.time()) + 60} +0000"}
    colleague.commit({"index.html": "rewritten"})
    colleague.git("push", "-qf")
    world.succeeds("deploy site")
    colleague.commit({"index.html": "further"}, push=True)

    assert targets(world)["production"]["behind"] == 1


def test_a_targets_history_lists_its_deploys_since_a_time_in_the_readers_zone(world, site):
    site.configure(site.target(steps="! grep -q bad index.html"), site.target("staging"))
    old, good, bad = map(site.release, ("old", "good", "bad"))
    assert f"#3 did not finish deploying {bad[:7]}" in words(ask(world, "status"))
    world.succeeds("rollback site production"), world.onelane("unfreeze site --yes"), world.succeeds("deploy staging")
    world.store.deploys.put(replace(world.store.deploys[1], at=1_700_000_000))
    world.edit_job(1, created_at=1_700_000_000)

    recent = ask(world, "history production --since 2d")
    assert recent.headline.startswith("3 deploys to site production since ")
    assert [(each["id"], each["commit"], each["result"], each["rolled_back_from"]) for each in recent.data] == [
        (4, good, "good", bad),
        (3, bad, "unfinished", None),
        (2, good, "good", None),
    ]
    assert f'back to {good[:7]} "Say good"' in words(recent)
    assert f'{old[:7]} "Say old"\nWed 15 Nov 2023, 07:13 JST · #1' in words(ask(world, "history production", ANN))
    assert [job["id"] for job in ask(world, "history --since 2d").data] == [5, 4, 3, 2]
    assert "There are more" in words(ask(world, "history production --since 2d --limit 2"))


def test_a_subject_is_masked_and_kept_from_those_who_are_not_the_projects_users(world, site):
    key = "correct-horse-battery-staple"
    site.configure(site.target(secrets=["KEY"]), dotenv={"KEY": key}, users=["U0BOB"])
    site.commit({"index.html": "new"}, f"Rotate to {key}", push=True)
    world.succeeds("deploy site")

    for subject in (world.store.deploys[1].subject, None):  # 0.1.0 stored neither a subject nor a ref
        world.store.deploys.put(replace(world.store.deploys[1], subject=subject, ref=None))
        for text in ("status", "history production"):
            shown = words(ask(world, text))
            assert ("Rotate to" in shown, key in shown) == (True, False)
            assert "Rotate to" not in words(ask(world, text, ANN))
        assert targets(world)["production"]["branch"] == "main"


@pytest.mark.parametrize("verb", VERBS)
def test_help_explains_each_command(world, verb):
    world.configure("")
    reply = ask(world, f"help {verb}", ANN)

    assert VERBS[verb].summary in payload(reply)["text"]
    assert all(f"--{option}" in words(reply) for option in set(VERBS[verb].all_options) - {"reentrant"})
    assert all(f"{verb} {rest}".strip() in words(reply) for rest in VERBS[verb].examples)


def test_status_shows_a_targets_own_freeze_and_hours(world, site):
    site.configure(site.target(), site.target("staging"), site.target("archive", hours="0 0 29 2 *"))
    ask(world, "freeze production: the demo", ANN)

    reply, each = ask(world, "status"), targets(world, "status site")
    assert reply.headline == "site is free, with production frozen."
    assert ("site production is frozen by Ann" in words(reply), "archive is outside its hours" in words(reply)) == (
        True,
        True,
    )
    assert (reply.data["projects"][0]["freeze"], each["staging"]["freeze"], each["staging"]["opens_at"]) == (None,) * 3
    assert (each["production"]["freeze"]["reason"], each["archive"]["opens_at"][4:7]) == ("the demo", "-02")
