"""Random mixes of local edits, remote commits and commands: in turn, and all at once among kills and a full disk.

GIT_PROPERTY_SEEDS=100 runs a hundred of each.
"""

import os
import random
import signal
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from onelane.bot.views import events
from tests.jobs.git.small_disk import can_mount, nearly_full, small_disk
from tests.support.processes import alive, wait_for
from tests.support.project import TWO_PAGES
from tests.support.repository import Repository, branches, files, hook

pytestmark = pytest.mark.site_files(TWO_PAGES)

SEEDS = range(int(os.environ.get("GIT_PROPERTY_SEEDS", "1")))
COMMANDS_EACH = 10
THEIRS = [f"theirs/{number}.txt" for number in range(24)]
OURS = [f"ours/{number}.txt" for number in range(3)]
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
def test_no_content_is_lost_and_the_remote_is_never_rewound(world, site, seed):
    story, protected = Story(seed, site), seed % 3 == 2
    site.configure(protected=protected)
    for _ in range(COMMANDS_EACH):
        story.go_on()
        verb = story.random.choice(["sync", "sync", "sync", "pull", "pull", "push", "commit", "shelve"])
        published, before = tips(site.remote), files(site)

        job = world.run_job(f"{verb} site")

        print(verb, job.state, events.results(job), job.explanation)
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
    """Each command is stopped at a moment that matters, and meets one fault. A whole file has the line `end`."""

    def __init__(self, seed, world, site):
        self.random = random.Random(seed)
        self.world, self.site = world, site
        self.lines, self.withdrawn = set(), set()
        padded = {name: "padding\n" * self.random.choice([5, 5, 3000]) for name in THEIRS + OURS}
        site.commit({name: f"{self.line()}\n{text}end\n" for name, text in padded.items()}, push=True)
        self.colleague = site.colleague()
        if seed % 2 == 0:  # only for a hook is the message put in a file, which marks a moment
            hook(site, "commit-msg", "true")

    def line(self):
        self.lines.add(line := f"line-{len(self.lines)}")
        return line

    def edit(self, name):
        """Edit a file in place, with no copy in an editor's buffer that the next save would bring back."""
        if (self.site.path / name).exists():
            self.site.write(name, f"{self.site.read(name)}{self.line()}\n")

    def prepare(self):
        """Give the remote changes in many files, so that a fault can fall between them."""
        colleague = self.colleague
        colleague.git("pull", "-q")
        self.news = self.random.sample(THEIRS, len(THEIRS) - 4)
        news = {name: f"{self.line()}\n{colleague.read(name)}" for name in self.news}
        colleague.commit(news | {f"new/{len(self.lines)}.txt": f"{self.line()}\nend\n"}, push=True)
        for name in self.random.sample(OURS, 2) + self.news[: self.random.random() < 0.2]:
            self.edit(name)

    def moments(self, verb, fault):
        """Files whose change shows that a job has come to a delicate point. None stands for any time."""
        git, name = self.site.path / ".git", self.random.choice(self.news)
        swap = [git / "onelane-swap/new", git / "onelane-swap/journal.json", *[self.site.path / name] * 3]
        moments = [None, *swap, git / "index.lock", git / "onelane-index-was", git / "refs/heads/main"]
        if fault in ("editor", "full_disk"):  # above all between git's look at the files and their replacing
            moments += swap[:2] * 6
        if verb in ("sync", "ship"):
            moments += [git / "ONELANE_EDITMSG", git / "onelane-rebase"]
        if verb == "ship":
            moments += [self.world.home / "checkouts/site/targets/live/site" / name] * 2
        return moments

    def run(self, verb, fault):
        if (verb, fault) == ("shelve", "editor"):  # it may add to a file from which these have just been shelved
            self.withdrawn |= self.lines - kept_in(self.site.remote, "main")
        moment = self.random.choice(self.moments(verb, fault))
        was, job = moment and stamp(moment), self.world.start(f"{verb} site")
        while moment and stamp(moment) == was and job.poll() is None:
            time.sleep(0.00005)
        time.sleep(self.random.choice([0, 0, 0, 0.002, 0.01]) if moment else self.random.uniform(0.1, 0.6))
        job.send_signal(signal.SIGSTOP)
        print(verb, fault, moment, "missed" if job.poll() is not None else "hit")
        with getattr(self, fault)(job):
            job.send_signal(signal.SIGCONT)
            print(output := "".join(job.communicate()))
        assert "Traceback" not in output

    @contextmanager
    def editor(self, job):
        """It saves files that the job is replacing, once each: by a rename, in place, and through an open file."""
        renamed, in_place, kept_open = (self.site.path / name for name in self.random.sample(self.news, 3))
        if self.random.random() < 0.6 and renamed.exists():
            self.site.write(".git/draft", f"{renamed.read_text()}{self.line()}\n").replace(renamed)
        if self.random.random() < 0.6:
            self.edit(in_place)
        with suppress(FileNotFoundError), kept_open.open("r+") as file:
            job.send_signal(signal.SIGCONT)
            time.sleep(self.random.uniform(0, 0.01))
            file.seek(0, os.SEEK_END)
            print(line := f"line-open-{len(self.lines)}", file=file, flush=True)
            if os.path.samestat(os.stat(file.fileno()), kept_open.stat()):  # or plain git would have lost it too
                self.lines.add(line)
        yield

    @contextmanager
    def committer(self, job):
        git, own = self.site.git, self.line()
        self.site.write(f"{own}.txt", f"{own}\nend\n")
        git("add", f"{own}.txt", check=False)
        if self.random.random() < 0.7:
            git("commit", "-qm", own, check=False)
            git("push", "-q", check=False)
        yield

    @contextmanager
    def kill(self, job):
        """Kill the job. A person may then find the folder as the crash left it, and go on working."""
        victims = []
        with suppress(psutil.Error):
            victims = psutil.Process(job.pid).children(recursive=True)
        for victim in victims:
            with suppress(psutil.Error):
                victim.kill()
        job.kill()
        yield
        wait_for(lambda: not any(alive(victim.pid) for victim in victims))
        by_hand = self.random.random() < 0.6
        for folder in (self.site.remote.path, *[self.site.path / ".git"] * by_hand):
            for lock in folder.rglob("*.lock"):  # as git tells a person to
                lock.unlink()
        if self.random.random() < 0.5:
            self.edit(self.random.choice(self.news))
        # After a shelve, to stage a file is to say that it is meant as it stands, even without the work.
        if by_hand and "shelve" not in job.args and self.random.random() < 0.7:
            self.site.git("add", "--all")

    def full_disk(self, job):
        return nearly_full(self.site.path, 4096 * self.random.choice([0, 0, 1, 2, 4, self.random.randint(5, 60)]))

    def verify(self):
        """Every line that ever reached the remote is still there, and every file that ever did is whole."""
        remote = self.site.remote
        commits = remote.git("rev-list", "main").split()
        assert kept_in(remote, *commits) - kept_in(remote, "main") - self.withdrawn == set()
        assert remote.git("grep", "--files-without-match", "^end$", *commits, "--", "*.txt", check=False) == ""

    def verify_nothing_is_lost(self):
        commits = self.site.git("rev-list", "--all").split()
        assert self.lines - kept_in(self.site, *commits) == set()


