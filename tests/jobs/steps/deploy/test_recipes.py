"""The recipes in docs/deploying.md, run as they are written against stand-ins for the tools."""

import re
from pathlib import Path

import pytest

DOCS = (Path(__file__).parents[4] / "docs/deploying.md").read_text()

# Like the real one, it needs its token in the environment, changes its output for a coding agent, and prints the URL
# without a newline before the build has ended.
VERCEL = """
[ "$VERCEL_TOKEN" = token-for-vercel ] || { echo "Error: no credentials" >&2; exit 1; }
[ -z "$CLAUDECODE" ] || { echo '{"status": "action_required"}'; exit 0; }
echo "Inspect: https://vercel.example/acme/site/1 [1s]" >&2
printf https://site-abc.vercel.example
if grep -q "syntax error" index.html; then echo "Error: the build failed" >&2; exit 1; fi
cp index.html "$LIVE"
"""
RECORD = 'printf "%s\\n" "${0##*/} $*" >> "$LIVE/calls"; env > "$LIVE/env"; cp index.html "$LIVE"'


@pytest.fixture
def cook(world, site):
    def prepare(heading, tools, stored=None):
        recipe = re.search(rf"### {heading}\n.*?```toml\n(.*?)```", DOCS, re.S)[1]
        recipe = recipe.replace("https://example.com", site.url)
        world.configure(f'[projects.site]\npath = "{site.folder}"\n{recipe}', stored)
        (world.root / "bin").mkdir()
        for name, script in tools.items():
            (world.root / "bin" / name).write_text(f"#!/bin/sh\n{script}")
            (world.root / "bin" / name).chmod(0o755)
        world.env |= {"PATH": f"{world.root / 'bin'}:{world.env['PATH']}", "LIVE": str(site.live), "CLAUDECODE": "1"}

    return prepare


def test_vercel(world, site, cook):
    cook("Vercel", {"vercel": VERCEL}, {"VERCEL_TOKEN": "token-for-vercel"})
    site.folder.commit({".gitignore": ".env\n.vercel\n"}, push=True)
    assert "not linked to a Vercel project" in site.failure("deploy site")
    site.folder.write(".vercel/project.json", "{}")
    site.folder.write(".env", "A=b\n")
    assert world.job("deploy site")["state"] == "succeeded"
    (site.live / "index.html").unlink()
    configuration = world.home / "onelane.toml"
    configuration.write_text(configuration.read_text().replace("secrets =", 'copy = ".env"\nsecrets ='))
    assert "Vercel would upload .env" in site.failure("deploy site")
    assert not (site.live / "index.html").exists()

    site.folder.write(".vercelignore", ".env*\n")
    job = world.job("ship site")
    assert (job["state"], job["url"], site.page) == ("succeeded", "https://site-abc.vercel.example", "first\n")

    site.push("syntax error")
    job = world.job("deploy site")
    assert (job["state"], job["url"], site.page) == ("failed", None, "first\n")


def test_an_env_file_that_an_earlier_step_writes_is_not_uploaded_either(site, cook):
    cook("Vercel", {"vercel": RECORD})
    site.configure(steps=["echo A=b > .env", "vercel --yes"], env={"VERCEL_PROJECT_ID": "prj_1"})
    assert "Vercel would upload .env" in site.failure("deploy site")
    assert not (site.live / "calls").exists()


def test_a_link_in_a_monorepo_comes_along_and_guards_a_vercel_inside_a_script(world, site, cook):
    cook("Vercel", {"npm": f"test -e web/.vercel/project.json && {RECORD}"})
    site.folder.commit({".gitignore": ".env\n.vercel\n", "web/index.html": "web"}, push=True)
    for name in ("web/.vercel/project.json", "web/.vercel/output/old.js", "web/.env"):
        site.folder.write(name, "{}")
    site.configure(steps="npm run deploy", copy="web/.env")
    assert "`.env*` to web/.vercelignore" in site.failure("deploy site")

    site.folder.commit({"web/.vercelignore": ".env*\n"}, push=True)
    assert world.job("deploy site")["state"] == "succeeded"
    assert [file.name for file in (site.checkout.path / "web/.vercel").iterdir()] == ["project.json"]


def test_a_link_that_a_step_makes_guards_the_next_one(site, cook):
    cook("Vercel", {"npm": RECORD})
    site.configure(
        steps=["mkdir -p web/.vercel web/api; touch web/.vercel/project.json web/api/.env", "npm run deploy"]
    )
    assert "Vercel would upload api/.env" in site.failure("deploy site")
    assert not (site.live / "calls").exists()


def test_docker_compose(world, site, cook):
    cook("Docker Compose", {"docker": RECORD}, {"DATABASE_PASSWORD": "for-the-database"})
    assert (world.job("deploy site")["state"], site.page) == ("succeeded", "first\n")
    assert (site.live / "calls").read_text().startswith("docker compose up ")
    wanted = {"DATABASE_PASSWORD=for-the-database", "COMPOSE_PROJECT_NAME=site", f"ONELANE_COMMIT={site.folder.head}"}
    assert wanted <= set((site.live / "env").read_text().splitlines())


def test_rsync_over_ssh(world, site, cook):
    cook("rsync over ssh", {"rsync": RECORD, "ssh": RECORD})
    assert (world.job("deploy site")["state"], site.page) == ("succeeded", "first\n")
    copy, restart = (site.live / "calls").read_text().splitlines()
    assert " --exclude=.git --exclude=.env* " in copy
    assert copy.endswith(" ./ deploy@example.com:/srv/site/")
    assert restart == "ssh -o BatchMode=yes deploy@example.com cd /srv/site && ./restart.sh"
