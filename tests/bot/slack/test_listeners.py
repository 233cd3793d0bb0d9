"""Slack as people use it: mentions, direct messages, taps, and who is obeyed."""

import asyncio
from types import SimpleNamespace

import pytest

from onelane.bot.config import LiveConfig
from onelane.bot.slack.listeners import Inbox, Listeners
from onelane.jobs.model import Address, Person
from tests.support.processes import wait_for


@pytest.fixture
def tasks(world, site):
    """Give `site` a target and some tasks."""
    site.configure(f"""
        targets.production.steps = "true"
        [tasks]
        slow = {{ project = "site", steps = "{world.gate("slow")}" }}
        hello.steps = "echo hello"
        chatty.steps = "seq 5000"
    """)


def jobs(world):
    return [job.command for job in reversed(world.store.jobs.history(None, 100))]


def test_a_mention_is_answered_in_its_thread_and_a_direct_message_in_its_conversation(world, tasks):
    slack = world.serve()

    asked = slack.mention("Status?")
    assert slack.message_with("site is free").thread_ts == asked.ts
    slack.mention("Run hello.", thread=asked.ts)
    assert slack.message_with("✅ #1 run hello").thread_ts == asked.ts
    slack.direct("`deploy site`")
    card = slack.message_with("✅ #2 deploy site")
    assert (card.channel, card.thread_ts) == ("D0ANN", None)
    slack.command("whoami", user="U0BOB")
    assert slack.message_with("U0BOB").visible_to == "U0BOB"


def test_words_before_the_bots_name_run_nothing_and_what_follows_it_is_offered(world, tasks):
    slack = world.serve()

    slack.mention("Please <@U0BOT> run hello")
    slack.mention("I told <@U0BOT>, deploy site")

    assert "deploy site to production" in slack.message_with("Start with my name").buttons
    assert jobs(world) == ["run hello"]


def test_the_warning_reaches_the_channel_itself_from_a_thread_and_from_a_direct_message(world, tasks):
    slack = world.serve()
    slack.command("run slow")
    world.wait_at("slow")

    asked = slack.mention("pull site")
    in_thread = slack.message_with("site is held by #1", "#2 pull site")
    slack.direct("push site")

    assert (in_thread.thread_ts, in_thread.broadcast) == (asked.ts, True)
    slack.message_with("site is held by #1", "#3 push site (Ann) is 2nd in line", channel="D0ANN")
    assert slack.message_with("site is held by #1", "#3 push site", channel="C0DEPLOYS").thread_ts is None


def test_edits_previews_bots_and_redeliveries_start_nothing_and_a_first_delivery_marked_as_a_retry_runs(world, tasks):
    slack = world.serve()
    mention, direct, command = slack.mention("run hello"), slack.direct("run hello"), slack.command("run hello")

    echoes = [slack.redeliver(delivery) for delivery in (mention, direct, command)]
    echoes += [slack.edit(mention, "deploy site"), slack.edit(direct, "deploy site"), slack.preview_link(direct)]
    echoes += [slack.mention("deploy site", bot=True), slack.direct("deploy site", bot=True)]
    slack.mention("pull site", retry=True)

    assert all(delivery.acknowledged for delivery in echoes)
    assert jobs(world) == ["run hello"] * 3 + ["pull site"]


def test_a_redelivery_after_a_restart_starts_nothing(world, tasks):
    slack = world.serve()
    mention = slack.mention("run hello")
    world.stop_bot()
    world.serve()

    assert slack.redeliver(mention).acknowledged
    assert jobs(world) == ["run hello"]


def test_a_message_that_arrives_late_is_answered_and_not_run(world, tasks):
    slack = world.serve()

    slack.mention("deploy site", age=301)

    answer = slack.message_with("late, so nothing was done")
    assert jobs(world) == []
    slack.tap(answer, "Do it now")
    slack.message_with("✅ #1 deploy site")


