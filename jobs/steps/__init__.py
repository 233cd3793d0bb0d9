"""What each kind of step does."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from onelane.jobs.model.steps import Step

if TYPE_CHECKING:
    from onelane.jobs.steps.context import Context

# Named and not imported, so that a supervisor loads only the steps of its own job.
_PERFORMERS = {
    "Shell": "shell:shell",
    "Confirm": "confirm:confirm",
    "Evict": "evict:evict",
    "Commit": "git.commit:commit",
    "Pull": "git.pull:pull",
    "Push": "git.push:push",
    "Shelve": "git.shelve:shelve",
    "Deploy": "deploy:deploy",
    "OpenChange": "change.opening:open_change",
    "Prompt": "change.prompt:prompt",
    "Land": "change.land:land",
    "Propose": "change.land:propose",
    "Discard": "change.ending:discard",
}


def performer(step: Step) -> Callable[[Any, "Context"], None]:
    """The function that carries out a step. It returns when the step has succeeded, and raises a halt otherwise."""
    module, function = _PERFORMERS[type(step).__name__].split(":")
    perform: Callable[[Any, Context], None] = getattr(import_module(f"{__name__}.{module}"), function)
    return perform
