"""Choose the client for a kind of forge."""

from collections.abc import Callable, Mapping

from onelane.jobs.forges.interface import Forge, ForgeError
from onelane.jobs.model import ForgeAddress, ForgeSettings


def client_for(
    address: ForgeAddress, settings: ForgeSettings, token: str, network: Mapping[str, str], mask: Callable[[str], str]
) -> Forge:
    raise ForgeError(f"There is no client for {address.name} yet.")
