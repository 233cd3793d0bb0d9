"""The commands in docs/setup.md, run as they are written."""

import re
import subprocess

from tests.support import DOCS

PAGE = DOCS / "setup.md"


def test_the_set_up_page_leads_from_nothing_to_a_deploy_from_slack_without_a_prompt(world, slack):
    world.home.rmdir()
    api = world.project("api")
    script = "#!/bin/sh\necho deployed >> ~/deploys\n"
    api.write("deploy.sh", script, executable=True)
    api.commit({"deploy.sh": script}, push=True)
    (world.user / "code").mkdir()
    (world.user / "code/api").symlink_to(api.path)

    for line in "".join(re.findall(r"(?s)```sh\n(.*?)```", PAGE.read_text())).splitlines():
        env = world.env | slack.env if "--channel" in line else world.env
        done = subprocess.run(["bash", "-c", line], env=env, cwd=api.path, capture_output=True, text=True)
        assert done.returncode == 0, done
        if line == "onelane doctor":
            assert "0 faults, 0 warnings" in done.stdout
            slack.command("deploy --yes", user="U0BOB")
            assert world.wait_for_job(2).state == "succeeded"

    assert (world.user / "deploys").read_text() == "deployed\n" * 2
