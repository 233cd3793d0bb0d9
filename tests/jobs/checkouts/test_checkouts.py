"""Checks and deploys run in checkouts that hold exactly the commit, and the project's folder is only read."""

import os
import shutil
import subprocess

import pytest

from onelane.bot.views import events
from tests.support.host import COPY
from tests.support.project import FREE, toml
from tests.support.repository import Editor, Repository, files, hook, state
from tests.support.skips import needs


def deploy(world, line="deploy site"):
    job = world.store.jobs[world.job(line)["id"]]
    assert job.state == "succeeded", job.explanation
    return job


def test_deploy_and_rollback_work_while_someone_keeps_saving_a_feature(world, site):
    site.configure(site.target(), check="! grep feature index.html")
    one = site.release("one")
    colleague = site.colleague()
    two = colleague.commit({"index.html": "two"}, push=True)
    site.git("switch", "-qc", "feature")
    site.commit({"index.html": "half a feature"})
    site.write("index.html", "more of the feature")
    site.git("add", "index.html")
    site.write("notes.txt", "")
    views, refs = state(site)[1], site.git("show-ref")
    slack = world.serve(rate_limits=False)

    with Editor(site, "notes.txt") as editor:
        slack.command("deploy site")
        card = slack.message_with(f"deployed {two[:7]} to production", "Left out", "on the branch feature")
        assert (world.host.page, files(site.checkout)) == ("two", files(colleague))
        slack.command("rollback site")
        slack.message_with(f"rolled production back to {one[:7]}")
        assert (world.host.page, files(site.checkout)) == ("one", {"index.html": b"one"})

    assert "Ship" not in card.buttons
    assert (state(site)[1], site.git("show-ref")) == (views, refs)
    assert (site.read("index.html"), site.read("notes.txt").split()) == (
        "more of the feature",
        editor.lines,
    )


def test_the_targets_checkout_moves_only_after_the_check_and_the_question(world, site):
    site.configure(site.target(confirm=True), check="! grep bad index.html")
    one = site.release("one")
    site.release("bad")
    site.push("unconfirmed")
    assert world.job("deploy site")["reason"] == "declined"
    assert (site.checkout.head, site.checkout.read("index.html")) == (one, "one")


def test_setup_runs_for_the_check_when_the_commit_or_its_text_has_changed(world, site):
    def configure(word):
        setup = f"echo {word} $ONELANE_COMMIT >> ~/setups; touch installed; echo changed > index.html"
        site.configure(site.target(), setup=setup, check="test -e installed; ! grep changed index.html; touch junk")

    configure("a")
    one = site.head
    deploy(world)
    deploy(world)
    two = site.push("two")
    deploy(world)
    configure("b")
    deploy(world)

    assert (world.user / "setups").read_text().split() == ["a", one, "a", two, "b", two]
    assert (files(site.checkout), files(site)) == ({"index.html": b"two"},) * 2


@pytest.mark.site_files({"index.html": "", ".gitignore": "*.local\n"})
def test_an_ignored_file_from_an_agent_or_the_folder_reaches_no_check_or_hook(world, site):
    turns = {"": FREE | {"shell": "touch pass.local"}}
    site.configure_agent(turns, check="test -e pass.local")
    site.write("pass.local", "")
    hook(site, "pre-commit", "ls > ~/seen; git diff --cached --name-only > ~/staged")
    world.output("ask site free")

    assert "The check failed" in world.output("land 1", code=1)
    assert [(world.user / name).read_text() for name in ("seen", "staged")] == ["index.html\n"] * 2


