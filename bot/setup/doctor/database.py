"""Check the PostgreSQL that several machines share: the connection, its TLS, its distance and its durability."""

from collections.abc import Iterator
from contextlib import closing
from statistics import median

from onelane.bot.setup.doctor.environment import Finding, ServiceEnvironment, fault, warning
from onelane.jobs import paths
from onelane.jobs.config.env import DATABASE, salvage_env
from onelane.jobs.errors import OnelaneError
from onelane.jobs.store import Store, require_joined

# Round trips, in milliseconds. Every host's writes wait while one host makes several under the write lock.
_FARTHEST_FOR_SLACK, _FARTHEST = 5, 50


def check(env: ServiceEnvironment, *, guest: bool) -> Iterator[Finding]:
    """A guest only takes locks, so it needs no store, and may be far away."""
    try:
        if address := env.secret(DATABASE):
            yield from _check_server(address, None if guest else _FARTHEST_FOR_SLACK if env.has_tokens else _FARTHEST)
        if not guest:
            require_joined(env.home)
        if paths.joined(env.home).exists():
            Store(env.home).close()
    except OnelaneError as error:
        yield fault(str(error))
    if address and not guest and salvage_env(env.home)[0].get(DATABASE) != address:
        yield fault(
            f"This terminal's {DATABASE} is not the one in {paths.env(env.home)}, which a service and the `onelane` in "
            "a job's steps use. Put it there."
        )


def _check_server(address: str, farthest: float | None) -> Iterator[Finding]:
    from onelane.jobs.store.postgres_connection import (  # late, as one machine needs no driver
        Connection,
        DatabaseAddress,
    )

    where = DatabaseAddress(address)
    with closing(Connection(where)) as connection:
        distance = 1000 * median(connection.round_trip() for _ in range(9))
        ((replica, *durable),) = connection.run(
            "SELECT pg_is_in_recovery(), current_setting('fsync'), current_setting('synchronous_commit')"
        )
        secured = f"over {connection.tls}" if connection.tls else "with no TLS"
    trusted = "It is on this machine." if where.local else "Its certificate is verified."
    yield Finding(f"{where.name} answers in {distance:.1f} ms, {secured}. {trusted}")
    if replica:
        yield fault(f"It is a replica, which takes no writes. Point {DATABASE} at the primary server.")
    if "off" in durable:
        yield warning("A crash of it can lose acknowledged commands. Turn on its `fsync` and `synchronous_commit`.")
    if farthest == _FARTHEST_FOR_SLACK and distance > farthest:
        yield warning(
            f"From so far away, a burst of commands can miss Slack's three seconds. Keep Slack's tokens only on hosts "
            f"within {farthest} ms of the database."
        )
    elif farthest and distance > farthest:
        yield warning(f"From so far away, this host's writes hold up every host's. Bring it within {farthest} ms.")
