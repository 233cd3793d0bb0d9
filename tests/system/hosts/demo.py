"""`make demo-hosts`: two hosts and a guest take turns. Each is a scratch home, and the database is a scratch server."""

import io
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from onelane.bot.terminal.output import Printer
from onelane.jobs import paths
from onelane.locking.directory import queue
from tests.support.hosts import serve_without_slack
from tests.support.postgres import INITDB, MISSING, Server
from tests.support.processes import wait_for
from tests.support.team import Team

COLOURS = {"web": "green", "mac": "cyan", "ci": "magenta"}
WEB = """\
keeps = ["db"]

[projects.site]
path = "~/site"
targets.production = {{ steps = "{}", locks = ["db"] }}
"""
MAC = """\
[tasks.backup]
steps = "{}"
locks = ["db"]
"""


def main():
    if not INITDB:
        sys.exit(f"This demo {MISSING}. Install them, as with `apt install postgresql` or `brew install postgresql`.")
    say = Printer(sys.stdout).say
    with (
        redirect_stdout(io.StringIO()),  # a machine prints its whole log when it ends
        tempfile.TemporaryDirectory(prefix="onelane-demo-") as root,
        Server() as server,
        Team(Path(root).resolve(), server) as team,
    ):
        play(team, say)


def play(team, say):
    diary = team.root / "diary"

    def work(name, doing="sleep 1"):
        return f"echo {name} begins >> {diary}; {doing}; echo {name} ends >> {diary}"

    def narrate(text):
        say(f"\n{text}\n", "bold")

    def start(machine, command):
        say(f"{machine.name:>3} $ onelane {command}", COLOURS[machine.name])
        return machine, machine.start(command, stderr=subprocess.STDOUT)

    def show(machine, process, until=None):
        """Show a command's lines up to the one that holds `until`, or else to its end."""
        for line in process.stdout:
            say(f"{machine.name:>3} │ {line.rstrip()}", COLOURS[machine.name])
            if until and until in line:
                return
        if process.wait() or until:
            sys.exit("A command in the demo failed. Its lines above say why.")

    web, mac = team.machine("web"), team.machine("mac")
    web.project("site", folder="user/site")
    web.configure(WEB.format(work("deploy on web")))
    mac.configure(MAC.format(work("backup on mac")))
    narrate("Two machines join one database. `web` has the project `site`, and keeps the lock `db` for everyone.")
    for host in (web, mac):
        host.address = team.url
        host.use_database()
        show(*start(host, "join"))
        say(f"{host.name:>3} $ onelane serve &", COLOURS[host.name])
        serve_without_slack(host)
    show(*start(mac, "hosts"))

    narrate("A CI runner gets a login that can only take locks. With nothing but that address, it takes `db`.")
    say("web $ onelane hosts guest ci", COLOURS["web"])
    ci = team.guest("ci", web.onelane("hosts guest ci").stdout.strip())
    ci.install("migrate.sh", work("migration on ci", f"echo migrating; {ci.gate('migration')}"))
    show(*(migration := start(ci, "lock db -- migrate.sh")), until="migrating")

    narrate("A backup on one host and a deploy on the other need `db` too. They wait in the same queue.")
    waiting = []
    for host, command in ((mac, "run backup"), (web, "deploy site")):
        waiting.append(start(host, command))
        wait_for(lambda: len(queue(paths.locks(web.home), "db")) > len(waiting))
    show(*start(web, "status"))

    narrate("The migration ends. Each then starts by itself, in order of arrival.")
    ci.open("migration")
    for each in (migration, *waiting):
        show(*each)
    narrate("What the three wrote to one file as they worked:")
    say(diary.read_text())
    say("To set this up yourself, see docs/hosts.md.")


if __name__ == "__main__":
    main()
