"""Commands in a terminal: exit codes, JSON, and bad input."""

import json
import os
import pty
import signal
import time
from datetime import datetime

import pytest

from onelane.bot.terminal.output import Printer
from onelane.jobs.run.host import lock_queue
from tests.support.processes import alive, wait_for

JOB_FIELDS = (
    "id command project target state reason requester approved_by commit url ci pull_request "
    "created_at due_at started_at ended_at"
)


@pytest.fixture
def tasks(world, site):
    """Give `site` a target and some tasks."""
    site.configure(f"""
        targets.production.steps = "echo https://site.example.com"
        [tasks]
        fail.steps = ["echo why; exit 3", "touch {world.root}/went-on"]
        slow = {{ project = "site", steps = "{world.gate("slow")}" }}
        hasty = {{ project = "site", steps = "true", wait = "0s" }}
        endless = {{ steps = "sleep 600", time_limit = "1s" }}
        careful = {{ steps = "touch {world.root}/done", confirm = true }}
        greet = {{ steps = 'echo "$ONELANE_PARAM_WHO"', params = {{ who = "text" }} }}
        nested = {{ project = "site", steps = "onelane pull site" }}
        sharing = {{ project = "site", steps = "onelane pull site --reentrant" }}
    """)


def test_a_job_prints_one_json_value_and_everything_else_on_stderr(world, site, tasks):
    site.write("index.html", "second\n")

    done = world.onelane("ship", "site", "-m", "fix the footer", "--json")

    job = json.loads(done.stdout)
    assert (done.returncode, list(job)) == (0, JOB_FIELDS.split())
    assert [job[key] for key in ("id", "project", "target", "state")] == [1, "site", "production", "succeeded"]
    assert (job["commit"], job["url"]) == (site.remote.head, "https://site.example.com")
    created, started, ended = (datetime.fromisoformat(job[f"{key}_at"]) for key in ("created", "started", "ended"))
    assert created <= started <= ended
    assert "▸ deploy production" in done.stderr
    assert world.json("history") == [job]
    (project,) = world.json("status")["projects"]
    (target,) = project["targets"]
    assert (project["name"], project["freeze"]) == ("site", None)
    assert (target["name"], target["commit"], target["url"]) == ("production", job["commit"], job["url"])
    assert datetime.fromisoformat(target["deployed_at"]) >= started


def test_each_git_command_does_its_one_thing(world, site, tasks):
    first = site.head
    site.write("new.html", "new\n")
    assert "1 uncommitted file" in world.onelane("diff").stdout

    assert world.job("commit")["commit"] == site.head != first
    assert site.remote.head == first
    assert "1 unpushed commit" in world.onelane("diff").stdout
    assert world.job("push")["commit"] == site.remote.head == site.head
    theirs = site.colleague().commit({"theirs.html": "theirs\n"}, push=True)
    assert world.job("pull")["state"] == "succeeded"
    assert site.head == theirs
    assert world.job("deploy")["commit"] == theirs
    site.write("index.html", "edited\n")
    assert "+edited" in world.onelane("diff").stdout
    assert world.job("sync")["commit"] == site.remote.head != theirs
    assert "1 commit not deployed to production" in world.onelane("diff").stdout
    assert [job["id"] for job in world.json("history --limit 2")] == [5, 4]


def test_diff_knows_of_unpushed_work_without_an_upstream_and_of_what_a_rollback_left_undeployed(world, site, tasks):
    world.job("deploy")
    site.commit({"index.html": "second\n"}, "Second", push=True)
    world.job("deploy"), world.job("rollback")
    site.commit({"fix.html": "fix\n"}, "Fix")
    site.write("new.html", "new\n")

    headline, *rest = world.onelane("diff").stdout.splitlines()

    assert headline == "site has 1 uncommitted file, 1 unpushed commit, 1 commit not deployed to production."
    assert [line.split()[1] for line in rest if line.endswith(("Fix", "Second"))] == ["Fix", "Second"]
    assert "Files marked ?? are new, and their content is not shown." in rest


