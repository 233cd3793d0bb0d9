"""A protected project's work goes to a branch for a pull request."""

import pytest

from onelane.bot.views import events
from onelane.jobs.git.pull_request import pull_request_url
from tests.support.project import TWO_PAGES
from tests.support.repository import branches, hook

pytestmark = pytest.mark.site_files(TWO_PAGES)


def proposed(site):
    return [name for name in branches(site.remote) if name != "main"]


def test_work_goes_to_one_branch_however_often_it_is_synced(world, site):
    site.configure(protected=True)
    hook(site.remote, "post-receive", "echo 'Open https://git.example.com/ann/site/pulls/new/1'")
    site.write("index.html", "second\n")
    first = world.succeeds("sync site")
    [branch] = proposed(site)
    assert events.results(first) == [f"pushed {site.head[:7]} to {branch}"]
    assert [link.url for link in first.progress.links] == ["https://git.example.com/ann/site/pulls/new/1"]

    again = world.succeeds("sync site")
    assert (events.results(again)[-1], again.progress.changed) == (f"already pushed to {branch}", False)

    theirs = site.colleague().commit({"theirs": "1\n"}, push=True)
    site.write("index.html", "third\n")
    world.succeeds("sync site")
    assert proposed(site) == [branch]
    assert site.remote.git("rev-parse", "main", branch).split() == [theirs, site.head]


@pytest.mark.parametrize("how", ["--no-ff", "--squash"])
def test_the_folder_catches_up_once_the_pull_request_is_merged(world, site, how):
    site.configure(protected=True)
    site.commit({"index.html": "second\n"})
    site.commit({"index.html": "third\n"})
    world.succeeds("push site")
    [branch] = proposed(site)
    reviewer = site.colleague()
    reviewer.commit({"theirs": "1\n"}, push=True)
    world.succeeds("pull site")
    reviewer.git("merge", "--no-commit", how, f"origin/{branch}")
    reviewer.commit({}, "Pull request 1")
    reviewer.commit({"index.html": "edited after the merge\n"}, push=True)
    site.write("pricing.html", "new work\n")

    world.succeeds("sync site")

    [new] = set(proposed(site)) - {branch}
    assert site.remote.git("rev-parse", new, f"{new}^").split() == [site.head, reviewer.head]
    assert site.git("diff", "--name-only", "HEAD^") == "pricing.html"


def test_a_deploy_follows_a_squashed_pull_request(world, site):
    world.configure(f'projects.site = {{ path = "{site}", protected = true, targets.live.steps = "true" }}')
    site.write("index.html", "second\n")
    world.job("sync")
    [branch] = proposed(site)
    assert world.job("deploy")["commit"] == site.remote.head
    reviewer = site.colleague()
    reviewer.git("merge", "--squash", f"origin/{branch}")
    merged = reviewer.commit({}, "Pull request 1", push=True)

    job = world.job("deploy")

    assert (job["state"], job["commit"]) == ("succeeded", merged)
    assert events.notes(world.store.jobs[job["id"]]) == []


def test_a_reviewers_commit_is_not_overwritten(world, site):
    site.configure(protected=True)
    site.write("index.html", "second\n")
    world.succeeds("sync site")
    [branch] = proposed(site)
    reviewer = site.colleague()
    reviewer.git("switch", "-q", branch)
    suggestion = reviewer.commit({"suggestion": "1\n"}, push=True)
    site.write("index.html", "third\n")

    world.succeeds("sync site")

    assert {site.remote.git("rev-parse", name) for name in proposed(site)} == {suggestion, site.head}


GITHUB = "https://github.com/ann/site/compare/main...onelane/x?expand=1"


@pytest.mark.parametrize(
    ("address", "printed", "url"),
    [
        ("git@github.com:ann/site.git", "", GITHUB),
        ("git@github-work:ann/site", "", GITHUB),
        ("ssh://git@ssh.github.com:443/ann/site.git", "", GITHUB),
        ("https://ann:p@ss@github.com/ann/site.git/", "", GITHUB),
        (
            "https://gitlab.example.com:8443/a/b/site.git",
            "",
            "https://gitlab.example.com:8443/a/b/site/-/merge_requests/new"
            "?merge_request%5Bsource_branch%5D=onelane/x&merge_request%5Btarget_branch%5D=main",
        ),
        (
            "git@bitbucket.org:ann/site.git",
            "",
            "https://bitbucket.org/ann/site/pull-requests/new?source=onelane/x&dest=main",
        ),
        ("git@example.com:site", "remote:  https://a:b@example.com/compare/x  \n", "https://example.com/compare/x"),
        ("git@example.com:site", "remote: See https://example.com/status\n", None),
        ("/srv/github/site.git", "", None),
    ],
)
def test_the_link_fits_the_host_and_holds_no_credentials(address, printed, url):
    assert pull_request_url(address, "main", "onelane/x", printed) == url
