"""Git beside an editor, a person at a terminal, a crash, a full disk and a silent remote."""

import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.jobs.git.small_disk import nearly_full, needs_mount, small_disk
from tests.support.project import FREE, ONE_PAGE, TWO_PAGES
from tests.support.repository import Editor, branches, files, hook, state
from tests.support.skips import needs_root
from tests.support.world import offers

# The real program, but with a second's patience in place of a minute's.
IMPATIENT = """
import sys
from onelane.bot.cli import main
from onelane.jobs.git import command
command.SILENCE_LIMIT = 1
del sys.argv[0]
sys.exit(main())
"""

pytestmark = pytest.mark.site_files(TWO_PAGES)


def pause_at_the_ref(world, site, phase):
    """Stop a job once: just before (`prepared`) or after (`committed`) the branch moves."""
    return hook(
        site,
        "reference-transaction",
        f'test "$1" = {phase} && grep -q " refs/heads/main$" && rm "$0" || exit 0\n{world.gate("ref")}',
    )


def kill_at_the_ref(world, line):
    process = world.start(line)
    shell = psutil.Process(world.wait_at("ref"))
    git = shell.parent()
    process.kill()
    process.wait()
    psutil.wait_procs([git, shell])


@pytest.mark.parametrize("verb", ["pull", "sync", "shelve"])
def test_a_file_that_is_saved_all_the_while_loses_nothing(world, site, verb):
    theirs = site.colleague().commit({"index.html": "theirs\nfirst\n", "pricing.html": "theirs\n"}, push=True)
    with Editor(site, "index.html") as editor:
        job = world.run_job(f"{verb} site")
    assert job.state == "succeeded" or "index.html" in job.explanation
    assert site.read("index.html").split()[1:] == editor.lines or verb == "shelve"
    assert set(editor.lines) <= {
        *site.read("index.html").split(),
        *site.git("log", "--all", "-p").replace("+", "").split(),
    }
    assert site.read("pricing.html") == ("theirs\n" if job.state == "succeeded" else "free\n")
    assert site.remote.git("rev-list", theirs, "^main") == ""


@pytest.mark.parametrize("verb", ["pull", "shelve"])
@pytest.mark.parametrize("name", ["index.html", "new.html"])
def test_a_save_after_git_has_looked_is_not_overwritten(world, site, verb, name):
    site.commit({".gitattributes": "z filter=slow\n"}, push=True)
    site.colleague().commit(dict.fromkeys(("a", "index.html", "new.html", "z"), "theirs\n"), push=True)
    site.git("config", "filter.slow.smudge", f"echo just saved > {site}/{name}; cat")
    before = files(site)

    world.fails(f"{verb} site", saying=f"uncommitted work in {name}")

    assert files(site) == before | {name: b"just saved\n"}


@needs_root
def test_a_file_of_another_user_goes_back_too(world, site):
    site.colleague().commit({"index.html": "theirs\n", "pricing.html": "theirs\n"}, push=True)
    os.chown(site.path / "index.html", 65534, 65534)
    hook(site, "reference-transaction", 'test "$1" != prepared || ! grep -q " refs/heads/main$"')
    before = state(site)

    world.fails("pull site", saying="could not move", through=["setpriv", "--bounding-set=-fowner,-dac_override"])

    assert state(site) == before


@pytest.mark.site_files(ONE_PAGE)
def test_an_editor_beside_land_keeps_its_work_and_so_does_one_in_the_worktree(world, site):
    site.configure_agent({"": FREE}, check=world.gate("check"))
    world.output("ask site free")
    with Editor(site, "index.html") as editor:
        landing = world.start("land 1")
        world.wait_at("check")
        world.worktree().write("late.txt", "written during land\n")
        world.open("check")
        output = "".join(landing.communicate())

    assert (landing.returncode, site.published()) == (0, "There is a free tier.")
    assert site.read("index.html").split() == ["first", *editor.lines]
    assert "refs/onelane/saved/2" in output and "late.txt" in output
    assert site.git("show", "refs/onelane/saved/2:late.txt") == "written during land"
    assert site.remote.git("ls-tree", "--name-only", "main") == "index.html"
    assert os.listdir(world.home / "worktrees") == [".env"]


@pytest.mark.site_files(ONE_PAGE)
def test_a_save_that_makes_the_worktrees_folder_again_stays(world, site):
    site.configure_agent({"": FREE}, check="echo late > $HOME/.onelane/worktrees/1/late.txt")
    world.output("ask site free")
    folder = world.worktree().path
    save = f"mkdir {folder}; echo last > {folder}/last.txt"
    site.write(".git/info/attributes", "late.txt filter=saving\n")
    site.git("config", "filter.saving.clean", f"cat; {save}")

    assert f"{folder} just now stays" in world.output("land 1")

    assert (folder / "last.txt").read_text() == "last\n"


