"""Read a job that another version stored. An older one's is upgraded. A newer one's can be shown, but never run."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from onelane.jobs.model import Job, Person, Plan, Stage, State, Unknown


def read_job(fields: dict[str, Any]) -> Job:
    """Make a job of a row. Raise `msgspec.ValidationError` only for what no version would have stored."""
    if not fields["run_by"]:
        with suppress(AttributeError, KeyError, TypeError):  # a damaged row, whose fault is named below
            _upgrade(fields)
    try:
        job = msgspec.convert(fields, Job, strict=False)
    except msgspec.ValidationError as error:
        with suppress(KeyError, TypeError):
            return _salvage(fields, str(error))
        raise
    # A plan's classes refuse unknown fields themselves. A person's cannot, since freezes and messages hold one too.
    if unknown := fields["requester"].keys() - Person.__struct_fields__:
        return _salvage(fields, f"its requester has the unknown field `{min(unknown)}`")
    return job


def _upgrade(fields: dict[str, Any]) -> None:
    """Bring a job that 0.1.0 stored into today's form. There a rollback was a `Deploy` with a switch."""
    fields["run_by"] = "terminal" if fields["requester"].get("via") == "terminal" else "bot"
    steps = [step for stage in fields["plan"]["stages"] for step in stage["steps"]]
    gates = [gate for step in steps for gate in (step.get("gate"), *step.get("task_gates", ()))]
    for gate in filter(None, (fields["question"], *gates)):
        words = gate["subject"].split()  # `run TASK …`, or `deploy PROJECT TARGET`
        gate["name"] = words[1].strip('"') if words[0] == "run" else words[-1]
    for step in (step for step in steps if step["type"] == "Deploy"):
        step["path"] = step["checkout"]["path"] if step.pop("own_checkout") else None
        step["script"] = step.pop("undo") or step["script"]
        if step.pop("rollback"):
            step |= {"type": "Rollback", "in_task": fields["verb"] != "rollback"}
            del step["ref"], step["only_branch"], step["check"]
        else:
            del step["undoes"], step["yes"]


def _salvage(fields: dict[str, Any], fault: str) -> Job:
    """Keep each field that can be read. Every step becomes `Unknown`, since what is left out may be a safeguard."""
    step, plan = Unknown(fault), fields["plan"]
    stages = [_readable(stage, Stage) | {"steps": (step,) * len(stage["steps"])} for stage in plan["stages"]]
    known = _readable(fields, Job)
    known["plan"] = _readable(plan, Plan) | {"stages": stages}
    known["requester"] = {"via": "schedule"} | _readable(fields["requester"], Person)
    if "state" not in known:
        known |= {"state": State.SKIPPED, "explanation": step.explanation}
    return msgspec.convert(msgspec.to_builtins(known), Job)


def _readable(stored: dict[str, Any], record: type[Struct]) -> dict[str, Any]:
    readable = {}
    for field in msgspec.structs.fields(record):
        with suppress(KeyError, msgspec.ValidationError):
            readable[field.name] = msgspec.convert(stored[field.name], field.type, strict=False)
    return readable
