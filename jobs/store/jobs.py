"""The jobs table: transitions, other writes, and then queries.

A transition is a compare-and-set. It does nothing, and says so, if the job has moved since the caller read it.
"""

import time
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from onelane.jobs.model import (
    UNFINISHED,
    Approval,
    Blocker,
    Deferral,
    Job,
    Plan,
    Progress,
    Question,
    Rollback,
    Session,
    State,
)
from onelane.jobs.store.database import Database, SqlTable, placeholders
from onelane.jobs.store.outbox import REDRAW, UPDATABLE
from onelane.jobs.store.versions import read_job

_UNFINISHED = "state IN ('waiting', 'running', 'asking', 'deferred')"
_ACTIVE = "state IN ('waiting', 'running', 'asking')"
_STIRRING = f"{_ACTIVE} AND (state != 'waiting' OR queued = 0 OR blocker IS NULL)"  # not simply behind a lock
_ON_HOST = "? IN ('', host)"  # without a name, on any
_IN_LANE = "coalesce(lane, '') = coalesce(?, '')"
_STATUS = "id, state, turn, queued, blocker IS NOT NULL"
LONG_QUEUE = 50  # with so many jobs, asking whether any status has changed is cheaper than reading them all


class JobStatus(Struct, frozen=True):
    """As much of a job as is needed to see, several times a second, whether it has moved."""

    state: str
    turn: int
    queued: bool
    blocked: bool


