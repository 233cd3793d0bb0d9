"""Which answers count as healthy, and which printed address the card links."""

import ssl
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from onelane.jobs.health_probe import Probe, faults
from onelane.jobs.process.executor import Finished
from onelane.jobs.steps.deploy.url import printed_url
from tests.support.host import serving
from tests.support.processes import wait_for

OLD, NEW = "3f2a9c1d" * 5, "b7e4055a" * 5
OWN = "https://site-j3xfhrihe-team.vercel.app"


@pytest.fixture
def serve(monkeypatch):
    """Start a server on loopback, and return its address. `answer(request)` gives the status, headers and body."""
    monkeypatch.setenv("no_proxy", "127.0.0.1,fd00::/8")

    def start(answer, authority=None):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, headers, body = answer(self)
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if authority:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(tls)
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        stack.enter_context(serving(server))
        return f"{'https' if authority else 'http'}://127.0.0.1:{server.server_port}"

    with ExitStack() as stack:
        yield start


def ok(request):
    return 200, {}, "ok"


def redirect(location):
    return 302, {"Location": location}, ""


def verdict(url, wait=0):
    return list(faults(Probe(url, wait, NEW, [OLD])))[-1]


def test_health_is_polled_until_it_answers_well_with_the_credentials_in_its_address(world, site):
    site.configure(site.target(health=world.host.url.replace("//", "//ann:open%20sesame@") + "/healthz"))
    site.push("broken")
    process = world.start("deploy site")
    wait_for(lambda: len(world.host.requests) > 1)
    (world.host.folder / "index.html").write_text("warmed up")
    output = "".join(process.communicate())
    assert process.returncode == 0
    assert world.host.requests[0]["Authorization"] == "Basic YW5uOm9wZW4gc2VzYW1l"
    assert "answered 503" in output
    assert "sesame" not in output
    assert world.store.deploys.current("site", "production").state == "good"


@pytest.mark.parametrize(
    ("asked", "there", "healthy"),
    [
        ("/healthz", "/healthz", True),
        ("/healthz?key=1", "/healthz/?key=1", True),
        ("", "/", True),
        ("/healthz", "/login", False),
        ("/healthz", "/", False),
        ("/", "/?return_to=site", False),
    ],
)
def test_a_redirect_to_another_host_counts_only_if_it_keeps_the_path(serve, asked, there, healthy):
    other = serve(ok)
    fault = verdict(serve(lambda _: redirect(other + there)) + asked)
    assert fault == "" if healthy else "redirected to another site's page" in fault


def test_a_sign_in_page_is_unhealthy_when_it_is_reached_through_the_sites_own(serve):
    sign_in = serve(ok)
    site = serve(lambda request: redirect(f"{sign_in}/login" if request.path == "/login" else "/login"))
    assert "redirected to another site's page" in verdict(f"{site}/healthz")


def test_credentials_follow_a_redirect_within_the_host_and_no_further(serve):
    seen = []

    def answer(request):
        seen.append(request.headers["Authorization"])
        return [redirect("/b"), redirect(f"{first}/c"), redirect(f"{second}/"), ok(request)][len(seen) - 1]

    first, second = serve(answer), serve(answer)
    assert verdict(first.replace("//", "//ann:pw@")) == ""
    assert seen == ["Basic YW5uOnB3"] * 3 + [None]


def test_a_loop_of_redirects_is_unhealthy(serve):
    assert verdict(serve(lambda _: redirect("/again"))) == "redirected in a loop"


@pytest.mark.parametrize(
    ("headers", "body", "healthy"),
    [
        ({}, f'{{"commit": "{OLD}"}}', False),
        ({}, f"v1.2-4-g{OLD[:7]}", False),
        ({"X-Commit": OLD[:12].upper()}, "ok", False),
        ({}, f"{NEW[:7]}, which replaced {OLD}", True),
        ({}, OLD[:6], True),
        ({}, f"{OLD[:7]}00 ff{OLD[:7]}", True),
    ],
)
def test_an_answer_that_names_only_the_previous_commit_is_unhealthy(serve, headers, body, healthy):
    fault = verdict(serve(lambda _: (200, headers, body)))
    assert fault == ("" if healthy else f"still names the earlier commit {OLD[:7]}")


def test_a_deploy_that_took_no_effect_stays_unhealthy_when_it_is_tried_again(world, site, serve):
    live = site.head
    site.configure(site.target(steps="true", health=serve(lambda _: (200, {}, live)), health_wait="0s"))
    assert world.job("deploy site")["state"] == "succeeded"
    site.push("two")
    for _ in range(2):
        assert f"still names the earlier commit {live[:7]}" in world.output("deploy site", code=1)


