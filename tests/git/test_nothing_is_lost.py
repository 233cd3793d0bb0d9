"""Random mixes of local edits, remote commits and commands. GIT_PROPERTY_SEEDS=100 runs a hundred of them."""

import os
import random

import pytest

from tests.git.lane import branches, files

SEEDS = range(int(os.environ.get("GIT_PROPERTY_SEEDS", "1")))
COMMANDS_EACH = 10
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
