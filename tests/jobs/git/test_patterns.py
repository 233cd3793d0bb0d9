"""Which commits and files fall under a target's `paths`."""

import pytest

from onelane.jobs.git.command import Git
from onelane.jobs.git.patterns import commits_under, files_under
from onelane.jobs.process.executor import DirectExecutor

FILES = ["api/web/a.py", "web/:odd\nname", "web/README.md", "web/docs/a.html", "web/index.html"]


@pytest.fixture
def git(site):
    return Git(DirectExecutor(), str(site))


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ([], FILES),
        (["web/"], FILES),
        (["/web/"], FILES[1:]),
        (["/web/", "!*.md", "!/web/docs/"], [FILES[1], FILES[4]]),
        (["**/a.*"], [FILES[0], FILES[3]]),
        (["/mobile/"], []),
    ],
)
def test_the_last_pattern_that_matches_a_file_decides(site, git, patterns, expected):
    before, after = site.head, site.commit(dict.fromkeys(FILES, "new\n"))
    assert files_under(git, patterns, before, after) == files_under(git, patterns, after, before) == expected
    assert commits_under(git, patterns, f"{before}..{after}") == ([after] if expected else [])


def test_a_file_that_moves_away_counts_and_a_merge_counts_only_for_its_own_edits(site, git):
    first, added = site.head, site.commit({"web/a": "a\n"})
    site.git("checkout", "-q", "-b", "side")
    site.git("mv", "web/a", "a")
    moved = site.commit({"b": "b\n"})
    site.git("checkout", "-q", "main")
    site.commit({"api/a": "api\n"})
    site.git("merge", "-q", "side", "-m", "Merge")
    assert commits_under(git, ["/web/"], "HEAD") == [moved, added]
    assert commits_under(git, ["index.html"], "HEAD") == [first]
    site.write("web/b", "slipped in\n")
    site.git("add", "web/b")
    site.git("commit", "-q", "--amend", "--no-edit")
    assert commits_under(git, ["/web/"], "HEAD") == [site.head, moved, added]


@pytest.mark.parametrize(("pattern", "counts"), [("lib/", True), ("/vendor/lib/src/", True), ("/vendor/other/", False)])
def test_a_submodule_stands_for_all_that_is_in_it(site, git, pattern, counts):
    before = site.head
    site.git("update-index", "--add", "--cacheinfo", f"160000,{before},vendor/lib")
    site.git("commit", "-q", "-m", "Add a submodule")
    assert files_under(git, [pattern], before, site.head) == (["vendor/lib"] if counts else [])
