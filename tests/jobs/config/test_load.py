"""`onelane.toml` and `.env` give clean settings, or a message that names the place and the remedy."""

import re
import subprocess
import tomllib
from typing import get_args
from zoneinfo import ZoneInfo

import pytest
from msgspec import structs

from onelane.jobs.config import values
from onelane.jobs.config.env import read_env
from onelane.jobs.config.load import read_config
from onelane.jobs.config.schema import Agent, Config, Do, Http, Project, RunSettings, Schedule, Target, Task, Webhook
from onelane.jobs.errors import ConfigError
from onelane.jobs.git.repository import folder_fault
from tests.support import ROOT

EXAMPLE = re.search(r"```toml\n(.*?)```", (ROOT / "docs" / "configuration.md").read_text(), re.DOTALL)[1]
SITE = '[projects.site]\npath = "~/code/site"\n'
TARGET = SITE + '[projects.site.targets.live]\nsteps = "true"\n'
STAGED = TARGET + 'after = "{}"\n[projects.site.targets.qa]\nsteps = "true"\nafter = "{}"\n'
TASK = SITE + '[tasks.tidy]\nsteps = "true"\n'


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    """A user's folder with checkouts in it, which no test changes."""
    folder = tmp_path_factory.mktemp("account").resolve()
    for arguments in (
        "init code/site",
        "init code/api",
        "init --bare code/bare",
        "-C code/site -c user.name=Ann -c user.email=a@example.com -c commit.gpgSign=false commit --allow-empty -m a",
        "-C code/site worktree add ../../deploy/site -b live",
    ):
        subprocess.run(["git", *arguments.split()], cwd=folder, check=True, capture_output=True)
    (folder / "code/site/docs").mkdir()
    (folder / "link").symlink_to("code/site")
    return folder


@pytest.fixture
def load(tmp_path, account, monkeypatch):
    monkeypatch.setenv("HOME", str(account))

    def load(text, encoding="utf-8"):
        (tmp_path / "onelane.toml").write_bytes(text.encode(encoding))
        return read_config(tmp_path)

    return load


def test_the_documented_example_loads(load, account):
    config = load(EXAMPLE)
    site = config.projects["site"]
    assert (config.timezone, config.slack.channel) == (ZoneInfo("Europe/Berlin"), "C0DEPLOYS")
    assert (site.path, site.check, site.time_limit) == (account / "code/site", ("npm test",), 1800)
    assert site.agent == Agent(preset="claude", secrets=("NPM_TOKEN",), model="sonnet", budget=5)
    assert site.targets["staging"] == Target(
        ci=("test", "build"),
        ci_ignore=(),
        on_push=True,
        preview=True,
        steps=("vercel --yes",),
        secrets=("VERCEL_TOKEN",),
        env={"STAGE": "staging"},
        confirm=True,
        rollback=False,
    )
    assert site.targets["production"] == Target(
        steps=("npm run build", "./deploy.sh"),
        path=account / "deploy/site",
        branch="main",
        rollback=("./undo.sh",),
        health="https://example.com/healthz",
        health_wait=120,
        auto_rollback=True,
        hours="* 9-16 * * 1-4",
        approvers=("U0BOB",),
    )
    assert config.tasks["reindex"] == Task(
        project="site",
        locks=("search",),
        steps=("./scripts/reindex.sh", Do("sync")),
        params={"scope": ("changed", "all"), "why": None},
        time_limit=7200,
        wait=600,
    )
    assert config.schedules == {"nightly": Schedule("0 3 * * 1-5", "deploy site to staging --yes")}


@pytest.mark.parametrize(
    ("path", "says"),
    [
        ("gone", "no folder"),
        ("code", "not a git repository"),
        ("code/bare", "not a git repository"),
        ("code/site/docs", "only a folder inside"),
    ],
)
def test_a_folder_that_is_no_clone_is_a_fault_of_its_project_alone(load, path, says):
    projects = load(f'{SITE}[projects.other]\npath = "~/{path}"').projects
    assert says in folder_fault(projects["other"].path)
    assert folder_fault(projects["site"].path) is None


