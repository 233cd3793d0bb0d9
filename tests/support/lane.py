"""One project's commands through the real program, and ways to look at its folder."""

import json
import os
import threading

from onelane.jobs.commands import line


class Lane:
    def __init__(self, world, site):
        self._world = world
        self._site = site
        self.configure()

    def configure(self, extra="", **settings):
        lines = "".join(
            f"{key} = {json.dumps(value)}\n" for key, value in {"path": str(self._site), **settings}.items()
        )
        self._world.configure(f"[projects.site]\n{lines}{extra}")

    def run(self, *arguments, **options):
        return self._world.store.jobs[self._world.job(*arguments, **options)["id"]]

    def succeeds(self, *arguments, **options):
        job = self.run(*arguments, **options)
        assert job.state == "succeeded", job.explanation
        return job

    def fails(self, *arguments, saying, **options):
        job = self.run(*arguments, **options)
        assert job.state == "failed", job.progress
        assert saying in job.explanation
        return job


def offers(job):
    return [line(offer.command) for offer in job.progress.offers]


def files(repository):
    paths = (path for path in repository.path.rglob("*") if path.is_file())
    names = (path.relative_to(repository.path) for path in paths)
    return {str(name): (repository.path / name).read_bytes() for name in names if ".git" not in name.parts}


def state(repository):
    """All that a job which changes nothing must leave alone."""
    views = ("status --porcelain -uall", "ls-files --stage", "show-ref --heads --head", "worktree list")
    return files(repository), [repository.git(*view.split()) for view in views]


def branches(repository):
    return repository.git("for-each-ref", "--format=%(refname:short)", "refs/heads").split()


def hook(repository, name, script):
    folder = repository.git("rev-parse", "--git-path", "hooks")
    return repository.write(f"{folder}/{name}", f"#!/bin/sh\n{script}\n", executable=True)


class Editor(threading.Thread):
    """Adds a line to a file every few milliseconds, and saves it by a rename as editors do."""

    def __init__(self, repository, name, every=0.01):
        super().__init__()
        self.lines = []
        self._file, self._every = repository.path / name, every
        self._text = self._file.read_text() if self._file.exists() else ""
        self._draft = repository.path / ".git" / f"draft-{self._file.name}"
        self._closed = threading.Event()

    def __enter__(self):
        self.save()
        self.start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self.join()

    def run(self):
        while not self._closed.wait(self._every):
            self.save()

    def save(self):
        line = f"saved-{os.urandom(6).hex()}"
        self._text += f"{line}\n"
        self._draft.write_text(self._text)
        self._draft.replace(self._file)
        self.lines.append(line)
