"""GitHub's client and its stand-in, against the OpenAPI description that GitHub publishes.

The stand-in may leave fields out, but has no field or value that GitHub does not. The client must read the poorest
answer that GitHub may give: one without each optional field, and with null wherever that is allowed.
"""

import json
import os
from pathlib import Path

import msgspec
import pytest
from jsonschema import Draft4Validator

from onelane.jobs.forges import HeadMoved
from onelane.jobs.forges.api import Api
from tests.jobs.forges.conftest import client_of, push_branch

PACKAGE = os.environ.get("ONELANE_TEST_GITHUB_OPENAPI")
pytestmark = pytest.mark.skipif(not PACKAGE, reason="needs npm's @octokit/openapi, at $ONELANE_TEST_GITHUB_OPENAPI")


class Description:
    def __init__(self, name):
        self._whole = json.loads(Path(PACKAGE, "generated", f"{name}.json").read_text())

    def operation(self, call):
        return self._whole["paths"]["/repos/{owner}/{repo}" + call.route][call.method.lower()]

    def follow(self, node):
        while reference := node.get("$ref"):
            _, _, kind, name = reference.split("/")
            node = self._whole["components"][kind][name]
        return node

    def body(self, node):
        return self.follow(node).get("content", {}).get("application/json", {}).get("schema")

    def check(self, value, schema, *, whole):
        Draft4Validator(self._strict(schema, whole)).validate(value)

    def _strict(self, schema, whole):
        """OpenAPI's dialect as JSON Schema, which allows no unknown field and, unless `whole`, any missing one."""
        schema = dict(self.follow(schema))
        if "properties" in schema:
            schema["properties"] = {name: self._strict(each, whole) for name, each in schema["properties"].items()}
            schema["additionalProperties"] = False
        if "items" in schema:
            schema["items"] = self._strict(schema["items"], whole)
        for key in {"anyOf", "oneOf", "allOf"}.intersection(schema):
            schema[key] = [self._strict(each, whole) for each in schema[key]]
        if not whole:
            schema.pop("required", None)
        return {"anyOf": [{"type": "null"}, schema]} if schema.get("nullable") else schema

    def poorest(self, value, schema):
        schema = self.follow(schema)
        if schema.get("nullable"):
            return None
        if isinstance(value, list):
            return [self.poorest(each, schema["items"]) for each in value]
        if isinstance(value, dict):
            kept = set(schema.get("required", ())).intersection(value)
            return {name: self.poorest(value[name], schema["properties"][name]) for name in kept}
        return value


def use_everything(client, forge, site):
    head = push_branch(site)
    for state in ("success", "failure", "pending", "skipped"):
        forge.set_check(head, state, state, workflow=state)
        forge.add_check_run(head, state, state, summary="2 holes")
    forge.set_status(head, "outside", "failure", description="1 failed", url="https://ci.example.com/1")
    for check in client.checks(head, branch="prices"):
        client.failure_text(check)
    for _ in range(2):
        number = client.open_pull_request("prices", "main", "Prices", "Lower").number
    client.retitle(client.pull_request(number), "Prices", "Lower prices")
    with pytest.raises(HeadMoved):
        client.merge(number, "0" * 40)
    merged = client.merge(number, head)
    client.pull_request_of(merged)
    client.record_deploy(merged, "live", branch="main", succeeded=True, text="By Ann", url="https://example.com")
    client.record_deploy(merged, "live", branch="main", succeeded=False, text="By Ann")
    client.missing_rights()


@pytest.mark.parametrize("name", ["api.github.com", "ghes-3.17"])
def test_every_request_and_answer_is_as_github_describes_it(forge, world, site, monkeypatch, name):
    github, shapes, decode = Description(name), {}, Api._decode

    def note_shape(api, body, shape):
        shapes[len(forge.calls) - 1] = shape
        return decode(api, body, shape)

    monkeypatch.setattr(Api, "_decode", note_shape)
    forge.tags_answers, forge.log_host = False, forge.url
    use_everything(client_of(forge, world, site), forge, site)

    calls = {number: call for number, call in enumerate(forge.calls) if not call.path.startswith("/logs/")}
    routes = {function.route[:2] for function in vars(type(forge)).values() if hasattr(function, "route")}
    assert {(call.method, call.route) for call in calls.values()} == routes
    for number, call in calls.items():
        operation = github.operation(call)
        assert call.headers["X-GitHub-Api-Version"] == "2022-11-28"
        assert set(call.query) <= {github.follow(each)["name"] for each in operation["parameters"]}
        if call.body == {}:  # it only tries a right, so GitHub must refuse it
            assert github.follow(github.body(operation["requestBody"]))["required"]
        elif call.body:
            github.check(call.body, github.body(operation["requestBody"]), whole=True)
        if schema := github.body(operation["responses"][str(call.answer.status)]):
            github.check(call.answer.body, schema, whole=False)
            if number in shapes:
                msgspec.json.decode(json.dumps(github.poorest(call.answer.body, schema)), type=shapes[number])