class Jobs(SqlTable[Job]):
    name = "jobs"
    record = Job
    nested = frozenset({"requester", "plan", "progress", "question", "approvals", "deferral", "blocker", "session"})

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._last_statuses: dict[str, tuple[object, Mapping[int, JobStatus]]] = {}  # by host, with their mark

    def add(self, job: Job) -> Job:
        """Store a new job, and return it with its number."""
        with self._database.transaction():
            job = replace(job, arrival=self._next_arrival())
            return replace(job, id=self.put(job))

    def start(self, job: Job) -> Job | None:
        """Claim a waiting job, and return it as it now is. None if it has moved on meanwhile."""
        started_at = job.started_at or time.time()
        own_plan = {"plan": job.plan} if job.host else {}  # in place of another host's draft
        claimed = self._move(job, [State.WAITING], State.RUNNING, started_at=started_at, **own_plan)
        return replace(job, state=State.RUNNING, started_at=started_at) if claimed else None

    def await_answer(self, job: Job, step: int, question: Question) -> bool:
        """Have a running job wait for an answer, after which this step starts again."""
        return self._move(job, [State.RUNNING], State.ASKING, step=step, question=question)

    def approve(self, job: Job, approval: Approval) -> bool:
        """Send an asking job to the back of the queue, with its answer."""
        return self._requeue(job, State.ASKING, approvals=(*job.approvals, approval))

    def defer(self, job: Job, step: int, deferral: Deferral) -> bool:
        """Take a running job out of the queue until it is resumed, after which this step starts again.

        A timed job has its real stage still before it. That is the bot's to run, whoever has prepared it.
        """
        afresh = {"stage": 1, "step": 0, "run_by": "bot", "blocker": None, "started_at": None}
        place = afresh if job.postponing else {"step": step}
        return self._move(job, [State.RUNNING], State.DEFERRED, deferral=deferral, ready_at=deferral.until, **place)

    def resume(self, job: Job) -> bool:
        """Send a deferred job to the back of the queue, with the plan and the approvals that `job` has."""
        return self._requeue(job, State.DEFERRED, plan=job.plan, approvals=job.approvals)

    def next_stage(self, job: Job) -> bool:
        """Send a running job to the back of the queue for its next stage's locks."""
        return self._requeue(job, State.RUNNING, stage=job.stage + 1, step=0)

    def end(self, job: Job, outcome: State, explanation: str = "", reason: str | None = None) -> bool:
        return self._move(job, UNFINISHED, outcome, explanation=explanation, reason=reason, ended_at=time.time())

    def skip(self, job: Job, reason: str, explanation: str) -> bool:
        """End a job whose next step will not be run."""
        return self.end(job, State.SKIPPED, explanation, reason)

    def cancel(self, job: Job, name: str) -> None:
        """End a job, or only mark it if it is running: its supervisor must stop it first."""
        with self._database.transaction():
            if job.state is State.RUNNING or self.end(job, State.CANCELLED, f"{name} cancelled it."):
                self._update("id = ? AND cancelled_by IS NULL", job.id, cancelled_by=name)

    def defer_further(self, job: Job, until: float) -> None:
        self._update("id = ? AND turn = ? AND state = 'deferred'", job.id, job.turn, ready_at=until)

    def set_progress(self, number: int, progress: Progress) -> None:
        self._update("id = ?", number, progress=progress)

    def set_session(self, number: int, session: Session | None) -> None:
        self._update("id = ?", number, session=session)

    def set_change(self, number: int, plan: Plan) -> None:
        """Make a job the first of a new change, which has the job's number."""
        self._update("id = ?", number, change=number, plan=plan)

    def reword(self, job: Job) -> None:
        """Replace the words that a job's sender gave."""
        self._update("id = ?", job.id, command=job.command, title=job.title, plan=job.plan)

    def set_retry(self, number: int, retry: int) -> None:
        self._update("id = ?", number, retried_as=retry)

    def set_queued(self, job: Job, blocker: Blocker | None) -> None:
        """Record that a job has its ticket for this turn, and who blocked it if nobody has before."""
        self._update("id = ? AND turn = ?", job.id, job.turn, queued=True)
        self._update("id = ? AND blocker IS NULL", job.id, blocker=blocker)

    def redraw(self, job: Job) -> None:
        """Have a deferred job's cards drawn again."""
        self._database.write(f"{REDRAW} WHERE job = ? AND {UPDATABLE}", [job.id])

    def cancelled_by(self, number: int) -> str | None:
        name: str | None = self._database.query("SELECT cancelled_by FROM jobs WHERE id = ?", [number])[0][0]
        return name

    def unfinished(self, host: str = "") -> list[Job]:
        return sorted(self._select(f"WHERE {_UNFINISHED} AND {_ON_HOST}", host), key=lambda job: job.id)

    def recoverable(self, host: str = "") -> list[Job]:
        """The unfinished jobs that can be abandoned: all but the bot's waiting ones, which may be thousands."""
        not_the_bots = "(state != 'waiting' OR coalesce(run_by, '') != 'bot')"
        return self._select(f"WHERE {_UNFINISHED} AND {not_the_bots} AND {_ON_HOST}", host)

    def running(self, host: str = "") -> list[Job]:
        return self._select(f"WHERE state = 'running' AND {_ON_HOST}", host)

    def deferred(self, run_by: Sequence[str] = ("bot", "terminal"), due_by: float = inf, host: str = "") -> list[Job]:
        """The deferred jobs, in the order in which they are due. Those that do not match cost nothing."""
        matching = f"state = 'deferred' AND run_by IN ({placeholders(run_by)}) AND ready_at <= ? AND {_ON_HOST}"
        return self._select(f"INDEXED BY jobs_deferred WHERE {matching} ORDER BY ready_at, id", *run_by, due_by, host)

    def timed(self, due_by: float = inf, host: str = "") -> list[Job]:
        """The jobs that only wait for their time, the next one first."""
        return [job for job in self.deferred(["bot"], due_by, host) if job.postponed]

    def statuses(self, host: str = "") -> Mapping[int, JobStatus]:
        """The status of every unfinished job but the deferred ones, by number. Without news, it is the same object."""
        last_mark, last = self._last_statuses.get(host, (None, {}))
        mark = self._mark_of_statuses() if len(last) >= LONG_QUEUE else None  # first, or a change could be missed
        if mark and mark == last_mark:
            return last
        sql = f"SELECT {_STATUS} FROM jobs INDEXED BY jobs_active WHERE {_ACTIVE} AND {_ON_HOST} ORDER BY id"
        found = {row[0]: JobStatus(*row[1:]) for row in self._database.query(sql, [host])}
        statuses = last if found == last else found
        self._last_statuses[host] = mark, statuses
        return statuses

    def _mark_of_statuses(self) -> object:
        """A value that changes whenever a status does, and that does not take reading a long queue.

        A job that is behind a lock can only leave the waiting jobs. That lowers their count, unless another has come,
        which raises the last arrival or number. The other jobs are few, and are read whole.
        """
        waiting = """SELECT count(*), (SELECT max(arrival) FROM jobs), (SELECT max(id) FROM jobs)
                     FROM jobs WHERE state = 'waiting' """
        others = f"SELECT {_STATUS} FROM jobs INDEXED BY jobs_stirring WHERE {_STIRRING} ORDER BY id"
        return self._database.query(waiting), self._database.query(others)

    def count_waiting(self, lane: str | None) -> tuple[int, int]:
        """How many jobs wait with this first lock, and how many wait in all."""
        sql = f"SELECT count(*) FILTER (WHERE {_IN_LANE}), count(*) FROM jobs WHERE state = 'waiting'"
        in_lane, in_all = self._database.query(sql, [lane])[0]
        return in_lane, in_all

    def count_by_lane(self, host: str = "") -> list[tuple[str | None, str, int]]:
        """How many jobs there have been, by first lock and state. Without a host it reads only an index."""
        where, values = ("WHERE host = ?", [host]) if host else ("", [])
        return self._database.query(f"SELECT lane, state, count(*) FROM jobs {where} GROUP BY state, lane", values)

    def last_waiting(self, lane: str | None) -> Job | None:
        last_first = "ORDER BY arrival DESC, ready_at DESC, id DESC"
        return self._first(f"WHERE state = 'waiting' AND {_IN_LANE} {last_first}", lane)

    def waiting_rollbacks(self, project: str, target: str) -> list[Job]:
        matching = "state = 'waiting' AND project = ? AND target = ?"
        waiting = self._select(f"INDEXED BY jobs_by_state WHERE {matching} ORDER BY id", project, target)
        return [job for job in waiting if isinstance(job.plan.steps[0], Rollback)]

    def made_since(self, since: float) -> list[Job]:
        """The jobs of the last moments, newest first, and a hundred at most."""
        return self._select("WHERE id > (SELECT max(id) - 100 FROM jobs) AND created_at >= ? ORDER BY id DESC", since)

    def history(self, project: str | None, limit: int, since: float = 0) -> list[Job]:
        latest = "created_at >= ? ORDER BY id DESC LIMIT ?"
        if project is None:
            return self._select(f"WHERE {latest}", since, limit)
        return self._select(f"WHERE project = ? AND {latest}", project, since, limit)

    def usual_time(self, title: str) -> float | None:
        """The median time that the steps of the last five successes took, without their waits and questions."""
        recent = self._select("WHERE title = ? AND state = 'succeeded' ORDER BY id DESC LIMIT 5", title)
        times = [sum((a.ended_at or a.started_at) - a.started_at for a in job.progress.activities) for job in recent]
        return sorted(times)[len(times) // 2] if times else None

    def last_of_schedule(self, schedule: str, before: int | None = None) -> Job | None:
        return self._first("WHERE schedule = ? AND id < ? ORDER BY id DESC", schedule, before or 2**62)

    def streak_start(self, job: Job) -> int:
        """The first of the unbroken run of a schedule's jobs that ended as this one did."""
        sql = """SELECT min(id) FROM jobs WHERE schedule = ?1 AND id > coalesce((
                     SELECT id FROM jobs WHERE schedule = ?1 AND id < ?2 AND (state != ?3 OR coalesce(reason, '') != ?4)
                     ORDER BY id DESC LIMIT 1), 0)"""
        return int(self._database.query(sql, [job.schedule, job.id, job.state, job.reason or ""])[0][0])

    def of_change(self, change: int) -> list[Job]:
        return self._select("WHERE change = ? ORDER BY id", change)

    def with_sources(self) -> list[Job]:
        """The jobs under way whose agent is to get files or a thread, oldest first."""
        matching = f"{_ACTIVE} AND change IS NOT NULL AND json_extract(plan, '$.sources') IS NOT NULL"
        found = self._select(f"INDEXED BY jobs_of_changes WHERE {matching}")
        return sorted(found, key=lambda job: job.id)

    def _requeue(self, job: Job, source: State, **columns: object) -> bool:
        with self._database.transaction():
            place = {"turn": job.turn + 1, "arrival": self._next_arrival(), "ready_at": time.time(), "queued": False}
            return self._move(job, [source], State.WAITING, **place, **columns)

    def _move(self, job: Job, sources: Sequence[State], state: State, **columns: object) -> bool:
        """Change a job's state, unless its row has left the state or the turn in which `job` was read."""
        assert job.state in sources, f"{job.label} cannot go from {job.state} to {state}"
        unchanged = "id = ? AND turn = ? AND state = ? AND (host = '' OR created_at = ?)"  # a failover may reuse an ID
        with self._database.transaction():
            seen = (job.id, job.turn, job.state, job.created_at)
            moved = self._update(unchanged, *seen, state=state, session=None, **columns)
            if moved and job.state is State.DEFERRED:  # its cards were settled, so that nothing watches them
                self._database.write(f"{REDRAW} WHERE job = ?", [job.id])
            return moved

    def _next_arrival(self) -> int:
        return int(self._database.query("SELECT coalesce(max(arrival), 0) + 1 FROM jobs")[0][0])

    def _convert(self, fields: dict[str, Any]) -> Job:
        return read_job(fields)