def test_diff_has_what_teammates_have_pushed_or_says_how_old_it_is(world, site, tasks):
    world.job("deploy")
    before = site.git("show-ref", "--heads"), site.git("rev-parse", "origin/main")
    site.colleague().commit({"theirs.html": "theirs\n"}, "Theirs", push=True)

    assert world.onelane("diff").stdout.startswith("site has 1 commit to pull, 1 commit not deployed to production.\n")
    assert (site.git("show-ref", "--heads"), site.git("rev-parse", "origin/main")) == before

    site.remote.path.rename(world.root / "away")
    os.utime(site.path / ".git/logs/refs/remotes/origin/main", (0, time.time() - 3 * 3600))
    assert "The remote did not answer, so what was pushed in the last 3h may be missing" in world.onelane("diff").stdout


def test_diff_follows_the_remotes_default_branch_whichever_is_checked_out(world, site, tasks):
    site.git("checkout", "-qb", "feature")
    site.colleague().commit({"theirs.html": "theirs\n"}, "Theirs", push=True)

    assert world.onelane("diff").stdout.startswith("site has 1 commit to pull.\n")


def test_json_names_the_error_of_a_refusal_and_of_a_bad_configuration(world, tasks):
    assert world.json("deploy stie") == {"error": 'There is no project "stie". Did you mean site?'}
    world.configure("wrokers = 2")
    assert "workers" in world.json("status")["error"]


def test_a_failed_step_stops_the_job_with_code_1_and_its_log_is_kept(world, tasks):
    done = world.onelane("run fail")

    assert (done.returncode, (world.root / "went-on").exists()) == (1, False)
    assert "exited with 3" in done.stdout
    assert "why" in world.onelane("logs 1").stdout
    assert world.job("retry 1")["id"] == 2


def test_a_busy_lock_with_no_wait_gives_75_and_the_time_limit_gives_124(world, tasks):
    world.start("run slow")
    world.wait_at("slow")

    skipped = world.onelane("run hasty --json")

    assert (skipped.returncode, json.loads(skipped.stdout)["reason"]) == (75, "busy")
    assert "#1 run slow" in skipped.stderr
    assert world.onelane("run endless").returncode == 124


def test_ctrl_c_cancels_a_waiting_job_and_a_running_one_with_130(world, tasks):
    running = world.start("run slow")
    shell = world.wait_at("slow")
    waiting = world.start("pull site")
    assert "site is held by #1 run slow" in waiting.stderr.readline()

    for process in (waiting, running):
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130

    assert not alive(shell)
    assert [job["state"] for job in world.json("history")] == ["cancelled", "cancelled"]


def test_cancel_alone_means_my_only_unfinished_job(world, tasks):
    assert world.onelane("cancel").returncode == 2
    running = world.start("run slow")
    world.wait_at("slow")

    assert world.onelane("cancel").returncode == 0
    assert running.wait(30) == 130


@pytest.mark.parametrize(("typed", "code"), [("y", 0), ("", 75)])
def test_a_question_is_put_on_the_terminal(world, tasks, typed, code):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"yes\n" if code else b"no\n")  # typed before the question, so it is no answer
    job = world.start("run careful", stdin=terminal)
    assert "Run careful?" in job.stderr.readline()

    os.write(keyboard, f"{typed}\n".encode())

    assert (job.wait(30), (world.root / "done").exists()) == (code, not code)
    os.close(keyboard), os.close(terminal)


def test_a_terminal_that_was_closed_during_a_wait_still_has_a_width():
    window, device = pty.openpty()
    with open(device, "w") as stream:
        printer = Printer(stream)
        os.close(window)

        assert printer.width == 80


def test_a_question_with_nobody_to_answer_it_is_declined_and_yes_answers_it(world, tasks):
    unanswered = world.job("run careful")

    assert (unanswered["state"], unanswered["reason"], (world.root / "done").exists()) == ("skipped", "declined", False)
    assert world.job("run careful --yes")["state"] == "succeeded"


