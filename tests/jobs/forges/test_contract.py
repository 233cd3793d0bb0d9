"""What every forge's client does alike. `make check-gitea` runs this against a real Gitea too."""

import pytest

from onelane.jobs.forges import Denied, HeadMoved, NotFound, Refused
from tests.jobs.forges.conftest import client_of, push_branch, states
from tests.support.processes import wait_for


@pytest.fixture
def client(each_forge, world, site):
    return client_of(each_forge, world, site)


def test_a_commit_has_no_checks_until_one_begins_and_then_the_latest_of_each(client, each_forge, site):
    assert client.checks(site.head, branch="main") == []

    each_forge.set_status(site.head, "test", "failure")
    each_forge.set_status(site.head, "test", "success")
    each_forge.set_status(site.head, "build", "pending")
    each_forge.set_status(site.head, "lint", "failure", description="3 faults", url="https://ci.example.com/7")
    checks = client.checks(site.head, branch="main")

    assert states(checks) == [("build", "running"), ("lint", "failed"), ("test", "passed")]
    [lint] = [check for check in checks if check.name == "lint"]
    assert (lint.url, client.failure_text(lint)) == ("https://ci.example.com/7", "3 faults")
    assert lint.started_at


def test_a_failure_is_seen_on_whichever_page_it_is(client, each_forge, site):
    for number in range(105):
        each_forge.set_status(site.head, f"part {number}", "failure" if number in (0, 104) else "success")

    checks = client.checks(site.head, branch="main")

    assert len(checks) == 105
    assert {check.name for check in checks if check.state == "failed"} == {"part 0", "part 104"}


def test_a_pull_request_is_opened_once_followed_and_merged_at_the_head_that_was_named(client, site):
    first = push_branch(site, "onelane/prices")
    assert client.pull_request_from("onelane/prices", "main") is None

    opened = client.open_pull_request("onelane/prices", "main", "New\nprices", "They are lower.")

    assert (opened.title, opened.author, opened.state) == ("New prices", "ann", "open")
    assert (opened.head, opened.branch, opened.base) == (first, "onelane/prices", "main")
    assert (opened.fork, opened.draft, opened.merged_as) == (False, False, None)
    assert client.address.pull_request_in(opened.url) == opened.number
    assert client.open_pull_request("onelane/prices", "main", "Again", "") == opened
    assert client.pull_request_of(first) is None

    second = site.commit({"more.html": "more\n"}, push=True)
    wait_for(lambda: client.pull_request(opened.number).head == second)
    with pytest.raises(HeadMoved, match=second[:7]):
        client.merge(opened.number, first)
    merged = client.merge(opened.number, second)

    site.git("fetch", "-q")
    assert (site.git("rev-parse", "origin/main"), site.git("show", "origin/main:more.html")) == (merged, "more")
    found = client.pull_request(opened.number)
    assert (found.state, found.merged_as) == ("merged", merged)
    assert client.pull_request_of(merged) == client.pull_request_from("onelane/prices", "main") == found
    with pytest.raises(Refused, match="merged already"):
        client.merge(opened.number, second)


def test_a_repository_that_allows_only_squashes_gets_one_which_has_no_checks(client, each_forge, site):
    base, head = site.head, push_branch(site)
    number = each_forge.open("prices")
    each_forge.set_status(head, "test")
    each_forge.allow_only("squash")
    assert states(client.checks(head, pull_request=number)) == [("test", "passed")]

    merged = client.merge(number, head)

    site.git("fetch", "-q")
    assert site.git("log", "-1", "--format=%H %P", "origin/main") == f"{merged} {base}"
    assert client.checks(merged, branch="main") == []


def test_a_conflict_and_a_draft_are_refused_and_change_nothing(client, each_forge, site, monkeypatch):
    monkeypatch.setattr("onelane.jobs.forges.client._MERGE_PAUSES", (0, 0))
    draft, conflicting = push_branch(site, "draft"), push_branch(site, "clash", {"index.html": "theirs\n"})
    site.git("checkout", "-q", "main")
    base = site.push("ours")
    numbers = {draft: each_forge.open("draft", draft=True), conflicting: each_forge.open("clash")}

    assert [client.pull_request(number).draft for number in numbers.values()] == [True, False]
    for head, number in numbers.items():
        with pytest.raises(Refused, match=r"refused: \w") as refusal:
            client.merge(number, head)
        assert refusal.type is Refused
    assert site.git("ls-remote", "origin", "main").split()[0] == base


def test_a_forks_pull_request_is_known_for_one_and_is_never_taken_for_our_own(client, each_forge, site):
    head = push_branch(site)

    found = client.pull_request(each_forge.open("prices", fork=True))

    assert (found.fork, found.head, found.author) == (True, head, "bob")
    assert client.pull_request_from("prices", "main") is None


def test_a_closed_pull_request_is_not_merged_and_makes_way_for_a_new_one(client, each_forge, site):
    head = push_branch(site)
    each_forge.close(number := each_forge.open("prices"))

    assert client.pull_request(number).state == "closed"
    with pytest.raises(Refused, match="closed already"):
        client.merge(number, head)
    again = client.open_pull_request("prices", "main", "Prices", "")
    assert (again.state, client.pull_request_from("prices", "main")) == ("open", again)


def test_deploys_are_recorded_and_never_count_as_checks(client, each_forge, site):
    client.record_deploy(site.head, "staging", branch="main", succeeded=False, text="Long 🚀 " * 50)
    client.record_deploy(site.head, "live", branch="main", succeeded=True, text="By Ann", url="https://example.com")

    assert each_forge.deploys == [(site.head, "staging", "failure"), (site.head, "live", "success")]
    assert client.checks(site.head, branch="main") == []


def test_a_token_with_every_right_lacks_none_and_trying_them_makes_nothing(client, each_forge):
    assert client.missing_rights() == []

    assert each_forge.deploys == []
    with pytest.raises(NotFound, match="has no PR 1 on"):
        client.pull_request(1)


def test_a_wrong_token_or_repository_is_named_with_its_remedy(each_forge, world, site):
    with pytest.raises(NotFound, match=r"acme/other.*correct `forge`"):
        client_of(each_forge, world, site, repository="acme/other").pull_request(1)

    each_forge.dotenv = dict.fromkeys(each_forge.dotenv, "0123456789abcdef" * 2)
    with pytest.raises(Denied, match=rf"{each_forge.kind.upper()}_TOKEN.*Make a new one") as denial:
        client_of(each_forge, world, site).checks(site.head)
    assert "0123456789abcdef" not in str(denial.value)
