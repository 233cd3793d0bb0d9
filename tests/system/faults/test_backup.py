"""The commands in docs/operating.md back up a home while it is in use, and restore it."""

import re
import subprocess

from tests.support import DOCS

PAGE = DOCS / "operating.md"


def follow(heading, world):
    commands = re.search(rf"# {heading}\n.*?```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    subprocess.run(["bash", "-ec", commands], env=world.env, cwd=world.user, check=True)


def test_a_backup_made_beside_a_running_job_replaces_a_damaged_store(world):
    world.configure(f'tasks.quick.steps = "true"\ntasks.slow.steps = "{world.gate("slow")}"', secrets={"KEY": "value"})
    world.job("run quick")
    terminal = world.start("run slow")
    world.wait_at("slow")

    follow("Back up", world)

    world.open("slow")
    assert terminal.wait(60) == 0
    (world.home / "onelane.db").write_bytes(b"damaged" * 999)
    assert "is damaged" in world.onelane("history").stderr

    follow("Restore", world)

    assert [job["state"] for job in world.json("history")] == ["interrupted", "succeeded"]
    assert world.job("run quick")["id"] == 3
    assert [file.stat().st_mode & 0o077 for file in (world.user / "onelane-backup", world.home / "onelane.db")] == [
        0,
        0,
    ]
    assert (world.user / "onelane-backup" / ".env").read_text() == "KEY=value\n"


def test_a_button_that_is_newer_than_the_backup_does_not_act_on_the_job_that_now_has_its_number(world):
    world.configure('tasks.lost.steps = "false"\ntasks.other.steps = "false"', secrets={"KEY": "value"})
    slack = world.serve(rate_limits=False)
    follow("Back up", world)
    slack.command("run lost")
    card = slack.message_with("❌ #1 run lost")
    world.stop_bot()
    follow("Restore", world)
    world.serve()
    slack.command("run other")
    slack.message_with("❌ #1 run other")

    slack.tap(card, "Retry")

    slack.message_with("Nothing was done", "a restore")
    assert not world.store.jobs.get(2)
