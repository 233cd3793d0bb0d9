"""A job that a newer onelane stored is shown, can be cancelled, never runs, and disturbs no other."""

import msgspec.inspect

from onelane.bot.config import load
from onelane.bot.handlers import Request, handle
from onelane.jobs.model import Plan
from onelane.jobs.run.handover import SupervisorProcess
from tests.support.harm import ANN, database

NEWER = {
    "plan field": "plan = json_set(plan, '$.novel', 1)",
    "step": "plan = json_set(plan, '$.stages[0].steps[1].type', 'novel')",
    "step field": "plan = json_set(plan, '$.stages[0].steps[1].script.novel', 1)",
    "sender": "requester = json_set(requester, '$.via', 'novel')",
    "sender field": "requester = json_set(requester, '$.novel', 1)",
}


def store_jobs(world, *changes):
    """A waiting job for each change, and then one of this version. All write their number to `ran`."""
    world.configure(f'tasks.note.steps = ["echo $ONELANE_JOB >> {world.root}/ran", "true"]\ntasks.other.steps = "true"')
    for _ in range(len(changes) + 1):
        handle(Request(text="run note", person=ANN, key="", reports=False), load(world.home), world.store)
    with database(world) as store:
        for number, change in enumerate(changes, 1):
            store.execute(f"UPDATE jobs SET {change} WHERE id = ?", [number])


def test_commands_go_on_working_beside_them(world):
    store_jobs(world, *NEWER.values(), "state = 'novel'")

    assert world.onelane("status").returncode == 0
    assert world.onelane("cancel 2").returncode == 0
    assert world.job("run other")["state"] == "succeeded"

    states = [job["state"] for job in reversed(world.json("history"))]
    assert states == ["waiting", "cancelled", "waiting", "waiting", "waiting", "skipped", "waiting", "succeeded"]
    assert "A newer onelane stored it" in world.onelane("cancel 6").stdout


def test_the_bot_runs_no_step_of_them_and_says_why(world):
    store_jobs(world, *NEWER.values())

    world.serve()

    assert world.wait_for_job(len(NEWER) + 1).state == "succeeded"
    assert (world.root / "ran").read_text() == f"{len(NEWER) + 1}\n"
    for number in range(1, len(NEWER) + 1):
        job = world.store.jobs[number]
        assert job.state == "failed" and "A newer onelane" in job.explanation and "novel" in job.explanation


def test_an_older_supervisor_does_not_run_one_for_a_newer_bot(world):
    store_jobs(world, NEWER["plan field"])

    supervisor = SupervisorProcess(world.home, world.env)

    assert supervisor.assign(world.store.jobs[1], []) and supervisor.last_line() == ""

    assert (world.store.jobs[1].state, (world.root / "ran").exists()) == ("failed", False)


def test_its_locks_and_who_may_steer_it_are_still_known(world):
    store_jobs(world, """plan = json_set(plan, '$.stages[0].novel', 1, '$.users', json('[["U0BOB"]]'))""")

    job = world.store.jobs[1]

    assert job.unknown and (job.locks, job.plan.users) == (("note",), (("U0BOB",),))


def classes_in(kind):
    if isinstance(kind, msgspec.inspect.StructType):
        yield kind
    inner = [field.type for field in getattr(kind, "fields", ())] + [*getattr(kind, "types", ())]
    inner += [*getattr(kind, "item_types", ()), getattr(kind, "item_type", None), getattr(kind, "value_type", None)]
    for each in filter(None, inner):
        yield from classes_in(each)


def test_every_class_in_a_plan_forbids_unknown_fields():
    forbids = {kind.cls.__name__: kind.forbid_unknown_fields for kind in classes_in(msgspec.inspect.type_info(Plan))}

    assert "Gate" in forbids and [name for name in forbids if not forbids[name]] == []