@pytest.mark.site_files({"index.html": "", ".gitignore": ".husky\n"})
def test_a_generated_hook_must_be_installed_in_the_checkout_too(world, site):
    site.configure_agent({"": FREE})
    site.git("config", "core.hooksPath", ".husky")
    hook(site, "pre-commit", "pwd > ~/hooked")
    world.output("ask site free")
    assert "The pre-commit hook cannot run" in world.output("land 1", code=1)

    configuration = world.home / "onelane.toml"
    setup = f'setup = "cp -R {site}/.husky .; echo ran >> ~/setups"\ncheck = "true"\nagent ='
    configuration.write_text(configuration.read_text().replace("agent =", setup))
    world.output("land 1")
    assert (world.user / "hooked").read_text() == f"{world.home}/checkouts/site/check/site\n"
    assert (world.user / "setups").read_text() == "ran\n"


def test_a_checkout_has_the_remotes_present_tags_and_refs_of_its_own(world, site):
    site.configure(site.target(steps="git describe --tags > ~/described; git tag by-a-step; git branch -f by-a-step"))
    colleague = site.colleague()
    site.git("tag", "-am", "Mine", "local")
    colleague.git("tag", "-am", "Release", "v1")
    colleague.git("push", "-q", "origin", "v1")
    deploy(world, "deploy site at v1")
    assert (world.user / "described").read_text() == "v1\n"

    colleague.git("tag", "v2")
    colleague.git("push", "-q", "origin", "v2", ":v1")
    deploy(world, "deploy site at v2")
    assert (world.user / "described").read_text() == "v2\n"
    assert (site.git("tag"), site.git("branch")) == ("local", "* main")


def test_a_step_that_pushes_the_branch_sends_exactly_the_commit(world, site):
    host = Repository(world.root / "host.git", world.env)
    site.git("init", "-q", "--bare", host)
    site.git("remote", "add", "host", "../host.git")
    site.git("remote", "set-url", "origin", "../site.git")
    site.configure(site.target(steps="git push -f host main; git branch --show-current > ~/branch"))
    deploy(world)
    assert (host.head, (world.user / "branch").read_text()) == (site.head, "main\n")

    site.git("switch", "-qc", "feature")
    feature = site.push("feature")
    deploy(world, "deploy site at feature")
    assert (host.head, (world.user / "branch").read_text()) == (feature, "")


def test_a_checkout_obeys_the_folders_configuration_as_it_changes(world, site):
    (world.root / "work.config").write_text('[user]\nname = "At \\"work\\""\n[http]\nextraHeader = B: 2\n')
    site.git("config", "--global", "http.extraHeader", "A: 1")
    site.git("config", "--global", f"includeIf.gitdir:{site}/.path", world.root / "work.config")
    site.git("config", "commit.gpgSign", "true")
    site.configure(site.target())
    deploy(world)
    assert site.checkout.git("config", "user.name") == 'At "work"'
    assert site.checkout.git("config", "--get-all", "http.extraHeader") == "A: 1\nB: 2"
    assert site.checkout.git("config", "commit.gpgSign") == "true"

    site.git("config", "--unset", "commit.gpgSign")
    hook(site, "post-checkout", "pwd > ~/hooked; echo edited > index.html")
    deploy(world)
    assert site.checkout.git("config", "commit.gpgSign", check=False) == ""
    assert ((world.user / "hooked").read_text(), world.host.page) == (f"{site.checkout}\n", "first\n")

    hook(site, "post-checkout", "no-such-program")
    assert "The post-checkout hook failed" in world.output("deploy site", code=1)


def test_a_filter_is_applied_to_every_file_or_fails_the_job(world, site):
    site.write("shout", "#!/bin/sh\ntr a-z A-Z\n", executable=True)
    site.git("add", "shout")
    site.commit({".gitattributes": "*.html filter=shout\n", ".gitignore": "*.local\n"}, push=True)
    site.configure(site.target())
    deploy(world)
    assert world.host.page == "first\n"

    site.git("config", "filter.shout.smudge", "./shout")
    deploy(world)
    assert world.host.page == "FIRST\n"
    shutil.rmtree(site.checkout.path)
    deploy(world)
    assert world.host.page == "FIRST\n"

    site.write("whisper.local", "#!/bin/sh\necho psst\n", executable=True)
    site.git("config", "filter.shout.smudge", "./whisper.local")
    assert "list that in `copy`" in world.output("deploy site", code=1)
    site.configure(site.target(copy="whisper.local"))
    deploy(world)
    assert world.host.page == "psst\n"


