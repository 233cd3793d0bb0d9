"""What people type is read as they meant it, or runs nothing."""

import json
import shlex
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from onelane.bot.slack.incoming import as_typed
from onelane.bot.terminal.argv import from_arguments, take_options
from onelane.jobs.commands import VERBS, NotACommand, line, parse, title
from onelane.jobs.config.schema import Config, Project, Schedule, Target, Task
from onelane.jobs.model import Command, Refusal


def project(*targets):
    return Project(path=Path("/unused"), targets={name: Target(steps=("true",)) for name in targets})


ONE = Config(timezone=ZoneInfo("UTC"), projects={"site": project("production")})
MANY = Config(
    timezone=ZoneInfo("Europe/Berlin"),
    projects={"site": project("production", "staging"), "API": project("live"), "notes": project()},
    tasks={
        "reindex": Task(steps=("true",), project="site", params={"scope": ("changed", "all", "Last week")}),
        "Announce": Task(steps=("true",), params={"note": None}),
    },
    schedules={"Nightly": Schedule("@daily", "sync site")},
)
PULL = "http://localhost:3000/team/site/pulls/12"
TYPED = json.loads((Path(__file__).parent / "typed.json").read_text())["cases"]


def refusal(text, config=MANY, here=None):
    with pytest.raises(Refusal) as refused:
        parse(text, config, here)
    return refused.value


def offered(text, config=MANY, here=None):
    return [line(offer.command) for offer in refusal(text, config, here).offers]


@pytest.mark.parametrize("case", TYPED, ids=lambda case: case["text"])
def test_reads_what_slack_delivers(case):
    text, means = as_typed(case["text"]), case["means"]
    if "verb" in means:
        fields = {"text" if key in ("message", "reason") else key: value for key, value in means.items()}
        assert parse(text, ONE) == Command(**fields)
    else:
        offers = offered(text, ONE)
        if "offers" in means:
            assert parse(offers[0], ONE) == parse(means["offers"], ONE)