def test_the_documented_example_has_every_key():
    top = tomllib.loads(EXAMPLE)
    projects = list(top["projects"].values())
    targets = [target for project in projects for target in project.get("targets", {}).values()]
    tasks = list(top["tasks"].values())
    shared = set(RunSettings.__struct_fields__)
    assert set(top) == set(Config.__struct_fields__) - {"home", "scheduled", "owners", "other_hosts"}  # no keys
    assert set(top["slack"]) == {"channel", "users"}
    assert set().union(*projects, *targets, *tasks) >= shared
    for kind, tables, shown_elsewhere in [
        (Project, projects, set()),
        (Agent, [project["agent"] for project in projects], set()),
        (Target, targets, shared),
        (Task, tasks, shared),
        (Http, [top["http"]], set()),
        (Webhook, top["webhooks"].values(), set()),
        (Schedule, top["schedules"].values(), set()),
    ]:
        assert shown_elsewhere.union(*tables) == set(kind.__struct_fields__)


@pytest.mark.parametrize("struct", [Project, Agent, Target, Task, Schedule, Webhook])
def test_the_keys_with_an_example_are_those_without_a_default(struct):
    for field in structs.fields(struct):
        assert field.required == bool(getattr(get_args(field.type)[1], "example", "")), field.name


def test_an_unknown_local_time_zone_must_be_given(load, monkeypatch):
    monkeypatch.setattr(values, "get_localzone", lambda: ZoneInfo("Nowhere/Special"))
    with pytest.raises(ConfigError, match="timezone: the machine's is unknown"):
        load(SITE)
    assert load('timezone = "UTC"').timezone == ZoneInfo("UTC")


def test_only_a_path_is_needed(load, account):
    config = load(SITE)
    assert config.projects == {"site": Project(path=account / "code/site")}
    assert (config.workers, config.slack.users, config.slack.channel) == (4, (), None)
    assert isinstance(config.timezone, ZoneInfo)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + EXAMPLE,
        EXAMPLE.replace("\n", "\r\n"),
        EXAMPLE.replace("U0BOB", "u0bob").replace("C0SITE", " c0site "),
        EXAMPLE.replace("Europe/Berlin", "europe/berlin").replace('"claude"', '"Claude"'),
        EXAMPLE.replace("~/code/site", "~/link/"),
        EXAMPLE.replace('["U0BOB"]', '"U0BOB"').replace('"30m"', '"30 Minutes"'),
    ],
    ids=["byte-order mark", "CRLF", "IDs", "case", "symlink", "no brackets"],
)
def test_the_file_reads_the_same_however_it_was_saved(load, saved):
    assert load(saved) == load(EXAMPLE)


