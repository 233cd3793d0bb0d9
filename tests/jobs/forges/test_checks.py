"""Reading CI. Each test is a way in which a forge can look green, or red, when it is not."""

import pytest

from onelane.jobs.forges import Denied, NotFound
from onelane.jobs.model import Check
from tests.jobs.forges.conftest import client_of, push_branch, states


@pytest.fixture
def seen(any_forge, world, site):
    """The states of the checks on main's commit, or with the options of `Forge.checks`."""
    client = client_of(any_forge, world, site)
    return lambda commit=None, **options: states(client.checks(commit or site.head, **options or {"branch": "main"}))


def on(*kinds):
    return pytest.mark.parametrize("any_forge", kinds, indirect=True)


def test_a_green_status_does_not_hide_a_job_that_is_running_or_red(any_forge, site, seen):
    any_forge.set_status(site.head, "licence")
    any_forge.set_check(site.head, "test", "pending")
    assert {("licence", "passed"), ("test", "running")} <= set(seen())

    any_forge.set_check(site.head, "test", "failure")
    assert seen() == [("licence", "passed"), ("test", "failed")]


@on("github", "gitlab")
@pytest.mark.parametrize(("word", "state"), [("pending", "running"), ("failure", "failed"), ("novel", "unknown")])
def test_a_run_that_is_not_green_shows_although_all_its_jobs_are(any_forge, site, seen, word, state):
    any_forge.set_check(site.head, "build")
    any_forge.set_run(site.head, word)

    assert {found for _, found in seen()} == {"passed", state}


@on("github")
def test_an_unfinished_run_shows_beside_its_running_job_which_may_be_ignored(any_forge, site, seen):
    any_forge.set_check(site.head, "slow", "pending")

    assert seen() == [("CI", "running"), ("slow", "running")]


@on("gitlab")
def test_the_stages_behind_a_manual_job_are_not_waited_for(any_forge, site, seen):
    any_forge.set_check(site.head, "approve", "manual")
    any_forge.set_check(site.head, "publish", "created")
    any_forge.set_run(site.head, "manual")

    assert seen() == [("approve", "blocked"), ("publish", "blocked")]


def test_a_summary_job_that_was_skipped_passes_only_in_a_green_run(any_forge, site, seen):
    any_forge.set_check(site.head, "summary", "skipped")
    assert seen() == [("summary", "skipped")]

    for word, state in (("pending", "running"), ("failure", "blocked"), ("success", "skipped")):
        any_forge.set_check(site.head, "test", word)
        assert dict(seen())["summary"] == state


@on("github", "gitlab")
def test_a_failure_that_the_run_allows_neither_passes_nor_fails(any_forge, site, seen):
    any_forge.set_check(site.head, "test")
    any_forge.set_check(site.head, "nightly", "failure", allowed_to_fail=True)

    assert seen() == [("nightly", "skipped"), ("test", "passed")]


@pytest.mark.parametrize(
    ("any_forge", "meanings"),
    [
        (
            "github",
            {"neutral": "passed", "queued": "running", "waiting": "running", "action_required": "blocked"}
            | dict.fromkeys(("cancelled", "stale", "timed_out"), "failed"),
        ),
        ("gitea", {"error": "failed", "warning": "unknown"}),
        ("gitlab", {"created": "running", "canceled": "failed", "manual": "blocked", "scheduled": "blocked"}),
    ],
    indirect=["any_forge"],
)
def test_each_of_a_forges_words_has_its_meaning_and_no_other_passes(any_forge, site, seen, meanings):
    meanings = meanings | {"succeeded": "unknown"}
    for word in meanings:
        any_forge.set_check(site.head, word, word)
    any_forge.set_run(site.head, "failure")

    assert meanings.items() <= dict(seen()).items()


def test_only_the_latest_run_counts(any_forge, site, seen):
    for word, state in (("failure", "failed"), ("success", "passed"), ("pending", "running")):
        any_forge.start_run(site.head)
        any_forge.set_check(site.head, "test", word)
        assert {found for _, found in seen()} == {state}


@on("github", "gitea")
def test_two_workflows_can_each_have_a_job_of_one_name(any_forge, site, seen):
    any_forge.set_check(site.head, "test", "failure", workflow="API")
    any_forge.set_check(site.head, "test", "success", workflow="Web")

    assert seen() == [("test", "failed"), ("test", "passed")]


def test_a_run_that_may_be_the_deploy_itself_does_not_count(any_forge, site, seen):
    any_forge.set_check(site.head, "test")
    any_forge.set_check(site.head, "deploy", "pending", event="workflow_dispatch")
    any_forge.set_check(site.head, "nightly", "failure", event="schedule")

    assert seen() == [("test", "passed")]


def test_a_pull_requests_runs_count_for_it_alone_and_only_at_its_head(any_forge, site, seen):
    first = push_branch(site)
    number = any_forge.open("prices")
    any_forge.set_check(first, "review", "success", event="pull_request")
    any_forge.set_check(first, "test", "failure")

    assert seen(first, pull_request=number) == [("review", "passed"), ("test", "failed")]
    assert seen(first, branch="prices") == [("test", "failed")]
    assert seen(site.commit({"more": ""}, push=True), pull_request=number) == []


@on("github", "gitlab")
def test_a_later_green_run_on_another_branch_does_not_hide_a_red_one(any_forge, site, seen):
    any_forge.set_check(site.head, "test", "failure", branch="main")
    any_forge.set_check(site.head, "test", "success", branch="copy")

    assert seen() == [("test", "failed")]