def test_where_the_bot_is_not_a_member_a_slash_command_gets_its_answer_its_outcome_and_how_to_invite(world, tasks):
    slack = world.serve()

    slack.command("run slow", channel="C0OTHER")
    slack.message_with("#1 run slow", "/invite @onelane", channel="C0OTHER")
    slack.command("status", channel="C0OTHER")
    slack.message_with("site is held by #1", channel="C0OTHER")
    world.open("slow")

    slack.message_with("✅ #1 run slow", channel="C0OTHER")


def test_an_outcome_goes_to_the_person_when_the_response_url_has_run_out(world, tasks):
    slack = world.serve()
    slack.command("run slow", channel="C0OTHER")
    slack.message_with("#1 run slow", channel="C0OTHER")

    slack.skip(1801)
    world.open("slow")

    slack.message_with("✅ #1 run slow", channel="D0ANN")
    slack.violations.clear()  # the one refused use of the response URL is how the bot learns that it has run out


def test_a_stranger_learns_only_their_id_whatever_they_type_or_tap(world, tasks):
    slack = world.serve()
    slack.command("run slow")
    card = slack.message_with("#1 run slow", "Cancel")
    world.wait_at("slow")

    slack.command("deploy site", user="U0EVE")
    slack.mention("deplyo", user="U0EVE")
    slack.direct("status", user="U0EVE")
    slack.tap(card, "Cancel", user="U0EVE")
    slack.open_home("U0EVE")

    slack.wait_for(lambda: len(slack.messages()) == 5 and slack.home("U0EVE"))
    for told in (*slack.messages()[1:], slack.home("U0EVE")):
        assert "U0EVE" in told.content and "site" not in told.content and not told.buttons
    assert all(told.visible_to == "U0EVE" or told.channel == "D0EVE" for told in slack.messages()[1:])
    assert (jobs(world), world.store.jobs[1].cancelled_by) == (["run slow"], None)


def test_a_stranger_is_answered_in_a_thread_only_where_slack_would_show_it(world, tasks):
    slack = world.serve()
    asked = slack.mention("run hello")
    slack.message_with("✅ #1 run hello")
    slack.command("run slow")
    alone = slack.message_with("#2 run slow", "Log")

    slack.mention("status", user="U0EVE")
    slack.tap(alone, "Log", user="U0EVE")
    slack.mention("status", user="U0EVE", thread=asked.ts)

    def threads():
        return [told.thread_ts or "" for told in slack.messages() if told.visible_to == "U0EVE"]

    slack.wait_for(lambda: sorted(threads()) == ["", "", asked.ts])


def test_a_tap_on_a_private_message_stays_in_its_thread(world, tasks):
    slack = world.serve()
    asked = slack.mention("deploy site")
    slack.message_with("✅ #1 deploy site")
    slack.mention("freeze site", thread=asked.ts, user="U0BOB")

    slack.tap(slack.message_with("Unfreeze"), "Unfreeze", user="U0ANN")
    private = slack.message_with("Lift it?")
    assert (private.visible_to, private.thread_ts) == ("U0ANN", asked.ts)
    slack.tap(private, "Lift it")

    assert slack.message_with("Ann lifted", channel="C0DEPLOYS").thread_ts == asked.ts


@pytest.mark.parametrize("typed", ["Map<string, number>", "a < b and c > d", "write &lt; as &amp;lt; in <a|b> & <@U1>"])
def test_a_message_arrives_as_typed(world, site, tasks, typed):
    slack = world.serve()
    escaped = typed.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    for number, (send, text) in enumerate([(slack.command, typed), (slack.mention, escaped)], 1):
        site.write("index.html", str(number))
        send(f"commit site: {text}")
        assert world.wait_for_job(number).state == "succeeded"
        assert site.git("log", "-1", "--format=%s") == typed