@pytest.mark.parametrize(
    ("text", "place", "says"),
    [
        ("workers = 0", "workers", "from 1 up"),
        ("workers = true", "workers", "whole number"),
        ('timezone = "Berlin"', "timezone", 'Did you mean "Europe/Berlin"?'),
        ('timezone = "../etc"', "timezone", "not a time zone"),
        ("[project.site]", "project", 'Did you mean "projects"?'),
        ("[slack]\nworkers = 2", "slack.workers", "nearest [heading]"),
        ('[slack]\nchannel = "#deploys"', "slack.channel", "tap the channel's name"),
        ('[slack]\nchannel = "general"', "slack.channel", "not a channel ID"),
        ('[slack]\nusers = ["sam"]', "slack.users", "whoami"),
        ('[projects]\npath = "~/code/site"', "projects.path", "[projects.NAME]"),
        ("[[projects]]", "projects", "must be a table"),
        ("[projects.site]", "projects.site.path", "missing"),
        ("[projects.example.com]", "projects.example.com", "needs quotes"),
        ('[projects."my site"]', 'projects."my site"', "cannot be a name"),
        (SITE.replace("~/", ""), "projects.site.path", "not a full path"),
        (TARGET + 'path = "~/link"', "projects.site.targets.live.path", "is the folder of the project site"),
        (TARGET + 'path = "~/code"', "projects.site.targets.live.path", "holds the folder of the project site"),
        (TARGET + 'copy = "../.env"', "projects.site.targets.live.copy", "not inside"),
        (SITE + 'copy = [".env", "/etc/passwd"]', "projects.site.copy", "not inside"),
        (SITE + 'copy = ".git/config"', "projects.site.copy", "not inside"),
        (SITE + 'copy = ".env*"', "projects.site.copy", "is a pattern"),
        (SITE + '[projects.b]\npath = "~/deploy/site"', "projects.b.path", "same repository"),
        (SITE + '[projects.Site]\npath = "~/code/api"', "projects.Site", "only in case"),
        (SITE.replace(".site", ".To"), "projects.To", "a word that commands use"),
        (SITE + 'chek = "x"', "projects.site.chek", 'Did you mean "check"?'),
        (SITE + 'check = "npm\u00a0test"', "projects.site.check", "no-break space"),
        (SITE + 'check = ""', "projects.site.check", "empty"),
        (SITE + 'branch = "-f"', "projects.site.branch", "not the name of a branch"),
        (SITE + 'protected = "true"', "projects.site.protected", "without quotes"),
        (SITE + "wait = 30", "projects.site.wait", "a number and a unit"),
        (SITE + 'time_limit = "0s"', "projects.site.time_limit", "zero"),
        (SITE + 'agent = "gemini"', "projects.site.agent", "claude or codex"),
        (SITE + 'agent = { preset = "claude", command = "x" }', "projects.site.agent", "not both"),
        (SITE + 'agent = { command = "x", secrets = ["SLACK_APP_TOKEN"] }', "projects.site.agent.secrets", "never"),
        (TARGET.replace("live", "SITE"), "projects.site.targets.SITE", "ambiguous"),
        (TARGET.replace("live", "at"), "projects.site.targets.at", "a word that commands use"),
        (TARGET.replace('"true"', "[]"), "projects.site.targets.live.steps", "at least one"),
        (TARGET.replace('"true"', '[{ do = "sync" }]'), "projects.site.targets.live.steps", "task"),
        (TARGET + 'health = "example.com"', "projects.site.targets.live.health", "https://"),
        (TARGET + 'path = "~/code/api"\n[projects.api]\npath = "~/code/api"', "projects.site.targets.live.path", "api"),
        (TARGET + "approvers = []", "projects.site.targets.live.approvers", "at least one"),
        (TARGET + 'after = "stage"', "projects.site.targets.live.after", 'no target "stage". Add'),
        (STAGED.format("qb", "live"), "projects.site.targets.live.after", 'no target "qb". Did you mean qa?'),
        (TARGET + 'after = "live"', "projects.site.targets.live.after", "circle: live after live"),
        (STAGED.format("qa", "live"), "projects.site.targets.live.after", "circle: live after qa after live"),
        (TARGET + 'paths = "./web"', "projects.site.targets.live.paths", '"./web" is not a pattern'),
        (TARGET + 'paths = ["web", "[z-a]"]', "projects.site.targets.live.paths", '"[z-a]" is not a pattern'),
        (TARGET + 'paths = "#web"', "projects.site.targets.live.paths", '"#web" is not a pattern'),
        (TARGET + 'paths = ["!docs/"]', "projects.site.targets.live.paths", "only leave files out"),
        (TASK + 'project = "stie"', "tasks.tidy.project", "Did you mean site?"),
        (TASK + 'secrets = ["SLACK_BOT_TOKEN"]', "tasks.tidy.secrets", "never get"),
        (TASK + 'env = { "A-B" = "x" }', "tasks.tidy.env.A-B", "letters, digits and _"),
        (TASK + "env = { A = true }", "tasks.tidy.env.A", "in quotes"),
        (TASK + 'locks = ["change:7"]', "tasks.tidy.locks", "cannot be a name"),
        (TASK + 'locks = ["Site"]', "tasks.tidy.locks", "only in case"),
        (TASK + 'params = { scope = "all" }', "tasks.tidy.params.scope", "list of choices"),
        (TASK + 'params = { a = "text", A = "text" }', "tasks.tidy.params.A", "only in case"),
        (TASK + 'params = { a = ["x", "X"] }', "tasks.tidy.params.a", "only in case"),
        (TASK.replace('"true"', '[{ run = "x" }]'), "tasks.tidy.steps", '{ do = "sync" }'),
        (TASK.replace("tidy", "site"), "tasks.site", "a project has this name"),
        ('[schedules.n]\ncron = "0 0 30 2 *"\ncommand = "sync"', "schedules.n.cron", '"0 0 30 2 *" would never run'),
        ('[schedules.n]\ncron = "@daily"', "schedules.n.command", "missing"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_names_the_file_the_place_and_the_remedy(load, tmp_path, text, place, says):
    with pytest.raises(ConfigError) as refused:
        load(text)
    assert str(refused.value).startswith(f"{tmp_path / 'onelane.toml'}: {place}: ")
    assert says in str(refused.value)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (SITE + "branch = “main”", "line 3.*curly quotes"),
        (SITE + 'branch\u00a0= "main"', "line 3.*no-break space"),
        (SITE + "wait = 10m\n", "line 3.*times in quotes"),
        (SITE + 'check = "grep \\d"\n', "line 3.*single quotes"),
        (f"```toml\n{SITE}```", "line 1.*paste"),
        (SITE + SITE, "line 3.*only once"),
        ("a = " + "[" * 5000, "nested"),
        ("#" * 2_000_000, "1 MB"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_file_that_is_not_toml_says_what_to_mend(load, text, says):
    with pytest.raises(ConfigError, match=says):
        load(text)


def test_another_encoding_is_named(load):
    with pytest.raises(ConfigError, match="Save it again as UTF-8"):
        load(SITE, "utf-16")


def test_a_missing_file_points_to_init(tmp_path):
    with pytest.raises(ConfigError, match="onelane init"):
        read_config(tmp_path)


def test_a_secret_written_in_place_of_its_name_is_not_shown(load):
    with pytest.raises(ConfigError, match=r"tasks\.tidy\.secrets") as refused:
        load(TASK + 'secrets = ["sk-hunter2"]')
    assert "hunter2" not in str(refused.value)


def test_an_approver_can_be_taken_off_slack_users_without_any_other_edit(load):
    config = load(TASK + 'approvers = ["U0BOB"]\n[slack]\nusers = ["U0ANN"]')
    assert config.tasks["tidy"].approvers == ("U0BOB",)


@pytest.mark.parametrize(
    ("saved", "value"),
    [
        ("\ufeffTOKEN=abc\r\n", "abc"),
        ("# note\n\n  export TOKEN = abc  # note", "abc"),
        ("TOKEN='a #b'", "a #b"),
        ("TOKEN=a#b=", "a#b="),
        ('TOKEN="${HOME}$HOME$$"', "${HOME}$HOME$$"),
        ('TOKEN="a\r\nb"\r\n', "a\nb"),
        ("TOKEN=", ""),
        ("TOKEN= # none yet", ""),
        (r"TOKEN='k7\\Qp2x\n\'", "k7\\\\Qp2x\\n\\"),
        (r"TOKEN=k7\\Qp2x\n", r"k7\\Qp2x\n"),
        (r'TOKEN="k7\Q\"p\n2x" # note', 'k7\\Q"p\n2x'),
    ],
)
def test_env_reads_as_people_save_it(tmp_path, saved, value):
    (tmp_path / ".env").write_bytes(saved.encode())
    assert read_env(tmp_path) == {"TOKEN": value}


@pytest.mark.parametrize(
    "bad", ["hunter2", "TOKEN: hunter2", 'TOKEN="hunter2', "TOKEN=“hunter2”", "MY-TOKEN=hunter2", "TOKEN=hunter2\0"]
)
def test_a_bad_env_line_is_named_by_number_and_never_shown(tmp_path, bad):
    (tmp_path / ".env").write_text(f"A=1\n\n\n{bad}\nB=2\n")
    with pytest.raises(ConfigError, match="line 4") as refused:
        read_env(tmp_path)
    assert "hunter2" not in str(refused.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("value", [r"k7\\Qp2x", r"k7\tQp2x"])
def test_a_backslash_with_two_readings_is_refused_by_name(tmp_path, value):
    (tmp_path / ".env").write_text(f'TOKEN="{value}"')
    with pytest.raises(ConfigError, match=r"value of TOKEN has a backslash.*single quotes"):
        read_env(tmp_path)


@pytest.mark.parametrize("value", [r"'it\'s'", '"no end', "'a' b"])
def test_a_value_whose_quotes_do_not_match_is_refused_by_name(tmp_path, value):
    (tmp_path / ".env").write_text(f"TOKEN={value}")
    with pytest.raises(ConfigError, match="value of TOKEN does not end at its closing quote"):
        read_env(tmp_path)


def test_no_env_file_is_no_values(tmp_path):
    assert read_env(tmp_path) == {}


def test_the_env_example_reads(tmp_path):
    (tmp_path / ".env").write_text((ROOT / ".env.example").read_text())
    assert read_env(tmp_path) == {"SLACK_BOT_TOKEN": "", "SLACK_APP_TOKEN": ""}


@pytest.mark.parametrize(
    ("line", "saying"),
    [
        ('agent = { preset = "codex", budget = 5 }', "only claude can keep to"),
        ('agent = { command = "x", model = "m" }', "chooses its own model"),
        ('agent = { preset = "claude", model = "--help" }', "the name of a model"),
        *((f'agent = {{ preset = "claude", budget = {bad} }}', "US dollars") for bad in ("0", '"$5"', "nan", "true")),
        ('targets.live = { steps = "x", preview = true, branch = "main" }', "no preview could meet"),
    ],
)
def test_a_control_that_would_not_hold_is_refused(load, line, saying):
    with pytest.raises(ConfigError, match=saying):
        load(SITE + line)
