"""What is never committed or pushed, and what only looks like it."""

import pytest

from tests.support.credentials import GITHUB_TOKEN, KEY_LINES, PLACEHOLDERS, PRIVATE_KEY, RANDOM

KNOWN = "known-value-42"
CONFLICT = f"{'<' * 7} HEAD\nours\n=======\ntheirs\n{'>' * 7} other\n"


@pytest.fixture(autouse=True)
def known_secret(site):
    site.configure(dotenv={"API_TOKEN": KNOWN, "NODE_ENV": "production"})


@pytest.fixture
def refusal(world, site):
    def refused(line):
        before = site.head, site.remote.head, site.git("ls-files", "--stage")
        done = world.onelane(line)
        said = done.stdout + done.stderr
        assert done.returncode == 1, said
        assert (site.head, site.remote.head, site.git("ls-files", "--stage")) == before
        assert not any(secret in said for secret in (KNOWN, GITHUB_TOKEN, *KEY_LINES))
        return said

    return refused


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("my app/.env.é", "A=b\n", "is a .env file"),
        ("id", PRIVATE_KEY, "holds a private key"),
        ("account.json", PRIVATE_KEY.replace("\n", "\\n"), "holds a private key"),
        ("config.py", f"TOKEN = '{KNOWN}'", "holds a secret value (API_TOKEN in onelane's .env)"),
        ("data.bin", "\0" * (65536 - 70) + GITHUB_TOKEN + "\0" * 99_999, "holds a GitHub token"),
        ("setup.ps1", f"$token = '{KNOWN}'".encode("utf-16"), "holds a secret value"),
        ("index.html", CONFLICT, "has conflict markers"),
    ],
    ids=["env", "key", "quoted key", "known", "binary", "utf-16", "markers"],
)
def test_it_is_not_committed(site, refusal, name, content, fault):
    site.write(name, content)
    assert f"{name} {fault}" in refusal("sync site")


def test_a_secret_is_not_pushed_although_it_was_removed_again_and_git_would_not_show_it(site, refusal):
    site.git("config", "diff.hide.textconv", "true")
    site.git("config", "diff.external", "true")
    site.git("config", "log.showRoot", "false")
    leak = site.commit({".gitattributes": "* binary diff=hide\n", "notes": GITHUB_TOKEN})
    site.commit({"notes": "gone"})
    assert f"notes in commit {leak[:7]} holds a GitHub token" in refusal("push site")


def test_what_a_merge_itself_adds_is_not_pushed(site, refusal):
    site.git("checkout", "-qb", "side")
    site.commit({"side": "x"})
    site.git("checkout", "-q", "main")
    site.git("merge", "-q", "--no-ff", "--no-commit", "side")
    merge = site.commit({".env": "A=b\n"})
    assert f".env in commit {merge[:7]} is a .env file" in refusal("push site")


def test_a_secret_in_a_commit_message_is_not_pushed(site, refusal):
    commit = site.commit({"notes": "x"}, f"Use {KNOWN}")
    assert f"The message of {commit[:7]} holds a secret value" in refusal("push site")


def test_a_huge_file_is_not_pushed(site, refusal):
    with (site.path / "video").open("wb") as file:
        file.truncate((100 << 20) + 1)
    site.git("add", "video")
    site.git("commit", "-qm", "Add a video")
    assert f"video in commit {site.head[:7]} is over 100 MB" in refusal("push site")


def test_the_first_commit_of_all_is_read_too(world, site):
    site.git("checkout", "-q", "--orphan", "fresh")
    site.commit({"notes": GITHUB_TOKEN})
    world.configure(f'[projects.site]\npath = "{site}"\nbranch = "fresh"')
    assert "holds a GitHub token" in "".join(world.start("push site").communicate())
    assert site.remote.git("branch", "--list", "fresh") == ""


def test_lookalikes_and_allowed_files_go_through(world, site):
    site.write("README.md", "Title\n=======\n\nIt runs in production, a session for users.\n")
    site.write("docs/tokens.md", "\n".join(PLACEHOLDERS))
    example = "SECRET_KEY=changethis\nSTRIPE_SECRET_KEY=sk_test_***\nJWT_SECRET=some-long-random-string\n"
    site.write(".env.example", example)
    site.write(".env", f"{example}SESSION_KEY=session\nCACHE_KEY=users\n")
    site.write(".gitignore", ".env\n")
    site.write("parse.py", f"HEADER = '{PRIVATE_KEY.splitlines()[0]}'\nDIGEST = '{KEY_LINES[0]}'\n")
    site.write("tests/fixtures/server.pem", PRIVATE_KEY)
    site.write(".gitattributes", "tests/fixtures/*.pem onelane-allow\n")
    assert world.job("sync site")["commit"] == site.remote.head
    assert site.git("status", "--porcelain") == ""


