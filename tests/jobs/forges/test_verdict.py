"""What a commit's checks come to: the rule alone, and then the known ways to deploy a red commit, on each forge."""

import time

import pytest

from onelane.bot.config import load
from onelane.jobs import forges
from onelane.jobs.forges.verdict import FIRST_CHECK_WITHIN, is_awaited, judge, read
from onelane.jobs.model import Check, CiQuery, CiRule, ForgeAddress, ForgeSettings

SEEN = 1_000_000
LATER = SEEN + FIRST_CHECK_WITHIN


def verdict(checks, now=LATER, just_pushed=False, **rule):
    """`checks` is a list, or words such as "test:passed"."""
    if isinstance(checks, str):
        checks = [Check(*word.split(":")) for word in checks.split()]
    forge = {"address": ForgeAddress("github", "", "", ""), "settings": ForgeSettings("github", "")}
    return judge(
        checks, CiQuery(**forge, rule=CiRule(**rule), commit="c0ffee", since=SEEN, just_pushed=just_pushed), now
    )


@pytest.mark.parametrize(
    ("checks", "rule", "kind"),
    [
        ("test:passed lint:skipped", {}, "green"),
        ("test:passed build:running", {}, "pending"),
        ("build:running test:failed", {}, "failed"),
        ("test:passed build:running audit:unknown", {}, "unknown"),
        ("test:passed build:running gate:blocked", {}, "blocked"),
        ("test:skipped lint:skipped", {}, "skipped"),
        ("", {}, "missing"),
        ("test:passed preview:failed", {"ignore": ("Preview",)}, "green"),
        ("test:passed deploy:running", {"ignore": ("deploy",)}, "green"),
        ("preview:passed", {"ignore": ("preview",)}, "missing"),
        ("test:passed lint:failed docs:running", {"names": ("TEST",)}, "green"),
        ("test:passed", {"names": ("test", "build")}, "missing"),
        ("tests:passed", {"names": ("test",)}, "missing"),
        ("lint:running", {"names": ("test",)}, "pending"),
        ("deploy:running", {"names": ("test",), "ignore": ("deploy",)}, "missing"),
        ("test:skipped lint:passed", {"names": ("test",)}, "skipped"),
    ],
)
def test_only_what_is_known_to_have_passed_is_green(checks, rule, kind):
    found = verdict(checks, **rule)

    assert (found.kind, is_awaited(found)) == (kind, kind == "pending")
    assert "c0ffee" in found.describe()


@pytest.mark.parametrize(("checks", "rule"), [("", {}), ("test:passed", {"names": ("test", "build")})])
def test_a_check_has_two_minutes_to_begin(checks, rule):
    assert [verdict(checks, SEEN + later, **rule).kind for later in (0, 119, 120)] == ["pending", "pending", "missing"]


def test_a_misspelt_name_is_shown_beside_the_names_that_there_are():
    assert verdict("test:passed", names=("tset",)).describe() == "CI has not run tset on c0ffee, but only test."


def test_a_name_stands_for_its_whole_matrix_of_which_a_part_can_be_ignored():
    checks = [Check("test (3.12)", "passed", workflow="CI"), Check("test (3.15)", "failed", workflow="CI")]

    assert [verdict(checks, names=(name,)).kind for name in ("test", "CI", "CI / test")] == ["failed"] * 3
    assert verdict(checks, names=("test",), ignore=("test (3.15)",)).kind == "green"


def test_a_quick_check_is_not_taken_for_all_of_a_new_commits():
    def kinds(started, **options):
        return [
            verdict([Check("lint", "passed", started_at=started)], SEEN + later, **options).kind for later in (0, 10)
        ]

    assert kinds(SEEN - 1) == kinds(SEEN + 3600) == ["pending", "green"]  # the forge's clock may be ahead
    assert kinds(SEEN - 3600, just_pushed=True) == ["pending", "green"]  # that one ran on another branch
    assert kinds(SEEN - 10) == kinds(SEEN - 1, names=("lint",)) == ["green", "green"]


