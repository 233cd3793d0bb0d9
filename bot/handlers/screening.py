"""Look for secrets in a request. This reads the disk, so it is done before the store's transaction begins."""

from typing import NamedTuple

from onelane.bot.handlers import changes
from onelane.bot.handlers.access import Request
from onelane.jobs.commands import line
from onelane.jobs.config.schema import Config
from onelane.jobs.model.command import Refusal
from onelane.jobs.secrets.known import known_for
from onelane.jobs.secrets.mask import Masker
from onelane.jobs.store import Store

_LONGEST_QUOTED = 40_000  # a longer text is refused unread


class Screening(NamedTuple):
    secret: str | None = None  # what the request certainly holds, by name
    masker: Masker | None = None  # for a request with words that a refusal could quote

    def refuse_secret(self) -> None:
        if self.secret:
            raise Refusal(f"Nothing was done, because that holds {self.secret}. Send it again without.")

    def masked(self, refusal: Refusal) -> Refusal:
        """The refusal, without what may be a secret in its words and its offers."""
        if not self.masker:
            return refusal
        offers = [offer for offer in refusal.offers if not self.masker.holds_secret(line(offer.command))]
        return Refusal(self.masker.mask(str(refusal)), *offers)


def screen(request: Request, config: Config, store: Store) -> Screening:
    if not request.on(config.users):
        return Screening()
    try:
        command = changes.read(request, config, store)
    except Refusal:
        change = changes.of_thread(request, store)
        project, text = change.project if change else request.here, request.text[:_LONGEST_QUOTED]
    else:
        if not (command.text or command.params or command.ref or command.verb == "evict"):
            return Screening()  # every word of it is onelane's own, or a name from the configuration
        project, text = changes.project_of(command, store), request.text
    known = known_for(project, config, store.home)
    return Screening(known.describe_secret_in(text), known.masker)
