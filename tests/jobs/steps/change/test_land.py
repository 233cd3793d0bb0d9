"""What goes in is what was shown, and a failure changes nothing."""

import shutil

import pytest

from tests.support.host import COPY
from tests.support.project import FREE


def test_a_change_starts_from_the_remote_and_lands_without_the_folders_own_work(world, site):
    site.configure_agent({"": FREE | {"shell": "git commit -qam wip; echo new > new.txt; git init -q inner"}})
    colleague = site.colleague()
    colleague.commit({"before.txt": "theirs\n"}, push=True)
    unpushed = site.commit({"unpushed.txt": "mine\n"})
    site.write("draft.txt", "mine\n")

    assert "Left out, as a git repository of its own: inner/" in world.output("ask site Mention the free tier")
    assert sorted(world.worktree().git("ls-files").split()) == ["before.txt", "index.html"]
    after = colleague.commit({"after.txt": "theirs\n"}, push=True)
    assert "left as it is" in world.output("land 1")

    assert site.remote.git("log", "-1", "--format=%P %s") == f"{after} Mention the free tier"
    assert site.remote.git("diff", "--name-only", after, "main").split() == ["index.html", "new.txt"]
    assert (site.head, site.git("status", "--short")) == (unpushed, "?? draft.txt")
    assert len(site.git("worktree", "list").splitlines()) == 1
    assert "was landed" in world.output("land 1", code=2)


def test_work_that_has_changed_since_it_was_shown_is_shown_again_and_not_landed(world, site):
    site.configure_agent({"": FREE})
    world.output("ask site free")
    world.worktree().write("extra.txt", "unseen\n")

    refusal = world.output("land 1", code=1)
    assert "changed since #1 showed it" in refusal
    assert "+unseen" in refusal
    assert site.published() == "first"

    world.output("land 2")
    assert site.published("extra.txt") == "unseen"
    assert site.head == site.remote.head


@pytest.mark.site_files({"index.html": "first\n", ".gitattributes": "*.min.js binary\n", "old.png": bytes(100)})
def test_whatever_can_be_shown_as_text_is_and_lands_unasked(world, site):
    hiding = {
        "break.js": "// comment\rhidden(1)\n",
        "escape.js": "/*\x1b]*/hidden(2)/*\x07*/\n",
        "nul.js": "/*\0*/hidden(3)\n",
        "turned.js": "/*\u202e*/hidden(4)\n",
        "marked.min.js": "hidden(5)\n",
        "windows.txt": "plain\r\n",
    }
    site.configure_agent({"": {"write": hiding, "shell": "rm old.png"}})

    shown = world.output("ask site hide")

    expected = ("comment␍hidden(1)", "/*␛]*/hidden(2)/*␇*/", "/*␀*/hidden(3)", "/*<U+202E>*/hidden(4)", "+hidden(5)")
    assert [text for text in expected if text not in shown] == [] and "More would land" not in shown
    world.output("land 1")


@pytest.mark.site_files({"index.html": "first\n", "prod.env": "API=old\n", "run.sh": "true\n"})
def test_land_first_asks_about_every_file_that_holds_more_than_the_diff_shows(world, site):
    plain = {f"a {number}.txt": "plain\r\n" for number in range(10)}
    hiding = {
        "pem.py": 'A = "-----BEGIN PRIVATE KEY-----"\nhidden()\nB = "-----END PRIVATE KEY-----"\n',
        "prod.env": "API=hidden\n",
        "split.sh": "echo tok-9f8e\x007d6c5b4a\n",
    }
    shell = "mv index.html home.html; chmod +x run.sh; head -c 100 /dev/zero > logo.png; "
    shell += "yes 'a line of some length' | head -c 5000000 | tee x > y; echo 1 > z"
    turns = {"hide": {"write": plain | hiding, "shell": shell}, "tidy": {"shell": "rm split.sh x y"}}
    site.configure_agent(turns, dotenv={"API_TOKEN": "tok-9f8e7d6c5b4a"})
    first = site.head

    shown = world.output("ask site hide")

    assert "More would land than the diff shows, in logo.png, pem.py, prod.env, split.sh, y and z," in shown
    assert all(text in shown for text in ("new mode 100755", "rename to home.html", "[cut at 10 MB]"))
    assert "7d6c5b4a" not in shown

    world.output("revise 1 tidy")
    asked = world.output("land 2", code=75)
    assert "did not show all of 3 files" in asked and "logo.png\npem.py\nprod.env\n" in asked
    assert site.remote.head == first
    world.output("land 2 --yes")
    assert site.published("z") == "1"


