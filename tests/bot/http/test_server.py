"""The optional port, as its callers meet it: a real bot on loopback."""

import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from onelane.bot.config import examine
from onelane.jobs.model import RIGHTS
from tests.support.processes import wait_for
from tests.support.project import toml
from tests.system.test_docs import examples

SECRET = "made-up-3f9c1e7b5a2d4c6e8f01"


class Port:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.number = free.getsockname()[1]
        self.table = f'[http]\nlisten = "127.0.0.1:{self.number}"\n'

    def is_open(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.number)) == 0

    def call(self, method, path, body=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.number, timeout=60)
        try:
            connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
            answer = connection.getresponse()
            text = answer.read().decode()
        finally:
            connection.close()
        return answer.status, json.loads(text) if "json" in answer.headers["Content-Type"] else text

    def post(self, name="go", body=None, **headers):
        return self.call("POST", f"/webhooks/{name}", body, **{"Authorization": f"Bearer {SECRET}"} | headers)


@pytest.fixture
def port():
    return Port()


def webhook(command, name="go", secret="HOOK"):
    return f"[webhooks.{name}]\n" + toml(command=command, secret=secret)


def test_a_webhook_starts_one_job_for_each_key_and_answers_with_it(world, site, port):
    site.configure(site.target(), port.table, webhook("deploy site"), dotenv={"HOOK": SECRET})
    slack = world.serve(rate_limits=False)
    wait_for(port.is_open)

    with ThreadPoolExecutor(4) as callers:
        answers = list(callers.map(lambda _: port.post(body=b"rollback site", Idempotency_Key="run-1"), range(4)))
    assert {(job["id"], job["command"], job["requester"]) for _, job in answers} == {
        (1, "deploy site to production", "webhook:go")
    }
    assert min(status for status, _ in answers) in (200, 202)
    assert "webhook go" in slack.message_with(f"deployed {site.head[:7]}").content

    world.stop_bot(kill=True)
    world.serve()
    wait_for(port.is_open)
    assert port.post(Idempotency_Key="run-1") == (200, world.json("history")[0])
    assert [(status, job["id"]) for status, job in (port.post(Idempotency_Key="é"), port.post())] == [
        (202, 2),
        (202, 3),
    ]

    world.wait_for_job(3)
    wait_for(
        lambda: port.call("GET", "/healthz") == (200, dict.fromkeys(("ok", "configuration", "store", "slack"), True))
    )
    families = text_string_to_metric_families(port.call("GET", "/metrics")[1])
    figures = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert figures["onelane_jobs_ended_total", "site", "succeeded"] == 3
    assert figures["onelane_jobs_ended_total", "site", "failed"] == figures["onelane_jobs", "site", "running"] == 0
    assert figures["onelane_deploy_good", "site", "production"] == figures["onelane_slack_connected",] == 1


def test_bad_calls_start_nothing(world, site, port):
    tables = (port.table, webhook("pull site"), webhook("pull site", "unset", "UNSET"))
    site.configure(*tables, dotenv={"HOOK": SECRET})
    world.start("serve")  # a port is reason enough to serve without Slack
    wait_for(port.is_open)

    wrong = [
        "",
        "Bearer",
        "Bearer ",
        f"Bearer {SECRET[:-1]}",
        f"Bearer {SECRET}x",
        f"Basic {SECRET}",
        SECRET,
        "Bearer é",
    ]
    assert {port.post(name, Authorization=each)[0] for each in wrong for name in ("go", "unset")} == {401}
    assert port.call("POST", f"/webhooks/go?secret={SECRET}")[0] == 401
    assert port.post(body=b"x" * (2**20 + 1))[0] == port.post(body=iter([b"x" * 2**19] * 2 + [b"x"]))[0] == 413
    assert "1 MB" in port.post(body=b"x" * (2**20 + 1))[1]["error"]
    assert (port.post("other")[0], port.call("GET", "/webhooks/go")[0]) == (404, 405)

    site.configure(*tables, "[broken")
    assert (port.post()[0], port.call("GET", "/healthz")[0]) == (503, 503)
    site.configure(*tables, dotenv={"HOOK": "a-new-value-8c1d2e3f4a5b"})
    assert port.post()[0] == 401
    assert world.json("history") == []
    assert port.post(body=b"x" * 2**20, Authorization="bearer a-new-value-8c1d2e3f4a5b")[0] == 202


def test_a_malformed_call_leaves_no_secret_in_the_log_and_a_large_body_is_not_waited_for(world, site, port):
    site.configure(port.table, webhook("pull site"), dotenv={"HOOK": SECRET})
    bot = world.start("serve")
    wait_for(port.is_open)

    with socket.create_connection(("127.0.0.1", port.number)) as caller:  # the secret came from a file with CRLF
        caller.sendall(f"POST /webhooks/go HTTP/1.1\r\nAuthorization: Bearer {SECRET}\r\r\n\r\n".encode())
        assert b" 400 " in caller.recv(100)
    assert port.post(Content_Length=str(2**30))[0] == 413

    bot.terminate()
    log = "".join(bot.communicate())
    assert "Listening" in log and SECRET not in log and "Traceback" not in log