@needs("git-crypt")
def test_git_crypt(world, site):
    site.git("crypt", "init")
    site.commit({".gitattributes": "index.html filter=git-crypt\n", "index.html": "sealed"}, push=True)
    site.configure(site.target())
    deploy(world)
    assert world.host.page == "sealed"
    assert b"sealed" not in subprocess.check_output(["git", "show", "main:index.html"], cwd=site.remote.path)

    site.push("moved")
    (world.root / "elsewhere").mkdir()
    site.path = site.path.rename(world.root / "elsewhere/site")
    site.configure(site.target())
    deploy(world)
    assert world.host.page == "moved"


@needs("git-lfs")
def test_lfs_pointers_that_a_path_came_with_get_their_content(world, site):
    site.git("lfs", "install", "--skip-smudge")
    site.commit({".gitattributes": "*.bin filter=lfs\n", 'a\n"b.bin': "large"}, push=True)
    own = site.colleague()
    site.configure(site.target(path=str(own)))
    assert events.notes(deploy(world)) == []
    assert (files(own), own.git("status", "--porcelain")) == (files(site), "")


@needs("git-lfs")
def test_lfs_content_is_checked_before_its_push_and_rolled_back_without_the_remote(world, site):
    site.git("lfs", "install", "--skip-smudge")
    site.git("lfs", "track", "*.html")
    site.write("index.html", "large one")
    site.configure(site.target(), check="grep large index.html")
    deploy(world, "ship site")
    colleague = site.colleague()
    colleague.commit({"index.html": "large two"}, push=True)
    deploy(world)
    assert world.host.page == "large two"

    site.git("lfs", "install", "--force")
    deploy(world, "pull site")
    assert site.read("index.html") == "large two"
    site.remote.path.rename(world.root / "away")
    shutil.rmtree(site.path / ".git/lfs")
    deploy(world, "rollback site")
    assert world.host.page == "large one"


def test_submodules_are_exact_and_come_back_without_their_remote(world, site):
    site.git("config", "--global", "protocol.file.allow", "always")
    theme, colleague = world.project("theme", {"style": "one", ".gitignore": "cache\n"}), site.colleague()
    colleague.git("submodule", "add", "../theme.git", "the theme")
    colleague.commit({}, push=True)
    site.configure(
        site.target(steps='cd "the theme"; cat style >> ~/styles; test ! -e junk; touch junk cache; echo x > style')
    )
    deploy(world)
    theme.commit({"style": "two"}, push=True)
    colleague.git("submodule", "update", "--remote")
    colleague.git("commit", "-qam", "Restyle")
    colleague.git("push", "-q")
    deploy(world)
    assert site.checkout.git("submodule", "status").startswith(f" {theme.head} the theme")

    colleague.git("rm", "-q", "the theme")
    colleague.commit({}, push=True)
    site.configure(site.target(steps='test ! -e "the theme/style" || cat "the theme/style" >> ~/styles'))
    deploy(world)
    theme.remote.path.rename(world.root / "away")
    deploy(world, "rollback site")
    assert (world.user / "styles").read_text() == "onetwotwo"


