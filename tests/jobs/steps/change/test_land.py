"""What goes in is what was shown, and a failure changes nothing."""

import shutil

from tests.support.scene import FREE, Scene


def test_a_change_starts_from_the_remote_and_lands_without_the_folders_own_work(world):
    scene = Scene(world, {"": FREE | {"shell": "git commit -qam wip; echo new > new.txt; git init -q inner"}})
    site, colleague = scene.site, scene.site.colleague()
    colleague.commit({"before.txt": "theirs\n"}, push=True)
    unpushed = site.commit({"unpushed.txt": "mine\n"})
    site.write("draft.txt", "mine\n")

    assert "Left out, as a git repository of its own: inner/" in scene.run("ask site Mention the free tier")
    assert sorted(scene.worktree().git("ls-files").split()) == ["before.txt", "index.html"]
    after = colleague.commit({"after.txt": "theirs\n"}, push=True)
    assert "left as it is" in scene.run("land 1")

    assert site.remote.git("log", "-1", "--format=%P %s") == f"{after} Mention the free tier"
    assert site.remote.git("diff", "--name-only", after, "main").split() == ["index.html", "new.txt"]
    assert (site.head, site.git("status", "--short")) == (unpushed, "?? draft.txt")
    assert len(site.git("worktree", "list").splitlines()) == 1
    assert "was landed" in scene.run("land 1", code=2)


def test_work_that_has_changed_since_it_was_shown_is_shown_again_and_not_landed(world):
    scene = Scene(world, {"": FREE})
    scene.run("ask site free")
    scene.worktree().write("extra.txt", "unseen\n")

    refusal = scene.run("land 1", code=1)
    assert "changed since #1 showed it" in refusal
    assert "+unseen" in refusal
    assert scene.published() == "first"

    scene.run("land 2")
    assert scene.published("extra.txt") == "unseen"
    assert scene.site.head == scene.site.remote.head


def test_whatever_can_be_shown_as_text_is_and_lands_unasked(world):
    hiding = {
        "break.js": "// comment\rhidden(1)\n",
        "escape.js": "/*\x1b]*/hidden(2)/*\x07*/\n",
        "nul.js": "/*\0*/hidden(3)\n",
        "turned.js": "/*\u202e*/hidden(4)\n",
        "marked.min.js": "hidden(5)\n",
        "windows.txt": "plain\r\n",
    }
    files = {"index.html": "first\n", ".gitattributes": "*.min.js binary\n", "old.png": bytes(100)}
    scene = Scene(world, {"": {"write": hiding, "shell": "rm old.png"}}, files=files)

    shown = scene.run("ask site hide")

    expected = ("comment␍hidden(1)", "/*␛]*/hidden(2)/*␇*/", "/*␀*/hidden(3)", "/*<U+202E>*/hidden(4)", "+hidden(5)")
    assert [text for text in expected if text not in shown] == [] and "More would land" not in shown
    scene.run("land 1")


def test_land_first_asks_about_every_file_that_holds_more_than_the_diff_shows(world):
    plain = {f"a {number}.txt": "plain\r\n" for number in range(10)}
    hiding = {
        "pem.py": 'A = "-----BEGIN PRIVATE KEY-----"\nhidden()\nB = "-----END PRIVATE KEY-----"\n',
        "prod.env": "API=hidden\n",
        "split.sh": "echo tok-9f8e\x007d6c5b4a\n",
    }
    shell = "mv index.html home.html; chmod +x run.sh; head -c 100 /dev/zero > logo.png; "
    shell += "yes 'a line of some length' | head -c 10000000 > y; echo 1 > z"
    files = {"index.html": "first\n", "prod.env": "API=old\n", "run.sh": "true\n"}
    turns = {"hide": {"write": plain | hiding, "shell": shell}, "tidy": {"shell": "rm split.sh y"}}
    scene = Scene(world, turns, files=files, secrets={"API_TOKEN": "tok-9f8e7d6c5b4a"})
    first = scene.site.head

    shown = scene.run("ask site hide")

    assert "More would land than the diff shows, in logo.png, pem.py, prod.env, split.sh, y and z," in shown
    assert all(text in shown for text in ("new mode 100755", "rename to home.html", "[cut at 10 MB]"))
    assert "7d6c5b4a" not in shown

    scene.run("revise 1 tidy")
    asked = scene.run("land 2", code=75)
    assert "did not show all of 3 files" in asked and "logo.png\npem.py\nprod.env\n" in asked
    assert scene.site.remote.head == first
    scene.run("land 2 --yes")
    assert scene.published("z") == "1"


