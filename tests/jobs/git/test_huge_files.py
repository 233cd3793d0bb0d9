"""No command holds a huge file in memory. It goes round the file, streams it, or refuses and says why."""

import os
import shutil

import pytest

from tests.support.credentials import GITHUB_TOKEN
from tests.support.memory import peak_memory
from tests.support.repository import Repository
from tests.support.world import offers

HUGE = 100 << 20
STREAMED = ("-c", "core.bigFileThreshold=1m")
START = b"a line of text\n" * 1000  # git looks only at the start to tell text from binary


def make_huge(file, start):
    """Write a sparse file. Each start gives it another size, which spares git from reading it to see an edit."""
    file.write_bytes(start)
    os.truncate(file, HUGE + len(start))


def commit_huge(site):
    site.git(*STREAMED, "add", "huge")
    site.git("update-ref", "HEAD", site.git("commit-tree", "-m", "By hand", "-p", "HEAD", site.git("write-tree")))


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    """A `.git` in which the file is staged. It is made once, since that is slow."""
    folder = Repository(tmp_path_factory.mktemp("huge"), {"PATH": os.environ["PATH"]})
    make_huge(folder.path / "huge", START)
    os.utime(folder.path / "huge", (1, 1))
    folder.git("init", "-q")
    folder.git(*STREAMED, "add", "huge")
    return folder.path / ".git"


@pytest.fixture(autouse=True)
def tracked_and_edited(site, staged):
    site.git("config", "core.compression", "1")
    shutil.copytree(staged / "objects", site.path / ".git/objects", dirs_exist_ok=True)
    shutil.copy(staged / "index", site.path / ".git")
    make_huge(site.path / "huge", b"edited\n" + START)
    site.commit({"index.html": "first\n"})
    shutil.copytree(site.path / ".git/objects", site.remote.path / "objects", dirs_exist_ok=True)
    site.remote.git("update-ref", "refs/heads/main", site.head)
    site.git("fetch", "-q")


@pytest.fixture
def bounded(world):
    def run(line):
        peak, printed = peak_memory(world, line)
        assert peak < 100e6, printed
        return printed

    return run


def test_diff_names_it_and_shows_the_rest(site, bounded):
    site.write(".git/info/attributes", "huge diff\n")  # so git takes it for text, however large
    site.write("index.html", "second\n")
    printed = bounded("diff site")
    assert "huge is over 8 MB, so it is not shown" in printed and "+second" in printed

    site.write("huge", "small now\n")
    assert "huge is over 8 MB" in bounded("diff site")


def test_commit_and_shelve_refuse_it_and_change_nothing(site, bounded):
    site.write(".git/info/exclude", "huge\n")  # which does nothing for a tracked file
    before = site.git("count-objects", "-v"), site.git("show-ref"), (site.path / "huge").stat().st_ctime_ns
    assert "huge is over 100 MB, so nothing was committed" in bounded("sync site")
    assert "huge is over 100 MB and has uncommitted edits, so nothing was shelved" in bounded("shelve site")
    assert (site.git("count-objects", "-v"), site.git("show-ref"), (site.path / "huge").stat().st_ctime_ns) == before


def test_if_it_is_allowed_it_is_shelved_in_pieces(site, bounded):
    site.write(".git/info/attributes", "huge onelane-allow\n")
    assert "shelved on onelane/shelf-1" in bounded("shelve site")
    assert site.git("diff", "--raw", "main", "onelane/shelf-1").endswith("M\thuge")
    with (site.path / "huge").open("rb") as file:
        assert file.read(len(START)) == START


def test_a_secret_beside_it_is_found_without_reading_it(site, bounded):
    site.commit({"notes": GITHUB_TOKEN})
    commit_huge(site)
    printed = bounded("push site")
    assert "holds a GitHub token" in printed and f"huge in commit {site.head[:7]} is over 100 MB" in printed


def test_it_is_not_merged(world, site, bounded):
    site.commit({"huge": "theirs\n"}, push=True)
    site.git("reset", "-q", "--soft", "HEAD^")
    ours = site.commit({"huge": "ours\n"})

    assert "since a file over 100 MB is never merged" in bounded("pull site")
    assert (offers(world.store.jobs[1]), site.head) == (["shelve site"], ours)


def test_a_revert_does_not_merge_it(site, bounded):
    shrunk = site.commit({"huge": "small\n"})
    pushed = site.commit({"huge": "small\nand more\n"}, push=True)
    assert "huge is over 100 MB and has changed on both sides" in bounded(f"revert site {shrunk}")
    assert site.remote.head == pushed


def test_an_agents_edit_to_it_is_named_and_does_not_land(site, bounded):
    site.configure_agent({"": {"shell": "echo edited >> huge; echo second > index.html"}})
    printed = bounded("ask site edit")
    assert "huge  over 8 MB" in printed and "+second" in printed
    assert "huge is over 100 MB" in bounded("land 1")