@pytest.mark.parametrize("own_path", [False, True])
def test_a_submodule_can_become_a_plain_folder_and_keeps_its_ignored_files(world, site, own_path):
    site.git("config", "--global", "protocol.file.allow", "always")
    world.project("icons")
    theme = world.project("theme", {"style": "one", "old": "", ".gitignore": "data\n"})
    for outer, name in ((theme, "icons"), (site, "theme")):
        outer.git("submodule", "add", f"../{name}.git")
        outer.commit({}, push=True)
    checkout = Repository(world.root / "served", world.env) if own_path else site.checkout
    site.configure(site.target(**{"path": str(checkout)} if own_path else {}))
    deploy(world)
    checkout.write("theme/data", "live")
    before = files(checkout)
    checkout.write("theme/style", "edited")
    site.git("rm", "-qf", "theme")
    site.commit({"theme/style": "two"}, push=True)

    assert len(events.notes(deploy(world))) == 1
    assert files(checkout) == files(site) | {"theme/data": b"live"}
    assert sorted(os.listdir(checkout.path / "theme")) == ["data", "style"]
    deploy(world, "rollback site")
    assert files(checkout) == before
    if own_path:
        assert checkout.git("-C", "theme", "show", "refs/onelane/saved/2:style") == "edited"
    else:
        assert (world.home / "checkouts/site/saved/production/2/theme/style").read_text() == "edited"


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_a_shallow_or_partial_clone_deploys_an_older_tag_and_ships(world, site, option):
    site.remote.git("config", "uploadpack.allowFilter", "true")
    site.git("push", "-q", "origin", "HEAD:refs/tags/v1")
    site.push("two")
    site.push("three")
    shutil.rmtree(site.path)
    site.remote.git("clone", "-q", option, f"file://{site.remote}", site)
    site.configure(site.target(branch="main"), check="true")

    deploy(world, "deploy site at v1")
    assert world.host.page == "first\n"
    site.write("index.html", "four")
    deploy(world, "ship site")
    assert world.host.page == "four"
    assert site.git("rev-parse", "--is-shallow-repository") == str(option == "--depth=1").lower()


def test_an_older_commit_is_checked_whichever_protocol_the_user_prefers(world, site):
    site.git("config", "--global", "protocol.version", "0")
    one, _ = site.push("one"), site.push("two")
    site.configure(site.target(), check="grep one index.html")
    deploy(world, f"deploy site at {one}")


def test_without_a_remote_the_branch_is_not_whichever_is_checked_out(world, site):
    site.git("remote", "remove", "origin")
    site.git("switch", "-qc", "feature")
    site.commit({"index.html": "half a feature"})
    site.configure(site.target())
    deploy(world)
    assert world.host.page == "first\n"


def test_a_rollback_needs_neither_the_remote_nor_the_folder_to_have_the_commit(world, site):
    site.configure(site.target())
    colleague = site.colleague()
    colleague.commit({"index.html": "rewritten later"}, push=True)
    deploy(world)
    colleague.git("reset", "-q", "--hard", "HEAD^")
    colleague.git("push", "-q", "--force")
    deploy(world)
    site.remote.path.rename(world.root / "away")
    shutil.rmtree(site.checkout.path)
    Repository(world.home / "checkouts/site/mirror.git", world.env).git("gc", "-q", "--prune=now")

    deploy(world, "rollback site")
    assert world.host.page == "rewritten later"


@pytest.mark.parametrize("own_path", [False, True])
def test_ignored_files_stay_and_nothing_that_a_build_did_blocks_a_deploy(world, site, own_path):
    mess = (
        "mkdir -p dist junk/deep; touch dist/app.js junk/deep/file :odd; chmod 555 junk/deep; echo junk >> .gitignore; "
        "git update-index --assume-unchanged index.html; echo built > index.html; rm -f kept; touch .git/index.lock"
    )
    checkout = Repository(world.root / "served", world.env) if own_path else site.checkout
    keys = {"path": str(checkout)} if own_path else {}
    site.configure(site.target(steps="true", **keys))
    site.commit({"kept": "1"}, push=True)
    one = files(site)
    deploy(world)
    site.commit({".gitignore": "dist/\n", "index.html": "two"}, push=True)
    site.configure(site.target(steps=mess, **keys))
    deploy(world)
    site.configure(site.target(steps="true", **keys))

    deploy(world, "rollback site")
    assert files(checkout) == one | {"dist/app.js": b""}
    world.onelane("unfreeze site")
    deploy(world, f"deploy site at {checkout.head}")  # now only the branch's tip ignores it
    assert files(checkout) == one | {"dist/app.js": b""}
    assert checkout.git("status", "--porcelain") == "?? dist/"


