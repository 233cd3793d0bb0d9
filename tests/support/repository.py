"""Git repositories, and ways to edit and inspect them from outside onelane."""

import os
import subprocess
import threading


class Repository:
    def __init__(self, path, env, remote=None):
        self.path = path
        self.remote = remote
        self._env = env

    def __str__(self):
        return str(self.path)

    def git(self, *arguments, check=True):
        done = subprocess.run(
            ["git", *map(str, arguments)], cwd=self.path, env=self._env, capture_output=True, text=True
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.rstrip("\n")

    def write(self, name, content, executable=False):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        if executable:
            file.chmod(0o755)
        return file

    def read(self, name):
        return (self.path / name).read_text()

    def commit(self, files, message="Change", push=False):
        for name, content in files.items():
            self.write(name, content)
        self.git("add", "--", *files)
        self.git("commit", "-q", "-m", message)
        if push:
            self.git("push", "-q", "origin", "HEAD")
        return self.head

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def published(self, name="index.html"):
        """A file's text on the remote's main branch."""
        return self.remote.git("show", f"main:{name}")

    def colleague(self):
        """Another clone of the same remote."""
        path = self.path.with_name(f"{self.path.name}-{os.urandom(3).hex()}")
        self.git("clone", "-q", self.remote, path)
        return Repository(path, self._env, self.remote)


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
