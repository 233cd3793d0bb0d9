"""Commands, cards, diffs, logs and agents' threads for a project on a host that does not lead."""

import threading

import pytest
from msgspec.structs import replace

from onelane.bot.config import LiveConfig
from onelane.bot.hosts.answering import keep_answering
from onelane.bot.views.disks import READS, DiskRead, lock_queues
from onelane.jobs.config.schema import Config
from onelane.jobs.store import Store
from tests.bot.outside.test_mcp_server import connected
from tests.support.hosts import published, serve_without_slack, task
from tests.support.images import png
from tests.support.processes import wait_for
from tests.support.project import FREE

SECRET = "only-web-knows-this-4711"


@pytest.fixture
def mac(team):
    mac = team.host("mac")
    mac.configure(task("backup", "true"))
    return mac


@pytest.fixture
def web(team):
    return team.host("web")


@pytest.fixture
def site(web):
    return web.project("site")


def serve(mac, web):
    serve_without_slack(web)
    wait_for(lambda: not next(host for host in web.store.hosts.all() if host.name == "web").away)
    return mac.serve(rate_limits=False)


def test_cards_logs_diffs_and_status_show_what_is_on_the_owners_disk(team, mac, web, site):
    slow = task("slow", f"echo halfway with $KEY; {web.gate('slow')}; exit 3", project="site", secrets=["KEY"])
    site.configure(site.target(), slow, dotenv={"KEY": SECRET})
    slack = serve(mac, web)
    slack.command("deploy site")
    slack.message_with("✅ #1")

    site.push("second")
    slack.command("run slow")
    slack.message_with("⏳ #2", "halfway with")
    slack.command("deploy site")
    slack.message_with("site is held by #2", "#3 deploy site", "is next")
    slack.command("status")
    slack.message_with("site, on web", "Held by #2", "1 commit behind main", "mac is serving, and answers in Slack")
    slack.open_home()
    slack.wait_for(lambda: slack.home() and "1 commit behind main" in slack.home().content)
    (project,) = mac.json("status site")["projects"]
    assert (project["host"], project["targets"][0]["behind"]) == ("web", 1)

    assert "Cancelled #3" in mac.output("cancel 3")
    web.open("slow")
    slack.tap(slack.message_with("❌ #2", "halfway with"), "Log")
    slack.message_with("The log of #2", "halfway with")
    assert "halfway with" in mac.output("logs 2")

    site.write("index.html", f"key = {SECRET}\n" + "a long line\n" * 500)
    slack.command("diff site")
    slack.message_with("site has 1 uncommitted file, 1 commit not deployed")
    assert "+a long line" in (diff := mac.output("diff site"))
    assert "First" in mac.output("history site production")
    assert "runs on the host web" in mac.output("deploy site", code=2)
    assert SECRET not in diff + slack.transcript()
    wait_for(lambda: not team.query("SELECT * FROM reads"))


def test_an_agents_thread_and_a_long_answer_that_waits_for_its_host(mac, web, site):
    first = {"write": {"index.html": "one\n"}, "answer": "Done."}
    second = {"write": {"index.html": "two\n"}, "shell": web.gate("agent"), "answer": "Many words. " * 500}
    site.configure_agent({"like this": first, "again": second})
    slack = serve(mac, web)
    root = slack.mention("ask site make it like this", files=[slack.file("shot.png", png())]).ts
    slack.message_with("✅ #1", "was given shot.png", "+one", "a terminal on web", str(web.worktree()))
    assert mac.json("changes")[0]["worktree"] == str(web.worktree())

    slack.mention("do it again", thread=root)
    web.wait_at("agent")
    web.stop_bot()
    web.open("agent")
    card = slack.message_with("✅ #2", "The whole answer follows")
    wait_for(lambda: "That is on the host web, which is away" in mac.bot_log)
    serve_without_slack(web)
    slack.message_with("The whole answer of #2")
    slack.tap(card, "Land")
    slack.message_with("✅ #3")
    assert site.published() == "two"


def test_a_host_that_is_away_is_named_and_its_commands_wait_for_it(mac, web, site):
    site.configure(site.target(), '[schedules.nightly]\ncron = "0 3 * * *"\ncommand = "sync site"')
    slack = serve(mac, web)
    web.stop_bot()

    slack.command("deploy site")
    slack.message_with("#1 deploy site", "waiting for its host, web")
    slack.command("status")
    status = slack.message_with(
        "site is on a host that is away.", "Its host, web, is away", "#1 deploy site (Ann) is waiting"
    )
    assert "Free" not in status.content
    assert "Its host, web, is away" in mac.output("schedules")
    assert "That is on the host web, which is away" in mac.output("logs 1", code=75)
    slack.command("diff site")
    away = slack.message_with("That is on the host web, which is away")

    serve_without_slack(web)
    slack.message_with("✅ #1")
    slack.tap(away, "Try again")
    slack.message_with("site has nothing uncommitted")

    web.link.cut()  # it says nothing this time
    assert mac.json("status")["hosts"][1] == {"name": "web", "away": True, "leads": False}
    assert "It is running, and connected to Slack" in mac.onelane("doctor", env=slack.env).stdout


