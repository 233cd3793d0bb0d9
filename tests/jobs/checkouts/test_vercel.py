"""Which shell lines would have Vercel upload a `.env`, or create a project."""

import pytest

from onelane.jobs.checkouts.vercel import faults

LINKED = {"VERCEL_PROJECT_ID": "prj_1"}


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("line", "creates"),
    [
        ("vercel --prod --yes", True),
        ("npm ci && CI=1 npx --yes vercel@58 deploy -S acme > url.txt 2>&1", True),
        ('URL="$(./node_modules/.bin/vc --yes)"; echo $URL', True),
        ("# don't wait\ntimeout 5m pnpm dlx vercel \\\n --yes", True),
        ("vercel deploy --prebuilt --yes", True),
        ("vercel other --yes", True),
        ("cd web && vercel --yes", False),
        ("vercel --cwd web --yes", False),
        ("vercel deploy web --yes", False),
        ("vercel --project site --yes", False),
        ("vercel link --yes --project site && vercel --yes", False),
        ("VERCEL_PROJECT_ID=prj_1 vercel --yes", False),
        ("vercel rollback; vercel build; vercel --version", False),
        ("echo vercel; ./vercel-notes.sh 'unclosed", False),
    ],
)
def test_an_unlinked_folder(tmp_path, line, creates):
    make(tmp_path, "web/.vercel/project.json", "other/index.html", "build/index.html")
    assert ["could create" in each for each in faults(tmp_path, [line], {})] == [True] * creates
    assert faults(tmp_path, [line], LINKED) == []


@pytest.mark.parametrize(
    ("file", "ignored", "uploads"),
    [
        (".env", "", True),
        ("api/.env.production", ".env\n", True),
        ("api/.env", "/.env\n", True),
        (".env", ".env/\n# .env\n", True),
        ("api/.env", "/*\n!api\n", True),
        (".env", "/*\n!api\n", False),
        ("api/.env", ".env*\r\n", False),
        ("api/deep/.env", "api/**/.env\n", False),
        ("api/.env", "./api/\n", False),
        (".env.production", ".env*\n!.env.production\n", False),
        ("v2/.env", "/*\n!v[0-9]\n", True),
        ("a b/.env", "/*\n!a\\ b\n", True),
        ("api/.env", "/*\n!API\n", True),
        ("[id]/.env", "[id]\n", True),
        ("[id]/.env", "\\[id\\]\n", True),
        (".env.2", ".env.[!a]\n.env.[^a]\n", True),
        (".env.2", ".env.[0-9]\n[z-a]\n[\n", False),
        (".env", " .env\n", True),
        (".env.local", "", False),
        (".env.production.local", "", False),
        (".env.example", "", False),
        ("node_modules/x/.env", "", False),
    ],
)
def test_an_env_file(tmp_path, file, ignored, uploads):
    make(tmp_path, file)
    (tmp_path / ".vercelignore").write_text(ignored)
    (tmp_path / ".gitignore").write_text(".env*\n")
    found = faults(tmp_path, ["vercel"], LINKED)
    assert [f"would upload {file}," in each for each in found] == [True] * uploads
    assert faults(tmp_path, ["vercel deploy --prebuilt"], LINKED) == []


@pytest.mark.parametrize("line", ["cd web && vercel --yes", "npm run deploy"])
def test_with_a_repository_link_only_the_roots_rules_count(tmp_path, line):
    make(tmp_path, ".vercel/repo.json", "web/.env")
    (tmp_path / "web/.vercelignore").write_text(".env*\n")
    found = faults(tmp_path, [line], {})
    assert ["upload web/.env," in each and "to .vercelignore" in each for each in found] == [True]
    (tmp_path / ".vercelignore").write_text(".env*\n")
    assert faults(tmp_path, [line], {}) == []


def test_a_checkout_behind_a_link_is_judged_once(tmp_path):
    make(tmp_path, "real/.vercel/project.json", "real/.env")
    (tmp_path / "link").symlink_to("real")
    assert ["to .vercelignore," in each for each in faults(tmp_path / "link", ["vercel"], {})] == [True]


def test_an_env_file_counts_only_while_an_upload_may_follow(tmp_path):
    make(tmp_path, ".env")
    assert faults(tmp_path, ["docker compose up"], {}) == []
    assert faults(tmp_path, ["npm run deploy"], LINKED)
    assert faults(tmp_path, ["vercel", "./announce.sh"], LINKED, done=1) == []
