"""`pull` moves the folder to the remote, or changes nothing."""

import signal

import psutil
import pytest

from onelane.bot.views import events
from tests.support.project import TWO_PAGES
from tests.support.repository import Repository, files, state
from tests.support.world import offers

pytestmark = pytest.mark.site_files(TWO_PAGES)


def test_a_pull_keeps_uncommitted_edits_and_local_commits(world, site):
    assert events.results(world.succeeds("pull site")) == ["already up to date"]
    theirs = site.colleague().commit({"theirs": "1\n"}, push=True)
    site.commit({"ours": "1\n"})
    site.write("index.html", "uncommitted\n")

    job = world.succeeds("pull site")

    assert (events.results(job), job.progress.commit) == (["pulled 1 commit"], site.head)
    assert site.git("rev-parse", "HEAD^") == site.remote.head == theirs
    assert site.git("status", "--porcelain") == " M index.html"
    assert site.read("index.html") == "uncommitted\n"


@pytest.mark.parametrize("local_commit", [False, True])
def test_a_pull_overwrites_neither_an_edit_nor_an_ignored_file(world, site, local_commit):
    for setting in ("merge.autoStash", "rebase.autoStash", "pull.rebase"):
        site.git("config", setting, "true")
    if local_commit:
        site.commit({"ours": "1\n"})
    site.colleague().commit({"index.html": "theirs\n", ".gitignore": "", "db.local": "theirs\n"}, push=True)
    site.write("index.html", "uncommitted\n")
    before = state(site)
    job = world.fails("pull site", saying="uncommitted work in index.html")
    assert (state(site), offers(job)) == (before, ["sync site", "shelve site"])

    site.git("restore", "index.html")
    site.write("db.local", "the only copy\n")
    world.fails("pull site", saying="db.local")
    assert site.read("db.local") == "the only copy\n"


def test_an_untracked_file_in_a_new_folder_counts_as_uncommitted_work(world, site):
    site.colleague().commit({"docs/new.md": "theirs\n"}, push=True)
    site.write("docs/new.md", "ours\n")

    world.fails("pull site", saying="uncommitted work in docs/new.md")

    assert site.read("docs/new.md") == "ours\n"


def test_a_rebase_spares_a_file_that_a_local_commit_began_to_ignore(world, site):
    site.git("rm", "-q", "--cached", "pricing.html")
    site.commit({".gitignore": "pricing.html\n"})
    site.write("pricing.html", "the only copy\n")
    site.colleague().commit({"theirs": "1\n"}, push=True)

    world.succeeds("pull site")

    assert site.read("pricing.html") == "the only copy\n"


def test_what_was_edited_in_a_local_merge_survives(world, site):
    colleague = site.colleague()
    colleague.commit({"index.html": "theirs\n"}, push=True)
    site.commit({"index.html": "ours\n"})
    site.git("pull", "--no-rebase", check=False)
    merge = site.commit({"index.html": "both\n", "pricing.html": "edited in the merge\n"})
    assert world.succeeds("pull site").progress.commit == merge

    colleague.commit({"theirs": "1\n"}, push=True)
    world.succeeds("sync site")

    assert site.remote.head == site.head
    assert files(site).items() >= {"index.html": b"both\n", "pricing.html": b"edited in the merge\n"}.items()
    assert site.read("theirs") == "1\n"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_job_that_ends_in_mid_rebase_leaves_the_folder_as_it_was(world, site, ending):
    site.commit({".gitattributes": "index.html merge=slow\n"}, push=True)
    site.git("config", "merge.slow.driver", world.gate("merging"))
    site.colleague().commit({"index.html": "theirs\n"}, push=True)
    ours = site.commit({"index.html": "ours\n"})
    before = files(site)

    process = world.start("pull site")
    world.wait_at("merging")
    process.send_signal(ending)
    process.wait(60)

    assert (site.head, files(site)) == (ours, before)
    assert site.git("status", "--porcelain", "--branch") == "## main...origin/main [ahead 1, behind 1]"
    site.git("config", "merge.slow.driver", "cp %B %A")
    world.succeeds("pull site")
    assert site.git("rev-parse", "HEAD^") == site.remote.head
    assert len(site.git("worktree", "list").splitlines()) == 1


@pytest.fixture
def download(world, site):
    """A pull writes two files, and then waits at a gate for the third."""
    site.commit({"z.big": "old\n", ".gitattributes": "*.big filter=download\n"}, push=True)
    site.colleague().commit({"added": "1\n", "index.html": "theirs\n", "z.big": "new\n"}, push=True)
    site.write("pricing.html", "uncommitted\n")
    site.git("config", "filter.download.clean", "cat")
    site.git("config", "filter.download.required", "true")
    site.git("config", "filter.download.smudge", f"grep old || {{ {world.gate('download')}; }}")


def waiting_git(world):
    return next(parent for parent in psutil.Process(world.wait_at("download")).parents() if parent.name() == "git")


@pytest.mark.parametrize(("ending", "code"), [("failure", 1), ("cancel", 130), ("time limit", 124), ("git dies", 1)])
def test_a_checkout_that_stops_halfway_is_undone(world, site, download, ending, code):
    if ending == "failure":
        site.git("config", "filter.download.smudge", "grep old")
    site.configure(time_limit="3s" if ending == "time limit" else "1m")
    before = state(site)

    process = world.start("pull site")
    if ending == "cancel":
        world.wait_at("download")
        process.send_signal(signal.SIGINT)
    elif ending == "git dies":
        waiting_git(world).kill()

    assert process.wait(60) == code
    assert state(site) == before
    assert not (site.path / ".git/index.lock").exists()