@pytest.mark.parametrize("own_path", [False, True])
def test_files_that_a_build_locked_block_no_deploy(world, site, own_path):
    if (root := os.getuid() == 0) and not shutil.which("setpriv"):
        pytest.skip("needs setpriv")
    through = ("setpriv", "--bounding-set=-all", "--inh-caps=-all") if root else ()  # or permissions would not count
    steps = [COPY, "mkdir out; touch out/app.js; chmod 555 out; touch key; chmod 0 key"]
    site.configure(site.target(steps=steps, **{"path": str(world.root / "served")} if own_path else {}))
    for page in ("one", "two"):
        site.push(page)
        assert (world.job("deploy site", through=through)["state"], world.host.page) == ("succeeded", page)


def test_an_ignored_file_that_a_commit_overwrites_is_saved(world, site):
    site.commit({".gitignore": "data\n"}, push=True)
    site.configure(site.target(steps="test -e data || echo the only copy > data"))
    deploy(world)
    site.commit({".gitignore": "", "data": "committed"}, push=True)
    assert "saved/production/2" in events.notes(deploy(world))[0]
    assert (world.home / "checkouts/site/saved/production/2/data").read_text() == "the only copy\n"


def test_what_a_service_has_written_since_the_last_deploy_is_saved_and_what_the_steps_built_is_not(world, site):
    site.commit({".gitignore": "*.local\n", "votes.json": "[]"}, push=True)
    site.write("seed.local", "empty")
    site.configure(site.target(steps="touch built; echo built > index.html", copy="seed.local"))
    deploy(world)
    assert events.notes(deploy(world)) == []
    data = {"uploads/cat.png": "a cat", "votes.json": "[1]", "seed.local": "full", "later.html": "a page"}
    for name, content in data.items():
        site.checkout.write(name, content)
    site.commit({"later.html": "committed"}, push=True)

    said = " ".join(events.notes(deploy(world)))

    assert ([name in said for name in data], "built" in said, "index.html" in said) == ([True] * 4, False, False)
    assert {name: (world.home / "checkouts/site/saved/production/3" / name).read_text() for name in data} == data
    assert (files(site.checkout)["votes.json"], site.checkout.git("for-each-ref", "refs/onelane/saved")) == (b"[]", "")


def test_a_repository_that_a_service_has_written_in_is_saved_and_one_that_the_steps_made_is_not(world, site):
    site.configure(site.target(steps="git init -q wiki; git init -q vendored; touch vendored/lib.js"))
    deploy(world)
    site.checkout.write("wiki/home.md", "the only copy")

    deploy(world)

    saved = world.home / "checkouts/site/saved/production/2"
    assert (os.listdir(saved), (saved / "wiki/home.md").read_text()) == (["wiki"], "the only copy")


@pytest.mark.parametrize("own_path", [False, True])
def test_a_key_that_is_replaced_is_never_committed(world, site, own_path):
    checkout = Repository(world.root / "served", world.env) if own_path else site.checkout
    site.commit({".gitignore": "*.local\n"}, push=True)
    site.configure(site.target(steps="true", copy="key.local", **{"path": str(checkout)} if own_path else {}))
    for key in ("old", "new"):
        site.write("key.local", key)
        assert events.notes(deploy(world)) == []
    assert checkout.git("log", "--all", "--", "key.local") == ""


def test_nothing_is_taken_from_a_folder_that_a_step_has_linked_in(world, site):
    (shared := world.root / "shared").mkdir()
    site.commit({"uploads/logo": "committed"}, push=True)
    site.configure(site.target(steps=f"rm -r uploads; ln -s {shared} uploads"))
    deploy(world)
    (shared / "logo").write_text("uploaded")
    deploy(world)
    assert (shared / "logo").read_text() == "uploaded"


