"""Plan a stored job again, since onelane.toml may have been edited after the job was sent."""

from contextlib import suppress

from msgspec.structs import replace

from onelane.jobs.commands import parse, plan
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Approval, Job, Plan, Question, Refusal


def current_plan(job: Job, config: Config) -> Plan:
    """The job's plan as the configuration would make it now, or its own if that no longer knows its command.

    So someone who is taken off a list can no longer steer the jobs from before.
    """
    with suppress(Refusal):
        return plan_today(job, config)
    return job.plan


def plan_today(job: Job, config: Config, *, opening: bool = True) -> Plan:
    """Plan a job's command again, or raise Refusal if the configuration no longer knows it."""
    command = parse(job.command, config)
    project = command.project or job.project  # a command on a change names none
    if project is not None and project not in config.projects:
        raise Refusal(f"{project} is no longer in the configuration.")
    command = replace(command, project=project, when=job.plan.when)
    return replace(plan(command, config, job.requester, job.change or 0, opening=opening), sources=job.plan.sources)


def adopt(job: Job, plan: Plan, config: Config) -> Job:
    """The job with today's plan, and so with today's steps, lists and approvers. Raise Refusal if it cannot go on."""
    if (job.turn or job.position) and _outline(plan) != _outline(job.plan):
        raise Refusal("It would now take other steps. Send it again.")
    if not (job.requester.is_obeyed(config.slack.users) and all(map(job.requester.is_on, plan.users))):
        raise Refusal(f"{job.requester.name} may no longer run it.")
    return replace(job, plan=plan, approvals=tuple(yes for yes in job.approvals if _still_counts(yes, plan)))


def approvers_of(plan: Plan, question: Question) -> tuple[str, ...]:
    """Who may answer a question by this plan, which may be newer than the question."""
    gates = [gate for step in plan.steps for gate in (getattr(step, "gate", None), *getattr(step, "task_gates", ()))]
    return next((gate.approvers for gate in gates if gate and gate.subject == question.subject), question.approvers)


def _outline(plan: Plan) -> list[object]:
    """What a job's fixed commits depend on: the kind of each step, and what it works on."""
    return [
        (type(step), clone and (clone.project, clone.branch), getattr(step, "target", None), getattr(step, "ref", None))
        for step in plan.steps
        for clone in [getattr(step, "clone", None)]
    ]


def _still_counts(approval: Approval, plan: Plan) -> bool:
    """Whether a yes came from someone who could give it today. One that did not is asked for again."""
    approvers = approvers_of(plan, approval.question)
    return not approvers or (bool(approval.question.approvers) and approval.by.is_on(approvers))
