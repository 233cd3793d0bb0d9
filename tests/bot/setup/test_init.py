"""`onelane init`: the project, the tokens and the first user."""

import codecs
import json
import re
import signal
from urllib.parse import unquote

import pytest

from onelane.bot.config import load
from onelane.bot.slack import pairing
from onelane.jobs.config.env import read_env


def mode(path):
    return path.stat().st_mode & 0o777


def test_without_slack_it_makes_a_private_home_that_works_in_a_terminal(world, onelane):
    world.home.rmdir()
    site = world.project('my "site" 1.0')
    (site.path / "deep").mkdir()
    done = onelane("init", "--deploy", 'echo "$ONELANE_TARGET" > ~/out', cwd=site.path / "deep")
    assert done.returncode == 0 and "https://api.slack.com/apps?new_app=1" in done.stdout
    assert mode(world.home) == 0o700
    assert world.job("deploy my-site-1.0 --yes")["state"] == "succeeded"
    assert (world.user / "out").read_text() == "production\n"


@pytest.mark.parametrize(
    ("sign", "line"),
    [
        (".vercel/project.json", "vercel --prod --yes"),
        ("fly.toml", "fly deploy"),
        ("compose.yaml", "docker compose up --detach --build"),
    ],
)
def test_a_target_that_nobody_agreed_to_is_a_comment(world, onelane, sign, line):
    onelane("init", cwd=world.project(files={sign: ""}))
    assert load(world.home).projects["site"].targets == {}
    file = world.home / "onelane.toml"
    file.write_text(re.sub(r"(?m)^# (?=\[projects|steps|confirm)", "", file.read_text()))
    assert load(world.home).projects["site"].targets["production"].steps == (line,)


def test_it_offers_a_staging_target_that_production_comes_after(world, onelane, terminal):
    terminal.start("init --no-slack --name site --deploy ./live.sh", cwd=world.project().path)
    terminal.answer("Its name")
    terminal.answer("to staging first, or Enter for none: ", './try.sh "it"')
    assert terminal.finish() == 0
    onelane("init", "--deploy", "./live.sh", "--staging", './try.sh "it"', cwd=world.project("api"))

    for project in ("site", "api"):
        targets = load(world.home).projects[project].targets
        found = {name: (*target.steps, target.after, target.confirm) for name, target in targets.items()}
        assert found == {"staging": ('./try.sh "it"', None, False), "production": ("./live.sh", "staging", True)}


def test_tokens_come_from_the_environment_and_are_never_shown(world, onelane, slack):
    (world.home / ".env").write_text("export KEY='pa$$'\nSLACK_BOT_TOKEN=")
    done = onelane("init --user u0ann --user S0ONCALL --channel C0SITE", env=slack.env)
    assert done.returncode == 0 and "xoxb-1" not in done.stdout and "xapp-1" not in done.stdout
    assert read_env(world.home) == slack.env | {"KEY": "pa$$"} and mode(world.home / ".env") == 0o600
    assert (load(world.home).slack.users, load(world.home).slack.channel) == (("U0ANN", "S0ONCALL"), "C0SITE")
    assert len(slack.messages("C0SITE")) == 1


def test_a_wrong_token_is_not_saved_and_all_before_it_is(world, onelane, slack):
    done = onelane("init --user U0ANN", env=slack.env | {"SLACK_APP_TOKEN": "xapp-wrong"}, cwd=world.project())
    assert done.returncode == 2 and "Slack refuses SLACK_APP_TOKEN" in done.stderr
    assert set(read_env(world.home)) == {"SLACK_BOT_TOKEN", "SLACK_API_URL"}
    assert list(load(world.home).projects) == ["site"] and load(world.home).slack.users == ("U0ANN",)


def test_it_says_what_slack_still_lacks(onelane, connected):
    done = onelane("init --user U0ANN --channel C0OTHER")
    assert done.returncode == 1 and "/invite @onelane" in done.stdout
    connected.scopes.remove("files:write")
    assert "lacks files:write" in onelane("init").stdout
    connected.away()
    assert "Slack did not answer" in onelane("init").stderr


@pytest.mark.parametrize(
    "slack_table",
    [
        '[slack]\n# us\nusers = [\n  "U0ANN",  # Ann\n]\n',
        '[slack]  # us\nusers = "U0ANN"  # Ann\n',
        'slack = { users = ["U0ANN"] }  # us\n',
        'slack.users = ["U0ANN"]  # us\n',
    ],
)
def test_it_adds_to_a_file_and_keeps_its_comments_form_and_link(world, onelane, slack_table):
    rest = f"\n# the first\n[projects.site]\npath   =   '{world.project()}'   # aligned"
    real = world.root / "dotfiles.toml"
    real.write_bytes(codecs.BOM_UTF8 + f"# mine\n{slack_table}{rest}".replace("\n", "\r\n").encode())
    (world.home / "onelane.toml").symlink_to(real)
    assert onelane("init --no-slack --user U0BOB --channel C0SITE", cwd=world.project("api")).returncode == 0

    config, written = load(world.home), real.read_bytes()
    assert list(config.projects) == ["site", "api"]
    assert (config.slack.users, config.slack.channel) == (("U0ANN", "U0BOB"), "C0SITE")
    assert written.startswith(codecs.BOM_UTF8 + b"# mine\r\n") and written.count(b"\n") == written.count(b"\r\n")
    assert all(kept in real.read_text() for kept in [rest, *re.findall("# .*", slack_table)])


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("init --project ../site --deploy other", 0, "already the project site"),
        ("init --project ../api --name SITE", 2, "--name"),
        ("init --project ../api --name to", 2, "--name"),
        ("init --project .", 2, "cannot be a project"),
        ("init --project ../api --deploy a\0b", 2, "not saved"),
        ("init --channel C0SITE", 1, "already C0DEPLOYS"),
        ("init --channel #general", 2, "not a channel ID"),
    ],
)
def test_it_overwrites_nothing(world, onelane, line, code, said):
    world.project("api")
    world.configure(f'[projects.site]\npath = "{world.project()}"')
    before = (world.home / "onelane.toml").read_bytes()
    done = onelane(line)
    assert done.returncode == code and said in done.stdout + done.stderr
    assert (world.home / "onelane.toml").read_bytes() == before


