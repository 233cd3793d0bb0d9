"""What is never committed or pushed, and what only looks like it."""

import pytest

from tests.deploys.samples import GITHUB_TOKEN, KEY_LINES, PRIVATE_KEY

KNOWN = "known-value-42"
CONFLICT = f"{'<' * 7} HEAD\nours\n=======\ntheirs\n{'>' * 7} other\n"


@pytest.fixture
def folder(world):
    folder = world.project()
    world.configure(f'[projects.site]\npath = "{folder}"', {"API_TOKEN": KNOWN, "NODE_ENV": "production"})
    return folder


@pytest.fixture
def refusal(world, folder):
    def refused(line):
        before = folder.head, folder.remote.head, folder.git("ls-files", "--stage")
        done = world.onelane(line)
        said = done.stdout + done.stderr
        assert done.returncode == 1, said
        assert (folder.head, folder.remote.head, folder.git("ls-files", "--stage")) == before
        assert not any(secret in said for secret in (KNOWN, GITHUB_TOKEN, *KEY_LINES))
        return said

    return refused


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("my app/.env.é", "A=b\n", "is a .env file"),
        ("id", PRIVATE_KEY, "holds a private key"),
        ("account.json", PRIVATE_KEY.replace("\n", "\\n"), "holds a private key"),
        ("config.py", f"TOKEN = '{KNOWN}'", "holds a secret value"),
        ("data.bin", "\0" * (65536 - 70) + GITHUB_TOKEN + "\0" * 99_999, "holds a GitHub token"),
        ("setup.ps1", f"$token = '{KNOWN}'".encode("utf-16"), "holds a secret value"),
        ("index.html", CONFLICT, "has conflict markers"),
    ],
    ids=["env", "key", "quoted key", "known", "binary", "utf-16", "markers"],
)
def test_it_is_not_committed(folder, refusal, name, content, fault):
    folder.write(name, content)
    assert f"{name} {fault}" in refusal("sync site")


def test_a_secret_is_not_pushed_although_it_was_removed_again_and_git_would_not_show_it(folder, refusal):
    folder.git("config", "diff.hide.textconv", "true")
    folder.git("config", "diff.external", "true")
    folder.git("config", "log.showRoot", "false")
    leak = folder.commit({".gitattributes": "* binary diff=hide\n", "notes": GITHUB_TOKEN})
    folder.commit({"notes": "gone"})
    assert f"notes in commit {leak[:7]} holds a GitHub token" in refusal("push site")


def test_what_a_merge_itself_adds_is_not_pushed(folder, refusal):
    folder.git("checkout", "-qb", "side")
    folder.commit({"side": "x"})
    folder.git("checkout", "-q", "main")
    folder.git("merge", "-q", "--no-ff", "--no-commit", "side")
    merge = folder.commit({".env": "A=b\n"})
    assert f".env in commit {merge[:7]} is a .env file" in refusal("push site")


def test_a_secret_in_a_commit_message_is_not_pushed(folder, refusal):
    commit = folder.commit({"notes": "x"}, f"Use {KNOWN}")
    assert f"The message of {commit[:7]} holds a secret value" in refusal("push site")


def test_a_huge_file_is_not_pushed(folder, refusal):
    with (folder.path / "video").open("wb") as file:
        file.truncate((100 << 20) + 1)
    folder.git("add", "video")
    folder.git("commit", "-qm", "Add a video")
    assert f"video in commit {folder.head[:7]} is over 100 MB" in refusal("push site")


def test_the_first_commit_of_all_is_read_too(world, folder):
    folder.git("checkout", "-q", "--orphan", "fresh")
    folder.commit({"notes": GITHUB_TOKEN})
    world.configure(f'[projects.site]\npath = "{folder}"\nbranch = "fresh"')
    assert "holds a GitHub token" in "".join(world.start("push site").communicate())
    assert folder.remote.git("branch", "--list", "fresh") == ""


def test_lookalikes_and_allowed_files_go_through(world, folder):
    folder.write("README.md", "Title\n=======\n\nIt runs in production.\n")
    folder.write(".env.example", "API_TOKEN=your-token\n")
    folder.write("parse.py", f"HEADER = '{PRIVATE_KEY.splitlines()[0]}'\nDIGEST = '{KEY_LINES[0]}'\n")
    folder.write("tests/fixtures/server.pem", PRIVATE_KEY)
    folder.write(".gitattributes", "tests/fixtures/*.pem onelane-allow\n")
    assert world.job("sync site")["commit"] == folder.remote.head
    assert folder.git("status", "--porcelain") == ""


def test_what_the_remote_already_has_does_not_block_but_more_of_it_does(world, folder, refusal):
    old = f"{GITHUB_TOKEN}\n{PRIVATE_KEY}{CONFLICT}{KNOWN}\n"
    folder.commit({"old": old, ".env.development": "PORT=1\n"}, push=True)
    folder.git("mv", "old", "moved")
    folder.write("moved", f"A new line\n{old}")
    folder.write(".env.development", "PORT=2\n")
    assert world.job("sync site")["state"] == "succeeded"

    folder.write("moved", old + PRIVATE_KEY.replace(KEY_LINES[1], KEY_LINES[1][::-1]))
    assert "moved holds a private key" in refusal("sync site")