def test_groups_are_obeyed_and_lists_narrow_on_a_project_a_target_and_a_task_even_through_do(world):
    world.configure(f"""
        [slack]
        users = ["U0ANN", "S0ONCALL"]
        [projects.site]
        path = "{world.project("site")}"
        targets.staging.steps = "true"
        targets.production = {{ steps = "{world.gate("production")}", users = ["U0ANN"] }}
        [projects.vault]
        path = "{world.project("vault")}"
        users = ["U0ANN"]
        [tasks]
        private = {{ steps = "true", users = ["U0ANN"] }}
        release.steps = [{{ do = "deploy site to production" }}]
    """)
    world.open_slack().groups["S0ONCALL"] = ["U0BOB"]
    slack = world.serve()
    slack.command("deploy site production")
    card = slack.message_with("#1 deploy site", "Cancel")
    forbidden = ["deploy site production", "pull vault", "diff vault", "freeze vault", "run private", "run release"]

    for line in forbidden:
        slack.command(line, user="U0BOB")
    slack.tap(card, "Cancel", user="U0BOB")
    slack.command("deploy site staging", user="U0BOB")

    slack.wait_for(lambda: sum("You may not" in message.text for message in slack.messages()) == len(forbidden) + 1)
    assert jobs(world) == ["deploy site to production", "deploy site to staging"]
    assert not world.store.jobs[1].cancelled_by


def test_a_group_that_cannot_be_read_admits_nobody(world):
    world.configure('tasks.hello.steps = "true"\n[slack]\nusers = ["S0ONCALL"]')
    world.open_slack().groups["S0ONCALL"] = ["U0BOB"]
    slack = world.serve()
    slack.fail("usergroups.users.list", 500)

    slack.command("run hello", user="U0BOB")

    slack.message_with("would not say who is in a user group")
    assert jobs(world) == []


def test_a_removed_user_is_refused_from_the_next_command_on(world):
    settings = 'tasks.hello.steps = "true"\n[slack]\nchannel = "C0DEPLOYS"\nusers = {}\n'
    world.configure(settings.format(["U0ANN", "U0BOB"]))
    slack = world.serve()
    slack.command("run hello", user="U0BOB")

    world.configure(settings.format(["U0ANN"]))
    slack.command("run hello", user="U0BOB")
    assert len(jobs(world)) == 1


def test_what_is_left_out_is_asked_for_and_a_double_tap_gives_one_job_and_spends_the_buttons(world):
    world.configure(f"""
        projects.api.path = "{world.project("api")}"
        [projects.site]
        path = "{world.project("site")}"
        channel = "C0SITE"
        targets.staging.steps = "true"
        targets.production.steps = "true"
    """)
    slack = world.serve()

    slack.command("pull")
    private = slack.message_with("pull api", "pull site")
    slack.mention("deploy", channel="C0SITE")
    public = slack.message_with("staging", "production", channel="C0SITE")
    assert jobs(world) == []
    for question, label in ((private, "pull api"), (public, "deploy site to staging")):
        seen = question.versions[0]
        slack.tap(seen, label), slack.tap(seen, label)

    assert jobs(world) == ["pull api", "deploy site to staging"]
    slack.wait_for(lambda: not private.buttons and not public.buttons)
    assert slack.message_with("✅ #1 pull api").visible_to is None


def test_repeats_of_a_waiting_built_in_command_give_one_job_and_each_channel_learns_its_outcome(world, tasks):
    slack = world.serve()
    slack.command("run slow")
    world.wait_at("slow")

    slack.command("deploy site")
    slack.command("Deploy site to production", user="U0BOB")
    slack.command("deploy", channel="C0SITE")

    assert slack.message_with("That is #2 deploy site").visible_to == "U0BOB"
    assert jobs(world) == ["run slow", "deploy site to production"]
    world.open("slow")
    for channel in ("C0DEPLOYS", "C0SITE"):
        slack.message_with("✅ #2 deploy site", channel=channel)


