"""Check what each feature promises, after a storm. Each check yields what it finds wrong.

No check relies on onelane's store. The evidence is the git repositories, the notes that each deploy's step made, what
the editor, the colleague and CI did, and what Slack was told.
"""

import re
from collections import Counter, defaultdict
from itertools import pairwise

from tests.support.repository import files
from tests.system.chaos.projects import COPIES
from tests.system.chaos.records import read_deploys, read_records

CARD = re.compile(r"(\W+) #(\d+) ")


class Features:
    def __init__(self, storm):
        self._projects = {project.name: project for project in storm.projects}
        self._waited = storm.waited_for_ci
        self.tips = {project.name: project.tips() for project in storm.projects}
        self.deploys = read_deploys(storm.deploys, read_records(storm.records))
        self.orders = {}  # by job
        self.shown = defaultdict(str)  # by job: all that its cards have ever shown
        self.succeeded = set()
        for message in storm.slack.messages() + storm.deleted:
            for version in message.versions if message.channel in storm.orders else ():
                if card := CARD.match(version.text):
                    job = int(card[2])
                    self.orders[job] = storm.orders[message.channel]
                    self.shown[job] += f"{version.content}\n"
                    self.succeeded |= {job} if card[1] == "✅" else set()

    def problems(self):
        checks = [self._files(), self._commits(), self._promotions(), self._timed(), self._ci()]
        for project in self._projects.values():
            checks += [self._work(project), self._remote(project), self._pushes(project), self._changes(project)]
        return [problem for check in checks for problem in check]

    def counts(self):
        """How often each feature did its work."""
        projects, whole = self._projects.values(), [deploy for deploy in self.deploys if deploy.whole]
        done = Counter(self.orders[job].way for job in self.succeeded)
        return {
            "saves by the editor": sum(len(project.editor.saved) for project in projects),
            "commits by the editor": sum(len(project.editor.committed) for project in projects),
            "pushes by the colleague": sum(len(project.colleague.pushed) for project in projects),
            "syncs": done["sync"],
            "shelves": done["shelve"],
            "deploys": len(whole),
            "promotions": done["promote"],
            "timed deploys": done["timed"],
            "deploys after a wait for CI": sum(deploy.job in self._waited for deploy in whole),
            "deploys refused for red CI": sum("CI is red" in shown for shown in self.shown.values()),
            "deploys on push": sum(deploy.target == "latest" for deploy in whole),
            "changes landed": len({self.orders[job].change for job in self.succeeded} - {None}),
        }

    # Git

    def _work(self, project):
        """A line must be in the folder or at the tip of a ref. One that is only in history has been undone."""
        folder, remote = project.folder, project.remote
        kept = set(b"\n".join(files(folder).values()).decode().split())
        subjects = set()
        for repository in (folder, remote):
            tips = repository.git("for-each-ref", "--format=%(objectname)").split()
            tips += repository.git("rev-list", "--glob=refs/onelane/saved", "--not", "--branches").split()
            kept.update(repository.git("grep", "-h", "^saved-", *tips, "--", check=False).split())
            subjects.update(_log(repository, "%s", "--all"))
        if lost := [line for line in project.editor.saved if line not in kept]:
            yield f"{project.name} has lost {len(lost)} of the editor's saves, such as {lost[:5]}"
        for subject in set(project.editor.committed) - subjects:
            yield f'{project.name} has lost the editor\'s commit "{subject}"'

    def _remote(self, project):
        name, remote, tips = project.name, project.remote, self.tips[project.name]
        for old, new in pairwise(tips):
            if remote.git("rev-list", "-1", old, f"^{new}"):
                yield f"{name} was force-pushed from {old[:7]} to {new[:7]}"
        commits = remote.git("rev-list", "--all", "--reflog").split()
        for search in (["-L", "^end$"], ["-l", "^<<<<<<<"]):
            for found in remote.git("grep", *search, *commits, "--", check=False).split()[-1:]:
                yield f"the remote of {name} has a half written file: {found}"
        copies = Counter(remote.git("grep", "-h", "^pushed-", "main", "--", "theirs", check=False).split())
        if undone := [line for line in project.colleague.pushed if copies[line] != COPIES]:
            yield f"the remote of {name} has undone some of the colleague's {undone[:5]}"

    # Deploys

    def _files(self):
        for deploy in self.deploys:
            listing = ["ls-tree", "-r", "--format=%(path) %(objectname)", deploy.commit]
            lines = self._projects[deploy.project].remote.git(*listing, check=False).splitlines()
            committed = dict(map(str.split, lines))
            if wrong := {path for path, _ in committed.items() ^ deploy.files.items()}:
                yield f"{deploy} had other files than that commit: {sorted(wrong)[:5]}"

    def _commits(self):
        """A deploy takes the commit that was named, or else a tip that is no older than the command."""
        for deploy in self.deploys:
            order, shown = self.orders.get(deploy.job), self.shown[deploy.job]
            if order and order.commits and deploy.commit not in self.tips[deploy.project][order.commits]:
                yield f"{deploy} was sent as `{order.line}`"
            if order and deploy.job in self.succeeded and f"deployed {deploy.commit[:7]}" not in shown:
                yield f"{deploy} has a card that says otherwise"

    def _promotions(self):
        """A promotion takes what staging had when it was sent, or later. A deploy has ended once the next has begun."""
        staged = defaultdict(list)
        for deploy in self.deploys:
            earlier, order = staged[deploy.project], self.orders.get(deploy.job)
            if deploy.target == "staging":
                earlier.append(deploy)
            if deploy.target != "production":
                continue
            if not any(it.whole and it.commit == deploy.commit for it in earlier):
                yield f"{deploy} promoted what staging never had"
            elif order:
                ended = [it for it in earlier if it.began < order.sent_at][:-1]
                since = max((it.began for it in ended if it.job in self.succeeded), default=0)
                if not any(it.began >= since and it.commit == deploy.commit for it in earlier):
                    yield f"{deploy} promoted what staging no longer had"

    def _timed(self):
        deploys = defaultdict(list)
        for deploy in self.deploys:
            deploys[deploy.job].append(deploy)
        for job, order in self.orders.items():
            if not order.due:
                continue
            if len(deploys[job]) > 1 or (job in self.succeeded and not deploys[job]):
                yield f"the timed #{job} deployed {len(deploys[job])} times"
            for deploy in deploys[job]:
                if deploy.began < order.due:
                    yield f"{deploy} was {order.due - deploy.began:.1f} s early"
                fixed = re.search(r"It will deploy (\w+)", self.shown[job])
                if fixed and not deploy.commit.startswith(fixed[1]):
                    yield f"{deploy} had been fixed to {fixed[1]}"

    def _ci(self):
        for deploy in self.deploys:
            green_at = self._projects[deploy.project].ci.green_at.get(deploy.commit)
            if not green_at or deploy.began < green_at:
                yield f"{deploy} began while CI was not green"

    def _pushes(self, project):
        """Nothing but deploy on push goes to `latest`."""
        tips = self.tips[project.name]
        deploys = [deploy for deploy in self.deploys if (deploy.project, deploy.target) == (project.name, "latest")]
        for earlier, deploy in pairwise(deploys):
            if deploy.commit in tips[: tips.index(earlier.commit) + 1]:
                yield f"{deploy} repeated or undid #{earlier.job}"
        if not deploys or (deploys[-1].commit, deploys[-1].whole) != (tips[-1], True):
            yield f"the last push to {project.name} did not go out: {tips[-1][:7]}"

    # Agents

    def _changes(self, project):
        landed, present = _landed(project), project.remote.git("ls-tree", "--name-only", "main", "changes/").split()
        orders = [self.orders[job] for job in self.succeeded]
        claimed = [order.change for order in orders if order.change and order.project == project.name]
        for change in {*landed, *claimed}:
            if landed[change] != 1 or f"changes/{change}.txt" not in present:
                yield f"change {change} of {project.name} is on the remote {landed[change]} times, or lacks its file"
        for path in set(present) - {f"changes/{change}.txt" for change in landed}:
            yield f"{path} is on the remote of {project.name}, and was never landed"


def _landed(project):
    """By change, how many commits of the remote land it."""
    subjects = _log(project.remote, "%s", "main")
    return Counter(int(subject.split()[-1]) for subject in subjects if subject.startswith("Land change "))


def _log(repository, form, revisions):
    return repository.git("log", f"--format={form}", revisions, "--").splitlines()