def kept_in(repository, *commits):
    return set(repository.git("grep", "-h", "^line-", *commits, "--").split())


def stamp(path):
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_lost_or_half_published_beside_other_writers_kills_and_a_full_disk(world, site, seed):
    storm, deploys = Storm(seed, world, site), world.user / "deploys"
    keep = f"cp -R . {deploys}/draft-$$ && mv {deploys}/draft-$$ {deploys}/$ONELANE_COMMIT.$ONELANE_JOB"
    site.configure(f'[projects.site.targets.live]\nsteps = "{keep}"\n')
    deploys.mkdir()
    faults = ["editor", "committer", "kill", "kill", *["full_disk"] * can_mount()]
    with ExitStack() as stack:
        if can_mount():
            stack.enter_context(small_disk(site.path, 64))
        for fault in storm.random.sample(faults, len(faults)):
            storm.prepare()
            storm.run(storm.random.choice(["pull", "sync", "ship", "ship", "shelve"]), fault)
            storm.verify()
        # Whatever the faults left behind, the next commands mend it: at worst, by shelving.
        if (last := world.run_job("ship site")).state != "succeeded":
            assert "conflicts with" in last.explanation or "after a shelve was cut short" in last.explanation
            world.succeeds("shelve site")
            world.succeeds("deploy site")
        storm.verify()
        storm.verify_nothing_is_lost()
        assert (site.head, site.git("status", "--porcelain")) == (site.remote.head, "")

    storm.colleague.git("fetch", "-q")
    for copy in deploys.glob("*.*"):
        storm.colleague.git("checkout", "-q", copy.stem)
        assert files(Repository(copy, world.env)) == files(storm.colleague)
