"""What `commit` takes, what it refuses, and whom it names as author."""

import os
import shutil
import signal
import subprocess

import pytest

from onelane.bot.views import events
from onelane.jobs.steps.commit import tidied
from tests.support.project import TWO_PAGES
from tests.support.repository import hook, state

pytestmark = pytest.mark.site_files(TWO_PAGES)


def test_a_commit_takes_all_but_ignored_files_and_says_who_asked(world, site):
    pushed = site.head
    site.write("index.html", "second\n")
    site.write("menú del día.txt", "soup\n")
    site.write("notes.local", "mine\n")
    (site.path / "pricing.html").unlink()

    job = world.succeeds("commit site")

    assert site.git("log", "-1", "--format=%an|%s") == "Machine|Update index.html, menú del día.txt and pricing.html"
    trailers = site.git("log", "-1", "--format=%(trailers)")
    assert trailers == f"Requested-by: {job.requester.name}\nOnelane-Job: {job.id}"
    assert site.git("status", "--porcelain", "--ignored") == "!! notes.local"
    assert (events.results(job), job.progress.commit) == ([f"committed {site.head[:7]}"], site.head)
    assert events.detail(job.progress.activities[0], job) == f"{site.head[:7]}, 3 files"
    assert site.remote.head == pushed


def test_a_message_is_text_even_through_a_rebase(world, site):
    site.git("config", "commit.cleanup", "strip")
    site.colleague().commit({"theirs": "1\n"}, push=True)
    site.write("--force", "a file\n")
    message = "#12 --amend $(touch ran) `touch ran`\n\n# second paragraph"

    world.succeeds("sync", "site", "-m", message)

    assert site.remote.git("log", "-1", "--format=%B").startswith(message + "\n\nRequested-by")
    assert site.remote.git("rev-list", "--count", "main") == "3"
    assert not (site.path / "ran").exists()


def test_a_change_of_line_endings_alone_is_nothing_to_commit(world, site):
    before = site.commit({".gitattributes": "*.html text\n"})
    site.write("index.html", b"first\r\n")
    assert site.git("status", "--porcelain")

    job = world.succeeds("commit site")

    assert (events.results(job), job.progress.changed, site.head) == (["nothing to commit"], False, before)
    assert site.git("status", "--porcelain") == ""


def test_a_refused_file_or_a_failed_hook_leaves_the_index_as_it_was(world, site):
    site.write("index.html", "staged\n")
    site.git("add", "index.html")
    site.write("index.html", "edited again\n")
    secret = site.write(".env", "A=b\n")
    before = state(site)
    world.fails("sync site", saying=".env")
    assert state(site) == before

    secret.rename(site.path / "harmless")
    hook(site, "pre-commit", "echo 'lint found 3 problems' >&2; exit 1")
    before = state(site)
    world.fails("sync site", saying="lint found 3 problems")
    assert state(site) == before


def test_what_a_hook_adds_is_committed_unless_the_scan_refuses_it(world, site):
    site.write("index.html", "second\n")
    hook(site, "pre-commit", "echo built > built.txt; git add built.txt")
    world.succeeds("commit site")
    assert site.git("show", "HEAD:built.txt") == "built"
    assert site.git("status", "--porcelain") == ""

    site.write("index.html", "third\n")
    site.write(".env.local", "A=b\n")
    hook(site, "pre-commit", "git add --force .env.local")
    before = state(site)
    world.fails("commit site", saying=".env.local")
    assert state(site) == before


def test_a_commit_that_a_person_makes_meanwhile_is_not_taken_for_the_jobs(world, site):
    site.write("index.html", "second\n")
    hook(site, "pre-commit", "env -u GIT_INDEX_FILE git commit -q --no-verify --allow-empty -m Mine")

    job = world.fails("commit site", saying="Nothing was committed")

    assert (events.results(job), site.git("log", "-1", "--format=%s")) == ([], "Mine")
    assert site.git("status", "--porcelain") == " M index.html"


def test_a_huge_file_is_refused_unread_unless_a_filter_keeps_it(world, site):
    os.truncate(site.write("film.mov", ""), 101 << 20)
    objects = site.git("count-objects")
    world.fails("commit site", saying="film.mov is over 100 MB")
    assert site.git("count-objects") == objects

    site.git("config", "filter.pointer.clean", "echo pointer")
    site.git("config", "filter.pointer.required", "true")
    site.write(".gitattributes", "*.mov filter=pointer\n")
    world.succeeds("commit site")
    assert site.git("show", "HEAD:film.mov") == "pointer"


