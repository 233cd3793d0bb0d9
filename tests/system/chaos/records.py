"""The steps of a storm, and the records that they keep outside onelane. Each check yields what it finds wrong."""

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
KINDS = {"quick": 75, "fails": 8, "chatty": 7, "stubborn": 10}  # of step, and how often each is drawn


def step(records, kind, who, *locks):
    """A shell line that writes in the record of each lock while it works."""
    return " ".join(["bash", str(HERE / "step.sh"), kind, who, *(str(records / lock) for lock in locks)])


def read_records(folder):
    """By lock: who wrote each line, and whether that was on the way `in`, `at` work or on the way `out`."""
    return {file.name: [line.split() for line in file.read_text().splitlines()] for file in folder.iterdir()}


def overlaps(records):
    """Find work that shared a lock. Each writes all the while, so its lines then lie around another's."""
    for lock, record in records.items():
        visits = Counter(who for who, _ in groupby(who for who, _ in record))
        yield from (f"{who} overlapped with another on {lock}" for who, count in visits.items() if count > 1)


def runs(jobs, records):
    """Find a job whose step ran twice, or not as the store says."""
    words = Counter((lock, *line) for lock, record in records.items() for line in record)
    for job in jobs:
        began, ended = (words[job.lane, str(job.id), word] for word in ("in", "out"))
        if began > 1:
            yield f"{job.label} ran {began} times"
        if began and not job.started_at:
            yield f"{job.label} ran, and is on record as {job.state} before its start"
        if job.state == "succeeded" and not ended:
            yield f"{job.label} is on record as a success, and did not run to its end"


class Deploy(NamedTuple):
    """One run of `deploy.sh`."""

    began: float
    job: int
    project: str
    target: str
    commit: str
    files: dict  # by path, the ID that git gives its content
    whole: bool  # it ran to its end

    def __str__(self):
        return f"#{self.job}, which deployed {self.commit[:7]} to {self.project} {self.target},"


def read_deploys(folder, records):
    """Every deploy that began, the earliest first."""
    ended = {who for record in records.values() for who, word in record if word == "out"}
    deploys = []
    for note in folder.glob("*.txt"):
        (job, *what), paths, contents = map(str.split, note.read_text().splitlines())
        files = {path.removeprefix("./"): content for path, content in zip(paths, contents, strict=True)}
        deploys.append(Deploy(note.stat().st_mtime, int(job), *what, files, job in ended))
    return sorted(deploys, key=lambda deploy: deploy.began)