def test_edits_inside_a_submodule_are_said_to_be_left_out(world, site):
    setup = "git -c protocol.file.allow=always submodule update --init"
    site.configure_agent({"": {"write": {"theme/index.html": "edited\n"}}}, setup=setup)
    site.git("-c", "protocol.file.allow=always", "submodule", "add", world.project("theme").remote, "theme")
    site.commit({"index.html": "themed\n"}, push=True)

    assert "Left out, as a git repository of its own: theme." in world.output("ask site restyle")


def test_commit_hooks_can_refuse_a_change_but_not_alter_its_files_and_the_commit_is_signed(world, site):
    site.configure_agent({"free": FREE, "nothing is gratis": {"write": {"index.html": "Cheap.\n"}}})
    first = site.head
    hooks = {
        "pre-commit": "git diff --cached | grep free && echo nothing is gratis && exit 1; touch unseen; git add unseen",
        "commit-msg": 'grep -q ^feat: "$1" && echo Change-Id: I1 >> "$1"',
        "sign": "cat > /dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo signature",
    }
    for name, script in hooks.items():
        site.write(f".git/hooks/{name}", f"#!/bin/sh\n{script}\n", executable=True)
    site.git("config", "gpg.program", site.path / ".git/hooks/sign")
    site.git("config", "commit.gpgSign", "true")
    world.output("ask site free")

    assert "Hand it back to the agent" in world.output("land 1", code=1)
    world.output("revise 1 fix it")
    assert "`land 3 to production: MESSAGE`" in world.output("land 3 to production", code=1)
    assert site.remote.head == first
    world.output("land 3 to production: feat: say that it is cheap")

    commit = site.remote.git("cat-file", "commit", "main")
    assert all(text in commit for text in ("gpgsig signature", "\n\nfeat: say that it is cheap\n", "Change-Id: I1"))
    assert (site.remote.git("ls-tree", "--name-only", "main"), site.published()) == ("index.html", "Cheap.")


def test_a_conflict_changes_nothing_and_the_agent_is_handed_it_to_resolve(world, site):
    mend = {"shell": "cp index.html ../../seen; echo both > index.html"}
    site.configure_agent({"free": FREE, "Resolve the conflicts in index.html": mend})
    world.output("ask site free")
    theirs = site.colleague().commit({"index.html": "theirs\n", "other.txt": "theirs\n"}, push=True)

    assert "Hand it back to the agent" in world.output("land 1", code=1)
    assert (site.remote.head, world.worktree().read("index.html")) == (theirs, "There is a free tier.\n")

    shown = world.output("revise 1 fix it")
    assert "theirs\n=======\nThere is a free tier.\n" in (world.home / "seen").read_text()
    assert "-theirs\n+both" in shown
    assert "other.txt" not in shown
    world.output("land 3")
    assert (site.published(), site.published("other.txt")) == ("both", "theirs")


def test_the_check_tests_what_would_be_pushed_and_its_failure_changes_nothing_and_reaches_the_agent(world, site):
    check = "touch litter; test -e installed; if grep -h rotten *.txt; then exit 3; fi"
    turns = {"free": FREE, "rotten apple": {"shell": "rm fruit.txt"}}
    site.configure_agent(turns, setup="pwd >> ~/setups; touch installed", check=check)
    world.output("ask site free")
    theirs = site.colleague().commit({"fruit.txt": "rotten apple\n"}, push=True)
    files = sorted(world.worktree().path.iterdir())

    assert "The check failed" in world.output("land 1 to production", code=1)
    assert (site.remote.head, world.host.deployed, sorted(world.worktree().path.iterdir())) == (theirs, [], files)

    world.output("revise 1 fix it")
    world.output("land 3 to production")
    assert site.remote.git("ls-tree", "--name-only", "main") == "index.html"
    assert world.host.deployed == [site.remote.head]
    checkout = str(world.home / "checkouts/site/check/site")
    assert (world.user / "setups").read_text().split() == [str(world.worktree()), checkout, checkout]