def test_a_failure_among_thousands_of_checks_is_kept_and_named():
    found = verdict([*(Check(f"shard{number}", "passed") for number in range(3000)), Check("last", "failed")])

    assert (found.total, len(found.checks), found.describe()) == (3001, 50, "CI is red on c0ffee: last failed.")


@pytest.fixture
def asked(any_forge, world, site):
    site.configure(forge=any_forge.settings, dotenv=any_forge.dotenv)
    config = load(world.home)
    forge = {"address": forges.for_project(config, "site").address, "settings": config.clone("site").forge}

    def ask(**rule):
        query = CiQuery(**forge, rule=CiRule(**rule), commit=site.head, branch="main", since=0)
        return read(query, world.home, time.time())

    return ask


def test_no_ci_is_not_green_and_nor_is_onelanes_own_record(any_forge, world, site, asked):
    assert asked().kind == "missing"
    forge = forges.for_project(load(world.home), "site")

    forge.record_deploy(site.head, "staging", branch="main", succeeded=True, text="Deployed")
    assert asked().kind == "missing"

    any_forge.set_check(site.head, "test")
    forge.record_deploy(site.head, "staging", branch="main", succeeded=False, text="Failed")
    assert asked().kind == "green"


def test_a_green_status_and_a_first_page_of_them_are_not_all_of_ci(any_forge, site, asked):
    for number in range(120):
        any_forge.set_status(site.head, f"status {number}x")
    any_forge.set_check(site.head, "test", "pending")
    assert asked().kind == "pending"

    any_forge.set_check(site.head, "test", "failure")
    assert asked().kind == "failed" and asked().culprits[0].url


def test_a_word_that_nobody_knows_does_not_pass(any_forge, site, asked):
    any_forge.set_check(site.head, "test")
    any_forge.set_check(site.head, "audit", "splendid")

    assert asked().kind == "unknown"


@pytest.mark.parametrize("any_forge", ["github", "gitlab"], indirect=True)
def test_the_gap_before_a_later_job_and_a_skipped_summary_are_not_green(any_forge, site, asked):
    any_forge.set_check(site.head, "build")
    any_forge.set_run(site.head, "pending")
    assert asked().kind == asked(names=("build", "summary")).kind == "pending"

    any_forge.set_check(site.head, "test", "failure")
    any_forge.set_check(site.head, "summary", "skipped")
    assert asked(names=("build", "summary")).kind == "blocked"


@pytest.mark.parametrize(
    ("any_forge", "word"),
    [("github", "action_required"), ("gitlab", "manual"), ("gitlab", "scheduled")],
    indirect=["any_forge"],
)
def test_a_check_that_needs_a_person_is_reported_and_not_waited_for(any_forge, site, asked, word):
    any_forge.set_check(site.head, "release", word)

    assert (asked().kind, is_awaited(asked())) == ("blocked", False)


@pytest.mark.parametrize("any_forge", ["github"], indirect=True)
def test_the_workflow_that_starts_the_deploy_can_be_kept_from_blocking_it(any_forge, site, asked):
    any_forge.set_check(site.head, "test")
    any_forge.set_check(site.head, "call", "failure", workflow="By hand", event="workflow_dispatch")
    any_forge.set_check(site.head, "call onelane", "pending", workflow="Deploy")

    assert (asked().kind, asked(ignore=("Deploy",)).kind) == ("pending", "green")


@pytest.mark.parametrize(("status", "may_pass"), [(401, False), (403, False), (404, False), (503, True), (0, True)])
def test_a_forge_that_does_not_answer_is_never_green(any_forge, site, asked, status, may_pass):
    any_forge.set_check(site.head, "test")
    any_forge.fail("", status)

    assert (asked().kind, is_awaited(asked())) == ("unreachable", may_pass)


def test_the_next_look_after_a_rate_limit_is_when_the_forge_has_said(any_forge, asked):
    any_forge.fail("", 429, headers={"Retry-After": "900"})

    assert asked().retry_at == pytest.approx(time.time() + 900, abs=60)