@needs_mount
def test_a_file_that_does_not_fit_on_the_disk_fails_the_job_and_is_never_shipped_cut(world, site):
    large = "a line of text\n" * 200_000
    site.colleague().commit({"large.txt": large, "index.html": "theirs\n"}, push=True)
    site.configure('[projects.site.targets.live]\nsteps = "cp large.txt ~"\n')
    with small_disk(site.path):
        before = state(site)
        with nearly_full(site.path, 1_000_000):
            world.fails("sync site", saying="could not move")
        assert state(site) == before
        world.succeeds("ship site")
    assert (world.user / "large.txt").read_text() == large


@needs_mount
def test_a_checkout_that_does_not_fit_on_the_disk_runs_no_step(world, site):
    large = "a line of text\n" * 200_000
    site.configure('[projects.site.targets.live]\nsteps = "cat *.txt > ~/live || true"\n')
    world.succeeds("deploy site")
    site.commit({"large.txt": large}, push=True)
    with small_disk(targets := world.home / "checkouts/site/targets"):
        with nearly_full(targets, 1_000_000):
            world.fails("deploy site", saying="could not be checked out")
        assert (world.user / "live").read_text() == ""
        world.succeeds("deploy site")
    assert (world.user / "live").read_text() == large


@pytest.mark.parametrize("phase", ["prepared", "committed"])
@pytest.mark.parametrize("verb", ["pull", "shelve"])
def test_the_next_job_mends_what_a_kill_left_and_keeps_later_edits(world, site, verb, phase):
    colleague = site.colleague()
    colleague.git("rm", "-q", "pricing.html")
    colleague.commit({"index.html": "theirs\n", "new/a": "theirs\n", "new/b": "theirs\n"}, push=True)
    site.write("draft", "mine\n")
    pause_at_the_ref(world, site, phase)
    kill_at_the_ref(world, f"{verb} site")
    assert site.git("branch", "--show-current") == "main"
    site.write("later", "mine\n")

    world.succeeds("sync site")

    shelved = verb == "shelve" and phase == "committed"
    mine = dict.fromkeys(["later"] if shelved else ["later", "draft"], b"mine\n")
    assert files(site) == files(colleague) | mine
    assert (site.remote.head, site.git("status", "--porcelain")) == (site.head, "")
    assert not shelved or site.git("show", "onelane/shelf-1:draft") == "mine"


def test_a_file_that_is_edited_after_a_kill_is_not_put_back(world, site):
    site.colleague().commit({"index.html": "theirs\n", "pricing.html": "theirs\n"}, push=True)
    pause_at_the_ref(world, site, "prepared")
    kill_at_the_ref(world, "pull site")
    site.write("index.html", "edited since\n")

    world.succeeds("commit site")

    assert (site.read("index.html"), site.read("pricing.html")) == ("edited since\n", "free\n")


@pytest.mark.parametrize("way_out", ["shelve", "git add"])
def test_half_of_the_work_that_a_killed_shelve_was_taking_away_is_not_published(world, site, way_out):
    pushed = site.head
    site.commit({"index.html": "first\nfeature\n", "pricing.html": "feature\n"})
    pause_at_the_ref(world, site, "prepared")
    kill_at_the_ref(world, "shelve site")
    site.write("index.html", site.read("index.html") + "later\n")
    (site.path / ".git/index.lock").unlink()
    site.commit({"other.html": "by hand\n"})

    for _ in range(2):
        assert offers(world.fails("sync site", saying="index.html changed after a shelve")) == ["shelve site"]
    assert (site.remote.head, site.read("index.html")) == (pushed, "first\nlater\n")

    world.succeeds("shelve site") if way_out == "shelve" else site.git("add", "index.html")
    world.succeeds("sync site")


def test_a_kill_in_a_rebase_leaves_no_work_tree_for_git_to_trip_over(world, site):
    site.commit({"index.html": "ours\n"})
    site.write(".git/info/attributes", "index.html merge=slow\n")
    site.colleague().commit({"index.html": "theirs\n"}, push=True)
    site.git("config", "merge.slow.driver", world.gate("merging"))
    job = world.start("pull site")
    world.wait_at("merging")
    job.kill()
    job.wait()
    assert len(site.git("worktree", "list").splitlines()) == 1  # git would read a half-made one's HEAD, and fail

    world.open("merging")
    world.succeeds("sync site")


