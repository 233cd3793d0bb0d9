"""Reading git changes nothing, and reads the repository that was asked about."""

import os
import subprocess

import pytest

from onelane.jobs.git.reader import RepoError, common_directory, read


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


def test_reads_output_without_its_final_newline(checkout):
    assert read(checkout, "ls-files") == "café.txt"


def test_a_limit_cuts_long_output_and_is_no_error(checkout):
    assert read(checkout, "show", "HEAD:café.txt", limit=12) == "line\nline\nli"
    assert read(checkout, "log", "--format=%s", limit=12) == "First"


def test_a_failure_carries_the_message_of_git(checkout):
    with pytest.raises(RepoError, match="unknown revision"):
        read(checkout, "log", "nowhere")


def test_a_missing_folder_is_not_taken_for_the_current_one(checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    with pytest.raises(RepoError, match="gone"):
        read(checkout / "gone", "status")


def test_status_and_diff_leave_the_index_alone(checkout):
    os.utime(checkout / "café.txt", (1, 1))
    before = (checkout / ".git/index").read_bytes()
    assert read(checkout, "status", "--porcelain") == read(checkout, "diff") == ""
    assert (checkout / ".git/index").read_bytes() == before


def test_tokens_and_redirections_never_reach_git(checkout, monkeypatch):
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-test")
    monkeypatch.setenv("GIT_DIR", str(checkout / "elsewhere"))
    assert read(checkout, "log", "--format=%s") == "First"
    assert read(checkout, "-c", "alias.token=!echo ${SLACK_BOT_TOKEN-unset}", "token") == "unset"


def test_many_warnings_do_not_stall_a_read(checkout):
    assert read(checkout, "-c", "alias.noisy=!cat café.txt >&2; echo done", "noisy") == "done"


def test_worktrees_and_subfolders_share_one_common_directory(checkout):
    git(checkout, "worktree", "add", "../other")
    (checkout / "docs").mkdir()
    folders = (checkout, checkout / "docs", checkout.parent / "other")
    assert {common_directory(folder) for folder in folders} == {checkout / ".git"}
