"""How many times the everyday commands start git, which is most of their time. `make bench` has the times."""

import shutil

import pytest

from tests.support.repository import hook


@pytest.fixture
def git_calls(world):
    def of(line):
        world.install("git", f'echo "$*" >> {world.root}/calls; exec {shutil.which("git")} "$@"')
        world.succeeds(line)
        return world.lines("calls")

    return of


def test_a_sync_of_one_file(site, git_calls):
    site.configure(branch="main")
    site.write("index.html", "second\n")
    calls = git_calls("sync site")
    assert site.published() == "second"
    assert len(calls) <= 33, "\n".join(calls)


def test_a_repeat_deploy(world, site, git_calls):
    site.configure(site.target(), branch="main")
    world.succeeds("deploy site")
    site.push("second")
    calls = git_calls("deploy site")
    assert world.host.page == "second"
    assert len(calls) <= 22, "\n".join(calls)


def test_a_link_to_a_broken_repository_is_not_taken_for_a_submodule(world, site):
    (world.root / "other/.git").mkdir(parents=True)
    (site.path / "link").symlink_to(world.root / "other")
    world.succeeds("commit site")


def test_a_job_says_so_if_there_is_no_git(world, site):
    world.fails("commit site", saying="git was not found", env={"PATH": str(world.user)})


@pytest.mark.parametrize("name", ["pre-commit", "prepare-commit-msg", "commit-msg", "post-commit"])
def test_any_one_hook_is_enough_for_hooks_to_be_run(world, site, name):
    hook(site, name, f"echo ran > {world.root}/hooks")
    site.write("index.html", "second\n")
    world.succeeds("commit site")
    assert world.lines("hooks") == ["ran"]


def test_a_variable_that_misleads_git_config_hides_no_hook(world, site):
    hook(site, "pre-commit", "exit 1")
    (site.path / ".git/hooks").rename(site.path / ".git/elsewhere")
    site.git("config", "core.hooksPath", ".git/elsewhere")
    site.write("index.html", "second\n")
    world.env["GIT_CONFIG"] = "/dev/null"

    world.fails("commit site", saying="The pre-commit hook refused it")


@pytest.mark.parametrize(("key", "value"), [("core.hooksPath", "elsewhere"), ("hook.lint.event", "pre-commit")])
def test_git_is_asked_for_hooks_that_its_settings_may_name(site, git_calls, key, value):
    site.git("config", key, value)
    site.write("index.html", "second\n")
    assert any("hook run --ignore-missing pre-commit" in call for call in git_calls("commit site"))