def crash_in_a_pull(world, site, phase):
    """Kill a pull, and delete git's lock as git tells people to. Return the files that were being pulled."""
    colleague = site.colleague()
    colleague.commit(dict.fromkeys(("index.html", "pricing.html", "new.html"), "theirs\n"), push=True)
    pause_at_the_ref(world, site, phase)
    kill_at_the_ref(world, "pull site")
    (site.path / ".git/index.lock").unlink()
    return files(colleague)


def test_what_a_person_stages_after_a_crash_is_not_reverted(world, site):
    theirs = crash_in_a_pull(world, site, "prepared")
    site.git("add", "--all")

    world.succeeds("pull site")

    assert (files(site), site.git("status", "--porcelain")) == (theirs, "")


def test_the_index_follows_the_branch_although_a_person_deleted_the_lock(world, site):
    crash_in_a_pull(world, site, "committed")
    site.write("mine", "staged\n")
    site.git("add", "mine")

    world.succeeds("pull site")

    assert site.git("status", "--porcelain") == "A  mine"


@pytest.mark.parametrize("phase", ["prepared", "committed"])
def test_a_file_that_a_person_deletes_after_a_crash_does_not_come_back(world, site, phase):
    crash_in_a_pull(world, site, phase)
    (site.path / "pricing.html").unlink()
    site.git("commit", "-qam", "No prices")

    world.succeeds("commit site")

    assert "pricing.html" not in files(site)


def test_a_write_through_an_open_file_is_kept_although_it_comes_as_the_branch_moves(world, site):
    site.colleague().commit({"index.html": "theirs\n"}, push=True)
    pause_at_the_ref(world, site, "committed")
    with (site.path / "index.html").open("a", buffering=1) as kept_open:
        job = world.start("pull site")
        world.wait_at("ref")
        kept_open.write("late\n")
        world.open("ref")
        assert "refs/onelane/saved/1" in "".join(job.communicate())

    assert (job.returncode, site.read("index.html")) == (0, "theirs\n")
    assert site.git("show", "refs/onelane/saved/1:index.html") == "first\nlate"


def once_as_git_reads(site, name, script):
    """Run a script in the folder when git has just read this file."""
    once = site.write(".git/once", f'rm "$0"; unset GIT_INDEX_FILE; {script}')
    site.write(".git/info/attributes", f"{name} filter=once\n")
    site.git("config", "filter.once.clean", f"cat; test ! -e {once} || sh {once} >&2")


def test_a_file_that_git_read_in_the_middle_of_a_save_is_read_again(world, site):
    once_as_git_reads(site, "new.html", "echo second half >> new.html")
    site.write("new.html", "first half\n")

    world.succeeds("sync site")

    assert site.remote.git("show", "main:new.html") == "first half\nsecond half"


def test_a_branch_that_a_person_only_visits_meanwhile_is_not_published(world, site):
    site.git("switch", "-qc", "feature")
    site.commit({"pricing.html": "not ready\n"})
    site.git("switch", "-q", "main")
    once_as_git_reads(site, "index.html", "git switch -q feature")
    site.write("index.html", "later\n")  # as long as it was, so that git reads it before it stages anything
    hook(site, "pre-commit", "unset GIT_INDEX_FILE; git switch -q main")

    world.run_job("sync site")

    assert site.remote.git("show", "main:pricing.html") == "free"


def test_a_merge_that_a_person_begins_meanwhile_is_not_shelved_from_under_them(world, site):
    site.git("switch", "-qc", "feature")
    site.commit({"pricing.html": "feature\n"})
    site.git("switch", "-q", "main")
    merge = f"env -u GIT_DIR git -C {site} merge -q --no-ff --no-commit feature >&2"
    site.git("config", "remote.origin.uploadpack", f"{merge}; git upload-pack")

    world.fails("shelve site", saying="in the middle of a `git merge`")

    assert site.git("status", "--porcelain") == "M  pricing.html"


def test_what_a_crash_of_0_1_0_may_have_half_written_is_named_and_not_committed(world, site):
    journal = site.write(".git/onelane-move.json", json.dumps([site.head, site.head, {"index.html": "1 2 3"}]))
    site.write("index.html", "fir")
    assert str(journal) in world.fails("sync site", saying="index.html, which may be incomplete").explanation


def test_a_commit_that_a_person_pushes_meanwhile_is_not_reverted(world, site):
    site.write("index.html", "for the job\n")
    hook(site, "pre-commit", f'rm "$0"; {world.gate("scanned")}')
    job = world.start("sync site")
    world.wait_at("scanned")
    theirs = site.commit({"pricing.html": "by a person\n"}, push=True)
    world.open("scanned")

    assert job.wait(60) == 0
    assert site.remote.git("rev-parse", "main^") == theirs
    assert site.remote.git("show", "main:pricing.html", "main:index.html") == "by a person\nfor the job"