def test_the_owners_list_channel_and_time_zone_count_and_its_edits_reach_the_leader(mac, web, site):
    def configure(*users):
        web.configure(f"""
            timezone = "Asia/Tokyo"
            projects.site.path = "{site}"
            schedules.nightly = {{ cron = "0 3 * * *", command = "sync site" }}
            [slack]
            users = {list(users)}
        """)

    configure("U0ANN")
    slack = serve(mac, web)
    slack.command("pull site")
    slack.message_with("✅ #1")
    assert mac.json("schedules")[0]["next"][0].endswith("T03:00:00+09:00")

    for command in ("pull site", "freeze site", "pause nightly", "logs 1", "retry 1", "diff site", "status site"):
        slack.command(command, user="U0BOB")
    slack.wait_for(lambda: sum("may not give commands to the host web" in it.content for it in slack.messages()) == 7)
    for command, answer in [("status", "Every lock is free"), ("history", "No job"), ("schedules", "no schedules")]:
        slack.command(command, user="U0BOB")
        assert "site" not in slack.message_with(answer).content

    digests = {host.digest for host in web.store.hosts.all()}
    configure("U0ANN", "U0BOB")
    wait_for(lambda: {host.digest for host in web.store.hosts.all()} != digests)
    wait_for(lambda: slack.command("pause nightly", user="U0BOB") and web.store.schedules["nightly"].paused)


def test_a_lock_that_another_host_keeps_is_shown_from_its_queue_there(mac, web):
    web.configure('keeps = ["db"]\n' + task("migrate", web.gate("migrate"), locks=["db"]))
    published(web)
    mac.configure(task("backup", "true", locks=["db"]))
    slack = serve(mac, web)
    slack.command("run migrate")
    web.wait_at("migrate")
    waiting = mac.start("run backup")
    assert "db is held by #1 run migrate" in waiting.stderr.readline()
    assert "1. mac: #2 run backup, waiting" in mac.output("status")
    web.open("migrate")
    assert waiting.wait(60) == 0

    web.stop_bot()
    slack.command("run backup")
    slack.message_with("db is kept by the host web, which is away", "#3 run backup")


def test_a_lock_that_no_configuration_names_is_evicted_on_the_host_where_it_is_held(mac, web):
    def hold(world, name):
        return world.start("lock", "scratch", "--label", name, "--", "sh", "-c", world.gate(name))

    def queues():
        return [len(host.queues.get("scratch", ())) for host in web.store.hosts.all()]

    web.configure("")
    slack = serve(mac, web)
    first, namesake = hold(web, "first"), hold(mac, "namesake")
    wait_for(lambda: queues() == [1, 1])
    slack.command("evict scratch --yes")
    slack.message_with("The hosts mac and web each have a lock named scratch")

    mac.open("namesake")
    assert namesake.wait(60) == 0
    hold(web, "second")
    wait_for(lambda: queues() == [0, 2])
    slack.command("status")
    slack.tap(slack.message_with("scratch on web is held by first"), "Evict from scratch on web")
    slack.tap(slack.message_with("❓ #1", "first"), "Confirm")
    slack.message_with("✅ #1")
    assert first.wait(60) != 0
    web.wait_at("second")


def test_an_agent_outside_reads_another_hosts_project_but_cannot_be_in_its_lane(mac, web, site):
    site.configure(site.target())
    serve_without_slack(web)
    site.write("index.html", "a new footer\n")
    with connected(mac, mac.root) as tools:
        assert "site, on web" in tools("status")
        assert "+a new footer" in tools("diff", project="site")
        assert "runs on the host web" in tools.refusal("run_command", line="deploy site")
        assert "site is on the host web" in tools.refusal("take_lane", project="site")


def test_links_to_the_forge_and_a_revision_with_a_file(mac, web, site):
    forge = web.forge(site)
    site.configure_agent({"": FREE}, forge=forge.settings, ci=False, dotenv=forge.dotenv | {"KEY": SECRET})
    slack = serve(mac, web)
    slack.scopes.add("channels:history")
    root = slack.mention("ask site mention the free tier").ts
    slack.message_with("✅ #1")
    slack.chat("The link is dead", user="U0BOB", thread=root, files=[slack.file("server.log", SECRET.encode())])
    slack.mention("fix what Bob found", thread=root)
    slack.tap(slack.message_with("✅ #2", "Secrets were masked in server.log"), "Land and deploy")
    assert "The link is dead" in web.agent_calls[-1]["prompt"]

    slack.message_with("✅ #3")
    link = f"{forge.page}/commit/{site.remote.head}"
    slack.command("history site production")
    slack.message_with("The last deploy", link)
    slack.command("status site")
    slack.message_with("site is free", link)


def test_a_commit_that_another_host_names_is_never_an_option_of_gits(mac, web, site):
    site.configure(site.target())
    web.succeeds("deploy site")
    serve_without_slack(web)
    notes = web.root / "notes.txt"
    notes.write_text("kept")
    odd = replace(web.store.deploys.current("site", "production"), commit=f"--output={notes}", subject=None)
    web.store.deploys.put(odd)
    for command in ("status site", "history site production", "diff site", "diff site production"):
        mac.onelane(command)
        assert notes.read_text() == "kept", command


def test_reads_that_wait_for_a_remote_hold_up_no_other(mac, web, monkeypatch):
    def slow(config: Config, store: Store) -> bool:
        return over.wait()

    web.configure("")
    over, config = threading.Event(), published(web)
    monkeypatch.setitem(READS, "slow", DiskRead(slow))
    threading.Thread(target=keep_answering, args=(LiveConfig(web.home, print), web.store, over), daemon=True).start()
    try:
        for _ in range(20):
            web.store.hosts.beat("web", serving=True)
            READS["slow"].start("web", config, mac.store)
        assert lock_queues("web", config, mac.store) == {}
    finally:
        over.set()