@pytest.mark.parametrize(
    ("markup", "typed"),
    [
        ("<mailto:a@b.c|a@b.c> <tel:5551234|555-1234>", "a@b.c 555-1234"),
        ("<@U1> <@U1|ann> <#C1|ops> <#C1|>", "@U1 @ann #ops #C1"),
        ("<!here> <!subteam^S1|@oncall> <!subteam^S1>", "@here @oncall @S1"),
        ("&lt;@U1&gt; &amp;lt; &copy=2", "<@U1> &lt; &copy=2"),
        ("see <https://example.com/4|this bug>", "see this bug (https://example.com/4)"),
        ("<https://example.com/a/long/path|example.com/a/…>", "https://example.com/a/long/path"),
    ],
)
def test_slack_markup_goes_back_to_what_was_typed(markup, typed):
    assert as_typed(markup) == typed


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("status", {}),
        ("changes api", {"project": "API"}),
        ("history --limit 5", {"limit": 5}),
        ("history api –limit=5", {"project": "API", "limit": 5}),
        ("diff", {"project": "site"}),
        ("pull notes -y --reentrant", {"project": "notes", "yes": True, "reentrant": True}),
        ("commit: two\n\nlines?", {"project": "site", "text": "two\n\nlines?"}),
        ("sync -m fix the footer", {"project": "site", "text": "fix the footer"}),
        ("sync 'don't round' --yes", {"project": "site", "text": "don't round", "yes": True}),
        ("deploy STAGING at Fix/#12", {"project": "site", "target": "staging", "ref": "Fix/#12"}),
        ("deploy `api`, please!", {"project": "API", "target": "live"}),
        ("deploy hotfix to staging", {"project": "site", "target": "staging", "ref": "hotfix"}),
        ("deploy api feature/x to live", {"project": "API", "target": "live", "ref": "feature/x"}),
        ("deploy pr12 to staging", {"project": "site", "target": "staging", "ref": "pr12"}),
        ("deploy PR #12 to staging", {"project": "site", "target": "staging", "pr": 12}),
        (f"deploy {PULL}/files?w=1 to staging", {"project": "site", "target": "staging", "pr": 12, "link": PULL}),
        ("deploy to staging, and Production", {"project": "site", "target": "staging", "also": ("production",)}),
        ("deploy api —if-changed", {"project": "API", "target": "live", "if_changed": True}),
        ("merge pull request 12", {"project": "site", "pr": 12}),
        ("promote from staging to production", {"project": "site", "source": "staging", "target": "production"}),
        ("promote to production from staging", {"project": "site", "source": "staging", "target": "production"}),
        ("deploy site site-v2 to staging", {"project": "site", "target": "staging", "ref": "site-v2"}),
        ("revert 3F2A9C1", {"project": "site", "ref": "3f2a9c1"}),
        ("status live", {"project": "API", "target": "live"}),
        ("unfreeze staging", {"project": "site", "target": "staging"}),
        ("help Deploy", {"name": "deploy"}),
        ("ship api: document --yes", {"project": "API", "target": "live", "text": "document --yes"}),
        ("rollback site staging", {"project": "site", "target": "staging"}),
        ("rollback site staging from #7", {"project": "site", "target": "staging", "job": 7}),
        ("run reindex", {"name": "reindex", "project": "site", "params": {"scope": "changed"}}),
        ("run Reindex Scope=“last week”.", {"name": "reindex", "project": "site", "params": {"scope": "Last week"}}),
        ("run announce note=https://a.b/c.", {"name": "Announce", "params": {"note": "https://a.b/c"}}),
        ("run announce note=..", {"name": "Announce", "params": {"note": ".."}}),
        ('ask why "this"?\n  And that.', {"project": "site", "text": 'why "this"?\n  And that.'}),
        ("ask Site, use --yes", {"project": "site", "text": "use --yes"}),
        ("ask site's footer is off", {"project": "site", "text": "site's footer is off"}),
        ("ask api --yes: fix it", {"project": "API", "text": "fix it", "yes": True}),
        ("ask: api calls are slow", {"project": "site", "text": "api calls are slow"}),
        ("revise #7 :bug: is it done?", {"job": 7, "text": ":bug: is it done?"}),
        ("land 7", {"job": 7}),
        ("land 7 to Live", {"job": 7, "target": "live"}),
        ("freeze for 1h 30m", {"project": "site", "seconds": 5400}),
        ("unfreeze api at 1767225600500 --yes", {"project": "API", "ref": "1767225600500", "yes": True}),
        ("approve 7 at 3f2a9c1", {"job": 7, "ref": "3f2a9c1"}),
        ("cancel", {}),
        ("logs 7?", {"job": 7}),
        ("evict api", {"name": "API"}),
        ("evict change:7", {"name": "change:7"}),
        ('evict "--My key."', {"name": "--My key."}),
        ("pause nightly", {"name": "Nightly"}),
        ("schedules --from 2027-01-06T12:00", {"start": "2027-01-06T12:00:00+01:00"}),
        ("schedules --from=2027-01-06T12:00Z", {"start": "2027-01-06T12:00:00+00:00"}),
    ],
)
def test_reads_each_command_in_a_channel_that_names_site(text, fields):
    command = parse(text, MANY, "site")
    assert command == Command(verb=text.split()[0].rstrip(":"), **fields)
    assert parse(line(command), MANY, "notes") == command


@pytest.mark.parametrize("text", ["promote", "promote staging", "promote to production", "promote staging production"])
def test_a_target_names_its_project_and_after_names_the_other_end_of_a_promotion(text):
    site = project("production", "staging")
    site.targets["production"] = replace(site.targets["production"], after="staging")
    config = replace(MANY, projects=MANY.projects | {"site": site})
    here = "site" if text == "promote" else None
    assert line(parse(text, config, here)) == "promote site staging to production"
    assert offered("promote production", config) == ["promote site staging to production"]
    assert line(parse("deploy live", config)) == "deploy API to live"


