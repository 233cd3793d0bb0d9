"""Run the shell lines of a task, a check or a deploy."""

import re
import signal
from collections.abc import Mapping

from onelane.jobs.model.steps import Script, Shell
from onelane.jobs.process.executor import Call, Finished
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.errors import StepFailed

BASH = ("bash", "-eo", "pipefail", "-c")


@perform.register
def shell(step: Shell, context: Context) -> None:
    with context.activity(step.name):
        run_script(step.script, step.folder, context)


def run_script(script: Script, folder: str, context: Context, env: Mapping[str, str] | None = None) -> list[Finished]:
    """Run each line in turn, and fail at the first that does."""
    results = []
    for line in script.lines:
        context.learn_secrets(folder)  # the line before may have written a `.env`
        variables = script.env | context.secrets(script.secrets) | dict(env or {})
        results.append(context.executor.run(Call([*BASH, line], folder, variables)))
        if results[-1].code:
            raise StepFailed(exit_sentence(program_of(line), results[-1].code))
    return results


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
