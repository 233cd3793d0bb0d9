"""What only a real Gitea can show: its own scopes, protection and ways of opening a pull request."""

import pytest

from onelane.jobs.forges import Denied, Refused
from tests.jobs.forges.conftest import client_of, push_branch

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture
def gitea(real_gitea, site):
    return real_gitea.host(site)


def test_a_token_that_may_only_read_sees_ci_and_is_told_what_it_lacks(gitea, world, site):
    gitea.dotenv = {"GITEA_TOKEN": gitea.server.token_for("bob", "read:repository")}
    client = client_of(gitea, world, site)

    assert client.checks(site.head) == []
    assert [lack.right for lack in client.missing_rights()] == [
        "the scope write:repository",
        "write access for its user",
    ]
    with pytest.raises(Denied, match="Give it the scope write:repository"):
        client.record_deploy(site.head, "live", branch="main", succeeded=True, text="")


def test_a_protected_branchs_refusal_is_passed_on(gitea, world, site):
    head, client = push_branch(site), client_of(gitea, world, site)
    gitea.protect(required_approvals=1)

    with pytest.raises(Refused, match=r"(?i)Gitea refused: .*approvals"):
        client.merge(gitea.open("prices"), head)


def test_a_pull_request_that_a_stranger_pushed_without_a_branch_counts_as_a_fork(gitea, world, site):
    site.commit({"index.html": "a stranger's\n"})
    site.git("push", "-q", gitea.server.remote(gitea.repository, "bob"), "HEAD:refs/for/main/prices")

    found = client_of(gitea, world, site).pull_request(1)

    assert (found.fork, found.author, found.head) == (True, "bob", site.head)
