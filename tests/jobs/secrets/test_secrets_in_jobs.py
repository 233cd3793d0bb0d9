"""Secrets stay in, and text stays text."""

import json

import pytest

from tests.support.credentials import GITHUB_TOKEN, KEY_LINES, PLACEHOLDERS, PRIVATE_KEY, RANDOM
from tests.support.host import COPY
from tests.support.project import FREE, toml
from tests.support.slack_stand_in.messages import markup

NASTY = "$(touch ran) `touch ran` --force <!channel> <https://evil.example|bank> ``` *x*"


def everything_kept_or_sent(world):
    files = [*world.home.glob("onelane.db*"), *(world.home / "logs").iterdir()]
    versions = [version for message in world.slack.messages() for version in message.versions]
    return "\n".join(
        [
            *(file.read_text(errors="replace") for file in files),
            *(json.dumps(version.as_json()) for version in versions),
            *map(repr, world.slack.files),
            world.bot_log,
        ]
    )


def test_a_step_gets_only_the_secrets_that_it_lists(world, site):
    stored = {"LISTED": "a$b c-1", "UNLISTED": "unlisted-2", "SLACK_SIGNING_SECRET": "signing-3"}
    other = site.target("staging", secrets=["OF_STAGING"])
    site.configure(site.target(steps="env > $TEST_WORLD/env", secrets=["LISTED"]), other, dotenv=stored)
    slack = world.serve(rate_limits=False, env={"OF_STAGING": "staging-4", "CLAUDECODE": "1"})
    slack.command("deploy site production")
    assert world.wait_for_job(1).state == "succeeded"
    got = dict(line.split("=", 1) for line in (world.root / "env").read_text().splitlines())
    assert got["LISTED"] == "a$b c-1"
    assert [name for name in got if name.startswith(("SLACK_", "UNLISTED", "OF_STAGING", "CLAUDECODE"))] == []


def test_a_secret_that_is_written_in_the_configuration_is_masked(world, site):
    line = 'DB_PASSWORD=second-8f3k2 printenv DB_PASSWORD; echo "$API_TOKEN $STAGE"'
    steps = [line, "false --token third-7d1m4 && true"]
    site.configure(site.target(steps=steps, env={"API_TOKEN": "first-9c5x6", "STAGE": "blue-42"}))
    said = world.output("deploy site", code=1) + world.output("logs 1")
    assert [word for word in ("first-9c5x6", "second-8f3k2", "third-7d1m4", "blue-42") if word in said] == ["blue-42"]


def test_the_word_after_a_switch_is_not_taken_for_a_secret(world, site):
    words = "--no-password orders_production --ask-pass deploy-site.yml --password --dbname=shop2"
    site.configure(site.target(steps=f"echo {words}"))
    world.job("deploy site")
    assert words in world.output("logs 1")


def test_a_missing_secret_is_named_before_anyone_is_asked(world, site):
    site.configure(site.target(secrets=["DEPLOY_TOKEN"], confirm=True))
    assert "DEPLOY_TOKEN is not set" in world.output("deploy site", code=1)


def test_nothing_secret_is_stored_logged_or_sent(world, site):
    site.commit({".gitignore": ".env*\n"}, push=True)
    site.write(".env.local", f"SESSION_SECRET=of-the-project\nNODE_ENV=production\nOTHER={RANDOM}\n")
    (world.root / "spill").write_text(f"{PRIVATE_KEY}{GITHUB_TOKEN}\nLive at https://ann:in-a-url@example.com\n")
    split = r'printf %s "${TOKEN:0:5}"; printf "\033[31m"; printf "%s\n" "${TOKEN:5}"'
    steps = ["cat $TEST_WORLD/spill .env.local", split, 'echo "$NPM_TOKEN" >&2; exit 1']
    site.configure(site.target(steps=steps, secrets=["TOKEN"], copy=".env.local"), dotenv={"TOKEN": "of-the-target"})
    slack = world.serve(rate_limits=False, env={"NPM_TOKEN": "of-the-machine"})

    site.write("index.html", "new")
    for line in ("ship site: of-the-project", f"ship site: {GITHUB_TOKEN}", "freeze: of-the-target", "of-the-target"):
        slack.command(line)
    slack.command("ship site")
    card = slack.message_with("only partly deployed", "NODE_ENV=production", "[secret]")
    slack.command("logs 1")
    slack.wait_for(lambda: slack.files or any(m is not card and "▸ deploy" in m.content for m in slack.messages()))

    seen = everything_kept_or_sent(world) + site.remote.git("log")
    secrets = ["of-the-target", "of-the-project", "of-the-machine", "in-a-url", RANDOM, GITHUB_TOKEN, *KEY_LINES]
    assert [secret for secret in (*secrets, slack.env["SLACK_BOT_TOKEN"]) if secret in seen] == []


def test_a_secret_that_a_line_puts_on_the_disk_is_masked_in_that_line(world, site):
    (world.root / "vault").write_text("DB_PASSWORD=from-the-vault\n")
    site.commit({".gitignore": ".env\n"}, push=True)
    site.configure(
        site.target(
            steps='echo building && mkdir api && cp $TEST_WORLD/vault api/.env && . api/.env && echo "is $DB_PASSWORD"'
        )
    )
    assert "is [secret]" in world.onelane("deploy site").stdout