@pytest.mark.parametrize("own_path", [False, True])
def test_a_file_that_is_taken_off_copy_leaves_the_checkout_unless_it_was_written_to(world, site, own_path):
    checkout = Repository(world.root / "served", world.env) if own_path else site.checkout
    keys = {"steps": "true", "path": str(checkout)} if own_path else {"steps": "true"}
    site.commit({".gitignore": "*.local\ndata\n"}, push=True)
    for name in ("key.local", "data/seed", "data/db"):
        site.write(name, "mine")
    site.configure(site.target(copy=["key.local", "data"], **keys))
    deploy(world)
    checkout.write("data/db", "orders")

    site.configure(site.target(**keys))
    deploy(world)

    assert files(checkout).keys() == {".gitignore", "index.html", "data/db"}


def test_copy_mirrors_what_it_lists_and_nothing_else_comes(world, site):
    site.commit({".gitignore": "*.local\ncerts\n", "config/shared": "committed"}, push=True)
    for name in (
        "a.local",
        "b.local",
        "unlisted.local",
        "certs/one",
        "certs/two",
        "config/mine.local",
        "config/shared",
    ):
        site.write(name, "mine")
    check = "test -e a.local && test ! -e b.local"
    site.configure(site.target(copy=["b.local", "certs", "config"]), copy="a.local", check=check)
    deploy(world)
    (site.path / "certs/one").unlink()
    site.write("a.local", "newer")
    site.checkout.write("b.local", "changed by a build")
    deploy(world)

    unchanged = dict.fromkeys(("b.local", "certs/two", "config/mine.local"), b"mine")
    committed = {name: site.git("show", f"HEAD:{name}").encode() for name in ("config/shared",)}
    found = {
        name: content for name, content in files(site.checkout).items() if name not in ("index.html", ".gitignore")
    }
    assert found == unchanged | committed | {"a.local": b"newer"}

    (site.path / "b.local").unlink()
    assert "`copy` lists b.local, which" in world.output("deploy site", code=1)
    site.configure(site.target(copy="index.html"))
    assert "which git does not ignore" in world.output("deploy site", code=1)


def test_a_vercel_link_leaves_the_checkout_when_it_leaves_the_folder(world, site):
    site.commit({".gitignore": ".vercel\n", "web/index.html": ""}, push=True)
    site.configure(site.target())
    for name in ("web/.vercel/project.json", ".vercel/repo.json"):
        link = site.write(name, "{}")
        deploy(world)
        assert files(site.checkout) == files(site)
        link.unlink()


def test_all_that_was_changed_in_a_path_of_the_users_is_saved_first(world, site):
    site.commit({".gitignore": "*.local\n"}, push=True)
    own = site.colleague()
    committed = own.commit({"hotfix": "committed there"})
    own.git("tag", "mine")
    own.write("index.html", "staged there")
    own.git("add", "index.html")
    changes = {"index.html": "edited there", "new.txt": "untracked there", "env.local": "theirs"}
    for name, content in (changes | {"data.local": "live"}).items():
        own.write(name, content)
    site.write("env.local", "the folder's")
    site.configure(site.target(path=str(own), copy="env.local"))
    two = site.push("two")

    notes = " ".join(events.notes(deploy(world)))

    assert files(own) == files(site) | {"data.local": b"live"}
    assert (own.head, own.git("status", "--porcelain", "--branch")) == (two, "## main...origin/main")
    assert all(text in notes for text in ("refs/onelane/saved/1", "index.html and new.txt", "the local tag mine"))
    history = own.git("log", "--patch", "-m", "--format=%H", "refs/onelane/saved/1")
    assert all(text in history for text in (committed, "staged there", *changes.values()))
    assert (own.git("tag"), own.git("rev-parse", "refs/onelane/saved-tags/1/mine")) == ("", committed)
    assert events.notes(deploy(world)) == []


