"""Run the user's shell lines: a task's, a target's, and `setup` and `check` in the project's checkout for checks."""

import json
import re
import signal
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from onelane.jobs.checkouts.checkout import Checkout
from onelane.jobs.checkouts.copies import Copies
from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.git.repository import Repository, write_whole
from onelane.jobs.model import Script
from onelane.jobs.process import shell_lines
from onelane.jobs.process.executor import Finished, ProgramCall
from onelane.jobs.secrets.detect import secrets_in
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.stopping import StepFailed, reworded
from onelane.jobs.text import checksum, listed, short

BASH = ("bash", "-eo", "pipefail", "-c")
_OPTION = re.compile(r"--(?!no-|ask-|with-|skip-)[\w-]+")  # one that may take a value, unlike `--no-password`


def run_script(script: Script, folder: str, context: Context, env: Mapping[str, str] | None = None) -> list[Finished]:
    """Run each line in turn, and fail at the first that does."""
    results = []
    for secret in _written_secrets(script):
        context.known.masker.add(secret)
    for line in script.lines:
        context.learn_secrets(folder)  # the line before may have written a `.env`
        variables = script.env | context.secrets(script.secrets) | dict(env or {})
        results.append(context.executor.run(ProgramCall([*BASH, line], folder, variables)))
        if results[-1].code:
            raise StepFailed(exit_sentence(program_of(line), results[-1].code))
    return results


def _written_secrets(script: Script) -> Iterator[str]:
    """The secrets that stand in the configuration itself: in `env`, or as `API_TOKEN=…` or `--password …` in a line."""
    named = [(name, value) for name, value in script.env.items() if not name.startswith("ONELANE_")]
    for words in shell_lines.commands("\n".join(script.lines)):
        named += [word.partition("=")[::2] for word in words if "=" in word]
        named += [(word, value) for word, value in pairwise(words) if _OPTION.fullmatch(word) and value[:1] != "-"]
    return (secret.value for name, value in named for secret in secrets_in(name, value) if secret.sure)


def program_of(line: str) -> str:
    """A short name for a shell line: its program if it has only one, and otherwise its start."""
    if simple := re.fullmatch(r"\s*(?:\w+=\S* +)*(?:\S*/)?([\w.+-]+)(?: [^;&|\n]*)?\s*", line):
        return simple[1]
    # Only whole words, since half a secret would not be recognised and masked.
    words = line.split()
    kept = [word for count, word in enumerate(words, 1) if count <= 6 and len(" ".join(words[:count])) <= 40]
    return f'"{" ".join(kept)}{"" if kept == words else " …"}"'


def exit_sentence(program: str, code: int) -> str:
    if code == 127:
        return f"{program} exited with 127: a program was not found on the PATH. Try `onelane doctor`."
    if code < 0:
        return f"{program} was killed by a signal ({signal.strsignal(-code)})."
    return f"{program} exited with {code}."


def check(mirror: Mirror, script: Script | None, commit: str, context: Context) -> None:
    """Return only if there is no check, or this very one has passed on exactly this commit of this project."""
    subject = f"{mirror.clone.project} {commit} {checksum(script)}"
    if not script or context.progress.checked == subject:
        return
    checkout = prepare_checkout(mirror, commit, context)
    with context.activity("check"):
        with reworded("The check failed:"):
            run_script(script, str(checkout.folder), context, _variables(mirror, commit))
        if checkout.repository.head() != commit:
            raise StepFailed(f"The checkout moved off {short(commit)} during the check, so that commit is unchecked.")
        if edited := checkout.files.index.modified():
            raise StepFailed(
                f"{listed(edited)} changed during the check, so what passed is not {short(commit)}. "
                "Run the check in the project's folder, and commit what it changes."
            )
    context.progress.checked = subject


def prepare_checkout(mirror: Mirror, commit: str, context: Context) -> Checkout:
    """The checkout, at this commit and set up for it."""
    project, setup = mirror.project, list(mirror.clone.setup)
    if not mirror.fetched:
        mirror.fetch()
    mirror.fetch_local(commit)
    checkout = Checkout(project, mirror.directory / "check" / Path(project.clone.path).name)
    stamp = _stamp(checkout.repository)
    *made_for, made = json.loads(stamp.read_text()) if stamp.exists() else [[]]
    if made_for != [commit, setup]:
        stamp.unlink(missing_ok=True)
        made = []
    checkout.move_to(mirror, commit, Copies(mirror, project.clone.copy), set(made).__contains__)
    if setup and not stamp.exists():
        with context.activity("setup"), reworded("The setup failed:"):
            script = Script(tuple(setup), secrets=project.clone.secrets)
            run_script(script, str(checkout.folder), context, _variables(mirror, commit))
        checkout.restore(commit)
        write_whole(stamp, json.dumps([commit, setup, checkout.files.index.untracked()]).encode())
    checkout.run_post_checkout(commit)
    return checkout


def carry_setup_over(checkout: Repository, commit: str) -> None:
    """Let what was set up for a draft count for the commit that it has become, which has the same files."""
    if (stamp := _stamp(checkout)).exists():
        write_whole(stamp, json.dumps([commit, *json.loads(stamp.read_text())[1:]]).encode())


def _variables(mirror: Mirror, commit: str) -> dict[str, str]:
    return {"ONELANE_COMMIT": commit, "ONELANE_PROJECT": mirror.clone.project}


def _stamp(checkout: Repository) -> Path:
    """The file that has the commit and the lines for which `setup` last ran, and the untracked files that it made."""
    return checkout.git_directory / "onelane-setup.json"