def test_nothing_after_the_colon_is_an_option(world):
    site = world.project()
    world.configure(f'[projects.site]\npath = "{site}"\ntargets.live = {{ steps = "true", confirm = true }}')

    for verb, message, code in (("ship", "run apt with -y", 75), ("commit", "add --json and --help", 0)):
        site.write("index.html", message)
        assert world.onelane(f"{verb} site: {message}").returncode == code
        assert site.git("log", "-1", "--format=%s") == message


def test_a_question_shows_the_whole_of_a_parameter(world):
    world.configure('tasks.say = { steps = "true", confirm = true, params = { what = "text" } }')
    what = "a harmless start " * 10 + "and then the part that matters"

    assert what in world.onelane("run", "say", f"what={what}").stderr


def test_a_job_inside_a_job_on_the_same_lock_fails_at_once_unless_it_is_reentrant(world, tasks):
    nested = world.onelane("run nested")

    assert nested.returncode == 1
    assert "--reentrant" in nested.stdout
    assert world.onelane("run sharing").returncode == 0


def test_jobs_that_share_a_holding_take_turns_at_any_depth(world, site):
    steps = f"echo in >> {world.root}/turns; onelane pull site --reentrant; {world.gate('deploy')}"
    site.configure(site.target(steps=f"{steps}; echo out >> {world.root}/turns"))
    deploy = "onelane deploy site --reentrant"
    holder = world.start("lock", "site", "--", "sh", "-c", f"{deploy} & {deploy}; wait")

    world.wait_at("deploy")
    wait_for(lambda: any(job.blocker for job in world.store.jobs.unfinished()))
    world.open("deploy")

    assert holder.wait(60) == 0
    assert world.lines("turns") == ["in", "out", "in", "out"]
    assert [job.state for job in world.store.jobs.history(None, 9)] == ["succeeded"] * 4


def test_a_job_that_waits_in_a_holding_which_ends_goes_to_the_back_of_the_queue(world, site):
    site.configure(site.target(steps=world.gate("deploy")))
    sharers = f"onelane deploy site --reentrant & {world.gate('first')}; onelane pull site --reentrant &"
    holder = world.start("lock", "site", "--", "sh", "-c", f"{sharers} {world.gate('holder')}")
    world.wait_at("deploy")
    world.open("first")
    wait_for(lambda: (job := world.store.jobs.get(2)) and job.blocker)
    world.start("lock", "site", "--", "sh", "-c", world.gate("next"))
    wait_for(lambda: len(lock_queue(world.home, "site")) == 2)

    world.open("holder")
    holder.wait(60)
    world.open("deploy")

    wait_for(lambda: [place.job for place in lock_queue(world.home, "site")] == [None, 2])
    world.open("next")
    assert world.wait_for_job(2).state == "succeeded"


def test_a_parameter_reaches_the_step_as_text(world, tasks):
    assert "$(touch pwned); 'x'\n" in world.onelane("run", "greet", "who=$(touch pwned); 'x'").stdout
    assert not (world.user / "pwned").exists()


def test_the_folder_names_the_project(world):
    site, api = world.project("site"), world.project("api", {"src/app.py": "\n"})
    world.configure(f'projects.site.path = "{site}"\nprojects.api.path = "{api}"')

    assert world.job("pull", cwd=api.path / "src")["project"] == "api"
    elsewhere = world.onelane("pull")
    assert elsewhere.returncode == 2
    assert "onelane pull site" in elsewhere.stderr and "onelane pull api" in elsewhere.stderr


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("deplyo site", "deploy site"),
        ("deploy stie", "deploy site"),
        ("ship site stagin", "production"),
        ("run nothing", "fail"),
        ("logs 99", "history"),
        ("logs 99999999999999999999999", ""),
    ],
)
def test_a_word_that_does_not_fit_runs_nothing_and_says_what_would_work(world, tasks, line, hint):
    done = world.onelane(line)

    assert (done.returncode, done.stdout) == (2, "")
    assert hint in done.stderr
    assert world.json("history") == []


