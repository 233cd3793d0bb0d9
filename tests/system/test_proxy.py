"""Proxies and certificates, set in the environment or in `.env`."""

import select
import socket
import ssl
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from onelane.jobs.config import network
from tests.support.host import serving
from tests.support.processes import wait_for


@pytest.fixture
def private_ca(world):
    """The file of a certificate authority that the stand-in for Slack has its certificate from."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(world.root / "ca.pem")
    world.open_slack(tls=tls)
    return str(world.root / "ca.pem")


@pytest.fixture
def proxy():
    """It tunnels to ports on loopback, and counts its tunnels."""

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            server.tunnels += 1
            with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far, suppress(OSError):
                self.send_response(200)
                self.end_headers()
                other = {far: self.connection, self.connection: far}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[source].sendall(data)

    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Tunnel)) as server:
        server.tunnels = 0
        yield server


def test_no_proxy_keeps_slacks_traffic_away_from_the_proxy(world):
    world.configure("")
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # it never listens, so whatever goes through it fails
        slack = world.serve(env={"HTTPS_PROXY": f"http://127.0.0.1:{proxy.getsockname()[1]}", "NO_PROXY": "127.0.0.1"})

        slack.command("whoami")

        assert slack.message_with("U0ANN").visible_to == "U0ANN"


def test_a_proxy_and_a_certificate_authority_in_dot_env_reach_the_bot_and_its_steps(world, private_ca, proxy):
    stored = {"HTTPS_PROXY": f"127.0.0.1:{proxy.server_port}", "SSL_CERT_FILE": private_ca}
    world.configure("""tasks.show.steps = 'echo "$HTTPS_PROXY $SSL_CERT_FILE" >> ~/seen'""", stored)
    slack = world.serve()

    slack.command("run show")

    slack.message_with("✅ #1 run show")
    assert proxy.tunnels >= 2  # the Web API's and the socket's
    world.job("run show")
    assert (world.user / "seen").read_text().split() == [*stored.values()] * 2
    assert "connected to Slack" in world.onelane("doctor", env=slack.env).stdout


def test_a_certificate_that_is_not_trusted_has_its_own_remedy(world, private_ca):
    world.configure("")
    slack = world.serve(wait=False)
    wait_for(lambda: "certificate is not trusted" in world.bot_log and "SSL_CERT_FILE" in world.bot_log)
    world.stop_bot()
    for command in ("doctor", "init"):
        done = world.onelane(command, env=slack.env)
        assert done.returncode == 1 and "SSL_CERT_FILE=" in done.stdout + done.stderr


def test_a_proxy_that_does_not_answer_is_named_without_its_password(world):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        world.configure("", {"HTTPS_PROXY": f"http://ann:hunter22@127.0.0.1:{proxy.getsockname()[1]}"})
        said = world.onelane("doctor", env=world.open_slack().env).stdout
    assert "the proxy does not answer" in said and "Check HTTPS_PROXY" in said and "hunter22" not in said


@pytest.mark.parametrize(
    ("stored", "real", "expected"),
    [
        ({"HTTPS_PROXY": "a", "TOKEN": "t"}, {"PATH": "/bin"}, {"HTTPS_PROXY": "a"}),
        ({"HTTPS_PROXY": "a"}, {"https_proxy": "b"}, {"https_proxy": "b"}),
        ({"HTTPS_PROXY": "a", "https_proxy": "a"}, {"https_proxy": "a"}, {"HTTPS_PROXY": "a", "https_proxy": "a"}),
    ],
)
def test_the_real_environment_wins_in_capitals_or_not(stored, real, expected):
    assert network.settings(stored, real) == expected