def test_what_a_person_stages_during_a_hook_stays_staged(world, site):
    site.write("index.html", "for the job\n")
    hook(site, "pre-commit", world.gate("hook"))
    job = world.start("commit site")
    world.wait_at("hook")
    site.write("new.html", "only in the index\n")
    site.write("index.html", "staged later\n")
    site.git("add", "new.html", "index.html")
    site.git("rm", "-q", "pricing.html")
    (site.path / "new.html").unlink()
    world.open("hook")

    assert job.wait(60) == 0
    assert site.git("status", "--porcelain") == "M  index.html\nAD new.html\nD  pricing.html"
    assert site.git("show", ":new.html", "HEAD:index.html") == "only in the index\nfor the job"


def test_a_branch_that_a_person_switches_to_meanwhile_is_neither_committed_to_nor_pushed(world, site):
    pushed = site.head
    site.write("index.html", "second\n")
    hook(site, "pre-commit", "unset GIT_INDEX_FILE; git switch -qc feature")
    world.fails("sync site", saying="on the branch feature")
    assert site.git("rev-parse", "main", "feature").split() == [pushed, pushed] and site.remote.head == pushed


def test_a_new_folder_of_packages_is_refused_by_name_unless_it_is_allowed(world, site):
    pushed = site.head
    for name in ("web/node_modules/a/index.js", "web/node_modules/a/node_modules/b.js", "env/pyvenv.cfg", "env/bin/x"):
        site.write(name, name)
    objects = site.git("count-objects")
    world.fails("sync site", saying="env/ and web/node_modules/ holds installed packages (4 files)")
    assert site.git("count-objects") == objects

    site.commit({".gitignore": "env\n", "web/node_modules/a/index.js": "1"})
    assert offers(world.fails("push site", saying="web/node_modules/ holds")) == ["shelve site"]
    assert site.remote.head == pushed

    site.write(".gitattributes", "web/node_modules/** onelane-allow\n")
    world.succeeds("sync site")
    site.commit({".gitattributes": "", "web/node_modules/c.js": "once it is there, it is the project's own"})
    world.succeeds("sync site")


@pytest.mark.site_files(ONE_PAGE)
def test_an_agents_folder_of_packages_does_not_land(world, site):
    site.configure_agent({"": {"shell": "mkdir node_modules; touch node_modules/a.js"}})
    world.output("ask site install")
    assert "node_modules/ holds installed packages" in world.output("land 1", code=1)


@pytest.mark.parametrize("scheme", ["http", "git", "ssh"])
@pytest.mark.parametrize("line", ["pull site", "deploy site"])
def test_a_remote_that_never_answers_is_given_up(world, site, scheme, line):
    site.configure('[projects.site.targets.live]\nsteps = "true"\n', branch="main")
    site.git("config", "core.sshCommand", "cat > /dev/null #")
    site.git("config", "ssh.variant", "ssh")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        site.git("remote", "set-url", "origin", f"{scheme}://127.0.0.1:{silent.getsockname()[1]}/site.git")
        world.fails(line, saying="origin did not answer for 1", through=[sys.executable, "-c", IMPATIENT])


def test_time_in_a_hook_is_not_silence(world, site):
    for repository, name in ((site, "pre-push"), (site.remote, "pre-receive")):
        hook(repository, name, "sleep 1.5")
    site.write("index.html", "second\n")
    job = world.run_job("sync site", through=[sys.executable, "-c", IMPATIENT.replace("= 1", "= 1.2")])
    assert (job.state, site.remote.head) == ("succeeded", site.head)


def test_a_project_that_is_renamed_gets_no_second_job_until_the_first_has_ended(world, site):
    task = f'[tasks.slow]\nproject = "site"\nsteps = "{world.gate("slow")}"\n'
    site.configure(task)
    first = world.start("run slow")
    world.wait_at("slow")
    world.configure(f'projects.shop.path = "{site}"')
    site.write("index.html", "second\n")

    job = world.run_job("sync shop")
    assert (job.state, job.reason, branches(site.remote)) == ("skipped", "busy", ["main"])
    assert "#1 run slow is still working" in job.explanation and site.git("status", "--porcelain")

    first.send_signal(signal.SIGINT)
    first.wait(60)
    world.succeeds("sync shop")


def test_a_folder_that_loses_its_repository_does_not_fall_to_one_further_up(world, site):
    subprocess.run(["git", "init", "-q", world.root], check=True, env=world.env)
    task = '[tasks.odd]\nproject = "site"\nsteps = ["rm -rf .git", { do = "commit" }]\n'
    site.configure(task)
    world.fails("run odd", saying="is no longer a git repository")
