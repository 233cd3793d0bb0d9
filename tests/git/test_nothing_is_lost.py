"""Random mixes of local edits, remote commits and commands: in turn, and all at once among kills and a full disk.

GIT_PROPERTY_SEEDS=100 runs a hundred of each.
"""

import os
import random
import re
import signal
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.git.lane import Editor, branches, files
from tests.git.small_disk import can_mount, nearly_full, small_disk
from tests.world import Repository, alive, wait_for

SEEDS = range(int(os.environ.get("GIT_PROPERTY_SEEDS", "1")))
COMMANDS_EACH = 10
TROUBLES = ("editor", "committer", "kill", "full disk")
NAMES = ["index.html", "pricing.html", "a b.txt", "docs/é.md", "docs/new.md", "db.local"]


class Story:
    """Every edit adds a line that was never written before, so each line must exist somewhere for ever."""

    def __init__(self, seed, site):
        self.random = random.Random(seed)
        self.site = site
        self.colleague = site.colleague()
        self.lines = set()

    def edit(self, repository, names=NAMES):
        name, line = self.random.choice(names), f"line-{len(self.lines)}"
        self.lines.add(line)
        lines = repository.read(name).splitlines() if (repository.path / name).exists() else []
        lines.insert(self.random.randint(0, len(lines)), line)
        repository.write(name, "\n".join(lines) + "\n")
        return name

    def edit_locally(self):
        self.edit(self.site)

    def stage_locally(self):
        self.site.git("add", self.edit(self.site, NAMES[:-1]))

    def commit_locally(self):
        self.stage_locally()
        self.site.commit({})

    def fetch_by_hand(self):
        self.site.git("fetch", "--prune")

    def commit_remotely(self):
        self.colleague.git("pull", "-q")
        names = NAMES if self.random.random() < 0.2 else NAMES[:-1]
        self.colleague.git("add", "--force", self.edit(self.colleague, names))
        self.colleague.commit({}, push=True)

    def merge_a_pull_request(self):
        self.colleague.git("pull", "-q")
        for branch in branches(self.site.remote)[1:]:
            self.colleague.git("merge", self.random.choice(["--squash", "--no-ff"]), f"origin/{branch}", check=False)
            if self.colleague.git("ls-files", "--unmerged"):
                self.colleague.git("reset", "--hard")
            else:
                self.colleague.git("commit", "--allow-empty", "-m", "Pull request")
                self.colleague.git("push", "origin", "main", f":{branch}")

    def go_on(self):
        events = [self.edit_locally] * 3 + [self.commit_remotely] * 2
        events += [self.stage_locally, self.commit_locally, self.fetch_by_hand, self.merge_a_pull_request]
        for event in self.random.choices(events, k=self.random.randint(1, 3)):
            event()


def at_tips(repository):
    return set(repository.git("grep", "-h", "", *branches(repository), "--").split())


def tips(repository):
    return {branch: repository.git("rev-parse", branch) for branch in branches(repository)}


@pytest.mark.parametrize("seed", SEEDS)
def test_no_content_is_lost_and_the_remote_is_never_rewound(site, lane, seed):
    story, protected = Story(seed, site), seed % 3 == 2
    lane.configure(protected=protected)
    for _ in range(COMMANDS_EACH):
        story.go_on()
        verb = story.random.choice(["sync", "sync", "sync", "pull", "pull", "push", "commit", "shelve"])
        published, before = tips(site.remote), files(site)

        job = lane.run(f"{verb} site")

        print(verb, job.state, job.progress.done, job.explanation)
        in_folder = set(b" ".join(files(site).values()).decode().split())
        assert story.lines <= in_folder | at_tips(site) | at_tips(site.remote)
        assert "<<<<<<<" not in in_folder
        assert site.git("branch", "--show-current") == "main"
        for branch, commit in published.items():
            assert site.remote.git("rev-list", commit, f"^{branch}") == ""
        if protected or verb not in ("sync", "push"):
            assert site.remote.head == published["main"]
        if job.state != "succeeded":
            assert job.progress.offers or "db.local" in job.explanation
            assert (files(site), tips(site.remote)) == (before, published)
        elif verb in ("sync", "shelve"):
            assert site.head in tips(site.remote).values()
            assert site.git("status", "--porcelain") == ""
        if verb != "shelve":
            assert set(b" ".join(before.values()).decode().split()) <= in_folder


