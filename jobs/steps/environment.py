"""Which variables reach a step."""

import re
from collections.abc import Mapping

from onelane.jobs.config import network
from onelane.jobs.model.job import Job

_NEVER = re.compile(
    r"SLACK_.*"
    # Set by a job above this one, and untrue here.
    r"|ONELANE_(JOB|PROJECT|TARGET|COMMIT|PREVIOUS_COMMIT|PARAM_.*)"
    # Set inside a git hook. They would point every git command at the hook's repository.
    r"|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|PREFIX|NAMESPACE)"
    # Set by coding agents. Deploy tools that see them change their output, or start a login that waits.
    r"|CLAUDECODE|AI_AGENT|CODEX_THREAD_ID|GEMINI_CLI"
)


def for_steps(job: Job, real: Mapping[str, str], stored: Mapping[str, str]) -> dict[str, str]:
    """What every step of the job gets. `stored` is `.env`, which a shell may have loaded into the real environment."""
    loaded = {name for name, value in stored.items() if real.get(name) == value} - {"PATH", "HOME"}
    withheld = loaded.union(job.plan.withheld)
    inherited = {name: value for name, value in real.items() if name not in withheld and not _NEVER.fullmatch(name)}
    inherited |= {
        name: value for name, value in network.settings(stored, real).items() if name not in job.plan.withheld
    }
    ours = {"ONELANE_JOB": str(job.id), "ONELANE_PROJECT": job.project, "GIT_TERMINAL_PROMPT": "0"}
    return inherited | {name: value for name, value in ours.items() if value}