def test_edits_inside_a_submodule_are_said_to_be_left_out(world):
    setup = 'setup = "git -c protocol.file.allow=always submodule update --init"'
    scene = Scene(world, {"": {"write": {"theme/index.html": "edited\n"}}}, setup)
    scene.site.git("-c", "protocol.file.allow=always", "submodule", "add", world.project("theme").remote, "theme")
    scene.site.commit({"index.html": "themed\n"}, push=True)

    assert "Left out, as a git repository of its own: theme." in scene.run("ask site restyle")


def test_commit_hooks_can_refuse_a_change_but_not_alter_its_files_and_the_commit_is_signed(world):
    scene = Scene(world, {"free": FREE, "nothing is gratis": {"write": {"index.html": "Cheap.\n"}}})
    site, first = scene.site, scene.site.head
    hooks = {
        "pre-commit": "git diff --cached | grep free && echo nothing is gratis && exit 1; touch unseen; git add unseen",
        "commit-msg": 'grep -q ^feat: "$1" && echo Change-Id: I1 >> "$1"',
        "sign": "cat > /dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo signature",
    }
    for name, script in hooks.items():
        site.write(f".git/hooks/{name}", f"#!/bin/sh\n{script}\n", executable=True)
    site.git("config", "gpg.program", site.path / ".git/hooks/sign")
    site.git("config", "commit.gpgSign", "true")
    scene.run("ask site free")

    assert "Hand it back to the agent" in scene.run("land 1", code=1)
    scene.run("revise 1 fix it")
    assert "`land 3 to production: MESSAGE`" in scene.run("land 3 to production", code=1)
    assert site.remote.head == first
    scene.run("land 3 to production: feat: say that it is cheap")

    commit = site.remote.git("cat-file", "commit", "main")
    assert all(text in commit for text in ("gpgsig signature", "\n\nfeat: say that it is cheap\n", "Change-Id: I1"))
    assert (site.remote.git("ls-tree", "--name-only", "main"), scene.published()) == ("index.html", "Cheap.")


def test_a_conflict_changes_nothing_and_the_agent_is_handed_it_to_resolve(world):
    mend = {"shell": "cp index.html ../../seen; echo both > index.html"}
    scene = Scene(world, {"free": FREE, "Resolve the conflicts in index.html": mend})
    scene.run("ask site free")
    theirs = scene.site.colleague().commit({"index.html": "theirs\n", "other.txt": "theirs\n"}, push=True)

    assert "Hand it back to the agent" in scene.run("land 1", code=1)
    assert (scene.site.remote.head, scene.worktree().read("index.html")) == (theirs, "There is a free tier.\n")

    shown = scene.run("revise 1 fix it")
    assert "theirs\n=======\nThere is a free tier.\n" in (world.home / "seen").read_text()
    assert "-theirs\n+both" in shown
    assert "other.txt" not in shown
    scene.run("land 3")
    assert (scene.published(), scene.published("other.txt")) == ("both", "theirs")


def test_the_check_tests_what_would_be_pushed_and_its_failure_changes_nothing_and_reaches_the_agent(world):
    check = "touch litter; test -e installed; if grep -h rotten *.txt; then exit 3; fi"
    turns = {"free": FREE, "rotten apple": {"shell": "rm fruit.txt"}}
    scene = Scene(world, turns, f'setup = "pwd >> ~/setups; touch installed"\ncheck = "{check}"')
    scene.run("ask site free")
    theirs = scene.site.colleague().commit({"fruit.txt": "rotten apple\n"}, push=True)
    files = sorted(scene.worktree().path.iterdir())

    assert "The check failed" in scene.run("land 1 to production", code=1)
    assert (scene.site.remote.head, scene.deployed, sorted(scene.worktree().path.iterdir())) == (theirs, [], files)

    scene.run("revise 1 fix it")
    scene.run("land 3 to production")
    assert scene.site.remote.git("ls-tree", "--name-only", "main") == "index.html"
    assert scene.deployed == [scene.site.remote.head]
    checkout = str(world.home / "checkouts/site/check/site")
    assert (world.user / "setups").read_text().split() == [str(scene.worktree()), checkout, checkout]