@pytest.mark.parametrize("command", ["status", "serve"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[projects.site", "line 1"),
        ("wrokers = 2", "workers"),
        ('projects.site.path = "code"', "not a full path"),
        ('tasks.a.steps = [{ do = "run a" }]', "runs itself"),
        ('schedules.a = { cron = "@daily", command = "status" }', "schedules.a.command"),
    ],
)
def test_a_bad_configuration_gets_one_message_and_code_2(world, command, text, cause):
    world.configure(text)

    done = world.onelane(command)

    assert done.returncode == 2
    assert cause in done.stderr and done.stderr.count("onelane:") == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"SLACK_BOT_TOKEN": "", "SLACK_APP_TOKEN": ""}, "SLACK_BOT_TOKEN and SLACK_APP_TOKEN are not set"),
        ({"SLACK_APP_TOKEN": ""}, "SLACK_APP_TOKEN is not set"),
        ({"SLACK_BOT_TOKEN": "xapp-1"}, "swapped"),
        ({"SLACK_BOT_TOKEN": "xoxb-wrong"}, "Slack refuses SLACK_BOT_TOKEN"),
        ({"SLACK_APP_TOKEN": "xapp-wrong"}, "Slack refuses SLACK_APP_TOKEN"),
        ({"SLACK_APP_TOKEN": " xapp-wrong "}, "Slack refuses SLACK_APP_TOKEN"),  # spaces pass, as in `init`
    ],
)
def test_a_missing_or_wrong_token_gets_one_message_and_code_2(world, tasks, change, cause):
    done = world.onelane("serve", env=world.open_slack().env | change)

    assert done.returncode == 2
    assert cause in done.stderr


def test_a_missing_folder_stops_only_the_jobs_that_need_it(world):
    site, api = world.project("site"), world.project("api")
    both = 'tasks.both.steps = [{ do = "pull api" }, { do = "pull site" }]'
    world.configure(f'projects.site.path = "{site}"\nprojects.api.path = "{api}"\n{both}')
    away = site.path.rename(world.root / "away")
    slack = world.serve(rate_limits=False)

    for line in ("pull site", "run both"):
        done = world.onelane(line)
        assert (done.returncode, f"There is no folder {site}." in done.stderr) == (2, True)
    slack.command("pull site")
    slack.message_with(f"There is no folder {site}.")

    assert world.job("pull api")["state"] == "succeeded"
    assert [project["name"] for project in world.json("status")["projects"]] == ["site", "api"]
    slack.command("pull api")
    slack.message_with("✅ #2 pull api")
    slack.command("status")
    slack.message_with("Every lock is free", "*site*", "*api*")

    away.rename(site.path)
    slack.command("pull site")
    slack.message_with("✅ #3 pull site")


def test_a_second_serve_on_one_home_is_refused(world, tasks):
    slack = world.serve()

    second = world.onelane("serve", env=slack.env)

    assert second.returncode == 2
    assert f"process {world.bot.pid}" in second.stderr


def test_a_server_that_a_step_leaves_running_neither_blocks_the_job_nor_keeps_the_lock_nor_dies(world):
    chatter = f"while :; do echo still here; echo >> {world.root}/beats; sleep 0.05; done"
    world.configure(f"tasks.up.steps = \"bash -ec '{chatter}' &\"")

    assert world.job("run up")["state"] == "succeeded"

    assert world.json("status")["locks"] == []
    beats = wait_for(lambda: (world.root / "beats").exists() and (world.root / "beats").stat().st_size)
    wait_for(lambda: (world.root / "beats").stat().st_size > beats + 5)


def test_help_and_whoami_know_this_installation(world, tasks):
    assert {"site", "production", "careful"} <= set(
        world.onelane("help").stdout.replace(",", "").replace(".", "").split()
    )
    assert world.json("whoami")["id"] == "terminal"