@pytest.mark.parametrize(
    "message", [b"", b" \n\t\r\n", b"a", b"\n \n  a \r\n\t\n\n\n# b\rc\n\n", b"a\v\nb\f\n\xff\xa0\n\nc\n"]
)
def test_a_message_is_tidied_as_by_git(message):
    assert tidied(message) == subprocess.check_output(["git", "stripspace"], input=message)


def test_a_commit_is_signed_where_there_is_no_hook(world, site):
    site.git("config", "gpg.program", "false")
    site.git("config", "commit.gpgSign", "yes")
    site.write("index.html", "second\n")
    world.fails("commit site", saying="failed to sign")


def test_commits_are_signed_and_hooks_get_no_slack_token(world, site):
    signer = world.root / "signer"
    signature = r"-----BEGIN PGP SIGNATURE-----\n\nsigned\n-----END PGP SIGNATURE-----\n"
    signer.write_text(f"#!/bin/sh\ncat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; printf -- '{signature}'\n")
    signer.chmod(0o755)
    site.git("config", "gpg.program", signer)
    site.git("config", "commit.gpgSign", "true")
    for name in ("pre-commit", "pre-rebase", "post-checkout", "pre-push"):
        hook(site, name, f'echo "{name}$SLACK_BOT_TOKEN" >> {world.root}/ran')
    site.colleague().commit({"theirs": "1\n"}, push=True)
    site.write("index.html", "second\n")

    world.succeeds("sync site", env={"SLACK_BOT_TOKEN": "not-for-hooks"})

    assert "gpgsig" in site.remote.git("cat-file", "commit", "main")
    assert (world.root / "ran").read_text().split() == ["pre-commit", "pre-rebase", "post-checkout", "pre-push"]


def test_a_cancellation_in_a_hook_leaves_a_whole_commit_or_none(world, site):
    site.write("index.html", "second\n")
    before = state(site)

    def cancel_in(name):
        file = hook(site, name, world.gate(name))
        process = world.start("commit site")
        world.wait_at(name)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        file.unlink()
        assert not list(site.path.glob(".git/*.lock"))

    cancel_in("pre-commit")
    assert state(site) == before
    cancel_in("post-commit")
    assert site.git("status", "--porcelain") == ""
    assert events.results(world.store.jobs[2]) == [f"committed {site.head[:7]}"]


def test_someone_elses_unfinished_git_command_is_named_and_left_alone(world, site):
    site.write("index.html", "stashed\n")
    site.git("stash")
    site.commit({"index.html": "committed\n"})
    site.git("merge", "stash", check=False)
    world.fails("sync site", saying="git merge")

    site.git("merge", "--quit")  # as after a conflicted `git stash pop`
    before = state(site)
    world.fails("sync site", saying="unresolved conflict in index.html")
    assert state(site) == before

    site.git("reset", "--hard")
    lock = site.write(".git/index.lock", "")
    world.fails("sync site", saying=str(lock))
    assert lock.exists()


def test_a_persons_branch_or_a_detached_head_is_never_left_or_published(world, site):
    site.git("switch", "-c", "experiment")
    site.write("index.html", "unfinished\n")
    before = state(site)
    world.fails("sync site", saying="the branch experiment")
    assert state(site) == before

    site.git("switch", "--detach")
    world.fails("sync site", saying="detached")


def test_a_repository_inside_the_folder_is_refused_by_name(world, site):
    site.git("clone", "-q", site.remote, "vendor/theme")
    before = state(site)
    world.fails("sync site", saying="vendor/theme/ is a git repository of its own")
    assert state(site) == before


def test_a_new_repository_needs_no_commit_remote_or_upstream(world):
    site = world.project("site", folder="sité web")
    shutil.rmtree(site.path / ".git")
    site.git("init", "-q", "-b", "trunk")
    site.configure()

    assert events.results(world.succeeds("sync site")) == [f"committed {site.head[:7]}", "no remote to push to"]

    site.git("init", "-q", "--bare", world.root / "empty.git")
    site.git("remote", "add", "backup", world.root / "empty.git")
    assert events.results(world.succeeds("push site")) == [f"pushed {site.head[:7]}"]
    assert site.git("ls-remote", "backup") == f"{site.head}\trefs/heads/trunk"


def test_gits_own_clean_up_is_not_left_running_after_the_lock(world, site):
    seen = world.root / "seen"
    hook(site, "post-commit", f"git config gc.autoDetach > {seen}; git config maintenance.autoDetach >> {seen}")
    site.git("config", "gc.autoDetach", "true")
    site.write("index.html", "second\n")

    world.succeeds("commit site")

    assert seen.read_text() == "false\nfalse\n"


def test_a_repository_of_another_owner_gets_gits_own_advice(world, site):
    site.write("index.html", "second\n")

    world.fails("commit site", saying="safe.directory", env={"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"})
