"""What can be done next with a pull request, and the news of one that a change has opened."""

from collections.abc import Iterator

from onelane.bot.reply import Hyperlink, Reply, Text, buttons
from onelane.bot.views.ci import culprit_links
from onelane.jobs.config.schema import Config, Project
from onelane.jobs.model import Change, Command, Job, Offer, PullRequest, State, Verdict, events
from onelane.jobs.store import Store


def after_job(job: Job, config: Config, store: Store) -> Iterator[Offer]:
    """The next steps for a pull request that a job has opened, tried out or seen merged."""
    name = job.project or ""
    if job.state is not State.SUCCEEDED or not (project := config.projects.get(name)) or job.plan.projects[1:]:
        return
    for event in job.progress.events:
        match event:
            case events.Proposed(_, number, head, "opened" | "updated" | "open"):
                yield from merges(name, number, head, config)
            case events.Merged(commit=commit) | events.ReviewEnded(commit=str(commit)) if not job.target:
                for target in project.first_targets:
                    if not store.deploys.last_run(name, target, commit):
                        yield Offer(_label("Deploy", target, project), Command("deploy", name, target))
    for pull in job.progress.pull_requests.values():
        yield from () if pull.merged_as else merges(name, pull.number, pull.head, config)


def merges(name: str, number: int, head: str | None, config: Config) -> Iterator[Offer]:
    """Buttons that merge a pull request as it is now, however late they are tapped."""
    project = config.projects[name]
    yield Offer("Merge", Command("merge", name, pr=number, ref=head))
    for target in project.first_targets:
        yield Offer(_label("Merge and deploy", target, project), Command("merge", name, target, pr=number, ref=head))


def ci_news(change: Change, pull: PullRequest, verdict: Verdict, config: Config) -> Reply:
    """CI's last word on a change's pull request."""
    headline = f"PR {pull.number}, of change #{change.id}: {verdict.describe()}"
    links = (Hyperlink(f"PR {pull.number}", pull.url), *culprit_links(verdict))
    if verdict.kind == "green":
        return Reply(f"✅ {headline}", (*links, *buttons(*merges(change.project, pull.number, pull.head, config))))
    if verdict.kind != "failed":
        return Reply(f"⚠️ {headline}", (Text("Until CI is green, merging it takes `--despite-ci`."), *links))
    fix = Offer("Hand it to the agent", Command("revise", job=change.id, text="Fix what made CI fail."))
    return Reply(f"❌ {headline}", (*links, *buttons(fix)))


def not_followed(change: Change, fault: str) -> Reply:
    return Reply(f"⚠️ PR {change.pull_request}, of change #{change.id}, cannot be followed.", (Text(fault),))


def _label(action: str, target: str, project: Project) -> str:
    return f"{action} to {target}" if len(project.targets) > 1 else action
