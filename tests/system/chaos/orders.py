"""The commands of a storm that use git, deploys and agents, each with what its sender may expect of it."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime


@dataclass
class Order:
    way: str
    project: str
    line: str
    commits: slice | None = None  # of the remote's tips, those that it may deploy
    due: int | None = None
    change: int | None = None
    sent_at: float = field(default_factory=time.time)


def draw_order(way, project, store, dice):
    name, tips = project.name, project.tips()

    def order(line, **expected):
        return Order(way, name, line, **expected)

    def deploy_at(commit):
        place = project.tips().index(commit)
        return order(f"deploy {name} to staging at {commit[:12]}", commits=slice(place, place + 1))

    # The remote logs a push a moment before its branch moves.
    from_now = slice(len(tips) - 1 - (project.forge.tip("main") != tips[-1]), None)
    match way:
        case "sync" | "pull" | "shelve":
            return order(f"{way} {name}")
        case "ship" | "deploy":
            return order(f"{way} {name} to staging", commits=from_now)
        case "deploy older":
            return deploy_at(dice.choice(tips[-5:-1]))
        case "deploy pending":
            return deploy_at(project.colleague.push())
        case "deploy red":
            return deploy_at(project.red)
        case "timed":
            due = int(time.time()) + dice.randint(4, 12)
            when = datetime.fromtimestamp(due, UTC).isoformat()
            return order(f"deploy {name} to staging at {when}", commits=from_now, due=due)
        case "promote":
            return order(f"promote {name} staging to production")
        case "land" if shown := [change for change in store.changes.in_state("open") if change.shown_by]:
            # It stays open if the job is killed, even after its push, and is then landed again.
            change, target = dice.choice(shown), dice.choice(["", "", " to staging"])
            line = f"land {change.shown_by}{target}: Land change {change.id}"
            return Order(way, change.project, line, change=change.id)
        case "land" | "ask":
            return order(f"ask {name} add a file")
    raise ValueError(way)
