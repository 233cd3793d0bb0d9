"""The recipes in docs/deploying.md, run as they are written against stand-ins for the tools."""

import re

import pytest

from tests.support import DOCS

RECIPES = (DOCS / "deploying.md").read_text()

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
def follow_recipe(world, site):
    def prepare(heading, tools, dotenv=None):
        recipe = re.search(rf"### {heading}\n.*?```toml\n(.*?)```", RECIPES, re.S)[1]
        recipe = recipe.replace("https://example.com", world.host.url)
        site.configure(recipe, dotenv=dotenv)
        for name, script in tools.items():
            world.install(name, script)
        world.env |= {"LIVE": str(world.host.folder), "CLAUDECODE": "1"}

    return prepare


def test_vercel(world, site, follow_recipe):
    follow_recipe("Vercel", {"vercel": VERCEL}, {"VERCEL_TOKEN": "token-for-vercel"})
    site.commit({".gitignore": ".env\n.vercel\n"}, push=True)
    assert "not linked to a Vercel project" in world.output("deploy site", code=1)
    site.write(".vercel/project.json", "{}")
    site.write(".env", "A=b\n")
    assert world.job("deploy site")["state"] == "succeeded"
    (world.host.folder / "index.html").unlink()
    configuration = world.home / "onelane.toml"
    configuration.write_text(configuration.read_text().replace("secrets =", 'copy = ".env"\nsecrets ='))
    assert "Vercel would upload .env" in world.output("deploy site", code=1)
    assert not (world.host.folder / "index.html").exists()

    site.write(".vercelignore", ".env*\n")
    job = world.job("ship site")
    assert (job["state"], job["url"], world.host.page) == ("succeeded", "https://site-abc.vercel.example", "first\n")

    site.push("syntax error")
    job = world.job("deploy site")
    assert (job["state"], job["url"], world.host.page) == ("failed", None, "first\n")


def test_an_env_file_that_an_earlier_step_writes_is_not_uploaded_either(world, site, follow_recipe):
    follow_recipe("Vercel", {"vercel": RECORD})
    site.configure(site.target(steps=["echo A=b > .env", "vercel --yes"], env={"VERCEL_PROJECT_ID": "prj_1"}))
    assert "Vercel would upload .env" in world.output("deploy site", code=1)
    assert not (world.host.folder / "calls").exists()


def test_a_link_in_a_monorepo_comes_along_and_guards_a_vercel_inside_a_script(world, site, follow_recipe):
    follow_recipe("Vercel", {"npm": f"test -e web/.vercel/project.json && {RECORD}"})
    site.commit({".gitignore": ".env\n.vercel\n", "web/index.html": "web"}, push=True)
    for name in ("web/.vercel/project.json", "web/.vercel/output/old.js", "web/.env"):
        site.write(name, "{}")
    site.configure(site.target(steps="npm run deploy", copy="web/.env"))
    assert "`.env*` to web/.vercelignore" in world.output("deploy site", code=1)

    site.commit({"web/.vercelignore": ".env*\n"}, push=True)
    assert world.job("deploy site")["state"] == "succeeded"
    assert [file.name for file in (site.checkout.path / "web/.vercel").iterdir()] == ["project.json"]


def test_a_link_that_a_step_makes_guards_the_next_one(world, site, follow_recipe):
    follow_recipe("Vercel", {"npm": RECORD})
    site.configure(
        site.target(
            steps=["mkdir -p web/.vercel web/api; touch web/.vercel/project.json web/api/.env", "npm run deploy"]
        )
    )
    assert "Vercel would upload api/.env" in world.output("deploy site", code=1)
    assert not (world.host.folder / "calls").exists()


def test_docker_compose(world, site, follow_recipe):
    follow_recipe("Docker Compose", {"docker": RECORD}, {"DATABASE_PASSWORD": "for-the-database"})
    assert (world.job("deploy site")["state"], world.host.page) == ("succeeded", "first\n")
    assert (world.host.folder / "calls").read_text().startswith("docker compose up ")
    wanted = {"DATABASE_PASSWORD=for-the-database", "COMPOSE_PROJECT_NAME=site", f"ONELANE_COMMIT={site.head}"}
    assert wanted <= set((world.host.folder / "env").read_text().splitlines())


def test_rsync_over_ssh(world, site, follow_recipe):
    follow_recipe("rsync over ssh", {"rsync": RECORD, "ssh": RECORD})
    assert (world.job("deploy site")["state"], world.host.page) == ("succeeded", "first\n")
    copy, restart = (world.host.folder / "calls").read_text().splitlines()
    assert " --exclude=.git --exclude=.env* " in copy
    assert copy.endswith(" ./ deploy@example.com:/srv/site/")
    assert restart == "ssh -o BatchMode=yes deploy@example.com cd /srv/site && ./restart.sh"
