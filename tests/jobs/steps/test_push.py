"""`push` and `sync`: checks, rebases, and remotes that move or refuse."""

from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from onelane.bot.views import events
from tests.support.host import serving
from tests.support.project import TWO_PAGES
from tests.support.repository import branches, hook, state
from tests.support.world import offers

pytestmark = pytest.mark.site_files(TWO_PAGES)


def test_sync_commits_rebases_checks_once_and_pushes_only_the_branch(world, site):
    theirs = site.colleague().commit({"theirs": "1\n"}, push=True)
    site.configure(check=f"git rev-parse HEAD >> {world.root}/checked")
    site.git("remote", "rename", "origin", "hub")
    site.git("remote", "add", "another", world.root / "missing.git")
    private = site.commit({"ours": "1\n"})
    site.git("branch", "private")
    site.git("tag", "-a", "-m", "private", "v1", "HEAD^")
    for setting in (
        *("push.followTags=true", "push.default=matching", "remote.hub.mirror=true", "remote.hub.push=+refs/*:refs/*"),
        *("rebase.updateRefs=true", "rebase.backend=apply", "pull.ff=only", "status.showUntrackedFiles=no"),
        *("color.ui=always", "color.status=always", "core.quotePath=true", "log.showSignature=true"),
    ):
        site.git("config", *setting.split("="))
    site.write("é.txt", "new\n")

    job = world.succeeds("sync site", env={"LANGUAGE": "de"})

    assert events.results(job) == ["pulled 1 commit", f"pushed {site.head[:7]}"]
    assert events.detail(job.progress.activities[0], job) == f"{site.head[:7]}, 1 file"
    assert site.remote.git("show-ref") == f"{site.head} refs/heads/main"
    assert site.git("rev-parse", "HEAD~2", "private").split() == [theirs, private]
    assert site.remote.git("show", "main:é.txt") == "new"
    assert (world.root / "checked").read_text().split() == [site.head]

    job = world.succeeds("sync site")
    assert (events.results(job), job.progress.changed) == (["nothing to commit", "nothing to push"], False)


def test_a_conflict_changes_nothing_and_offers_to_shelve(world, site):
    theirs = site.colleague().commit({"pricing.html": "tiers\n"}, "New tiers", push=True)
    site.commit({"pricing.html": "cheap\n"})
    before = state(site)

    job = world.fails("sync site", saying=f'Your edit to pricing.html conflicts with {theirs[:7]} "New tiers".')
    assert offers(job) == ["shelve site"]
    assert offers(world.fails("push site", saying="has newer commits")) == ["sync site", "shelve site"]
    assert (state(site), site.remote.head) == (before, theirs)


def test_a_remote_that_moves_is_caught_up_with_and_checked_again_a_few_times(world, site):
    colleague = site.colleague()
    race = f"git -C {colleague} commit -q --allow-empty -m Race && git -C {colleague} push -q"
    site.configure(check=f"git rev-parse HEAD >> {world.root}/checked; {race}")
    site.write("index.html", "second\n")
    job = world.fails("sync site", saying="moved 3 times")
    assert f"committed {site.head[:7]}" in events.results(job)
    assert len(set((world.root / "checked").read_text().split())) == 3

    site.configure()
    hook(site, "pre-push", f'rm "$0"; {race}')
    world.succeeds("sync site")
    assert (site.remote.head, site.git("rev-parse", "HEAD^")) == (site.head, colleague.head)


def test_a_refused_push_gives_the_remotes_reason(world, site):
    hook(site.remote, "pre-receive", "echo 'main takes only pull requests'; exit 1")
    site.write("index.html", "second\n")

    job = world.fails("sync site", saying="main takes only pull requests")

    assert (events.results(job), events.shortfall(job)) == ([f"committed {site.head[:7]}"], "not pushed")
    assert offers(job) == ["shelve site"]


def test_work_is_committed_when_the_remote_is_out_of_reach(world, site):
    site.git("remote", "set-url", "origin", world.root / "missing.git")
    site.write("index.html", "second\n")

    job = world.fails("sync site", saying="origin could not be reached")

    assert (events.results(job), offers(job)) == ([f"committed {site.head[:7]}"], [])


def test_a_remote_that_wants_a_password_fails_at_once_without_showing_the_token_in_its_address(world, site):
    class Locked(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

    with serving(HTTPServer(("127.0.0.1", 0), Locked)) as server:
        site.git("remote", "set-url", "origin", f"http://in-the-address@127.0.0.1:{server.server_port}/site.git")
        job = world.fails("sync site", saying="terminal prompts disabled")

    assert "http://[secret]@127.0.0.1" in job.explanation


def test_only_a_commit_that_passed_the_check_goes_out(world, site):
    pushed = site.head
    site.commit({"index.html": "second\n"})
    for check, saying in (
        ("exit 3", "The check failed"),
        ("git commit -q --allow-empty -m Unchecked", "during the check"),
        ("echo formatted > index.html", "index.html changed during the check"),
    ):
        site.configure(check=check)
        world.fails("push site", saying=saying)
        assert (site.remote.head, site.read("index.html")) == (pushed, "second\n")

    site.write("index.html", "uncommitted\n")
    site.configure(check="grep second index.html")
    world.succeeds("push site")
    assert (site.remote.git("show", "main:index.html"), site.read("index.html")) == ("second", "uncommitted\n")


def test_a_history_rewritten_during_the_check_is_not_undone(world, site):
    purged = site.head
    site.commit({"leak": "to be purged\n"}, push=True)
    site.configure(check=f"git -C {site.remote} update-ref refs/heads/main {purged}")
    site.write("index.html", "second\n")

    world.fails("sync site", saying="was rewritten")

    assert site.remote.head == purged


def test_a_secret_that_a_later_commit_removed_is_not_pushed(world, site):
    pushed = site.head
    site.commit({".env": "A=b\n"})
    (site.path / ".env").unlink()

    assert offers(world.fails("sync site", saying=".env in commit")) == ["shelve site"]
    assert site.remote.head == pushed


def test_a_branch_named_like_a_forced_refspec_is_only_a_name(world, site):
    theirs = site.colleague().commit({"theirs": "1\n"}, push=True)
    site.git("switch", "-q", "-c", "+main")
    site.git("push", "-q", "origin", "HEAD")
    site.remote.git("symbolic-ref", "HEAD", "refs/heads/+main")
    site.commit({"ours": "1\n"})

    world.succeeds("push site")

    assert site.remote.git("rev-parse", "refs/heads/main", "refs/heads/+main").split() == [theirs, site.head]


def test_a_branch_that_was_renamed_on_the_remote_is_not_brought_back(world, site):
    site.configure(branch="main")
    site.remote.git("branch", "-m", "main", "trunk")
    site.commit({"ours": "1\n"})

    world.fails("sync site", saying="main is gone from origin")

    assert branches(site.remote) == ["trunk"]