class Storm:
    """Each command meets one trouble. A file is whole if it ends in its last line, however long it is."""

    def __init__(self, seed, world, site):
        self.random = random.Random(seed)
        self.world, self.site, self.colleague = world, site, site.colleague()
        self.lines, self.published = set(), set()

    def edit(self, repository, name):
        self.lines.add(line := f"line-{len(self.lines)}")
        old = repository.read(name) if (repository.path / name).exists() else "padding\n" * 6000 + "end\n"
        repository.write(name, f"{line}\n{old}")
        return name

    def set_scene(self):
        """The remote's news are in several files, so that a kill can fall between them."""
        self.colleague.git("pull", "-q")
        for name in self.random.sample([f"theirs/{number}.txt" for number in range(8)] + ["both.txt"], 4):
            self.colleague.git("add", self.edit(self.colleague, name))
        self.colleague.commit({}, push=True)
        for name in self.random.sample(
            ["ours/1.txt", "ours/2.txt", "ours/3.txt", "both.txt"], self.random.randint(0, 2)
        ):
            self.edit(self.site, name)

    def with_editor(self, line):
        """It saves a file that the remote may have changed too. What it has open is what a person would not lose."""
        name = self.random.choice(["notes.txt", "both.txt", "theirs/0.txt"])
        if not (self.site.path / name).exists():
            self.edit(self.site, name)
        with Editor(self.site, name, every=self.random.choice([0.002, 0.01, 0.1])) as editor:
            self.world.onelane(line)
        self.lines.update(editor.lines)

    def with_committer(self, line):
        job, git = self.world.start(line), self.site.git
        for _ in range(3):
            time.sleep(self.random.uniform(0, 0.25))
            self.lines.add(own := f"line-{len(self.lines)}")
            self.site.write(f".git/{own}", f"{own}\nend\n").rename(self.site.path / f"{own}.txt")
            git("add", f"{own}.txt", check=False)
            git("commit", "-qm", own, check=False)
            git("push", "-q", check=False)
        job.communicate()

    def with_kill(self, line):
        """Half of the kills are aimed at the moment in which the folder's files are replaced."""
        job, journal = self.world.start(line), self.site.path / ".git/onelane-swap/journal.json"
        if self.random.random() < 0.5:
            while job.poll() is None and not journal.exists():
                time.sleep(0.0002)
            time.sleep(self.random.choice([0, 0.001, 0.003, 0.01, 0.02]))
        else:
            time.sleep(self.random.uniform(0.1, 0.8))
        victims = []
        with suppress(psutil.Error):
            job.send_signal(signal.SIGSTOP)
            victims = psutil.Process(job.pid).children(recursive=True)
        for victim in victims:
            with suppress(psutil.Error):
                victim.kill()
        job.kill()
        job.communicate()
        wait_for(lambda: not any(alive(victim.pid) for victim in victims))
        self.clear_gits_locks()

    def clear_gits_locks(self):
        """As git tells a person to. The index's lock is onelane's to clear."""
        for folder in (self.site.path / ".git", self.site.remote.path):
            for lock in folder.rglob("*.lock"):
                if lock != self.site.path / ".git/index.lock":
                    lock.unlink()

    def with_full_disk(self, line):
        with nearly_full(self.site.path, 4096 * self.random.randint(0, 70)):
            self.world.onelane(line)

    def verify(self):
        """Every line that reached the remote is still there, and every file that ever did is whole."""
        remote = self.site.remote
        now = self.kept_in(remote, "main")
        assert self.published <= now
        self.published = now
        commits = remote.git("rev-list", "main").split()
        assert remote.git("grep", "--files-without-match", "^end$", *commits, "--", "*.txt", check=False) == ""

    def verify_nothing_is_lost(self):
        refs = self.site.git("for-each-ref", "--format=%(refname)").split()
        in_folder = set(re.findall(r"(?:line|saved)-\w+", b" ".join(files(self.site).values()).decode()))
        assert self.lines <= in_folder | self.published | self.kept_in(self.site, *refs)

    def kept_in(self, repository, *refs):
        return set(repository.git("grep", "-hE", "^(line|saved)-", *refs, "--", check=False).split())


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_lost_or_half_published_beside_other_writers_kills_and_a_full_disk(world, site, lane, seed):
    storm, deploys = Storm(seed, world, site), world.user / "deploys"
    keep = f"cp -R . {deploys}/draft-$$ && mv {deploys}/draft-$$ {deploys}/$ONELANE_COMMIT.$ONELANE_JOB"
    lane.configure(f'[projects.site.targets.live]\nsteps = "{keep}"\n')
    deploys.mkdir()
    with ExitStack() as stack:
        if can_mount():
            stack.enter_context(small_disk(site.path, 64))
        for trouble in storm.random.sample(TROUBLES if can_mount() else TROUBLES[:-1], 3 + can_mount()):
            storm.set_scene()
            verb = storm.random.choice(["pull", "sync", "ship", "ship", "shelve", "deploy"])
            getattr(storm, f"with_{trouble.replace(' ', '_')}")(f"{verb} site")
            print(trouble, verb, [(job.state, job.explanation) for job in world.store.jobs.history(None, 1)])
            storm.verify()
        # Whatever the troubles left behind, the next commands mend it: at worst, by shelving a conflict.
        if (last := lane.run("ship site")).state != "succeeded":
            assert "conflicts with" in last.explanation
            lane.succeeds("shelve site")
            lane.succeeds("deploy site")
        storm.verify()
        storm.verify_nothing_is_lost()
        assert (site.head, site.git("status", "--porcelain")) == (site.remote.head, "")

    storm.colleague.git("fetch", "-q")
    for copy in deploys.glob("*.*"):
        storm.colleague.git("checkout", "-q", copy.stem)
        assert files(Repository(copy, world.env)) == files(storm.colleague)
