"""Parse a request, and refuse one that holds a secret."""

from typing import NamedTuple

from onelane.bot.handlers import changes
from onelane.bot.handlers.access import Request
from onelane.jobs.commands import VERBS, line
from onelane.jobs.config.schema import Config
from onelane.jobs.model.command import Command, Refusal
from onelane.jobs.model.records import Change
from onelane.jobs.secrets.known import known_for
from onelane.jobs.secrets.mask import Masker
from onelane.jobs.store import Store

_LONGEST_QUOTED = 40_000  # a longer text is refused unread


class Reading(NamedTuple):
    result: Command | Refusal
    change: Change | None = None  # the one whose thread the request is in
    masker: Masker | None = None  # if the request has words that a refusal could quote

    def masked(self, refusal: Refusal) -> Refusal:
        """The refusal, without what may be a secret in its words and its offers."""
        if not self.masker:
            return refusal
        offers = [offer for offer in refusal.offers if not self.masker.holds_secret(line(offer.command))]
        return Refusal(self.masker.mask(str(refusal)), *offers)


def read(request: Request, config: Config, store: Store) -> Reading:
    """Turn a request into a command or a refusal. It searches folders for secrets, so call it outside a transaction."""
    if not request.person.is_on(config.slack.users):  # a stranger must not be able to cause that work
        return Reading(Refusal("You are not listed."))
    change = changes.of_thread(request, store)
    result: Command | Refusal
    try:
        result = request.command or changes.parse_request(request, change, config, store)
    except Refusal as refusal:
        result, project, text = refusal, change.project if change else request.here, request.text[:_LONGEST_QUOTED]
    else:
        if not (result.text or result.params or result.ref or "lock" in VERBS[result.verb].takes):
            return Reading(result, change)  # every word of it is onelane's own, or a name from the configuration
        job = store.jobs.get(result.job or 0)
        project, text = job.project if job else result.project, request.text or line(result)
    known = known_for(project, config)
    if secret := known.describe_secret_in(text):  # in place of any other refusal, which could quote a piece of it
        result = Refusal(f"Nothing was done, because that holds {secret}. Send it again without.")
    return Reading(result, change, known.masker)
