"""The backup and the restore in docs/hosts.md, as they stand there."""

import re
import subprocess
from pathlib import Path

from tests.support import DOCS
from tests.support.hosts import serve_without_slack, task
from tests.support.postgres import INITDB

PAGE = DOCS / "hosts.md"


def test_a_restored_dump_has_the_history_and_hosts_and_guests_work_on(team):
    web = team.host("web")
    web.configure(task("backup", "true"))
    web.succeeds("run backup")
    web.output("hosts guest ci")
    dump, restore = re.findall(r"```sh\n(.*pg_(?:dump|restore) .*)\n", PAGE.read_text())
    env = {"PATH": str(Path(INITDB).resolve().parent), "ONELANE_DATABASE": team.url}

    subprocess.run(dump, shell=True, check=True, env=env, cwd=team.root)
    team.server.drop(team.database)
    team.server.query(f"CREATE DATABASE {team.database}")
    subprocess.run(restore, shell=True, check=True, env=env, cwd=team.root)

    assert "#1 run backup" in web.output("history")
    assert web.job("run backup")["id"] == 2
    serve_without_slack(web)
    team.guest("ci", web.onelane("hosts guest ci").stdout.strip()).output("lock backup -- true")
