"""Reading git changes nothing, and reads the repository that was asked about."""

import os
import subprocess
import sys

import psutil
import pytest

from onelane.jobs.git.command import Git, GitError
from onelane.jobs.git.reader import Reader
from onelane.jobs.git.repository import top_folder
from onelane.jobs.model import Clone
from onelane.jobs.process.executor import DirectExecutor


def git(folder, *arguments):
    identity = ["-c", "user.name=Ann", "-c", "user.email=ann@example.com", "-c", "commit.gpgSign=false"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path.resolve() / "checkout"
    git(tmp_path, "init", "checkout")
    (folder / "café.txt").write_text("line\n" * 100_000)
    git(folder, "add", ".")
    git(folder, "commit", "-m", "First")
    return folder


def reader(folder):
    return Reader(Clone("site", str(folder)), folder.with_name("mirror.git"))


def subjects(folder, *revisions):
    return [line.partition(" ")[2] for line in reader(folder).commits(*revisions)]


@pytest.mark.parametrize(
    ("header", "message", "subject"),
    [
        (b"", b"One line \r\n  and another\n \t\nThe body\n", "One line   and another"),
        (b"", b"\n \n Late\n\nThe body\n", " Late"),
        (b"", b"", ""),
        (b"", b"Caf\xe9\n\nencoding ISO-8859-1\n", "Caf\ufffd"),
        (b"encoding ISO-8859-1\n", b"Caf\xe9\n", "Café"),
        (b"encoding EUC-JP\ngpgsig one\n \n two\n", "日本\n語\n".encode("euc-jp"), "日本 語"),
        (b"encoding EUC-JP\n", b"Caf\xc3\xa9 \xff\n", "Café \ufffd"),
        (b"encoding unheard-of\n", "Café\n".encode(), "Café"),
    ],
)
def test_a_subject_is_the_one_that_git_log_shows(checkout, header, message, subject):
    def output(*arguments, stdin=b""):
        done = subprocess.run(["git", *arguments], cwd=checkout, input=stdin, check=True, capture_output=True)
        return done.stdout.removesuffix(b"\n")

    stored = output("cat-file", "commit", "HEAD").partition(b"\n\n")[0] + b"\n" + header + b"\n" + message
    commit = output("hash-object", "-w", "-t", "commit", "--stdin", stdin=stored).decode()

    assert output("log", "--format=%s", commit).decode(errors="replace") == subject
    assert subjects(checkout, commit) == [subject]


def test_reads_output_without_its_final_newline(checkout):
    assert reader(checkout).output("ls-files") == "café.txt"


def test_a_huge_patch_is_cut_between_lines_and_is_no_error(checkout):
    (checkout / "café.txt").write_text("a longer line\n" * 200_000)
    patch = reader(checkout).patch()
    assert patch.endswith("\n+a longer line\n[cut at 2 MB]")
    assert 1_999_000 < len(patch.encode()) < 2_001_000


def test_a_huge_status_lists_every_file_and_nothing_else(checkout):
    folder = checkout.joinpath(*["d" * 250] * 3)
    folder.mkdir(parents=True)
    for number in range(3000):
        (folder / str(number)).touch()
    assert [line[:3] for line in reader(checkout).status().splitlines()] == ["?? "] * 3000


def test_a_failure_carries_the_message_of_git(checkout):
    with pytest.raises(GitError, match="unknown revision"):
        reader(checkout).output("log", "nowhere")


def test_a_missing_folder_is_not_taken_for_the_current_one(checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    with pytest.raises(GitError, match="gone"):
        top_folder(checkout / "gone")


def test_without_git_only_reading_fails_and_it_says_why(checkout):
    code = "import sys; from onelane.jobs.git import reader as r; r.Reader(r.Clone('site', sys.argv[1]), None)"
    done = subprocess.run([sys.executable, "-c", code, checkout], env={"PATH": checkout}, capture_output=True)
    assert b"GitError: git was not found" in done.stderr


def test_status_and_diff_leave_the_index_alone(checkout):
    os.utime(checkout / "café.txt", (1, 1))
    before = (checkout / ".git/index").read_bytes()
    assert reader(checkout).status() == reader(checkout).patch() == ""
    assert (checkout / ".git/index").read_bytes() == before


def test_tokens_and_redirections_never_reach_git(checkout, monkeypatch):
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-test")
    git(checkout, "init", "elsewhere")
    for name, place in (("DIR", ""), ("COMMON_DIR", ""), ("OBJECT_DIRECTORY", "objects"), ("WORK_TREE", "..")):
        monkeypatch.setenv(f"GIT_{name}", str(checkout / "elsewhere/.git" / place))
    assert subjects(checkout, "HEAD") == ["First"]
    assert reader(checkout).output("-c", "alias.token=!echo ${SLACK_BOT_TOKEN-unset}", "token") == "unset"


def test_a_subject_that_is_not_utf8_can_be_shown_from_a_sha256_repository(tmp_path):
    git(tmp_path, "init", "--object-format=sha256", "site")
    commit = b"commit refs/heads/old\ncommitter Ann <ann@example.com> 1 +0000\ndata 4\ncaf\xe9\n"
    subprocess.run(["git", "fast-import", "--quiet"], cwd=tmp_path / "site", input=commit, check=True)
    assert subjects(tmp_path / "site", "old") == ["caf\N{REPLACEMENT CHARACTER}"]


def test_a_command_that_outlasts_the_time_limit_is_stopped(checkout):
    children = psutil.Process().children()
    with pytest.raises(TimeoutError):
        Git(DirectExecutor(time_limit=0.1), str(checkout)).run("-c", "alias.hang=!sleep 600", "hang")
    assert psutil.Process().children() == children


def test_many_warnings_do_not_stall_a_read(checkout):
    assert reader(checkout).output("-c", "alias.noisy=!cat café.txt >&2; echo done", "noisy") == "done"


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_commits_are_listed_with_the_mirrors_and_no_process_stays(tmp_path, object_format):
    folder, other = tmp_path / "site", tmp_path / "other"
    git(tmp_path, "init", f"--object-format={object_format}", "site")
    git(folder, "commit", "--allow-empty", "-m", "First")
    git(tmp_path, "clone", "site", "other")
    git(other, "commit", "--allow-empty", "-m", "Déployé", "-m", "Its body")
    git(tmp_path, "clone", "--bare", "other", "mirror.git")
    children = psutil.Process().children()
    assert subjects(folder, reader(other).head(), "--not", "refs/heads/missing") == ["Déployé", "First"]
    assert psutil.Process().children() == children
