"""An agent's answer and diff on a job's card, the files that hold the whole of them, and `changes`."""

import shlex
from collections.abc import Iterator
from itertools import accumulate

from onelane.bot.reply import File, Footnote, Heading, Part, Patch, Prose, Reply, Text, buttons
from onelane.bot.topics import Document, Query
from onelane.bot.views.disks import reads_disk
from onelane.bot.views.events import notes
from onelane.bot.views.pull_requests import merges
from onelane.jobs import paths
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Change, Command, Job, Offer, Preview, State
from onelane.jobs.run import logs
from onelane.jobs.store import Store
from onelane.jobs.text import counted, short, span

_ANSWER_ROOM = 4000
_PATCH_ROOM = 2500
_WITH_BUTTONS = 15


def result(job: Job, config: Config, store: Store) -> Iterator[Part]:
    """What a finished job has to show of its change, and what can be done with that now."""
    change, progress = store.changes[job.change or 0], job.progress
    if answer := _start(progress.answer, _ANSWER_ROOM):
        yield Prose(answer if answer == progress.answer else f"{answer}…")
    if review := progress.review:
        yield Text("\n".join(review.files))
        if review.patch and _fits(review.patch, _PATCH_ROOM):
            yield Patch(review.patch)
        if review.subject:
            yield Footnote(f"Subject: {review.subject}")
    if long := documents(job):
        yield Footnote(f"The whole {' and '.join(map(_noun, long))} {'follow' if long[1:] else 'follows'}.")
    if superseded(job, store):
        if review:
            yield Footnote(change.ending if change.ended else f"#{change.shown_by} shows this change as it is now.")
    elif change.base and not change.ended and (review or change.setback or job.plan.has_agent):
        yield from _rows(change, config) if review else ()
        resume = f" && {change.resume}" if change.resume else ""
        yield Footnote(
            "To go on in Slack, reply in the thread. In a channel, the reply must mention the bot.\n"
            f"From a terminal{job.host and f' on {job.host}'}: `onelane revise {change.id} TEXT`, "
            f"or `cd {shlex.quote(_worktree(change, config))}{resume}`"
        )
    elif job.state is State.SUCCEEDED and isinstance(step := job.plan.steps[0], Preview):
        yield from buttons(*next_steps(change, config)) if step.shown_by == change.shown_by else ()


def superseded(job: Job, store: Store) -> bool:
    """Whether a newer diff or an ending has made a job's buttons pointless. Those of the job that ended it stay."""
    if not job.change:
        return False
    change = store.changes[job.change]
    if change.ended:
        return change.commit is None or change.commit != job.progress.commit
    return job.id < (change.shown_by or 0)


def documents(job: Job) -> list[Document]:
    """What is too long for the job's card."""
    progress = job.progress
    texts = [(logs.ANSWER, progress.answer, _ANSWER_ROOM)]
    texts += [(logs.DIFF, progress.review.patch, _PATCH_ROOM)] if progress.review else []
    return [Document(job.id, suffix) for suffix, text, room in texts if not _fits(text, room)]


def document(topic: Document, config: Config, store: Store) -> Reply:
    name = f"{_noun(topic)} of #{topic.job}"
    if not (content := _document(store.jobs[topic.job].host, config, store, topic)):
        return Reply(f"The {name} is no longer kept.")
    return Reply(f"The whole {name}:", file=File(f"{topic.job}{topic.suffix}", content))


@reads_disk
def _document(config: Config, store: Store, topic: Document) -> str:
    return logs.document(config.home, topic.job, topic.suffix)