def test_an_answer_that_takes_twelve_seconds_is_healthy(serve):
    def cold(request):
        time.sleep(12)
        return ok(request)

    assert verdict(serve(cold), wait=60) == ""


def test_a_request_that_is_never_answered_does_not_use_up_the_wait(serve):
    first, over = threading.Lock(), threading.Event()

    def answer(request):
        if first.acquire(blocking=False):
            over.wait()
        return ok(request)

    try:
        assert list(faults(Probe(serve(answer), 60, NEW, []))) == ["did not answer", ""]
    finally:
        over.set()


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"])
def test_a_certificate_authority_in_the_targets_env_is_trusted(world, site, serve, variable):
    authority = trustme.CA()
    url = serve(ok, authority)
    assert "set SSL_CERT_FILE in the target's env" in verdict(url)
    site.commit({"ca.crt": authority.cert_pem.bytes().decode()}, push=True)
    site.configure(site.target(steps="true", health=url, health_wait="0s", env={variable: "ca.crt", "PYTHONPATH": "."}))
    assert world.job("deploy site")["state"] == "succeeded"


def test_a_proxy_in_the_targets_env_is_used(world, site, serve):
    url = serve(lambda _: (403, {}, "")) + "/healthz"
    proxy = serve(lambda request: (200 if request.path == url else 502, {}, ""))
    site.configure(site.target(steps="true", health=url, health_wait="0s", env={"http_proxy": proxy, "no_proxy": ""}))
    assert world.job("deploy site")["state"] == "succeeded"


@pytest.mark.parametrize(
    ("stdout", "stderr", "url"),
    [
        ("https://a.example", "Inspect: https://b.example\nProduction: https://c.example [2s]\n", "https://a.example"),
        ("Visit your app at https://a.example/.\nSee https://b.example\n", "", "https://a.example/"),
        ("", "Website URL: <https://a.example>\n", "https://a.example"),
        ("Done (https://a.example/x?y=1)\n", "", "https://a.example/x?y=1"),
        ("https://a.example\nhttps://b.example\n", "", "https://b.example"),
        ("https://nextjs.org/telemetry\n", "To https://host.example/r.git\nsee https://b.example\n", None),
        ("https://[secret]@a.example\n", "", None),
        ("https://a.example\nhttps://docs.example.com\n", "", "https://docs.example.com"),
        ("Deployed to https://example.com/docs\n", "", "https://example.com/docs"),
        (
            "",
            "Your documentation should shortly be available at: https://docs.example.com/\n",
            "https://docs.example.com/",
        ),
        ("Uploaded 3 files to https://docs.example.com\n", "", "https://docs.example.com"),
        (
            "Deployed to https://a.example\nTo set up previews, visit https://docs.tool.example/x\n",
            "",
            "https://a.example",
        ),
        ("Synced docs to https://docs.example.com\n", "", "https://docs.example.com"),
        ("Check it out: https://a.example\nDocs: https://docs.tool.example\n", "", "https://a.example"),
        ("Deployed to https://a.example\nAvailable at http://localhost:3000\n", "", "https://a.example"),
        ("Production URL: https://a.example\nUnique deploy URL: https://1f--a.example\n", "", "https://a.example"),
        ("Learn more about deploys at https://tool.example/a\nSee https://docs.tool.example\n", "", None),
        ("Deploy logs: https://app.netlify.com/sites/a\nhttps://docs.docker.com/go/x\n", "", None),
        (OWN, f"Production: {OWN} [2s]\nAliased: https://example.com [9s]\n", "https://example.com"),
        (OWN, f"▲ Production  {OWN}\n▲ Aliased     https://site.vercel.app\n", "https://site.vercel.app"),
        (f"Production: {OWN}\nAliased: https://example.com\n{OWN}\n", "", "https://example.com"),
        (f"{OWN}\n> Success! https://beta.example.com now points to {OWN} [1s]\n", "", "https://beta.example.com"),
        (f"{OWN}\nhttps://example.com/app\n", "Aliased: https://example.com\n", "https://example.com/app"),
        (OWN, f"Inspect: https://vercel.com/team/site/1\nPreview: {OWN}\n", OWN),
    ],
)
def test_the_printed_url_is_told_from_other_addresses(stdout, stderr, url):
    assert printed_url([Finished(0, stdout, stderr), Finished(0, "ok\n", "")]) == url
