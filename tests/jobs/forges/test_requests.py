"""Where the token goes, what a failure says, and what becomes of a write whose answer is lost."""

import ssl
import time

import pytest
import trustme

from onelane.jobs.forges import Denied, ForgeError, Refused, Unavailable
from tests.jobs.forges.conftest import client_of, push_branch
from tests.support.forge_stand_in import GitHub
from tests.support.host import serving


@pytest.fixture
def client(forge, world, site):
    return client_of(forge, world, site)


@pytest.fixture
def elsewhere(world, site):
    """A second server, which the token is not for."""
    return world.forge(site)


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("onelane.jobs.forges.client._MERGE_PAUSES", (0, 0, 0))


@pytest.mark.parametrize("status", [301, 302, 307])
def test_a_redirect_to_another_origin_is_not_followed(client, forge, elsewhere, site, status):
    forge.fail(status=status, headers={"Location": f"{elsewhere.url}/sign-in?session=1"})

    for request in (lambda: client.checks(site.head), lambda: client.open_pull_request("a", "main", "A", "")):
        with pytest.raises(ForgeError, match=f"redirects to {elsewhere.url}/sign-in, .*`forge.api`"):
            request()
    assert elsewhere.calls == []


def test_a_renamed_repository_is_followed_but_a_write_is_never_turned_into_a_read(forge, world, site):
    push_branch(site)
    client = client_of(forge, world, site, repository="acme/old")
    for status in (301, 307):
        forge.fail("POST .*/old/", status, headers={"Location": f"{forge.root}/pulls"}, times=1)
    forge.fail("GET .*/old/pulls/1", 301, headers={"Location": f"{forge.url}{forge.root}/pulls/1"})

    with pytest.raises(ForgeError, match="redirects"):
        client.open_pull_request("prices", "main", "Prices", "")
    assert client.open_pull_request("prices", "main", "Prices", "") == client.pull_request(1)


def test_a_link_to_the_next_page_is_never_followed(client, forge, elsewhere, site):
    link = {"Link": f'<{elsewhere.url}/more>; rel="next"'}
    forge.fail("/status", 200, body={"statuses": []}, headers=link)

    assert (client.checks(site.head), elsewhere.calls) == ([], [])


def test_a_log_on_another_host_is_fetched_without_the_token(client, forge, elsewhere, site):
    forge.set_check(site.head, "test", "failure")
    forge.log_host = elsewhere.url
    elsewhere.fail("/logs/", 200, body=b"1 failed\n")

    assert client.failure_text(client.checks(site.head)[0]) == "1 failed"
    assert [call.headers["Authorization"] for call in elsewhere.calls] == [None]


def test_asking_again_costs_nothing_until_the_answer_changes(client, forge, world, site):
    forge.set_check(site.head, "test", "pending")
    first = client.checks(site.head)
    forge.calls.clear()

    assert client_of(forge, world, site).checks(site.head) == first
    assert {call.answer.status for call in forge.calls} == {304}
    forge.set_check(site.head, "test", "failure")
    assert [check.state for check in client.checks(site.head)] == ["failed"]


@pytest.mark.parametrize(
    ("status", "message", "headers", "pause"),
    [
        (429, "No", {"Retry-After": 500, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 2000}, 500),
        (403, "No", {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 2000}, 1000),
        (403, "You have exceeded a secondary rate limit", {"X-RateLimit-Remaining": 9, "X-RateLimit-Reset": 2000}, 60),
        (429, "No", {"Retry-After": "soon"}, 60),
        (429, "No", {"Retry-After": 10**9}, 3600),
    ],
)
def test_after_a_rate_limit_nothing_is_asked_until_it_is_over(
    client, forge, world, site, monkeypatch, status, message, headers, pause
):
    monkeypatch.setattr(time, "time", lambda: 1000)
    forge.fail("/check-runs", status, body={"message": message}, headers=headers, times=1)  # whose 403 is passed over

    for each in (client, client_of(forge, world, site)):
        with pytest.raises(Unavailable, match=r"GITHUB_TOKEN has reached GitHub's rate limit. Try again in") as limit:
            each.checks(site.head)
        assert (limit.value.retry_at, len(forge.calls)) == (1000 + pause, 2)

    monkeypatch.setattr(time, "time", lambda: 1001 + pause)
    assert client.checks(site.head) == []


@pytest.mark.parametrize(
    ("status", "body", "error", "saying"),
    [
        (0, None, Unavailable, "could not be reached"),
        (502, b"<html>Bad gateway</html>", Unavailable, "answered 502"),
        (200, b"<html>Sign in</html>", ForgeError, "is not one of GitHub's"),
        (200, {"statuses": "none"}, ForgeError, "is not one of GitHub's"),
        (403, b"Blocked by policy\n", Denied, r"\(Blocked by policy\). Give it Commit statuses: read on acme/site"),
        (422, {"message": "Failed", "errors": [{"field": "base", "code": "invalid"}]}, Refused, "Failed: base invalid"),
        (400, {"message": {"title": ["is blank", "is short"]}}, Refused, "title is blank is short"),
        (400, {"error": "sha is missing"}, Refused, "refused: sha is missing"),
    ],
)
def test_each_failure_is_told_apart_and_put_in_words(client, forge, site, status, body, error, saying):
    forge.fail(status=status, body=body)

    with pytest.raises(ForgeError, match=saying) as raised:
        client.checks(site.head)
    assert raised.type is error


