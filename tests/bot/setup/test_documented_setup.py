"""The commands in docs/setup.md, run as they are written."""

import re
import subprocess

from tests.support import DOCS

PAGE = DOCS / "setup.md"


def test_the_set_up_page_leads_from_nothing_to_a_deploy_from_slack(world, slack, terminal):
    world.home.rmdir()
    site, api = world.project(files={"fly.toml": ""}), world.project("api")
    api.write("deploy.sh", "#!/bin/sh\n", executable=True)
    api.commit({"deploy.sh": "#!/bin/sh\n"}, push=True)
    (world.user / "code").mkdir()
    (world.user / "code/api").symlink_to(api.path)
    site.write("../manager/fly", '#!/bin/sh\necho "$1" > ~/flown\n', executable=True)
    first, *rest = "".join(re.findall(r"(?s)```sh\n(.*?)```", PAGE.read_text())).splitlines()

    terminal.start(first.removeprefix("onelane "), cwd=site.path)
    for question in ("as a project", "Its name", "with `fly deploy`", "to staging", "Connect Slack", ":history?"):
        terminal.answer(question)
    for token in ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"):
        terminal.answer("to stop: ", slack.env[token])
    slack.command(terminal.code())
    assert terminal.finish() == 0

    for line in rest:
        done = subprocess.run(["bash", "-c", line], env=world.env, cwd=site.path, capture_output=True, text=True)
        assert done.returncode == 0, done
        if line == "onelane doctor":
            assert "0 faults, 0 warnings" in done.stdout
            slack.command("deploy --yes")
            assert world.wait_for_job(1).state == "succeeded"
    assert (world.user / "flown").read_text() == "deploy\n"