@pytest.mark.parametrize(
    "text",
    ["```\npush site\n```", "_push site_", "*`push site`*.", "`/onelane push` site", "\u200bPlease, push\u2009site"],
)
def test_formatting_and_politeness_change_nothing(text):
    assert parse(text, MANY) == Command(verb="push", project="site")


def test_the_help_option_explains_a_command_in_slack_too():
    assert parse("deploy site to staging —help", MANY) == Command("help", name="deploy")


@pytest.mark.parametrize(
    ("text", "here", "offers"),
    [
        ("sync --yes: a: b", None, ["sync site --yes: a: b", "sync API --yes: a: b", "sync notes --yes: a: b"]),
        ('ship site "fix it"', None, ["ship site to production: fix it", "ship site to staging: fix it"]),
        ("deploy at v1", None, ["deploy site at v1", "deploy API at v1"]),
        ("deploy live at v1", "site", ["deploy API to live at v1"]),
        ("run", None, ["run reindex", "run Announce"]),
        ("pause", None, ["pause Nightly"]),
        ("ship site stagin: fix", None, ["ship site to staging: fix"]),
        ("deploy prod", "site", ["deploy site to production"]),
        ("ship api don't round, ok", None, ["ship API to live: don't round, ok"]),
        ("ship --yes api fix it", None, ["ship API to live --yes: fix it"]),
        ("ship api :rocket:", None, ["ship API to live: :rocket:"]),
        ('ship api ""', None, ["ship API to live"]),
        ('commit "api"', "site", ["commit site: api", "commit API: api", "commit notes: api"]),
        ("deploy feature/x staging", None, ["deploy site to staging at feature/x"]),
        ("deploy main to stagin", "site", ["deploy site to staging at main"]),
        ("deploy site staging v1.2", None, ["deploy site to staging at v1.2"]),
        ("deploy staging site", None, ["deploy site to staging"]),
        ("deploy the site on staging now", None, ["deploy site to staging"]),
        ("deploy staging to production at 17:00", None, ["promote site staging to production at 17:00"]),
        ("deploy from staging to production", None, ["promote site staging to production"]),
        (
            "deploy stagin to production",
            None,
            ["promote site staging to production", "deploy site to production at stagin"],
        ),
        ("deploy site-v2 to staging", None, ["deploy site to staging", "deploy site to staging at site-v2"]),
        ("deploy staging tomorrow at 9am", None, ["deploy site to staging on tomorrow at 9am"]),
        ("status nope", None, [f"status {name}" for name in ["site", "API", "notes", "production", "staging", "live"]]),
        ("help deplyo", None, ["help deploy"]),
        ("deploy to staging and prod", None, ["deploy site to staging and production"]),
        ("promote to production", None, ["promote site staging to production"]),
        ("revert production", None, ["rollback site production"]),
        ("merge 7 to live", None, ["land 7 to live"]),
        ("freeze site demo", None, ["freeze site: demo"]),
        ("deploy api now", None, ["deploy API to live"]),
        ("status of api", None, ["status"]),
        ("run reindex scop=all", None, ["run reindex scope=all"]),
        ("run reindex scope=al", None, ["run reindex scope=all"]),
        ("run reindex scope=all??", None, ["run reindex scope=all"]),
        ("freeze api 2h", None, ["freeze API for 2h"]),
        ("freeze 2h", "site", ["freeze site for 2h"]),
        ("freeze api 1 hour 30 min: demo", None, ["freeze API for 1h 30m: demo"]),
        ("freeze api 2h demo at 3", None, ["freeze API for 2h: demo at 3"]),
        ("freeze api for 2 hours demo at 3", None, ["freeze API for 2h: demo at 3"]),
        ("freeze api 2 bugs left", None, ["freeze API: 2 bugs left"]),
        ("cancel 4?", None, ["cancel 4"]),
        ("sync api?: fix", None, ["sync API: fix"]),
        ("ask fix it", None, ["ask site: fix it", "ask API: fix it", "ask notes: fix it"]),
        ("ask api calls are slow", "site", ["ask API: calls are slow", "ask site: api calls are slow"]),
        ("ask api's docs", "site", ["ask API: api's docs", "ask site: api's docs"]),
        ("ask ntoes fix it", "site", ["ask notes: fix it", "ask site: ntoes fix it"]),
    ],
)
def test_what_is_missing_or_doubtful_is_offered_with_the_rest_of_the_line(text, here, offers):
    assert offered(text, here=here) == offers
    assert not isinstance(refusal(text, here=here), NotACommand)


