"""Git itself is killed, as when memory runs out or the power fails, and cleans up nothing."""

import os
import shutil
import subprocess
import time

import psutil
import pytest

from onelane.jobs.git.leftovers import _may_work_in
from tests.support.harm import can_unshare
from tests.support.repository import hook

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def locks(site):
    return [str(lock.relative_to(site.path / ".git")) for lock in site.path.glob(".git/**/*.lock")]


def age(file):
    os.utime(file, (time.time() - 5,) * 2)


@pytest.mark.parametrize("ref", ["refs/heads/main", "refs/remotes/origin/main"])
def test_the_next_job_clears_the_locks_of_a_killed_git(world, site, ref):
    site.colleague().commit({"theirs.html": "theirs\n"}, push=True)
    site.write("ours.html", "ours\n")
    once = f'test "$1" = prepared && grep -q " {ref}$" && rm "$0" || exit 0'
    hook(site, "reference-transaction", f"{once}\nkill -9 $PPID")
    world.fails("sync site", saying="git was killed by a signal")
    assert f"{ref}.lock" in locks(site)

    world.succeeds("sync site")

    assert (site.published("ours.html"), site.read("theirs.html"), locks(site)) == ("ours", "theirs\n", [])


@pytest.mark.parametrize("where", ["folder", "linked work tree", "--git-dir", "--git-dir=", "GIT_DIR"])
def test_the_lock_of_a_live_git_stays_however_long_it_is_held(world, site, where):
    site.git("worktree", "add", "--detach", world.root / "linked")
    site.write("ours.html", "ours\n")
    folder = {"folder": site.path, "linked work tree": world.root / "linked"}.get(where, world.root)
    dot_git = os.path.relpath(site.path / ".git", folder)
    options = {"--git-dir": [where, dot_git], "--git-dir=": [where + dot_git]}.get(where, [])
    env = world.env | ({where: dot_git} if where == "GIT_DIR" else {})
    with subprocess.Popen(["git", *options, "update-ref", "--stdin"], cwd=folder, env=env, **PIPES) as git:
        print(f"update refs/heads/main {site.head}\nprepare", file=git.stdin, flush=True)
        assert git.stdout.readline() == "prepare: ok\n"

        world.fails("commit site", saying="main.lock")

        assert git.communicate("commit\n")[0] == "commit: ok\n"


@pytest.mark.skipif(not can_unshare(), reason="needs unshare, and the right to make a mount namespace")
@pytest.mark.parametrize(
    ("enter", "in_doubt"),
    [
        ("mount -t tmpfs none box && mkdir box/only-there && cd box/only-there && exec", True),
        ("mount -t tmpfs none box && cd box && exec", True),
        (
            "mount -t tmpfs none box && mkdir box/in box/root && mount --rbind / box/root && exec chroot box/root "
            'env -C "$PWD/box/in"',
            True,
        ),
        ("cd box && exec", False),
    ],
)
def test_a_process_in_a_folder_that_only_its_container_has_may_work_anywhere(world, enter, in_doubt):
    """A real git there would keep the dead locks of every other test in place."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    (world.root / "box").mkdir()
    with subprocess.Popen([*unshare, "sh", "-c", f"{enter} cat"], cwd=world.root, env=world.env, **PIPES) as cat:
        print("there", file=cat.stdin, flush=True)
        assert cat.stdout.readline() == "there\n"

        assert _may_work_in(psutil.Process(cat.pid), trees=[]) is in_doubt


def test_a_git_in_some_folder_that_was_deleted_keeps_no_lock(world, site):
    gone = world.project("gone").path
    with subprocess.Popen(["git", "cat-file", "--batch"], cwd=gone, env=world.env, **PIPES) as git:
        print("HEAD", file=git.stdin, flush=True)
        assert "commit" in git.stdout.readline()
        shutil.rmtree(gone)
        site.write(".git/refs/heads/other.lock", "")

        world.succeeds("commit site")

    assert locks(site) == []


def test_a_lock_stays_while_any_program_has_it_open(world, site):
    with (site.path / ".git/refs/heads/other.lock").open("w") as lock:
        age(lock.name)
        world.succeeds("commit site")

    assert locks(site) == ["refs/heads/other.lock"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")
def test_another_users_lock_stays(world, site):
    site.write(".git/refs/heads/other.lock", "")
    os.chown(site.path / ".git/refs/heads/other.lock", 1, 1)

    world.succeeds("commit site")

    assert locks(site) == ["refs/heads/other.lock"]


def test_a_damaged_worktree_keeps_what_was_staged_in_it(world, site):
    site.git("worktree", "add", "--lock", "--detach", world.root / "damaged")
    site.write(".git/worktrees/damaged/HEAD", "")

    world.succeeds("commit site")

    assert (site.path / ".git/worktrees/damaged/index").exists()


@pytest.mark.parametrize(("name", "content"), [("HEAD", "0" * 40 + "\n"), ("commondir", "")])
def test_a_worktree_that_git_had_only_begun_stops_no_fetch(world, site, name, content):
    for tree in ("begun", "kept"):
        site.git("worktree", "add", "--lock", "--detach", "--no-checkout", world.root / tree)
    site.write(f".git/worktrees/begun/{name}", content)
    site.colleague().commit({"theirs.html": "theirs\n"}, push=True)

    world.succeeds("pull site")

    assert os.listdir(site.path / ".git/worktrees") == ["kept"]


def test_a_push_that_is_killed_is_not_called_refused(world, site):
    site.write("ours.html", "ours\n")
    hook(site, "pre-push", f"echo $PPID > {world.root}/push")
    hook(site.remote, "post-receive", f"kill -9 $(cat {world.root}/push)")

    job = world.fails("sync site", saying="The push may have arrived")

    assert "refused" not in job.explanation
    assert site.published("ours.html") == "ours"