def test_a_key_is_kept_without_slack_too_and_a_refusal_does_not_use_it_up(world, site, port):
    site.configure(port.table, webhook("pull site"), dotenv={"HOOK": SECRET})
    world.start("serve")
    wait_for(port.is_open)

    moved = site.path.rename(world.root / "moved")
    status, refusal = port.post(Idempotency_Key="a")
    moved.rename(site.path)

    assert (status, "cannot be worked on" in refusal["error"]) == (409, True)
    assert [port.post(Idempotency_Key="a")[1]["id"] for _ in range(2)] == [1, 1]


def test_a_webhook_has_a_schedules_rights_and_steps_never_see_its_secret(world, site, port):
    leak = f'echo "env: ${{HOOK:-none}}"; echo "seen: $(cat {world.root}/value)"'
    (world.root / "value").write_text(SECRET)
    hooks = webhook("deploy site --yes") + webhook("run leak", "leak")
    site.configure(site.target(approvers=["U0BOB"]), "[tasks.leak]\n" + toml(steps=leak), port.table, hooks)
    slack = world.serve(rate_limits=False, env={"HOOK": SECRET})
    wait_for(port.is_open)

    port.post()
    slack.tap(world.wait_for_question(1), "Decline", user="U0BOB")
    world.wait_for_job(port.post("leak")[1]["id"], "succeeded")
    world.output("freeze site")
    status, job = port.post()

    log = world.output("logs 2")
    assert ("env: none" in log, "seen: " in log, SECRET in log) == (True, True, False)
    assert (status, job["state"], job["reason"], world.host.deployed) == (409, "skipped", "frozen", [])
    assert RIGHTS["webhook"] == RIGHTS["schedule"]


def test_the_port_is_open_only_while_it_is_configured_and_a_busy_one_stops_nothing_else(world, site, port):
    slack = world.serve(rate_limits=False)
    assert psutil.CONN_LISTEN not in [each.status for each in psutil.Process(world.bot.pid).net_connections()]

    with socket.create_server(("127.0.0.1", port.number)):
        site.configure(port.table)
        slack.message_with(f"Port {port.number} of 127.0.0.1 cannot be opened")
    wait_for(port.is_open)
    assert port.call("GET", "/healthz")[0] == 200

    site.configure()
    wait_for(lambda: not port.is_open())


def test_the_documented_call_starts_the_documented_webhook(world, site, port):
    def here(text):
        return text.replace("8787", str(port.number))

    webhook = here(examples("docs/automation.md", "toml")[-1])
    site.configure(site.target("staging"), webhook, dotenv={"DEPLOY_HOOK": SECRET})
    world.start("serve")
    wait_for(port.is_open)
    env = world.env | {"DEPLOY_HOOK": SECRET, "RUN_ID": "7"}

    printed = subprocess.check_output(here(examples("docs/automation.md", "sh")[-1]), shell=True, env=env)

    assert world.wait_for_job(json.loads(printed)["id"]).state == "succeeded"


@pytest.mark.parametrize(
    ("table", "remedy"),
    [
        *((f"[http]\nlisten = {value}", "127.0.0.1:8787") for value in ('"8787"', '":8787"', '"a:0"', '"a:70000"')),
        ('[http]\nlisten = "http://127.0.0.1:8787"', "127.0.0.1:8787"),
        ("[http]\nlisten = 8787", "127.0.0.1:8787"),
        ('[webhooks.go]\ncommand = "pull site"', "secret: missing"),
        (webhook("pull site", secret="3f9c-the-value"), "a variable's name"),
        (webhook("approve 1"), "cannot be run by a webhook"),
        (webhook("pull sight"), "site"),
    ],
)
def test_a_fault_in_its_configuration_is_named(world, site, table, remedy):
    site.configure(table)

    ((_, fault),) = examine(world.home).faults

    assert remedy in fault


def test_doctor_checks_the_port_and_the_secrets(world, site, port):
    site.configure(
        port.table, webhook("pull site"), webhook("pull site", "unset", "UNSET"), dotenv={"HOOK": "too-short"}
    )

    with socket.create_server(("127.0.0.1", port.number)):
        said = " ".join(world.output("doctor", code=1).split())

    assert f"Port {port.number} of 127.0.0.1 cannot be opened" in said
    assert ("UNSET is not set" in said, "HOOK is short enough" in said, "too-short" in said) == (True, True, False)
    world.start("serve")
    wait_for(port.is_open)
    assert "cannot be opened" not in world.onelane("doctor").stdout