def test_two_questions_of_one_job_about_one_commit_each_need_their_own_button(world):
    world.configure(f"""
        tasks.release.steps = [{{ do = "deploy site to staging" }}, {{ do = "deploy site to production" }}]
        [projects.site]
        path = "{world.project()}"
        targets.staging = {{ steps = "true", confirm = true }}
        targets.production = {{ steps = "true", confirm = true }}
    """)
    slack = world.serve()
    slack.command("run release")
    card = slack.message_with("to site staging?", "Confirm")
    first = card.versions[-1]
    slack.tap(first, "Confirm")
    slack.wait_for(lambda: "to site production?" in card.text)

    slack.tap(first, "Confirm")

    slack.message_with("That answers an older question")
    slack.tap(card, "Confirm")
    slack.message_with("✅ #1 run release")


def test_a_tap_that_joins_someone_elses_job_gets_its_outcome_too(world, tasks):
    slack = world.serve()
    slack.command("run slow")
    world.wait_at("slow")
    slack.direct("deploy site")
    slack.command("help", user="U0BOB", channel="C0SITE")

    slack.tap(slack.message_with("Commands"), "Deploy")
    world.open("slow")

    slack.message_with("✅ #2 deploy site", channel="C0SITE")
    assert jobs(world) == ["run slow", "deploy site to production"]


def test_an_old_button_gets_a_true_answer(world, tasks):
    slack = world.serve()
    slack.command("run slow")
    running = slack.message_with("#1 run slow", "Cancel").versions[-1]
    world.open("slow")
    assert "Cancel" not in slack.message_with("✅ #1 run slow").buttons

    slack.tap(running, "Cancel")

    slack.message_with("#1 run slow has already ended: done")


def test_a_running_card_shows_the_usual_time_and_the_last_lines_without_colour_or_redraws(world):
    bar = r"printf '\\033[32mbuilding\\033[0m\\n10%%\\r50%%\\r100%%\\n'"
    world.configure(f'tasks.build.steps = "{bar}; {world.gate("build")}; sleep 1; rm {world.root}/build.open"')
    world.open("build")
    world.job("run build")
    slack = world.serve()

    slack.command("run build")

    card = slack.message_with("#2 run build", ", usually ", "▸ build", "building\n100%")
    assert "50%" not in card.content and "[32m" not in card.content


def test_long_logs_and_diffs_arrive_as_files_for_whoever_asked(world, site, tasks):
    site.write("index.html", "".join(f"line {number}\n" for number in range(1000)))
    world.job("run chatty")
    slack = world.serve()

    slack.command("logs 1")
    (log,) = slack.wait_for(lambda: slack.files)
    asked = slack.mention("diff")
    (diff,) = slack.wait_for(lambda: slack.files[1:])

    assert (log.channel, log.content.split()[-5000:]) == ("D0ANN", [str(number) for number in range(1, 5001)])
    assert (diff.channel, diff.thread) == ("C0DEPLOYS", asked.ts)
    assert "+line 999" in diff.content


def test_home_shows_each_project_afresh_and_its_buttons_work(world, site, tasks):
    world.configure(
        (world.home / "onelane.toml").read_text() + '[schedules.nightly]\ncron = "0 3 1 1 *"\ncommand = "sync site"\n'
    )
    slack = world.serve()
    slack.open_home()
    home = slack.wait_for(lambda: slack.home("U0ANN"))
    assert "Free" in home.content and "nightly runs" in home.content

    seen = home.versions[-1]
    slack.tap(seen, "Deploy"), slack.tap(seen, "Deploy")
    slack.message_with("✅ #1 deploy site", channel="C0DEPLOYS")
    for line in ("freeze site: demo at 3", "run slow", "pull site"):
        slack.command(line)
    world.wait_at("slow")
    slack.open_home("U0BOB")

    fresh = slack.wait_for(lambda: slack.home("U0BOB")).versions[0]
    for fact in ("Held by #2 run slow", "#3 pull site", "demo at 3", f"production: up to date\n{site.head[:7]}"):
        assert fact in fresh.content
    assert "Unfreeze" in fresh.buttons


