"""What a host tells the others, and the names that it may not take from them."""

import shutil

import pytest

from onelane.jobs import paths
from onelane.jobs.errors import ConfigError
from onelane.jobs.hosts.published import config_of, too_old
from onelane.jobs.model import FORMAT
from tests.support.hosts import published, send, serve_without_slack, task
from tests.support.processes import wait_for

NIGHTLY = '[schedules.nightly]\ncron = "0 3 * * *"\ncommand = "run {}"\n'


def test_no_shell_line_or_value_is_published_and_the_rest_reads_back(team, mac, web):
    site, hush = web.project("site"), "hush-8d1f2a"
    lines = dict.fromkeys(("steps", "check", "rollback"), f"echo {hush}")
    site.configure(
        site.target(**lines, env={"KEY": hush}, health=f"http://127.0.0.1:1/?key={hush}", approvers=["U0BOB"]),
        f"[tasks.both]\nenv.KEY = '{hush}'\nsteps = ['echo {hush}', {{ do = 'deploy' }}]\n{NIGHTLY.format('both')}",
        check=f"echo {hush}",
        setup=f"echo {hush}",
        agent={"command": f"agent --key {hush}"},
    )
    own = published(web)

    assert hush not in str(team.query("SELECT * FROM hosts"))
    theirs = config_of(mac.store, "web")
    assert theirs.projects["site"].targets["production"].approvers == ("U0BOB",)
    assert theirs.tasks["both"].steps[1].do == "deploy site to production"
    assert (theirs.scheduled, theirs.timezone, theirs.slack) == (own.scheduled, own.timezone, own.slack)


@pytest.mark.parametrize(
    ("text", "clash"),
    [
        ("[projects.Site]\npath = '{}'", 'the project "Site" has the name of a project on web'),
        ("[projects.production]\npath = '{}'", 'the project "production" has the name of a target on web'),
        (task("backup", "true"), 'the task "backup" has the name of a task on web'),
        (task("site", "true"), 'the task "site" has the name of a project on web'),
        (task("own", "true") + NIGHTLY.format("own"), 'the schedule "nightly" has the name of a schedule on web'),
        ('host = "air"', 'host: is "air", but it has joined as "mac"'),
    ],
)
def test_a_name_that_another_host_has_is_refused(mac, web, text, clash):
    site = web.project("site")
    site.configure(site.target(), task("backup", "true"), NIGHTLY.format("backup"))
    published(web)
    mac.configure(text.format(mac.root))

    with pytest.raises(ConfigError, match=clash):
        published(mac)


def test_a_second_home_cannot_have_a_hosts_name_and_neither_can_a_copy_of_its_home(team, web):
    web.configure("")
    serve_without_slack(web)
    other = team.machine("other")
    other.use_database()
    other.configure('host = "web"')

    paths.joined(other.home).write_text("web another-id")
    assert 'another machine has joined as "web"' in other.output("serve", 2)
    shutil.copy(paths.joined(web.home), other.home)
    assert "one home is a copy of the other" in other.output("serve", 2)

    web.link.cut()
    wait_for(lambda: all(host.away for host in other.store.hosts.all()))
    serve_without_slack(other)
    web.link.repair()
    assert web.bot.wait(60) == 2 and "one home is a copy of the other" in web.bot_log
    assert other.bot.poll() is None


def test_a_beat_that_arrives_late_does_not_take_the_name_back_from_a_copy(web):
    web.configure("")
    published(web)
    hosts = web.store.hosts

    hosts.beat("copy", serving=True)
    hosts.beat("original", serving=True)
    assert [host.machine for host in hosts.all()] == ["copy"]

    hosts.beat("copy", serving=False)
    hosts.beat("original", serving=True)
    assert [host.machine for host in hosts.all()] == ["original"]


def test_a_host_without_its_name_is_told_to_put_it_back(mac):
    paths.config(mac.home).write_text("")

    assert 'Write host = "mac"' in mac.output("status", 2)


def test_an_edit_that_clashes_is_not_taken_up_until_the_other_host_has_let_go(mac, web):
    web.configure(task("backup", "true"))
    published(web)
    serve_without_slack(mac)

    mac.configure(task("backup", "true"))
    wait_for(lambda: "The configuration of mac does not load" in web.output("hosts"))
    assert "has the name of a task on web" in mac.output("run backup", 2)
    web.configure("")
    published(web)

    wait_for(lambda: [(it["tasks"], it["faults"]) for it in web.json("hosts")] == [(["backup"], []), ([], [])])


def test_a_project_cannot_move_while_its_old_host_has_a_job_on_it(mac, web):
    web.project("site").configure()
    published(web)
    job = send("sync site", taken_by=mac, owner=web)
    web.configure("")
    published(web)
    mac.project("site").configure()

    with pytest.raises(ConfigError, match="still has #1 sync site on the host web"):
        published(mac)
    mac.store.jobs.cancel(job, "Ann")
    published(mac)


def test_a_host_publishes_its_queues_and_says_when_it_stops(mac, web):
    web.configure(task("build", web.gate("first")))
    serve_without_slack(web)
    send("run build", taken_by=mac, owner=web)

    queues = wait_for(lambda: mac.store.hosts.all()[1].queues)
    assert [place.label for place in queues["build"]] == ["#1 run build"]
    assert not mac.store.hosts.all()[1].away
    web.stop_bot()
    assert mac.store.hosts.all()[1].away


def test_a_host_that_is_too_old_is_told_to_upgrade_and_a_newer_ones_job_stops_no_queue(team, mac, web):
    web.configure(task("build", "true"))
    mac.configure(task("note", "true") + task("other", "true"))
    published(web), published(mac)
    for text, owner in [("run build", web), ("run note", mac), ("run note", mac), ("run other", mac)]:
        job = send(text, taken_by=web, owner=owner)
        mac.edit_job(job.id, turn=1)  # so that it is not taken for a repeat
    team.query("UPDATE jobs SET plan = replace(plan, 'Shell', 'Teleport') WHERE id < 3")
    team.query("""UPDATE jobs SET plan = replace(plan, '"wait":', '"only_if":"safe","wait":') WHERE id = 3""")
    team.query(f"UPDATE hosts SET format = {FORMAT + 1}, version = '9.0', config = '[]' WHERE name = 'web'")

    serve_without_slack(mac)

    assert [mac.wait_for_job(number).state for number in (2, 3, 4)] == ["failed", "failed", "succeeded"]
    assert config_of(mac.store, "web") is None
    assert too_old("web", mac.store.hosts.all()) is None
    assert "too old to answer in Slack for web, with 9.0. It still runs its own jobs. Upgrade" in mac.output("hosts")