def test_a_secret_is_masked_in_the_diff_and_neither_it_nor_a_frozen_project_lands(world, site):
    token = "tok-9f8e7d6c5b4a"
    site.configure_agent({"": {"write": {"config.js": f"key = '{token}'\n"}}}, dotenv={"API_TOKEN": token})
    assert "+key = '[secret]'" in world.output("ask site configure it")

    assert "config.js holds a secret" in world.output("land 1", code=1)
    world.output("freeze site")
    assert "frozen" in world.output("land 1", code=75)
    world.succeeds("ask site more")  # it touches neither the branch nor a target
    assert site.remote.head == site.head


def test_landing_after_the_branch_was_rewound_does_not_bring_back_what_was_removed(world, site):
    site.configure_agent({"": FREE})
    first = site.head
    site.colleague().commit({"purged.txt": "oops\n"}, push=True)
    world.output("ask site free")
    site.remote.git("update-ref", "refs/heads/main", first)

    world.output("land 1")

    assert site.remote.git("log", "--format=%P", "--name-only", "-1").split() == [first, "index.html"]


def test_retry_deploys_a_landed_change_again_only_while_it_is_the_latest(world, site):
    site.configure_agent({"": FREE}, production={"steps": f"{COPY}; false"})
    world.output("ask site free")
    assert "but not deployed" in world.output("land 1 to production", code=1)
    landed = site.remote.head

    world.output("retry 2", code=1)
    site.colleague().commit({"newer.txt": "theirs\n"}, push=True)
    assert "main has moved on" in world.output("retry 3", code=1)

    assert world.host.deployed == [landed, landed]


def test_a_protected_project_takes_a_change_only_by_a_pull_request(world, site):
    site.configure_agent({"": FREE}, protected=True)
    site.git("config", f"url.{site.remote}.insteadOf", "git@github.com:ann/site.git")
    site.git("remote", "set-url", "origin", "git@github.com:ann/site.git")
    assert "Land" not in world.output("ask site free")
    assert "protected" in world.output("land 1", code=2)

    proposed = world.output("propose 1")

    branch = site.remote.git("branch", "--list", "onelane/*").strip()
    assert f"https://github.com/ann/site/compare/main...{branch}" in proposed
    assert (site.remote.git("show", f"{branch}:index.html"), site.published()) == ("There is a free tier.", "first")


def test_work_comes_back_after_a_discard_or_the_loss_of_its_worktree_and_setup_never_sees_it(world, site):
    site.configure_agent({"free": FREE, "again": {}}, setup="cat index.html >> ../../setups")
    world.output("ask site free")
    world.worktree().write("by-hand.txt", "never shown\n")
    world.output("discard 1")
    assert not world.worktree().path.exists()

    assert "changed 2 files" in world.output("revise 1 again")
    shutil.rmtree(world.worktree().path)
    assert "is gone" in world.output("land 3", code=1)
    assert "changed 2 files" in world.output("revise 1 again")

    assert (world.home / "setups").read_text() == "first\n" * 3


def test_work_that_a_killed_job_never_showed_is_listed_and_shown_before_it_can_land(world, site):
    site.configure_agent({"free": FREE | {"shell": f"rm .git; {world.gate('agent')}"}, "again": {}})
    terminal = world.start("ask site free")
    world.wait_at("agent")
    terminal.kill()
    terminal.wait()

    assert [(change["id"], change["shown_by"]) for change in world.json("changes")] == [(1, None)]
    assert "+There is a free tier." in world.output("revise 1 again")
    assert "#1 showed no diff" in world.output("land 1", code=1)
    assert site.published() == "first"


def test_a_branch_that_moves_during_the_check_gets_the_change_on_top_and_checked_again(world, site):
    site.configure_agent({"": FREE}, check=f"echo $ONELANE_COMMIT >> ~/checked; {world.gate('check')}")
    world.output("ask site free")
    landing = world.start("land 1")
    world.wait_at("check")
    theirs = site.colleague().commit({"other.txt": "theirs\n"}, push=True)
    world.open("check")

    assert landing.wait(120) == 0
    assert site.remote.git("rev-parse", "main^") == theirs
    assert (world.user / "checked").read_text().split()[1:] == [site.remote.head]


def test_a_project_without_a_remote_lands_in_its_folder(world, site):
    site.configure_agent({"": FREE})
    site.git("remote", "remove", "origin")
    world.output("ask site free")

    world.output("land 1 to production")

    assert (site.read("index.html"), world.host.deployed) == ("There is a free tier.\n", [site.head])
