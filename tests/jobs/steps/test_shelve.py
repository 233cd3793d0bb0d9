"""`shelve` puts all local work on a branch, and loses none."""

import pytest

from onelane.bot.views import events
from tests.support.project import TWO_PAGES
from tests.support.repository import branches, hook, state

pytestmark = pytest.mark.site_files(TWO_PAGES)


def test_every_kind_of_work_is_kept_and_none_is_published(world, site):
    theirs = site.colleague().commit({"index.html": "theirs\n", "new.txt": "theirs\n"}, push=True)
    site.commit({"index.html": "committed\n"})
    site.write("pricing.html", "staged\n")
    site.git("add", "pricing.html")
    work = {"pricing.html": "edited again", "new.txt": "untracked", "a b/é.txt": "nested", "key": "ghp_" + "a1B2" * 9}
    for name, content in {**work, "db.local": "ignored", ".env": "A=b"}.items():
        site.write(name, content)
    site.git("init", "-q", "inner")
    hook(site, "pre-commit", "exit 1")

    job = world.succeeds("shelve site")

    shelf = f"onelane/shelf-{job.id}"
    assert events.results(job) == [f"shelved on {shelf}"]
    assert {name: site.git("show", f"{shelf}:{name}") for name in work} == work
    assert site.git("show", f"{shelf}^:pricing.html", f"{shelf}~2:index.html") == "staged\ncommitted"
    assert site.git("status", "--porcelain", "--ignored") == "?? .env\n?? inner/\n!! db.local"
    assert (site.git("branch", "--show-current"), site.head) == ("main", theirs)
    assert "Left in the folder, uncommitted: .env and inner/." in events.notes(job)
    assert site.remote.git("show-ref") == f"{theirs} refs/heads/main"

    assert events.results(world.succeeds("shelve site")) == ["nothing to shelve"]
    assert branches(site) == ["main", shelf]


def test_an_ignored_file_in_the_way_leaves_the_folder_as_it_was(world, site):
    site.colleague().commit({".gitignore": "", "db.local": "theirs\n"}, push=True)
    site.write("db.local", "the only copy\n")
    site.write("draft", "untracked\n")
    before = state(site)

    job = world.fails("shelve site", saying="db.local")

    assert events.results(job) == []
    site.git("branch", "-D", f"onelane/shelf-{job.id}")
    assert state(site) == before


def test_a_shelf_that_a_person_checked_out_is_theirs(world, site):
    site.git("switch", "-q", "-c", "onelane/shelf-1")
    world.fails("shelve site", saying="the branch onelane/shelf-1")
