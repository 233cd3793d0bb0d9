"""The `forge` key: the address that follows from it, and who gets its token."""

import subprocess
import sys

import pytest

from onelane.jobs.config.load import load_settings
from onelane.jobs.errors import ConfigError
from onelane.jobs.forges import Denied
from onelane.jobs.forges.address import guess_kind, resolve
from onelane.jobs.model import ForgeSettings
from tests.jobs.forges.conftest import client_of


def address(kind, remote, **given):
    return resolve("site", ForgeSettings(kind, "TOKEN", **given), remote)


@pytest.mark.parametrize(
    ("kind", "remote", "given", "api", "repository"),
    [
        ("github", "git@github.com:acme/site.git", None, "https://api.github.com", "acme/site"),
        ("github", "git@github.com-work:acme/site", None, "https://api.github.com", "acme/site"),
        ("github", "ssh://git@ssh.github.com:443/acme/site", None, "https://api.github.com", "acme/site"),
        ("github", "https://ann:word@GitHub.com/acme/site/", None, "https://api.github.com", "acme/site"),
        ("github", "https://www.github.com/acme/site", None, "https://api.github.com", "acme/site"),
        ("github", "acme@acme.ghe.com:acme/site.git", None, "https://api.acme.ghe.com", "acme/site"),
        ("github", "git@code.example:acme/site", None, "https://code.example/api/v3", "acme/site"),
        ("github", "work:acme/site", "https://api.github.com/", "https://api.github.com", "acme/site"),
        ("gitea", "ssh://git@code.example:2222/acme/site", None, "https://code.example/api/v1", "acme/site"),
        ("gitea", "http://nas:3000/git/acme/site.git", None, "http://nas:3000/git/api/v1", "acme/site"),
        ("gitea", "nas:acme/site", "http://nas:3000", "http://nas:3000/api/v1", "acme/site"),
        ("gitlab", "http://gitlab/acme/site", None, "http://gitlab/api/v4", "acme/site"),
        ("gitlab", "git@gitlab.com:acme/web/site.git", None, "https://gitlab.com/api/v4", "acme/web/site"),
        ("gitlab", "https://x.example/lab/a/b", "https://x.example/lab", "https://x.example/lab/api/v4", "a/b"),
    ],
)
def test_the_api_and_the_repository_come_from_the_remote(kind, remote, given, api, repository):
    found = address(kind, remote, api=given)

    assert (found.api, found.repository) == (api, repository)


@pytest.mark.parametrize(
    ("remote", "saying"),
    [
        ("", "forge.api"),
        ("/srv/git/site.git", "forge.api"),
        ("work:acme/site", "forge.api"),
        ("http-box:acme/site", "forge.api"),
        ("git@github-enterprise:acme/site", "forge.api"),
        ("ssh://git@github/acme/site", "forge.api"),
        ("git@github.work:acme/site", "forge.api"),
        ("git@code.example:site.git", "forge.repository"),
        ("https://code.example/acme/../admin", "forge.repository"),
        ("https://ann:word@gitlab.com/acme/site", "on gitlab.com, which is not GitHub"),
        ("git@bitbucket.org:acme/site", "which is not GitHub"),
    ],
)
def test_no_host_is_guessed_for_the_token(remote, saying):
    with pytest.raises(ConfigError, match=saying) as error:
        address("github", remote)
    assert "word" not in str(error.value)


def test_a_hosts_name_suggests_its_kind():
    kinds = {"github.com": "github", "codeberg.org": "gitea", "forgejo.example": "gitea", "gitlab-eu.example": "gitlab"}
    kinds |= {"acme.ghe.com": "github", "notgithub.example": None, "bitbucket.org": None}

    assert {host: guess_kind(f"git@{host}:acme/site") for host in kinds} == kinds


@pytest.mark.parametrize(
    ("kind", "commit", "comparison", "pull"),
    [
        ("github", "commit/a", "compare/a...b", "pull/7"),
        ("gitea", "commit/a", "compare/a...b", "pulls/7"),
        ("gitlab", "-/commit/a", "-/compare/a...b", "-/merge_requests/7"),
    ],
)
def test_links_hold_no_password_and_only_this_repositorys_are_read(kind, commit, comparison, pull):
    found, page = address(kind, "https://ann:word@code.example/acme/site.git"), "https://code.example/acme/site"

    links = [found.commit_url("a"), found.compare_url("a", "b"), found.pull_request_url(7)]

    assert links == [f"{page}/{path}" for path in (commit, comparison, pull)]
    assert found.pull_request_in(f"{page}/{pull}/files#top") == 7
    assert found.pull_request_in(f"{page}-two/{pull}") is found.pull_request_in(f"{page}/{pull}x") is None


@pytest.mark.parametrize(
    ("line", "saying"),
    [
        ('forge = "bitbucket"', '"github", "gitea"'),
        ('forge = { api = "https://code.example" }', "forge.kind: missing"),
        ('forge = { kind = "github", token = "ghp_pasted" }', "Put the token itself in .env"),
        ('forge = { kind = "github", token = "SLACK_BOT_TOKEN" }', "SLACK_"),
        ('forge = { kind = "gitea", api = "https://ann:pasted@code.example" }', "no user"),
        ('forge = { kind = "gitea", repository = "acme/../admin" }', "acme/site"),
        ('forge = { kind = "gitea", merge = "octopus" }', "squash"),
        ('poll = "0"', "at least"),
    ],
)
def test_a_bad_value_is_refused_with_its_remedy_and_a_pasted_token_is_not_shown(world, line, saying):
    [(_, fault)] = load_settings(world.home, f'[projects.site]\npath = "/site"\n{line}').faults

    assert saying in fault and "pasted" not in fault


def test_a_token_that_is_not_set_is_named_and_nothing_is_asked(forge, world, site):
    with pytest.raises(Denied, match=rf"SITE_TOKEN is not set.*{world.home}/\.env"):
        client_of(forge, world, site, token="SITE_TOKEN")
    assert forge.calls == []


@pytest.mark.parametrize("kept_in", [".env", "the environment"])
def test_a_step_gets_the_token_only_by_listing_it_and_it_is_never_shown_or_stored(forge, world, site, kept_in):
    token, task = {"FORGE": forge.token}, '[tasks.{}]\nsteps = "echo has ${{FORGE:-none}}"\nsecrets = {}'
    tasks = task.format("unlisted", "[]") + '\nproject = "site"', task.format("listed", '"FORGE"')
    site.configure(*tasks, forge=forge.settings | {"token": "FORGE"}, dotenv=token if kept_in == ".env" else None)
    world.env |= token if kept_in != ".env" else {}

    assert "has none" in world.output("run unlisted")
    assert "has [secret]" in world.output("run listed")
    world.succeeds("sync site")
    files = [file for file in world.home.rglob("*") if file.is_file() and file.name != ".env"]
    assert [file for file in files if forge.token.encode() in file.read_bytes()] == []


def test_an_agent_does_not_get_the_token(forge, world, site):
    agent = {"command": 'echo "It has ${GITHUB_TOKEN:-none}."', "sandbox": False}
    site.configure(forge=forge.settings, agent=agent)

    assert world.succeeds("ask", "site", "what is set?", env=forge.dotenv).progress.answer == "It has none."


def test_a_supervisor_loads_httpx_only_to_ask_a_forge():
    program = "import sys, onelane.jobs.supervisor, onelane.jobs.forges; sys.exit('httpx' in sys.modules)"

    subprocess.run([sys.executable, "-c", program], check=True)