def test_status_and_home_stay_within_slacks_limits_with_100_projects_and_200_waiters(world):
    names = [f"project-with-a-rather-long-name-{number}" for number in range(100)]
    site = world.project()
    for name in names:
        site.git("init", "-q", "--template=", world.root / name)
    projects = "".join(
        f'[projects.{name}]\npath = "{world.root / name}"\ntargets.live.steps = "true"\n' for name in names
    )
    world.configure(f'tasks.slow = {{ project = "{names[-1]}", steps = "{world.gate("slow")}" }}\n{projects}')
    slack = world.serve()
    slack.command("run slow")
    world.wait_at("slow")
    for _ in range(200):
        slack.command("run slow")
    wait_for(lambda: world.store.jobs[201].queued)

    slack.command("status"), slack.command("help"), slack.open_home()

    for shown in (slack.message_with("200 waiting"), slack.wait_for(lambda: slack.home("U0ANN"))):
        assert "Held by #1" in shown.content and "and 195 more" in shown.content
        assert all(name in shown.content for name in names)
    slack.message_with("Commands", "whoami", names[-1])


def test_a_job_that_ends_over_a_minute_after_it_was_requested_mentions_its_requester(world, tasks):
    slack = world.serve()
    slack.command("run hello")
    slack.command("run slow", user="U0BOB")
    world.wait_at("slow")
    world.edit_job(2, created_at=world.store.jobs[2].created_at - 61)

    world.open("slow")

    (nudge,) = slack.wait_for(lambda: [message for message in slack.messages() if message.mentions])
    assert (nudge.mentions, nudge.thread_ts) == ({"U0BOB"}, slack.messages()[1].ts)


def test_lines_in_the_systems_crontab_work_in_its_bare_environment_and_show_up_in_slack(world, site, tasks):
    slack = world.serve()
    slack.command("run slow")
    world.wait_at("slow")
    site.write("index.html", "from cron\n")
    world.env = {"HOME": world.env["HOME"], "PATH": "/usr/bin:/bin", "TEST_WORLD": world.env["TEST_WORLD"]}

    sync = world.start("sync site")
    slack.message_with("site is held by #1", "#2 sync site", channel="C0DEPLOYS")
    agent = world.start("lock site --label agent.sh -- true")
    warning = slack.message_with("site is held by #1", "agent.sh, from a terminal, is 2nd in line")
    world.open("slow")

    assert (sync.wait(60), agent.wait(60)) == (0, 0)
    slack.message_with("✅ #2 sync site", site.remote.head[:7])
    slack.wait_for(lambda: "left the queue" in warning.content)


def test_a_command_whose_sender_is_slow_to_look_up_is_not_overtaken(world, site):
    recorded, bob_is_known = [], asyncio.Event()

    async def identify(user, *_):
        await bob_is_known.wait() if user == "U0ANN" else bob_is_known.set()
        return Person(user, user, "slack"), frozenset()

    async def record(request, *_):
        recorded.append(request.person.id)

    async def send_both():
        inbox, users = SimpleNamespace(record=record), SimpleNamespace(identify=identify)
        listeners = Listeners(LiveConfig(world.home, print), inbox, users, None, None)
        addresses = [Address(channel="C0DEPLOYS", user=user) for user in ("U0ANN", "U0BOB")]
        await asyncio.gather(*(listeners._record("pull site", address.user, address) for address in addresses))

    asyncio.run(send_both())

    assert recorded == ["U0ANN", "U0BOB"]


def test_the_look_up_of_a_sender_counts_against_the_wait_for_a_silent_database(world, site, monkeypatch):
    monkeypatch.setattr("onelane.bot.slack.listeners._ANSWER_WITHIN", 3600)

    async def identify(user, *_):
        loop = asyncio.get_running_loop()
        clock = loop.time
        loop.time = lambda: clock() + 3600
        return Person(user, user, "slack"), frozenset()

    async def send():
        silent = Inbox(SimpleNamespace(database=SimpleNamespace(remote=True)), print)  # nothing runs it
        listeners = Listeners(LiveConfig(world.home, print), silent, SimpleNamespace(identify=identify), None, None)
        return await listeners._record("pull site", "command:1", Address(channel="C0DEPLOYS", user="U0ANN"))

    assert "Nothing was done. The database is slow" in asyncio.run(send()).headline