def test_a_power_cut_in_mid_checkout_leaves_the_folder_as_it_was(world, site, download):
    before = state(site)
    process = world.start("pull site")
    git = waiting_git(world)
    process.send_signal(signal.SIGSTOP)
    git.kill()
    process.kill()
    process.wait(60)
    assert state(site) == before
    site.write("added", "edited since\n")

    world.succeeds("commit site")

    assert site.git("show", "--format=", "--name-only").split() == ["added", "pricing.html"]
    assert site.read("added") == "edited since\n"


@pytest.mark.parametrize("fetched_by_hand", [False, True])
def test_a_rewritten_history_is_refused_until_the_work_is_shelved(world, site, fetched_by_hand):
    site.commit({"leak": "to be purged\n"}, push=True)
    clone = site.colleague()
    site.configure(path=str(clone))
    site.git("reset", "-q", "--hard", "HEAD^")
    site.git("push", "-q", "--force")
    if fetched_by_hand:
        clone.git("fetch")
    clone.write("index.html", "second\n")

    assert offers(world.fails("sync site", saying="was rewritten")) == ["shelve site"]
    clone.git("reflog", "expire", "--expire=all", "--all")
    world.fails("push site", saying="was rewritten")
    assert site.remote.head == site.head

    world.succeeds("shelve site")
    clone.write("index.html", "third\n")
    world.succeeds("sync site")
    assert site.remote.git("log", "--format=%h", "--", "leak") == ""


def test_files_become_folders_and_links_and_back(world, site):
    site.commit({"a": "file\n", "b/inner": "in a folder\n", "c/inner": "in a folder\n", "run": "1\n"}, push=True)
    colleague, first = site.colleague(), state(site)[0]
    colleague.git("rm", "-qr", "a", "b", "c")
    (colleague.path / "c").symlink_to("a")
    (colleague.path / "run").chmod(0o755)
    colleague.git("add", "--all")
    colleague.commit({"a/inner": "in a folder\n", "b": "file\n"}, push=True)

    world.succeeds("pull site")
    assert (files(site), site.git("diff-files"), site.git("status", "--porcelain")) == (files(colleague), "", "")

    colleague.git("revert", "--no-edit", "HEAD")
    colleague.git("push", "-q")
    world.succeeds("pull site")
    assert (files(site), site.git("status", "--porcelain")) == (first, "")


def test_a_pull_obeys_new_attributes_a_filter_in_the_folder_and_a_sparse_checkout(world, site):
    site.commit({"shown/a": "1\n", "hidden/a": "1\n"}, push=True)
    site.git("sparse-checkout", "set", "shown")
    site.write("shout.local", "#!/bin/sh\ntr a-z A-Z\n", executable=True)
    site.git("config", "filter.shout.smudge", "./shout.local")
    site.git("config", "filter.shout.clean", "tr A-Z a-z")
    news = {".gitattributes": "*.loud filter=shout\n", "shown/b.loud": "hi\n", "hidden/a": "2\n", "hidden/b": "2\n"}
    site.colleague().commit(news, push=True)

    world.succeeds("pull site")

    assert (site.read("shown/b.loud"), (site.path / "hidden").exists()) == ("HI\n", False)
    assert site.git("status", "--porcelain") == ""


def test_submodules_follow_a_pull_and_a_stale_one_is_never_committed(world, site):
    site.git("config", "--global", "protocol.file.allow", "always")
    theme = world.project("theme")
    colleague = site.colleague()
    colleague.git("submodule", "add", theme.remote, "the theme")
    colleague.commit({}, push=True)
    world.succeeds("pull site")
    assert site.read("the theme/index.html") == "first\n"

    theme.commit({"index.html": "second\n"}, push=True)
    colleague.git("submodule", "update", "--remote")
    colleague.git("add", "the theme")
    colleague.commit({}, push=True)
    site.git("pull", "-q")
    world.fails("sync site", saying="the submodule the theme is behind")

    site.git("submodule", "update")
    inner = Repository(site.path / "the theme", world.env)
    theme.commit({"index.html": "newer\n"}, push=True)
    colleague.git("submodule", "update", "--remote")
    colleague.git("add", "the theme")
    colleague.commit({}, push=True)
    world.succeeds("pull site")
    assert inner.head == theme.head

    unpublished = inner.commit({"index.html": "third\n"})
    world.fails("sync site", saying="the theme")
    assert site.remote.head == colleague.head

    job = world.succeeds("shelve site")
    assert (inner.head, inner.git("rev-parse", f"onelane/shelf-{job.id}")) == (theme.head, unpublished)


def test_a_project_may_be_a_linked_work_tree(world, site):
    site.git("switch", "-q", "--detach")
    site.git("worktree", "add", "-q", world.root / "linked", "main")
    linked = Repository(world.root / "linked", world.env)
    site.colleague().commit({"theirs": "1\n"}, push=True)
    linked.write("index.html", "second\n")

    site.configure(path=str(linked))
    world.succeeds("sync site")

    assert site.remote.head == linked.head
    assert files(linked) == files(site) | {"index.html": b"second\n", "theirs": b"1\n"}