@on("gitlab")
def test_a_pipeline_of_the_merged_result_counts_for_the_head_that_it_merged(any_forge, site, seen):
    base, head = site.head, push_branch(site)
    number = any_forge.open("prices")
    result = site.remote.git("commit-tree", "-m", "Trial", "-p", base, "-p", head, f"{head}^{{tree}}")
    any_forge.set_check(result, "test", event="pull_request", branch=f"refs/merge-requests/{number}/merge")

    assert seen(head, pull_request=number) == [("test", "passed")]
    assert seen(site.commit({"more": ""}, push=True), pull_request=number) == []


@on("gitea")
def test_what_forgejo_reports_as_a_success_although_it_was_skipped_does_not_pass(any_forge, site, seen):
    any_forge.set_status(site.head, "ci / test (push)", "success", description="Has been skipped")
    any_forge.set_status(site.head, "other / build (linux)", "failure")

    assert seen() == [("other / build (linux)", "failed"), ("test", "skipped")]


@on("github")
def test_other_apps_count_by_their_latest_run_and_as_unknown_if_the_token_may_not_see_them(any_forge, site, seen):
    any_forge.set_check(site.head, "test")
    any_forge.add_check_run(site.head, "scan", "failure", app="one")
    any_forge.add_check_run(site.head, "scan", "success", app="one")
    any_forge.add_check_run(site.head, "scan", "pending", app="two")
    assert seen() == [("scan", "passed"), ("scan", "running"), ("test", "passed")]

    any_forge.lacking = {"checks"}
    assert seen() == [("other apps", "unknown"), ("test", "passed")]

    any_forge.lacking = {"checks", "actions"}
    with pytest.raises(Denied, match="Actions: read"):
        seen()
    any_forge.fail("/actions/", 404)
    with pytest.raises(NotFound, match="Actions: read"):
        seen()


@on("github")
def test_checks_that_the_token_cannot_see_are_not_green_unless_they_do_not_count(any_forge, world, site):
    any_forge.set_check(site.head, "test")
    any_forge.add_check_run(site.head, "scan", "failure")
    any_forge.lacking = {"checks"}
    targets = site.target("all"), site.target("named", ci=["test"]), site.target("rest", ci_ignore=["other apps"])
    site.configure(*targets, forge=any_forge.settings, dotenv=any_forge.dotenv)

    said = " ".join(world.output("deploy site to all --yes", code=1).split())

    assert "classic token" in said and 'ci_ignore = ["other apps"]' in said and world.host.deployed == []
    world.succeeds("deploy site to named --yes")
    world.succeeds("deploy site to rest --yes")


@on("gitlab")
def test_a_child_pipeline_counts_although_its_trigger_job_passes_at_once(any_forge, site, seen):
    child = any_forge.trigger(any_forge.set_check(site.head, "backend"))
    for word, state in (("pending", "running"), ("failure", "failed"), ("success", "passed")):
        child.set_state = word
        assert seen() == [("backend", state)]

    any_forge.trigger(any_forge.set_check(site.head, "deeper", event="parent_pipeline")).set_state = "failure"
    child.set_state = "success"
    any_forge.trigger(any_forge.set_check(site.head, "nightly", allowed_to_fail=True)).set_state = "failure"
    any_forge.trigger(any_forge.set_check(site.head, "another project"), "f" * 40).set_state = "failure"
    assert dict(seen()) == {"backend": "passed", "deeper": "failed", "nightly": "skipped", "another project": "passed"}


@on("github")
def test_an_enterprise_server_without_actions_still_has_its_statuses(any_forge, site, seen):
    any_forge.set_status(site.head, "jenkins")
    any_forge.fail("/actions/", 404)

    assert seen() == [("jenkins", "passed")]


@on("gitea")
def test_a_failure_that_moves_to_a_page_already_read_is_not_missed(any_forge, site, seen, monkeypatch):
    for number in range(60):
        any_forge.set_status(site.head, f"part {number}")
    respond = any_forge.respond

    def fail_after_the_first_page(call):
        if len(any_forge.calls) == 1:
            any_forge.set_status(site.head, "part 0", "failure")
        return respond(call)

    monkeypatch.setattr(any_forge, "respond", fail_after_the_first_page)

    assert ("part 0", "failed") in seen()


def test_a_failed_job_has_a_link_and_what_it_printed_last(any_forge, world, site):
    any_forge.set_check(site.head, "test", "failure", log=f"{'.' * 99}\n" * 9000 + f"1 failed with {any_forge.token}")
    client = client_of(any_forge, world, site)
    [check] = client.checks(site.head)

    text = client.failure_text(check)

    assert check.url.startswith(f"{any_forge.page}/")
    assert ".\n1 failed with [secret]" in text and len(text) <= 20_000
    assert "\x1b" not in text and "Cleaning up" not in text


def test_an_apps_summary_is_its_text_and_a_log_that_has_expired_leaves_the_result(forge, world, site):
    forge.set_check(site.head, "test", "timed_out")
    forge.add_check_run(site.head, "scan", "failure", summary="2 holes")
    forge.fail("/logs", 410)
    client = client_of(forge, world, site)

    assert [client.failure_text(check) for check in client.checks(site.head)] == ["timed_out", "2 holes"]


@pytest.mark.parametrize("url", ["javascript:alert(1)", "https://ci.example.com/|Approve><!channel", "http://[bad"])
def test_a_status_cannot_make_a_link_of_anything_else(forge, world, site, url):
    forge.set_status(site.head, "test", url=url)

    assert client_of(forge, world, site).checks(site.head)[0].url is None


@pytest.mark.parametrize("name", ["test", "test (3.12, linux)", "test: [arm]", "test 2/4"])
def test_a_job_answers_to_its_name_without_its_matrix_and_to_its_workflow(name):
    assert Check(name, "passed", workflow="CI").names == {name, "test", "CI", "CI / test", f"CI / {name}"}