@pytest.mark.parametrize(
    "text",
    [
        *("pull site in 2 hours", "deploy tomorrow", "deploy site tonight", "deploy tonight to staging"),
        *("deploy api --dry-run", "deploy api --yes=no", "deploy api: v1", "deploy everything to staging"),
        *("ship feature/x to staging", "ship production in 2 hours", "ship fix it to staging", "ship api use -y"),
        *("freeze until monday", "freeze site over the holidays", "freeze site demo till 5", "freeze 2h from noon"),
        *("rollback production to v1", "commit only the footer", "cancel 4 5", "land 7 after lunch"),
        *("land 7 and deploy", "commit and push", "sync site fix it then deploy", "commit just index.html"),
        *("commit index.html only", "ship api dry run", "ship api skip tests", "freeze jan 5", "freeze all projects"),
        *("unfreeze at 5pm", "unfreeze site at 17", "approve 7 at 5"),
        *("run reindex dry=true", "run reindex scope=all scop=changed"),
    ],
)
def test_nothing_is_offered_that_would_do_something_else(text):
    assert offered(text, here="site") == []


@pytest.mark.parametrize(
    ("text", "offer"),
    [
        ("make it blue", "help"),
        ("don't push site", "help"),
        ("stop 4", "cancel 4"),
        ("serve", "help"),
        ("roll back production", "rollback site production"),
        ("roll out staging", "deploy site to staging"),
        ("undeploy api", "help"),
        ("tomorrow @onelane push site", "help"),
        ("please don't @onelane push site", "help"),
        ("hey @onelane push site", "push site"),
        ("reindex", "run reindex scope=changed"),
    ],
)
def test_text_without_a_verb_is_not_a_command(text, offer):
    assert isinstance(refusal(text), NotACommand)
    assert offered(text) == [offer]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("deploy notes", "[projects.notes.targets.production]"),
        *((f"deploy api at {ref}", "not a branch") for ref in ("+main", '"-f"', "a..b", "a/", "x.lock", "$(id)")),
        ('ship api "fix it', "never closed"),
        ('ship api "a" "b"', "two messages"),
        ("run announce", 'note="…"'),
        ("run announce note=a Note=b", "given twice"),
        ("ask site", "What should the agent do?"),
        ("revise: 4 --yes do it", "Which job?"),
        ("revise 4", "What should the agent do?"),
        ("revise make it blue", "not a job's number"),
        ("retry", "Which job?"),
        ("deploy api staging", 'There is no target "staging". The only one is live.'),
        ("deploy site hotfix", "goes after `at`"),
        ("deploy staging to production", "is a target"),
        ("deploy to staging and Staging", "named twice"),
        ("promote api", "a promotion needs two"),
        ("promote staging to staging", "to itself"),
        ("revert site main", "does not fit"),
        ("revert", "Which commit?"),
        ("freeze nope", 'There is no project or target "nope".'),
        ("status site nope", 'There is no target "nope". Choose production or staging.'),
        ("help nope", 'There is no command "nope".'),
        ("help init", "`onelane init --help`"),
        *((f"history {rest}", "--since takes a time") for rest in ("--since", "live --since last week")),
        *((f"deploy live {odd}", "A time goes like") for odd in ("in two hours", "at 17:00 EST")),
        ("ship live at 17:00", "Only `deploy`, `promote` and `run` can wait"),
        ("merge site", "Which pull request?"),
        ("pull it", 'There is no project "it". Choose site, API or notes.'),
        ("reindex", "Did you mean `run reindex`?"),
        ("logs " + "9" * 5000, "not a job's number"),
        ("evict", "Which lock?"),
        ("doctor", "only in a terminal"),
        ("freeze site for 2", "a number and a unit"),
        ("freeze site for 0s", "end at once"),
        ("history --limit 0", "from 1 up"),
        ("schedules --from tomorrow", "such as"),
        ("schedules --from 9999-12-31", "a year"),
        ("sync site: a\0b", "NUL"),
        ("sync site: \udc80", "broken character"),
        ("sync site: " + "x" * 40_000, "40,000"),
        ("ship api: " + "x" * 39_990, "40,000"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_refusal_names_the_cause(text, says):
    assert says in str(refusal(text))


@pytest.mark.parametrize("start", ["", "deploy ", "ship site ", "run reindex ", "freeze site for ", "land 4 to "])
@pytest.mark.parametrize("piece", ["x", "a ", '"', "' ", "?x", "_", "a=b ", "--a "])
def test_a_refusal_of_a_long_text_is_short(start, piece):
    assert len(str(refusal(start + piece * 2000 + "!x"))) < 300


@pytest.mark.parametrize(
    ("text", "short"),
    [
        ("sync site --yes: fix it", "sync site"),
        ("deploy site staging at v1", "deploy site to staging at v1"),
        ("run reindex scope=all", "run reindex scope=all"),
        ("run announce note=" + "x" * 99, "run Announce note=" + "x" * 39 + "…"),
    ],
)
def test_a_title_has_no_prose_or_options(text, short):
    assert title(parse(text, MANY)) == short


@pytest.mark.parametrize(
    ("argv", "means"),
    [
        ([], "help"),
        (['sync site: it\'s  "x"'], 'sync site: it\'s  "x"'),
        (["sync site: fix it", "--yes"], "sync site: fix it --yes"),
        (["sync site", "--yes"], "sync site --yes"),
        (["sync", "site", "fix: it", "-y"], "sync site --yes: fix: it"),
        (["sync", "site:", "fix", "it", "--yes"], "sync site: fix it --yes"),
        (["sync", "site", "-y:", "fix", "it"], "sync site --yes: fix it"),
        (["ask", "add", "-y", "to", "apt"], "ask notes: add -y to apt"),
        (["ask", "notes", "run", "apt", "with", "-y"], "ask notes: run apt with -y"),
        (["revise", "7", "use", "--yes"], "revise 7: use --yes"),
        (["ask", "notes", "run apt", "-y"], "ask notes --yes: run apt"),
        (["revise", "#7:", "fix it"], "revise 7: fix it"),
        (["evict", "--yes", "change:7"], "evict change:7 --yes"),
        (["run", "announce", "note=a:b", "-y"], "run Announce note=a:b --yes"),
        (["--yes", "sync", "-m", "-y", "site"], "sync site --yes: -y"),
        (["sync", "site", "--message=a b"], "sync site: a b"),
        (["freeze", "site", "for", "2 hours", "the demo"], "freeze site for 2h: the demo"),
        (["ask", "notes", "fix", "it?"], "ask notes: fix it?"),
        (["ask", "api calls are slow"], "ask notes: api calls are slow"),
        (["ask", "api: fix it", "--yes"], "ask API --yes: fix it"),
        (["ask", "api:", "fix it"], "ask API: fix it"),
        (["evict", "my key."], 'evict "my key."'),
    ],
)
def test_arguments_mean_what_the_shell_made_of_them(argv, means):
    assert line(parse(from_arguments(argv), MANY, "notes")) == means


@pytest.mark.parametrize(
    ("typed", "left"),
    [
        ("commit site --json: add --json", "commit site : add --json"),
        ("commit -m --json --json", "commit -m --json"),
        ("commit 'fix: it' --json", "commit 'fix: it'"),
        ("schedules --from 2030-01-31T09:00 --json", "schedules --from 2030-01-31T09:00"),
        ("ask --json add --json output", "ask add --json output"),
        ("ask site --json 'fix it'", "ask site 'fix it'"),
        ("ask site 'fix it' --json", "ask site 'fix it'"),
        ("ask --json site add --json", "ask site add --json"),
        ("revise 7 --json add --json output", "revise 7 add --json output"),
    ],
)
def test_an_option_is_taken_only_from_outside_the_prose(typed, left):
    assert take_options(shlex.split(typed), ["--json"]) == (["--json"], shlex.split(left))


def test_an_unset_shell_variable_is_not_a_project_left_out():
    assert "does not fit" in str(refusal(from_arguments(["ship", ""]), ONE))


examples = settings(derandomize=True, deadline=None, database=None, max_examples=250)
marks = st.sampled_from([*" \n\u00a0\u200b\"'“”’`*_:?.,!\\=-—#", "--yes", "-m", "please"])
characters = st.characters(exclude_categories=["Cs"], exclude_characters="\0")
prose = st.lists(marks | characters, min_size=1).map("".join).map(str.strip).filter(bool)
vocabulary = st.sampled_from(
    "site api notes staging live to at for 2h 7 v1 reindex announce nightly scope=all note=a --limit --from".split()  # noqa: SIM905
)
tails = st.lists(vocabulary.map(" {}".format) | marks | st.text(max_size=2), max_size=6).map("".join)
lines = st.builds("{}{}".format, st.sampled_from(list(VERBS)), tails)


@settings(examples, max_examples=800)
@given(lines | st.text(), st.sampled_from([ONE, MANY]), st.sampled_from([None, "site", "gone"]))
def test_any_text_is_refused_or_reads_back_from_its_line(text, config, here):
    try:
        command = parse(as_typed(text), config, here)
    except Refusal as refused:
        assert all(offer.label and line(offer.command).split()[0].rstrip(":") in VERBS for offer in refused.offers)
    else:
        assert parse(line(command), config, "notes") == command


@examples
@given(prose)
def test_prose_survives_a_terminal_and_a_button(text):
    assume(text not in ("--yes", "-y"))
    for argv, read in [
        (["ship", "api", "-m", text], lambda command: command.text),
        (["ship", "api:", text], lambda command: command.text),
        (["ask", "site", text], lambda command: command.text),
        (["revise", "7", text], lambda command: command.text),
        (["run", "announce", f"note={text}"], lambda command: command.params["note"]),
        (["evict", text], lambda command: command.name),
    ]:
        command = parse(from_arguments(argv), MANY)
        assert read(command) == text
        assert parse(line(command), MANY) == command


OPTIONS = ["--yes", "-y", "—yes", "--reentrant", "--json", "--json:", "--help", "-h", "-m", "--message=x", "--limit"]


@examples
@given(
    st.sampled_from(
        ["ship api", "commit", "freeze for 2h", "land 7 to live", "propose 7", "ask", "ask api", "revise 7"]
    ),
    st.sampled_from([": ", " : ", ":"]),
    st.lists(st.sampled_from([*OPTIONS, "fix", "to", "staging", "please", "a:b", "two words"]), min_size=1),
)
def test_nothing_after_the_colon_is_an_option(head, colon, words):
    text = " ".join(words)
    assume(colon != ":" or words[0] != "two words")
    meant = replace(parse(f"{head}: x", MANY, "site"), text=text)
    argv = [*f"{head}{colon}{words[0]}".split(), *words[1:]]

    assert parse(f"{head}{colon}{text}", MANY, "site") == meant
    for arguments in (argv, [f"{head}{colon}{words[0]}", *words[1:]]):
        assert take_options(arguments, ["--json", "--help", "-h"]) == ([], arguments)
        assert parse(from_arguments(arguments), MANY, "site") == meant


# Each phrase changes what a command does, and is given with the test of whether a command heeds it.
MEANINGS = {
    **dict.fromkeys(["site", "stie"], lambda command: command.project == "site"),
    "api": lambda command: command.project == "API",
    **dict.fromkeys(["to staging", "on staging", "to stagin"], lambda command: command.target == "staging"),
    "to production": lambda command: command.target == "production",
    "staging": lambda command: "staging" in (command.target, command.source),
    "production": lambda command: "production" in (command.target, command.source),
    "and staging": lambda command: "staging" in command.also,
    "pr 12": lambda command: command.pr == 12 or "pr 12" in (command.text or ""),
    "on friday 9:00": lambda command: command.when == "friday 9:00" or (command.seconds and command.text),
    **dict.fromkeys(["feature/x", "at feature/x"], lambda command: command.ref == "feature/x"),
    **dict.fromkeys(["v1.2", "to v1.2"], lambda command: command.ref == "v1.2"),
    "--yes": lambda command: command.yes,
    "for 2h": lambda command: command.seconds == 7200,
    "scope=all": lambda command: command.params.get("scope") == "all",
    **dict.fromkeys(["--dry-run", "dry=true", "dry run", "and push", "only"], lambda command: False),
    # These may be prose where they cannot be meant otherwise.
    **dict.fromkeys(
        ["in 2 hours", "tomorrow", "at 5pm"], lambda command: command.when or (command.seconds and command.text)
    ),
    "until monday": lambda command: command.seconds and command.text,
    "to qa": lambda command: command.text and "target" not in VERBS[command.verb].takes,
}
OPENINGS = [
    *("deploy", "deplyo", "release", "ship", "rollback", "roll back", "sync", "commit", "push", "freeze", "lock"),
    *("unfreeze", "land 7", "propose 7", "cancel 7", "run reindex", "reindex", "hey @onelane deploy", "promote"),
]


def reachable(text, here):
    """Every command that tapping through the offers for a text can lead to."""
    try:
        return [parse(text, MANY, here)]
    except Refusal as refused:
        return [command for offer in refused.offers for command in reachable(line(offer.command), here)]


@settings(examples, max_examples=1000)
@given(
    st.sampled_from(OPENINGS),
    st.lists(st.sampled_from([*MEANINGS, "now", "the", "zebra"]), max_size=4, unique=True),
    st.sampled_from([None, "site"]),
)
def test_an_offer_never_drops_a_word_that_changes_the_effect(opening, phrases, here):
    for command in reachable(" ".join([opening, *phrases]), here):
        if not VERBS[command.verb].reads:
            assert [phrase for phrase in phrases if phrase in MEANINGS and not MEANINGS[phrase](command)] == []
            assert "zebra" not in phrases or "zebra" in line(command)


ACTING = [
    *(f"{verb} site" for verb in ("pull", "commit", "push", "sync", "shelve")),
    *("deploy site to staging at v1", "ship site staging", "rollback api", "run reindex scope=all", "evict site"),
    *("land 7 to live", "preview 7 to live", "propose 7", "discard 7"),
    *("promote site staging to production", "revert site 3f2a9c1", "merge site pr 12 to staging"),
]


def test_the_acting_lines_cover_every_job_without_a_prompt():
    assert {parse(text, MANY).verb for text in ACTING} == {name for name, verb in VERBS.items() if verb.plan} - {
        "ask",
        "revise",
    }


@examples
@given(st.sampled_from(ACTING), st.integers(0, 6), st.from_regex(r"(--|;|#)?[a-z]{1,8}", fullmatch=True))
def test_a_word_that_does_not_fit_never_yields_a_job(text, place, word):
    assume(word.lstrip("-") not in {*VERBS, "please", "onelane", "to", "at", "live", "y", "yes", "m", "message"})
    words = text.split()
    words.insert(place, word)
    assert str(refusal(" ".join(words), here="site"))
