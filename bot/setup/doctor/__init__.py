"""`onelane doctor`: every fault in one run, each with its remedy. It changes nothing."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from onelane.bot.config import examine
from onelane.bot.setup.doctor import disk, projects, repositories, slack
from onelane.bot.setup.doctor.environment import Finding, Level, ServiceEnvironment, fault
from onelane.bot.terminal.output import Printer
from onelane.jobs import paths
from onelane.jobs.git.reader import folder_fault
from onelane.jobs.text import counted

_LOOKS = {Level.FINE: ("ok", "green"), Level.WARNING: ("warning", "yellow"), Level.FAULT: ("FAULT", "red")}


def main(home: Path) -> int:
    screen, tally = Printer(sys.stdout), Counter[Level]()
    for subject, findings, if_none in _examinations(home):
        screen.say(subject, "bold")
        for finding in dict.fromkeys(findings) or [Finding(Level.FINE, if_none)]:
            label, colour = _LOOKS[finding.level]
            screen.say(f"  {label:<7}  {finding.text}", colour)
            tally[finding.level] += 1
    screen.say(f"\n{counted(tally[Level.FAULT], 'fault')}, {counted(tally[Level.WARNING], 'warning')}.", "bold")
    return 1 if tally[Level.FAULT] else 0


def _examinations(home: Path) -> Iterator[tuple[str, Iterable[Finding], str]]:
    """Each subject, what is found about it, and what it means if nothing is."""
    loaded = examine(home)
    config, faults = loaded.config, [fault(message) for _, message in loaded.faults]
    around = ServiceEnvironment(home)
    yield "Configuration", [*faults, *around.faults, *around.check_network()], f"{paths.config(home)} is valid."
    if home.is_dir():
        yield "Home", disk.check(home), f"{home} is private, and on a local disk."
    yield "Slack", slack.check(config, around), "The tokens work, with every scope, and the bot is in its channels."
    # Steps cannot be examined without the folder that they run in.
    unusable = {name for name, project in config.projects.items() if folder_fault(project.path)}
    for name, project in config.projects.items():
        findings = [
            *repositories.check(project, around),
            *(() if name in unusable else projects.of_project(project, around)),
            *projects.check(project, around),
        ]
        findings += projects.check_agent(project.agent, around)
        yield f"Project {name}", findings, "Git can commit, fetch and push, and steps have their programs and secrets."
    for name, task in config.tasks.items():
        if task.project not in unusable:
            yield f"Task {name}", projects.of_task(task, config, around), "Its steps have their programs and secrets."
    yield "Bot", around.check_bot(config.folders()), "It is running."