def test_what_the_remote_already_has_does_not_block_but_more_of_it_does(world, site, refusal):
    old = f"{GITHUB_TOKEN}\n{PRIVATE_KEY}{CONFLICT}{KNOWN}\n"
    site.commit({"old": old, ".env.development": "PORT=1\n"}, push=True)
    site.git("mv", "old", "moved")
    site.write("moved", f"A new line\n{old}")
    site.write(".env.development", "PORT=2\n")
    assert world.job("sync site")["state"] == "succeeded"

    site.write("moved", old + PRIVATE_KEY.replace(KEY_LINES[1], KEY_LINES[1][::-1]))
    assert "moved holds a private key" in refusal("sync site")


SETTINGS_FILES = {
    ".dev.vars": "PORT=8787\nAPI_TOKEN={}\n",
    ".env~": "# DB_PASSWORD={}\nDEBUG=true\n",
    ".envrc": "use flake\nexport API_TOKEN={}\n",
    ".envs/.production/.django": "DJANGO_SETTINGS_MODULE=config.production\nDJANGO_SECRET_KEY={}\n",
    "web/.npmrc": "registry=https://npm.example.com/\n//npm.example.com:4873/:_authToken={}\n",
    ".yarnrc.yml": f"checksum: {RANDOM}\n" + 'npmAuthToken: "{}"\n',
    ".git-credentials": "https://ann:{}@git.example.com\n",
    ".netrc": "machine example.com login ann password {}\n",
    "infra/terraform.tfvars": 'region = "eu-west-1"\ndb_password = "{}"\n',
}


def test_one_refusal_names_every_file_of_settings_with_a_live_value_and_without_one_they_pass(world, site, refusal):
    for number, (name, text) in enumerate(SETTINGS_FILES.items()):
        site.write(name, text.format("sunshine" + "s" * number))
    said = refusal("sync site")
    assert [name for name in SETTINGS_FILES if f"{name} holds a secret value (" not in said] == []
    assert "sunshine" not in said

    for name, text in SETTINGS_FILES.items():
        site.write(name, text.format("${FROM_THE_VAULT}"))
    assert world.job("sync site")["commit"] == site.remote.head


def test_one_refusal_names_every_commit_although_the_files_are_gone(site, refusal):
    first = site.commit({".dev.vars": f"API_TOKEN={RANDOM}"})
    second = site.commit({".dev.vars": "", "notes": GITHUB_TOKEN})
    said = refusal("push site")
    assert f".dev.vars in commit {first[:7]} holds a secret value (API_TOKEN)" in said
    assert f"notes in commit {second[:7]} holds a GitHub token" in said


def test_files_that_do_not_fit_on_a_card_are_in_the_log(world, site, refusal):
    for number in range(30):
        site.write(f"{number}.txt", GITHUB_TOKEN)
    assert "10 others, which the log lists" in refusal("sync site")
    assert (world.home / "logs" / "1.log").read_text().count("holds a GitHub token") == 30


def test_a_real_value_in_a_template_is_not_committed(site, refusal):
    site.commit({".gitignore": ".env\n"}, push=True)
    for name in (".env", ".env.example"):
        site.write(name, "DB_PASSWORD=Hn4moss$fern61z\n")
    assert ".env.example holds a secret value (DB_PASSWORD in .env)" in refusal("sync site")


def test_a_published_value_may_be_copied_to_another_file(world, site):
    site.commit({"old": f"{GITHUB_TOKEN} {KNOWN}", ".npmrc": f"_authToken={RANDOM}\n"}, push=True)
    site.write("new", f"{KNOWN}\n{GITHUB_TOKEN}")
    site.write(".npmrc", f"_authToken={RANDOM}\nfund=false\n")
    assert world.job("sync site")["commit"] == site.remote.head


def test_packages_that_a_merge_itself_adds_are_not_pushed(site, refusal):
    site.git("checkout", "-qb", "side")
    site.commit({"side": "x"})
    site.git("checkout", "-q", "main")
    site.git("merge", "--no-ff", "--no-commit", "side")
    site.write("node_modules/left-pad/index.js", "x")
    site.git("add", "--force", "node_modules")
    site.git("commit", "-qm", "Merge")
    assert "node_modules/ holds installed packages (1 file), so nothing was pushed" in refusal("push site")
