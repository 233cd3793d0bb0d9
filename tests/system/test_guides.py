"""Each page of docs/guides, followed from its first block to its last. A test adds only what the page's prose says."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.bot.setup.service_manager import ServiceManager
from tests.jobs.agents.probe import needs_bubblewrap
from tests.support import DOCS
from tests.support.guide import Guide
from tests.support.host import COPY
from tests.support.outside_agent import OutsideAgent
from tests.support.processes import wait_for
from tests.support.skips import needs
from tests.support.terminal import Terminal


def project(world, name="site", **scripts):
    """A project in ~/code. Its deploy.sh notes each commit under the target's name, and production is `world.host`."""
    (world.user / "code").mkdir()
    site = world.project(name, folder=f"user/code/{name}")
    scripts["deploy"] = f"""
        target=${{1:-production}} LIVE={world.host.folder}
        echo "$ONELANE_COMMIT" >> "$TEST_WORLD/$target"
        echo "https://$target.example.com"
        [ $target != production ] || {{ {COPY}; }}
    """
    for script, text in scripts.items():
        site.git("add", site.write(f"{script.replace('_', '-')}.sh", f"#!/bin/sh\n{text}\n", executable=True))
    site.commit({}, "Add the deploy script", push=True)
    return site


def test_every_guide_is_followed_here():
    assert {f"test_{page.stem.replace('-', '_')}" for page in DOCS.glob("guides/*.md")} <= globals().keys()


def test_first_deploy(world):
    site, slack = project(world), world.open_slack(rate_limits=False)
    first = site.head
    ServiceManager(world)
    world.home.rmdir()
    world.env["SLACK_API_URL"] = slack.env["SLACK_API_URL"]

    with Guide(world, "first-deploy", site.path) as guide, Terminal(world) as terminal:
        guide.take("sh")  # test_packaging.py installs it
        command, dialogue = guide.take("console").split("\n", 1)
        terminal.start(command.removeprefix("$ onelane "), cwd=site.path)
        for question, typed in re.findall(r"(?m)^.*?([\w ]+)[?.]?(?: \[[\w/]+\])?: ?(.*)$", dialogue):
            terminal.answer(question.strip(), typed)
        terminal.answer(":history?")
        for token in ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"):
            terminal.answer("to stop: ", slack.env[token])
        slack.command(terminal.code())
        assert terminal.finish() == 0
        guide.check(dialogue, terminal.screen)
        guide.play(2)
        site.write("index.html", "with a footer")
        guide.play(2)

    assert (world.host.deployed, site.published()) == ([first, site.head, first], "with a footer")
    assert not world.store.freezes.of("site")


@pytest.mark.both_engines
def test_staging(world):
    site = project(world)
    good = site.head

    with Guide(world, "staging") as guide:
        guide.stand_ins = {"https://example.com": world.host.url, '"2m"': '"1s"'}
        guide.configure()
        slack = world.serve(rate_limits=False)
        slack.command("deploy to staging")
        slack.tap(slack.message_with("✅ #1 "), "Promote")
        slack.tap(world.wait_for_question(2), "Approve", user="U0BOB")
        slack.message_with("✅ #2 ")
        site.write("index.html", "broken tiers")
        guide.play()
        bad = site.head
        site.colleague().commit({"about.html": "us"}, "Add a page about us", push=True)
        guide.play()
        assert (world.host.page, len(world.store.jobs[4].approvals)) == ("first\n", 1)
        site.write("index.html", "working tiers")
        guide.play(2)
        slack.message_with("Bob let #7 ", channel="D0ANN")
        assert [freeze.target for freeze in world.store.freezes.of("site")] == ["production"]
        guide.play()

    assert (world.lines("staging"), world.host.deployed) == ([good, bad, site.head], [good, bad, good, site.head])
    assert [deploy["approved_by"] for deploy in world.json("history production")] == [["U0ANN"], [], *[["U0BOB"]] * 2]