def test_a_forge_that_does_not_answer_is_given_up_on(client, forge, site, monkeypatch):
    monkeypatch.setattr("onelane.jobs.forges.api.QUICK", 0.05)

    with forge.lock, pytest.raises(Unavailable, match="timed out"):
        client.checks(site.head)


def test_no_error_holds_the_token(client, forge, world, site):
    forge.fail(status=401, body={"message": f"No such token: {forge.token}"})
    with pytest.raises(Denied, match=r"No such token: \[secret\]"):
        client.checks(site.head)

    forge.dotenv = {"GITHUB_TOKEN": "two\nlines"}
    with pytest.raises(Denied, match="line break") as denial:
        client_of(forge, world, site)
    assert "lines" not in str(denial.value)


def test_the_proxy_in_dotenv_is_used_unless_no_proxy_has_the_forge(forge, elsewhere, world, site):
    forge.dotenv |= {"HTTP_PROXY": elsewhere.url.removeprefix("http://")}
    elsewhere.fail(status=503)
    with pytest.raises(Unavailable):
        client_of(forge, world, site).checks(site.head)
    assert elsewhere.calls[0].path.startswith(forge.url) and not forge.calls

    forge.dotenv |= {"NO_PROXY": "fd00::/8,127.0.0.1"}
    assert client_of(forge, world, site).checks(site.head) == []


def test_a_private_ca_is_trusted_only_once_dotenv_names_it(world, site):
    authority, context, forge = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), GitHub(site.remote)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(world.root / "ca.pem")
    forge.socket = context.wrap_socket(forge.socket, server_side=True)
    api = forge.url.replace("http:", "https:")

    with serving(forge):
        with pytest.raises(ForgeError, match=r"is not trusted.*SSL_CERT_FILE"):
            client_of(forge, world, site, api=api).checks(site.head)
        forge.dotenv |= {"SSL_CERT_FILE": str(world.root / "ca.pem")}
        assert client_of(forge, world, site, api=api).checks(site.head) == []


@pytest.mark.parametrize("status", [0, 504])
def test_a_write_whose_answer_is_lost_is_looked_for_and_not_repeated(any_forge, world, site, status):
    head, client = push_branch(site), client_of(any_forge, world, site)
    any_forge.fail("^(POST|PUT)", status, after=True)

    opened = client.open_pull_request("prices", "main", "Prices", "")

    assert client.merge(opened.number, head) == any_forge.tip("main") != head
    assert len([call for call in any_forge.calls if call.method != "GET"]) == 2


def test_a_merge_that_cannot_be_looked_at_is_not_said_to_have_failed(any_forge, world, site):
    head, client = push_branch(site), client_of(any_forge, world, site)
    any_forge.fail("/(pulls|merge_requests)/", 0, after=True)

    with pytest.raises(Unavailable, match="PR 1 may have been merged"):
        client.merge(any_forge.open("prices"), head)


@pytest.mark.parametrize("any_forge", ["gitea", "gitlab"], indirect=True)
def test_a_forge_that_is_still_checking_is_asked_again_but_not_for_ever(any_forge, world, site, no_pauses):
    head, client = push_branch(site), client_of(any_forge, world, site)
    number, any_forge.undecided = any_forge.open("prices"), 7

    with pytest.raises(Refused):
        client.merge(number, head)
    assert client.merge(number, head) == any_forge.tip("main")


def test_a_refusal_is_passed_on_at_once_and_a_missing_right_is_named(any_forge, world, site):
    head, client = push_branch(site), client_of(any_forge, world, site)
    number, any_forge.refusal = any_forge.open("prices"), "At least 1 approving review is required."

    with pytest.raises(Refused, match=r"refused: At least 1 approving review is required\.$"):
        client.merge(number, head)
    assert len([call for call in any_forge.calls if call.method != "GET"]) == 1

    any_forge.lacking = {"contents"}
    with pytest.raises(Denied, match="Give it"):
        client.merge(number, head)


def test_the_configured_merge_method_wins(any_forge, world, site):
    base, head = site.head, push_branch(site)

    merged = client_of(any_forge, world, site, merge="squash").merge(any_forge.open("prices"), head)

    assert site.remote.git("log", "-1", "--format=%P", merged) == base


def test_a_fork_that_was_deleted_is_still_a_fork(any_forge, world, site):
    push_branch(site)

    assert client_of(any_forge, world, site).pull_request(any_forge.open("prices", fork="deleted")).fork


def test_an_agents_text_runs_no_command_closes_no_issue_and_holds_no_token(any_forge, world, site):
    push_branch(site)
    text = f"/merge\r/close\n````\n@all ![](x) Closes #12, acme/site/issues/3\n{any_forge.token}"

    client_of(any_forge, world, site).open_pull_request("prices", "main", f"@all fixes #12 {any_forge.token}", text)

    pull, unseen = any_forge.pull(1), "\N{WORD JOINER}"
    assert pull.title == f"`@{unseen}all` fixes `#{unseen}12` [secret]"
    assert pull.body.split("\n") == [
        *("`````text", " /merge", " /close", "````"),
        *(f"@all ![](x) Closes #{unseen}12, acme/site/issues/{unseen}3", "[secret]", "`````"),
    ]
