"""Plan a job again on its own host, before each turn.

The host that took the command had only what this one publishes, so its plan is a draft. What runs here comes from this
home's onelane.toml, and is checked against this home's lists and secrets.
"""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from onelane.bot.config import StaleConfig
from onelane.bot.handlers.changes import has_worktree
from onelane.bot.handlers.plans import adopt, plan_today
from onelane.jobs.commands import parse
from onelane.jobs.config.schema import Config
from onelane.jobs.hosts.published import publish, with_owners
from onelane.jobs.model import Host, Job, Refusal, Right, masked
from onelane.jobs.secrets.known import known_for
from onelane.jobs.store import Store


def for_terminal(config: Config, store: Store) -> Callable[[Job], Job]:
    """`replan` for a process that runs its own job. There may be no `serve` to have claimed the file's names."""
    return partial(replan, config=config, hosts=publish(store, config), store=store)


def replan(job: Job, config: Config, hosts: Sequence[Host], store: Store) -> Job:
    """The job as this host would have planned it, or a Refusal that says why it must not run."""
    if not job.turn and isinstance(config, StaleConfig) and not job.requester.may(Right.SKIP_LISTS):
        raise Refusal(f"The configuration of its host, {job.host}, does not load. {config.fault}")
    if job.turn or not job.change:
        opening = not job.plan.stages[0].agent
    else:
        opening = not has_worktree(store.changes[job.change], config.home)
    try:
        if not job.turn and job.requester.via == "slack":
            _refuse_secrets(job, config, store)
        return adopt(job, plan_today(job, with_owners(config, hosts), opening=opening), config)
    except Refusal as refusal:
        raise Refusal(f"Its host, {job.host}, has refused it. {refusal}") from None


def _refuse_secrets(job: Job, config: Config, store: Store) -> None:
    """Refuse a command that holds a secret of this host's, and take that out of the store."""
    command = parse(job.command, config)
    if not command.has_own_words:
        return
    known = known_for(job.project, config)
    if not (secret := known.describe_secret_in(job.command)):
        return
    mask = known.masker.mask
    refusal = Refusal(f"It holds {secret}. Send it again without, and delete the message that has it.")
    with store.transaction():  # with the outcome, or the job could go on with the masked words
        # A longer title has a ref or parameters, and may have cut the secret short.
        title = job.title if len(job.title.split()) < 3 else f"{job.verb} {command.name or job.project}"
        store.jobs.reword(replace(job, command=mask(job.command), title=title, plan=masked(job.plan, mask)))
        store.jobs.skip(job, "secret", f"Its host, {job.host}, has refused it. {refusal}")
        if job.change == job.id:
            store.changes.put(replace(store.changes[job.id], title=title))
    raise refusal
