"""Check that a project's forge takes its token, and that the token has each right that onelane uses."""

from collections.abc import Iterator

from onelane.bot.setup.doctor.environment import Finding, ServiceEnvironment, fault, warning
from onelane.bot.setup.forge import consequences
from onelane.jobs import forges
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import OnelaneError


def check(config: Config, project: str, variable: str, env: ServiceEnvironment) -> Iterator[Finding]:
    yield from env.check_secret(variable)
    if not env.secret(variable):
        return
    try:
        lacks = forges.for_project(config, project).missing_rights()
    except OnelaneError as error:
        yield fault(str(error))
    else:
        yield from ((fault if stops else warning)(text) for text, stops in consequences(lacks, config, project))