def open_changes(query: Query, config: Config, store: Store, now: float) -> Reply:
    project = query.command.project
    changes = [change for change in store.changes.in_state("open") if project in (None, change.project)]
    changes = [change for change in changes if config.obeys(query.person, config.owner("projects", change.project))]
    parts: list[Part] = []
    data = []
    for change in changes:
        busy = next((job for job in store.jobs.of_change(change.id) if not job.finished), None)
        shown = f"#{change.shown_by} showed its diff" if change.shown_by else "no diff was shown yet"
        state = f"{busy.label} is {busy.state}" if busy else f"{shown} · idle for {span(now - change.touched_at)}"
        state += f" · PR {change.pull_request}" if change.pull_request else ""
        asker = store.jobs[change.id].requester.name
        parts += [Heading(f"#{change.id} {change.title}"), Text(f"{change.project} · {asker} · {state}")]
        if not busy and len(changes) <= _WITH_BUTTONS:
            parts += _rows(change, config)
        facts = {"id": change.id, "project": change.project, "title": change.title, "shown_by": change.shown_by}
        facts["pull_request"] = change.pull_request
        data.append(facts | {"worktree": _worktree(change, config)})
    where = f" on {project}" if project else ""
    headline = f"{counted(len(changes), 'open change')}{where}." if changes else f"No change is open{where}."
    return Reply(headline, tuple(parts), data=data)


def last_diff(job: Job, config: Config, store: Store) -> Reply:
    """`diff` in a change's thread: what the job showed, which is what `land` would take."""
    change, review = store.changes[job.change or 0], job.progress.review
    if not review:
        return Reply(f"Change #{change.id} has shown no diff.")
    parts: list[Part] = [Text("\n".join(review.files)), *map(Text, notes(job))]
    whole = None if _fits(review.patch, _PATCH_ROOM) else document(Document(job.id, logs.DIFF), config, store)
    parts += [Footnote(whole.headline)] if whole else [Patch(review.patch)] if review.patch else []
    parts += [Footnote(change.ending)] if change.ended else []
    headline = f"Change #{change.id}, as #{job.id} showed it."
    return Reply(headline, (*parts, *_rows(change, config)), file=whole.file if whole else None)


def next_steps(change: Change, config: Config) -> Iterator[Offer]:
    """What can be done with a change now."""
    number, project = change.latest, config.projects.get(change.project)
    if project and change.commit and change.state == "landed":
        for target in project.first_targets:
            yield Offer(f"Deploy {short(change.commit)} to {target}", Command("land", job=number, target=target))
    if not project or change.state != "open":
        return
    if change.pull_request and project.forge:
        if change.proposed_by == change.shown_by:
            yield from merges(change.project, change.pull_request, change.commit, config)
        else:
            yield Offer(f"Update PR {change.pull_request}", Command("propose", job=number))
        yield Offer.to("discard", job=number)
        return
    if not project.protected:
        yield Offer.to("land", job=number)
        for target in project.first_targets:
            label = f"Land and deploy to {target}" if len(project.targets) > 1 else "Land and deploy"
            yield Offer(label, Command("land", job=number, target=target))
    yield Offer.to("propose", job=number)
    yield Offer.to("discard", job=number)


def _rows(change: Change, config: Config) -> Iterator[Part]:
    """A change's buttons. A tap uses up its row, so previews have their own."""
    project = config.projects.get(change.project)
    targets = project.preview_targets if project and change.state == "open" else []
    labels = {target: f"Preview on {target}" if targets[1:] else "Preview" for target in targets}
    yield from buttons(*(Offer(labels[name], Command("preview", job=change.latest, target=name)) for name in targets))
    yield from buttons(*next_steps(change, config))


def _worktree(change: Change, config: Config) -> str:
    return str(paths.worktree(config.of_host(config.owner("projects", change.project)).home, change.id))


def _noun(topic: Document) -> str:
    return "diff" if topic.suffix == logs.DIFF else "answer"


def _fits(text: str, room: int) -> bool:
    return _start(text, room) == text


def _start(text: str, room: int) -> str:
    """As much as is sure to fit. A sign that a renderer may have to escape takes the room of five."""
    sizes = accumulate(5 if character in "<>&" else 1 for character in text)
    return text[: sum(size <= room for size in sizes)]
