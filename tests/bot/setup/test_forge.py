"""`init` offers the forge that it sees, and `doctor` tries its token."""

import pytest

from onelane.bot.config import load
from onelane.jobs.config.env import read_env
from tests.bot.setup.test_doctor import assert_exactly, found


@pytest.fixture
def clone(world):
    return world.project()


def serve_gitea(world, clone):
    forge = world.forge(clone, "gitea")
    clone.git("remote", "set-url", "origin", f"{forge.page}.git")
    return forge


def test_a_forge_that_nobody_agreed_to_is_a_comment_and_a_second_run_names_it(world, onelane, clone):
    clone.git("remote", "set-url", "origin", "git@gitlab.example.invalid:acme/site.git")

    assert onelane("init --no-slack", cwd=clone).returncode == 0

    assert load(world.home).projects["site"].forge is None
    assert '\n# forge = "gitlab"' in (world.home / "onelane.toml").read_text()
    assert 'the line: forge = "gitlab"' in onelane("init --no-slack", cwd=clone).stdout


def test_the_forge_is_offered_and_a_missing_token_is_a_problem(world, terminal, clone):
    clone.git("remote", "set-url", "origin", "https://github.example.invalid/acme/site")
    terminal.start("init --no-slack --deploy true --staging true", cwd=clone.path)
    terminal.answer("Its name")
    terminal.answer(r"Its remote is on GitHub.*\[Y/n\]")
    terminal.answer("Paste it")

    assert terminal.finish() == 1
    assert "https://github.example.invalid/settings/" in terminal.screen and "until GITHUB_TOKEN" in terminal.screen
    assert load(world.home).projects["site"].forge.kind == "github"


def test_a_token_is_asked_for_until_the_forge_takes_it_and_is_never_shown(world, onelane, terminal, clone):
    forge = serve_gitea(world, clone)
    assert onelane("init --no-slack --forge forgejo", cwd=clone, env={"GITEA_TOKEN": "expired"}).returncode == 1
    assert read_env(world.home) == {}

    terminal.start("init --no-slack", cwd=clone.path)
    terminal.answer("or Enter to stop: ", "wrong-one")
    terminal.answer(r"(?s)does not accept the token.*or Enter to stop: ", f"export GITEA_TOKEN='{forge.token}'")

    assert terminal.finish() == 0
    assert read_env(world.home) == forge.dotenv and forge.token not in terminal.screen


def test_without_prompts_the_token_comes_from_the_environment(world, onelane, clone):
    forge = serve_gitea(world, clone)

    assert onelane("init --no-slack --forge gitea", cwd=clone, env=forge.dotenv).returncode == 0
    assert read_env(world.home) == forge.dotenv


@pytest.fixture
def doctor(world, onelane, site):
    """Run `doctor`, and return its faults and warnings about the forge."""

    def run(forge, dotenv=None, **keys):
        site.configure(forge=forge.settings, dotenv=dotenv or forge.dotenv, **keys)
        done = onelane("doctor")
        assert forge.token not in done.stdout
        done.stdout = done.stdout.partition("Forge of site\n")[2].partition("\nBot\n")[0]
        return found(done, "FAULT"), found(done, "warning"), found(done, "ok")

    return run


def test_doctor_tells_a_good_token_from_a_missing_one_a_wrong_one_and_an_outage(doctor, any_forge):
    [variable] = any_forge.dotenv
    assert doctor(any_forge) == ([], [], ["The token can read CI, use pull requests and record deploys."])
    assert_exactly(doctor(any_forge, {"OTHER": "1"})[0], f"{variable} is not set")
    assert_exactly(doctor(any_forge, {variable: "expired"})[0], "does not accept the token")

    any_forge.lacking = {"statuses", "pulls"}
    faults, warnings, _ = doctor(any_forge)
    assert_exactly(faults, "CI cannot be read")
    assert_exactly(warnings, "opened")

    any_forge.fail(status=503)
    assert_exactly(doctor(any_forge)[0], "answered 503")
    assert any_forge.pulls == {} and any_forge.deploys == []


def test_doctor_names_each_right_that_a_fine_grained_token_lacks(doctor, forge):
    forge.lacking = {"checks", "actions", "contents", "deployments"}

    faults, warnings, _ = doctor(forge)

    assert_exactly(faults, "Actions: read", "hides the checks of apps other than Actions")
    assert_exactly(warnings, "Contents: write", "Deployments: write")


def test_doctor_passes_a_fine_grained_token_where_other_apps_do_not_count(doctor, forge):
    forge.lacking = {"checks"}

    assert doctor(forge, ci_ignore=["Other apps"])[:2] == doctor(forge, ci=["test"])[:2] == ([], [])


def test_init_keeps_a_fine_grained_token_and_says_what_it_takes_to_deploy(world, onelane, clone):
    forge = world.forge(clone, "github")
    forge.lacking = {"checks"}
    clone.git("remote", "set-url", "origin", f"{forge.page}.git")

    done = onelane("init --no-slack --forge github", cwd=clone, env=forge.dotenv)

    assert (done.returncode, read_env(world.home)) == (1, forge.dotenv)
    assert 'ci_ignore = ["other apps"]' in " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize("kind", ["gitea", "gitlab"])
def test_doctor_sees_a_user_who_may_only_read(world, site, doctor, kind):
    forge = world.forge(site, kind)
    forge.lacking = {"role"}

    assert_exactly(doctor(forge)[1], "merged or recorded")
