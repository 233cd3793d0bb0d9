"""A command in a terminal is about the project that its folder belongs to."""

import subprocess

from onelane.bot.terminal.identity import project_for_path
from onelane.jobs.config.schema import Config, Project


def make_repository(folder):
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    identity = ["-c", "user.name=Ann", "-c", "user.email=ann@example.com", "-c", "commit.gpgSign=false"]
    subprocess.run(["git", *identity, "commit", "--quiet", "--allow-empty", "-m", "First"], cwd=folder, check=True)


def config_of(*folders):
    return Config(home=folders[0].parent, projects={folder.name: Project(path=folder) for folder in folders})


def test_worktrees_and_subfolders_belong_to_the_project(tmp_path):
    make_repository(site := tmp_path / "site")
    subprocess.run(["git", "worktree", "add", "--quiet", "../other"], cwd=site, check=True)
    (site / "docs").mkdir()
    folders = (site, site / "docs", tmp_path / "other", tmp_path)
    assert [project_for_path(folder, config_of(site)) for folder in folders] == ["site", "site", "site", None]


def test_a_project_whose_repository_is_gone_does_not_hide_the_others(tmp_path):
    make_repository(site := tmp_path / "site")
    (orphan := tmp_path / "orphan").mkdir()
    (orphan / ".git").write_text(f"gitdir: {tmp_path}/gone/.git/worktrees/orphan\n")
    assert project_for_path(site, config_of(orphan, site)) == "site"