def test_a_secret_is_masked_in_the_diff_and_neither_it_nor_a_frozen_project_lands(world):
    token = "tok-9f8e7d6c5b4a"
    scene = Scene(world, {"": {"write": {"config.js": f"key = '{token}'\n"}}}, secrets={"API_TOKEN": token})
    assert "+key = '[secret]'" in scene.run("ask site configure it")

    assert "config.js holds a secret" in scene.run("land 1", code=1)
    scene.run("freeze site")
    assert "frozen" in scene.run("land 1", code=75)
    assert "worktrees" not in scene.run("ask site more", code=75)
    assert scene.site.remote.head == scene.site.head


def test_landing_after_the_branch_was_rewound_does_not_bring_back_what_was_removed(world):
    scene = Scene(world, {"": FREE})
    first = scene.site.head
    scene.site.colleague().commit({"purged.txt": "oops\n"}, push=True)
    scene.run("ask site free")
    scene.site.remote.git("update-ref", "refs/heads/main", first)

    scene.run("land 1")

    assert scene.site.remote.git("log", "--format=%P", "--name-only", "-1").split() == [first, "index.html"]


def test_retry_deploys_a_landed_change_again_only_while_it_is_the_latest(world):
    scene = Scene(world, {"": FREE}, 'targets.production.steps = "echo $ONELANE_COMMIT >> $TEST_WORLD/deployed; false"')
    scene.run("ask site free")
    assert "but not deployed" in scene.run("land 1 to production", code=1)
    landed = scene.site.remote.head

    scene.run("retry 2", code=1)
    scene.site.colleague().commit({"newer.txt": "theirs\n"}, push=True)
    assert "main has moved on" in scene.run("retry 3", code=1)

    assert scene.deployed == [landed, landed]


def test_a_protected_project_takes_a_change_only_by_a_pull_request(world):
    scene = Scene(world, {"": FREE}, "protected = true")
    site = scene.site
    site.git("config", f"url.{site.remote}.insteadOf", "git@github.com:ann/site.git")
    site.git("remote", "set-url", "origin", "git@github.com:ann/site.git")
    assert "Land" not in scene.run("ask site free")
    assert "protected" in scene.run("land 1", code=2)

    proposed = scene.run("propose 1")

    branch = site.remote.git("branch", "--list", "onelane/*").strip()
    assert f"https://github.com/ann/site/compare/main...{branch}" in proposed
    assert (site.remote.git("show", f"{branch}:index.html"), scene.published()) == ("There is a free tier.", "first")


def test_work_comes_back_after_a_discard_or_the_loss_of_its_worktree_and_setup_never_sees_it(world):
    scene = Scene(world, {"free": FREE, "again": {}}, 'setup = "cat index.html >> ../../setups"')
    scene.run("ask site free")
    scene.worktree().write("by-hand.txt", "never shown\n")
    scene.run("discard 1")
    assert not scene.worktree().path.exists()

    assert "changed 2 files" in scene.run("revise 1 again")
    shutil.rmtree(scene.worktree().path)
    assert "is gone" in scene.run("land 3", code=1)
    assert "changed 2 files" in scene.run("revise 1 again")

    assert (world.home / "setups").read_text() == "first\n" * 3


def test_work_that_a_killed_job_never_showed_is_listed_and_shown_before_it_can_land(world):
    scene = Scene(world, {"free": FREE | {"shell": f"rm .git; {world.gate('agent')}"}, "again": {}})
    terminal = world.start("ask site free")
    world.wait_at("agent")
    terminal.kill()
    terminal.wait()

    assert [(change["id"], change["shown_by"]) for change in world.json("changes")] == [(1, None)]
    assert "+There is a free tier." in scene.run("revise 1 again")
    assert "#1 showed no diff" in scene.run("land 1", code=1)
    assert scene.published() == "first"


def test_a_branch_that_moves_during_the_check_gets_the_change_on_top_and_checked_again(world):
    scene = Scene(world, {"": FREE}, f'check = "echo $ONELANE_COMMIT >> ~/checked; {world.gate("check")}"')
    scene.run("ask site free")
    landing = world.start("land 1")
    world.wait_at("check")
    theirs = scene.site.colleague().commit({"other.txt": "theirs\n"}, push=True)
    world.open("check")

    assert landing.wait(120) == 0
    assert scene.site.remote.git("rev-parse", "main^") == theirs
    assert (world.user / "checked").read_text().split()[1:] == [scene.site.remote.head]


def test_a_project_without_a_remote_lands_in_its_folder(world):
    scene = Scene(world, {"": FREE})
    scene.site.git("remote", "remove", "origin")
    scene.run("ask site free")

    scene.run("land 1 to production")

    assert (scene.site.read("index.html"), scene.deployed) == ("There is a free tier.\n", [scene.site.head])