def test_pull_requests(world):
    site = project(world)
    forge, bob = world.forge(site), site.colleague()

    with Guide(world, "pull-requests") as guide:
        address = f'{{ kind = "github", api = "{forge.settings["api"]}", repository = "acme/site" }}'
        guide.stand_ins = {'= "github"': f"= {address}", '"30s"': '"0.2s"'}
        guide.configure(forge.dotenv)
        world.serve(rate_limits=False)
        wait_for(world.store.watches.all)
        forge.set_check(bob.commit({"index.html": "typo"}, push=True), "test", "failure")
        wait_for(lambda: "CI is red" in world.output("status"))
        guide.play()
        forge.set_check(fix := bob.commit({"index.html": "fixed"}, push=True))
        guide.play()
        bob.git("switch", "-qc", "prices")
        forge.set_check(head := bob.commit({"index.html": "new prices"}, push=True), event="pull_request")
        forge.open("prices")
        guide.play(2)
        assert world.host.deployed == []
        forge.set_check(merged := forge.pull(1).merged_as)
        guide.play()

    assert (world.lines("staging")[:2], world.host.deployed) == ([fix, head], [merged])


@needs_bubblewrap
@needs("socat")
def test_agents(world):
    site = project(world)
    long, short = "We now have a tier that is entirely free of charge.", "Start for free."
    turns = {word: {"write": {"index.html": f"{page}\n"}} for word, page in [("free tier", long), ("shorter", short)]}
    site.configure_agent(turns)
    world.install("npm", 'echo "$1" >> "$TEST_WORLD/npm"')

    with Guide(world, "agents") as guide:
        guide.configure()
        world.serve(rate_limits=False)
        guide.play(3)
        assert (len(world.lines("staging")), site.published()) == (1, "first")
        guide.play()

    assert (site.published(), world.lines("npm")[-1]) == (short, "test")


def test_schedules(world):
    site = project(world, fetch_prices="echo 12 > prices.txt")

    with Guide(world, "schedules") as guide:
        guide.configure()
        world.serve(rate_limits=False)
        guide.play(3)
        assert world.store.jobs[2].state == "deferred"
        guide.play()

    assert (site.published("prices.txt"), world.host.deployed) == ("12", [])
    assert world.json("schedules --from 2030-01-31T09:00")[0]["next"][0] == "2030-02-01T03:00:00+01:00"


def test_scripts(world):
    site = project(world, migrate=f'{world.gate("migration")}; echo done >> "$TEST_WORLD/migrated"')
    site.configure(site.target(steps="./deploy.sh"))
    world.install("claude", "exit 0")
    world.env["LOGNAME"] = "ann"
    world.serve(rate_limits=False)

    with Guide(world, "scripts", site.path) as guide, ThreadPoolExecutor() as terminal:
        script = terminal.submit(guide.play)
        try:
            world.wait_at("migration")
            guide.play()
            assert world.host.deployed == []
        finally:
            world.open("migration")
        script.result()
        guide.play()

        subprocess.run([sys.executable, "-c", guide.take("python")], env=world.env, cwd=site.path, check=True)
        for entry in guide.take("crontab").splitlines()[1:]:
            subprocess.run(entry.split(maxsplit=5)[5], shell=True, env=world.env, check=True)
        assert (world.lines("migrated"), site.published("prices.txt")) == (["done", "done"], "Pro: $12")

        guide.play()
        claude = OutsideAgent(world, site.path)
        claude.hooks = json.loads(site.read(".claude/settings.local.json"))["hooks"]
        assert claude.edit() == (0, "")
        guide.play()


def test_second_machine(team):
    web, mac, ci = map(team.machine, ["web", "mac", "ci"])
    project(web)
    app = project(mac, "app")
    slack = web.open_slack(rate_limits=False)

    with Guide(web, "second-machine") as guide:
        guide.machines = {"web": web, "mac": mac, "ci": ci}
        guide.stand_ins = {
            "db.example.com": "127.0.0.1",
            "onelane at": f"{team.database} at",
            "onelane_": f"{team.database}_",
        }
        guide.take("sh")  # test_packaging.py installs it
        guide.configure(slack.env)
        for host in (web, mac):
            ServiceManager(host)
        web.output("service install")
        slack.command("deploy site")
        slack.message_with("✅ #1 ")
        dotenv = re.sub("postgresql://.*", team.url, guide.take("dotenv"))
        with (web.home / ".env").open("a") as file:
            file.write(dotenv)
        guide.play()

        mac.configure(guide.take("toml"))
        (mac.home / ".env").write_text(dotenv)
        guide.play(2)

        ci.env["ONELANE_DATABASE"] = re.search(r"postgresql://\S+", guide.play())[0]
        guide.play()

    assert mac.lines("beta") == [app.head]
