"""A target's deploys in the store, during one step.

Once a release has begun, nothing here makes it wait for a store on another machine. So a host that is cut off still
checks the target's health, and goes back if that is bad.
"""

from collections.abc import Callable
from functools import cache, partial

from msgspec.structs import replace

from onelane.jobs.model import Deployment, Release
from onelane.jobs.steps.context import Context
from onelane.jobs.store.records import way_back


class Ledger:
    """Reads the target's deploys once, which is safe under the project's lock. Its `with` ends when all is stored."""

    def __init__(self, step: Release, context: Context) -> None:
        self._context, self._deploys = context, context.store.deploys
        self.live = self._deploys.current(step.clone.project, step.target)
        self.way_back = partial(way_back, good=self._deploys.last_good(step.clone.project, step.target))
        self.is_preview = cache(partial(self._deploys.is_preview, step.clone.project))
        self._id = 0  # of the last attempt that has been stored

    def __enter__(self) -> "Ledger":
        return self

    def __exit__(self, *_: object) -> None:
        self._context.retry_store(self._context.require_stored)

    def begin(self, attempt: Deployment, admit: Callable[[], None]) -> None:
        """Record an attempt unless `admit` raises. A step's first waits for the store, and its rollback does not."""

        def write() -> None:
            with self._context.store.transaction():
                admit()
                self._id = self._deploys.put(attempt)

        if self._id:
            self._context.store_soon(write)
            return
        self._context.retry_store(self._context.require_stored)
        self._context.retry_store(write)
        self.is_preview(attempt.commit)  # for a rollback from it

    def update(self, attempt: Deployment) -> None:
        """Record how the last attempt stands, now that its steps have run."""
        self.live = attempt
        self._context.store_soon(lambda: self._deploys.put(replace(attempt, id=self._id)))