def test_it_survives_wrong_tokens_and_ctrl_c_and_trusts_only_the_code(world, slack, terminal):
    (world.home / ".env").write_text("SLACK_BOT_TOKEN=xoxb-stale\n")
    terminal.start("init")
    terminal.answer("Enter for none: ")
    terminal.answer("(?s)Slack refuses.*to stop: ", slack.env["SLACK_APP_TOKEN"])
    terminal.answer("(?s)starts with xoxb-.*to stop: ", f'SLACK_BOT_TOKEN="{slack.env["SLACK_BOT_TOKEN"]}"')
    terminal.answer("to stop: ", slack.env["SLACK_APP_TOKEN"])
    old_code = terminal.code()
    slack.wait_for(lambda: slack.connections)
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish() == 130
    assert read_env(world.home) == slack.env and "# SLACK_BOT_TOKEN=xoxb-stale" in (world.home / ".env").read_text()
    slack.wait_for(lambda: not slack.connections)

    terminal.start("init")
    terminal.answer("Enter for none: ")
    code = terminal.code()
    strangers = [slack.command("help", user="U0EVE", wait=False), slack.direct(old_code, user="U0EVE", wait=False)]
    for _ in strangers:
        terminal.expect("without the code")
    slack.mention(f"{code.capitalize()}.", user="U0BOB", channel="C0OTHER", wait=False)
    terminal.expect("cannot post in C0OTHER")
    slack.channels["C0OTHER"] = True
    assert terminal.finish() == 0
    assert (load(world.home).slack.users, load(world.home).slack.channel) == (("U0BOB",), "C0OTHER")
    assert not any(delivery.acknowledged for delivery in strangers)
    assert [message.channel for message in slack.messages()] == ["C0OTHER"]
    assert not re.search("xoxb-1|xapp-1|Unhandled", terminal.screen)
    assert sorted(file.name for file in world.home.iterdir()) == [".env", "onelane.toml"]


def test_a_running_bot_takes_the_code_and_keeps_the_only_connection(world, connected, terminal):
    world.configure("[slack]")
    slack = world.serve()
    terminal.start("init")
    terminal.answer("Enter for none: ")
    code = terminal.code()
    slack.command("whoami", user="U0EVE")
    slack.message_with("does not take commands from you")
    assert slack.connections == 1
    slack.command(code)
    assert terminal.finish() == 0
    slack.command("whoami")
    slack.message_with("You are Ann")


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ((), ("onelane", "onelane", "/onelane")),
        (("--app-name", "Site Lane"), ("Site Lane", "site-lane", "/site-lane")),
        (("--app-name", "laptop", "--command", "lap"), ("laptop", "laptop", "/lap")),
        (("--command", "/lap"), ("lap", "lap", "/lap")),
    ],
)
def test_the_app_and_its_command_can_be_named(onelane, options, names):
    manifest = json.loads(unquote(re.search(r"manifest_json=(\S+)", onelane("init", "--no-input", *options).stdout)[1]))
    features = manifest["features"]
    bot, (slash,) = features["bot_user"], features["slash_commands"]
    assert (manifest["display_information"]["name"], bot["display_name"], slash["command"]) == names


@pytest.mark.parametrize("option", [("--app-name", "a" * 32), ("--app-name", ""), ("--command", "/two words")])
def test_a_name_that_slack_would_not_take_is_refused(onelane, option):
    done = onelane("init", *option)
    assert done.returncode == 2 and "must be up to 31" in done.stderr


def test_a_later_run_tells_people_the_apps_own_name_and_command(onelane, slack, terminal, world):
    onelane("init --app-name laptop --command /lap")
    slack.bot_name = "laptop"
    world.env |= slack.env
    terminal.start("init")
    terminal.answer("Enter for none: ")
    slack.command(terminal.code("/lap"))
    assert terminal.finish() == 0 and "/invite @laptop" in terminal.screen
    slack.message_with("`/lap help`")


def test_a_rotating_token_is_refused_everywhere_with_its_own_remedy(world, onelane, slack):
    world.configure("")
    slack.rotate_bot_token()
    for command in ("init", "doctor", "serve"):
        done = world.onelane(command, env=slack.env)
        assert done.returncode and "leave token rotation off" in done.stdout + done.stderr
    assert "SLACK_BOT_TOKEN" not in read_env(world.home)


def test_a_code_counts_once_and_only_while_it_is_open(tmp_path):
    ann, eve = pairing.Sender("U0ANN", "C0SITE"), pairing.Sender("U0EVE", "D0EVE")
    with pairing.open_code(tmp_path) as code:
        assert pairing.claim(tmp_path, f"`{code}`", ann) and not pairing.claim(tmp_path, code, eve)
        assert pairing.sender_of(tmp_path, code) == ann
    assert not pairing.claim(tmp_path, code, eve)


def test_it_suggests_a_setup_from_the_lock_file(world):
    site = world.project("site", {"pnpm-lock.yaml": ""})
    done = world.onelane("init", "--project", site)
    assert 'setup = "pnpm install --frozen-lockfile"' in done.stdout
    assert '# setup = "pnpm install --frozen-lockfile"' in (world.home / "onelane.toml").read_text()
