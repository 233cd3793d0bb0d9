"""However much a step prints, and whatever it is, memory stays flat and the outcome arrives."""

import psutil
import pytest

from onelane.jobs.run import logs
from tests.support.harm import FULL_SIZE, supervisor_of

MB = 1_000_000
SIZE = 1000 * MB if FULL_SIZE else 45 * MB


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("source", "size"),
    [("yes a line of an ordinary build log", SIZE), ("tr '\\0' x < /dev/zero", SIZE), ("cat /dev/urandom", 3 * MB)],
    ids=["lines", "one endless line", "not UTF-8"],
)
def test_a_flood_of_output(world, source, size, record_property):
    script = world.root / "flood.sh"
    script.write_text(f"""
        echo first words; {world.gate("before")}
        {source} | head -c {size}
        echo; {world.gate("after")}; seq 20; echo last words; exit 3
    """)
    world.configure(f'tasks.flood.steps = "bash {script}"')
    slack = world.serve()
    slack.command("run flood")
    world.wait_at("before")
    watched = [supervisor_of(world, 1), psutil.Process(world.bot.pid)]
    sizes = []

    def flood_is_over():
        sizes.append([process.memory_info().rss for process in watched])
        return (world.root / "after.at").exists()

    flood_is_over()
    world.open("before")
    slack.wait_for(flood_is_over, 800)
    world.open("after")

    slack.message_with("❌ #1 run flood", "exited with 3", "last words")
    growth = [max(samples) - samples[0] for samples in zip(*sizes, strict=True)]
    record_property("growth of the supervisor and the bot, in bytes", growth)
    assert max(growth) < 12 * MB
    assert sum(file.stat().st_size for file in (world.home / "logs").rglob("*") if file.is_file()) <= 21 * MB
    log = logs.read(world.home, 1)
    assert "first words" in log[:100]
    assert log.endswith("last words\n")
    if size > 21 * MB:
        assert "MB of output left out" in log
        assert len(log) >= 20 * MB