def test_a_path_that_is_a_worktree_of_the_folder_leaves_its_refs_and_settings_alone(world, site):
    site.git("worktree", "add", "-q", "-b", "live", world.root / "served")
    site.git("tag", "mine")
    before = site.git("show-ref", "--heads", "--tags"), site.read(".git/config"), site.head
    site.colleague().commit({"index.html": "two"}, push=True)
    site.configure(site.target(path=str(world.root / "served")))
    deploy(world)
    assert (world.host.page, (world.root / "served/index.html").read_text()) == ("two", "two")
    assert (site.git("show-ref", "--heads", "--tags"), site.read(".git/config"), site.head) == before


def test_a_project_whose_folder_is_a_worktree_of_the_path_keeps_its_branch(world, site):
    served, work = site, Repository(world.root / "work", world.env)
    served.git("switch", "-q", "--detach")
    served.git("worktree", "add", "-q", work, "main")
    unpushed = work.commit({"index.html": "unpushed"})
    site.configure(site.target(path=str(served)), path=str(work))
    deploy(world)
    assert (world.host.page, work.head) == ("first\n", unpushed)


def test_a_path_has_the_folders_rules_and_hooks_beside_its_own(world, site):
    own = site.colleague()
    site.git("config", "filter.shout.smudge", "tr a-z A-Z")
    site.git("config", "filter.shout.clean", "tr A-Z a-z")
    site.write(".git/info/attributes", "*.html filter=shout")
    for repository, name in ((site, "uploads"), (own, "logs")):
        repository.write(".git/info/exclude", name)
        own.write(name, "")
    hook(site, "post-checkout", "echo folder >> ~/hooked")
    site.configure(site.target(path=str(own)))
    deploy(world)
    assert files(own) == {"index.html": b"FIRST\n", "uploads": b"", "logs": b""}

    site.write(".git/info/exclude", "")
    (own.path / ".git/hooks/post-checkout").unlink()
    hook(own, "post-checkout", "echo own >> ~/hooked")
    deploy(world)
    assert files(own).keys() == {"index.html", "logs"}
    assert (world.user / "hooked").read_text() == "folder\nown\n"


def test_a_path_with_other_files_in_it_is_refused(world, site):
    (world.host.folder / "theirs").touch()
    site.configure(site.target(path=str(world.host.folder)))
    assert "is no git checkout" in world.output("deploy site", code=1)
    assert os.listdir(world.host.folder) == ["theirs"]


def test_a_change_of_folder_asks_and_yes_does_not_answer(world, site):
    site.configure(site.target(steps=[COPY, "touch uploads.local"]))
    site.commit({".gitignore": "*.local\n"}, push=True)
    deploy(world)
    site.configure(
        site.target(path=str(world.root / "served")), f"[tasks.all]\n{toml(steps=[{'do': 'deploy site --yes'}])}"
    )
    assert [world.job(line)["reason"] for line in ("deploy site --yes", "run all --yes")] == ["declined"] * 2
    assert not (world.root / "served").exists()

    slack = world.serve(rate_limits=False)
    slack.command("deploy site --yes")
    card = world.wait_for_question(4)
    assert all(text in card.content for text in (str(site.checkout), str(world.root / "served"), "uploads.local"))
    assert "new clone" not in card.content
    slack.tap(card, "Confirm")
    assert world.wait_for_job(4).state == deploy(world).state == "succeeded"
    assert (site.checkout.path / "uploads.local").exists()


def test_a_deploy_that_0_1_0_recorded_ran_in_the_path_or_else_in_the_projects_folder(world, site):
    old = site.head
    two = site.push("two")
    for commit in (old, two):
        facts = {"project": "site", "target": "production", "branch": "main", "state": "good"}
        world.store.deploys.put(world.store.deploys.record(id=0, commit=commit, job=0, at=0, **facts))
    site.configure(site.target())
    asked = world.onelane("rollback site --yes").stderr
    assert f"last ran in {site}." in asked
    assert "The project then needs a new clone" in asked

    served, work = site, site.colleague()
    site.remote.path.rename(world.root / "away")
    site.configure(site.target(path=str(served)), path=str(work))
    deploy(world, "rollback site")
    assert (served.head, world.host.page) == (old, "first\n")
