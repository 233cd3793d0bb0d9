"""Check the port and the webhooks."""

import socket
from collections.abc import Iterator
from ipaddress import ip_address

import psutil

from onelane.bot.setup.doctor.environment import Finding, ServiceEnvironment, fault, warning
from onelane.jobs.config.schema import Config
from onelane.jobs.run.host import bot_pid

_SHORTEST_SECRET = 20


def check(config: Config, env: ServiceEnvironment) -> Iterator[Finding]:
    if config.http.listen:
        yield from _check_port(config.http.listen, bot_pid(config.home))
    else:
        yield warning('No port is open, so no webhook can be called. Add listen = "127.0.0.1:8787" under [http].')
    for name in sorted({webhook.secret for webhook in config.webhooks.values()}):
        yield from env.check_secret(name)
        if 0 < len(env.secret(name)) < _SHORTEST_SECRET:
            yield warning(f"{name} is short enough to be guessed. Make a new value with: openssl rand -hex 32")


def _check_port(address: tuple[str, int], bot: int | None) -> Iterator[Finding]:
    host, port = address
    try:
        family, *_, found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (bot and _listens(bot, port)):
            socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        yield fault(f"Port {port} of {host} cannot be opened: {error}. Free it, or change `http.listen`.")
        return
    if not ip_address(found[0]).is_loopback:
        yield warning(
            f"Other machines can reach {host}, where secrets travel unencrypted and /metrics needs none. "
            "Listen on 127.0.0.1, behind a proxy or a tunnel with HTTPS."
        )


def _listens(pid: int, port: int) -> bool:
    try:
        sockets = psutil.Process(pid).net_connections("tcp")
    except psutil.Error:
        return False
    return any(each.status == psutil.CONN_LISTEN and each.laddr[1:] == (port,) for each in sockets)