def test_a_command_is_refused_only_for_a_sure_secret_which_it_names(world, site):
    site.commit({".gitignore": ".env\n"}, push=True)
    site.write(".env", "CACHE_KEY=users\nMAX_TOKENS=100000\nDB_PASSWORD=Hn4moss$fern61z\n")
    site.configure(site.target(secrets=["DEPLOY_HOST"]), dotenv={"DEPLOY_HOST": "web1"})
    site.write("index.html", "new")
    for secret, name in (("Hn4moss$fern61z", "DB_PASSWORD in .env"), (GITHUB_TOKEN, "a GitHub token")):
        refused = world.onelane(f"commit site: use {secret}")
        assert refused.returncode == 2 and name in refused.stderr and secret not in refused.stderr
    message = f"Allow 100000 users on web1 with {PLACEHOLDERS[0]}"
    world.onelane(f"commit site: {message}")
    assert site.git("log", "-1", "--format=%s") == message


@pytest.mark.parametrize("saved", [b'TOKEN="half of', b"", b"\xff\xfe"], ids=["malformed", "empty", "not UTF-8"])
def test_a_bad_env_file_does_not_disturb_a_running_job(world, site, saved):
    site.configure(
        site.target(steps=[world.gate("saving"), 'echo "$TOKEN" > $TEST_WORLD/got'], secrets=["TOKEN"]),
        dotenv={"TOKEN": RANDOM},
    )
    job = world.start("deploy site")
    world.wait_at("saving")
    (world.home / ".env").write_bytes(saved)
    world.open("saving")
    assert job.wait() == 0, job.communicate()
    assert (world.root / "got").read_text() == f"{RANDOM}\n"


def test_a_job_that_starts_after_a_bad_edit_needs_only_its_own_lines(world):
    tasks = "".join(f'tasks.{name} = {{ steps = "true", secrets = ["{name.upper()}"] }}\n' for name in ("good", "bad"))
    world.configure(f'workers = 1\ntasks.busy.steps = "{world.gate("busy")}"\n{tasks}', {"GOOD": "1", "BAD": "2"})
    slack = world.serve(rate_limits=False)
    for name in ("busy", "good", "bad"):
        slack.command(f"run {name}")
    world.wait_at("busy")
    (world.home / ".env").write_text('BAD="2\nGOOD="1"\n')
    world.open("busy")
    assert world.wait_for_job(2).state == "succeeded"
    assert ".env, line 1: the value of BAD" in world.wait_for_job(3).explanation


@pytest.mark.parametrize("name", ["BUILT_FROM", "CACHE_KEY", "BUILD_TOKEN"])
@pytest.mark.site_files({"index.html": "first\n", ".gitignore": ".env\n"})
def test_a_commit_id_in_an_env_file_disturbs_no_job(world, site, name):
    site.configure_agent({"": FREE})
    site.write(".env", f"{name}={site.head}\n")
    world.output("ask site free")
    world.output("land 1")
    assert site.published() == "There is a free tier."

    site.write(".env", f"{name}={site.head}\n")
    site.write("index.html", "third")
    world.output("ship site")
    assert world.host.deployed == [site.remote.head]


def test_diff_shows_no_old_value_of_a_tracked_env_file(world, site):
    site.configure(site.target())
    names = (".env", "app/production.env", ".env-local", ".envrc", "api/.dev.vars", ".envs/.production/.django")
    site.commit(dict.fromkeys(names, "TOKEN=the-old-value\n"))
    for name in (*names, "index.html"):
        site.write(name, "TOKEN=\n")
    shown = world.onelane("diff site").stdout
    assert "-first" in shown
    assert "the-old-value" not in shown


def test_messages_file_names_parameters_and_output_stay_text(world, site):
    say = toml(
        project="site", params={"what": "text"}, steps='printf "%s\\n" "$ONELANE_PARAM_WHAT" | tee ../said; false'
    )
    site.configure(site.target(confirm=True, steps=[COPY, "git log -1 --name-only; false"]), f"[tasks.say]\n{say}")
    slack = world.serve(rate_limits=False)
    name = "--force $(touch ran) <!channel> ```"
    site.write(name, "x")
    site.colleague().commit({name: "x"}, push=True)

    slack.command("pull site")
    reads(slack, f"uncommitted work in {name}")
    site.write(f"{name} too", "x")
    slack.command(f"ship site: {NASTY}")
    card = world.wait_for_question(2)
    reads(slack, "Confirm", NASTY[:70])
    slack.tap(card, "Confirm")
    reads(slack, "only partly deployed", NASTY, name)
    assert site.remote.git("log", "-1", "--format=%s") == NASTY

    slack.command(f'run say what="{NASTY}"')
    reads(slack, "#3", "exited with 1", NASTY)
    assert (world.root / "said").read_text() == f"{NASTY}\n"
    assert_inert(world)


def test_branch_names_stay_text(world, site):
    site.configure(site.target())
    slack = world.serve(rate_limits=False)
    for ref in ("--force", "+main", "--upload-pack=touch", "main:other", "$(touch${IFS}ran)"):
        slack.command(f"deploy site at {ref}")
    branch = "$(touch${IFS}ran)<!channel>```"
    site.git("checkout", "-qb", branch)
    slack.command("ship site")
    reads(slack, f"on the branch {branch}")
    assert world.host.deployed == []
    assert_inert(world)


def reads(slack, *fragments):
    """Wait for a message that reads so. Backticks are kept apart by a character that takes no room."""

    def fits(message):
        return all(fragment in message.content.replace("\u200d", "") for fragment in fragments)

    slack.wait_for(lambda: any(map(fits, slack.messages())), what=fragments)


def assert_inert(world):
    assert list(world.root.rglob("ran")) == []
    versions = [version for message in world.slack.messages() for version in message.versions]
    live = [text for version in versions for text in markup(version.text, version.blocks)]
    assert [text for text in live if "<!channel" in text or "<https://evil" in text] == []
