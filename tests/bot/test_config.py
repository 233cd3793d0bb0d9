"""One load finds every fault of a configuration, and none that merely follows from another."""

import pytest

from onelane.bot.config import examine

SITE = '[projects.site]\npath = "/code/site"\n'
LIVE = '[projects.site.targets.live]\nsteps = "true"\n'


def task(name, command):
    return f'[tasks.{name}]\nsteps = [{{ do = "{command}" }}]\n'


def schedule(name, command):
    return f'[schedules.{name}]\ncron = "@daily"\ncommand = "{command}"\n'


def faulty_keys(loaded):
    return [message.split(": ")[1] for _, message in loaded.faults]


def test_every_kind_of_fault_is_found_and_the_rest_loads(tmp_path):
    text = f"""
        workers = 0
        slack = {{ channel = "general", users = "U0ANN" }}
        projects.twin.path = "/code/api"
        projects.api.path = "/code/api"
        {SITE}{LIVE}
        [projects.site.targets.bad]
        wait = "soon"
        env = {{ A = true }}
        {task("good", "sync site")}{task("typo", "snyc site")}
        {schedule("good", "run good")}{schedule("lost", "deploy site to nowhere")}
    """
    loaded = examine(tmp_path, text)

    assert faulty_keys(loaded) == [
        *("workers", "slack.channel"),
        *(f"projects.site.targets.bad.{key}" for key in ("wait", "env.A", "steps")),
        *("projects.api.path", "tasks.typo.steps", "schedules.lost.command"),
    ]
    config = loaded.config
    assert (config.workers, config.slack.channel, config.slack.users) == (4, None, ("U0ANN",))
    assert {name: list(project.targets) for name, project in config.projects.items()} == {"twin": [], "site": ["live"]}
    assert (list(config.tasks), list(config.schedules)) == (["good"], ["good"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SITE.replace("path", "pth"), "projects.site.pth"),
        ('projects.site = "/code/site"\n' + task("a", "sync site") + 'project = "site"', "projects.site"),
        (SITE + 'targets.live = "./deploy.sh"\n' + schedule("a", "deploy site"), "projects.site.targets.live"),
        (SITE + 'agent = { preset = "gemini" }\n' + schedule("a", "ask site: tidy up"), "projects.site.agent.preset"),
        (SITE + "wait = 1\n" + LIVE + schedule("a", "deploy"), "projects.site.wait"),
        (SITE + 'wait = 1\n[tasks.a]\nsteps = "x"\nproject = "site"\n' + schedule("a", "run a"), "projects.site.wait"),
        (SITE + LIVE + "wait = 1\n" + task("a", "ship site to live"), "projects.site.targets.live.wait"),
        (SITE + LIVE.replace("targets", "target") + schedule("a", "deploy site"), "projects.site.target"),
        ((SITE + LIVE).replace("projects", "project") + schedule("a", "deploy site"), "project"),
        (SITE + LIVE + 'path = "/code/api"\n[projects.api]\npath = "/code/api"', "projects.site.targets.live.path"),
        (task("a", "run b") + task("b", "run C") + task("c", "snyc") + schedule("a", "run a"), "tasks.c.steps"),
        (task("a", "run b") + task("b", "run a") + schedule("a", "run b"), "tasks.a.steps"),
        (task("a", "run b") + '[tasks.b]\nsteps = "x"\nwait = 1', "tasks.b.wait"),
    ],
)
def test_only_the_cause_is_reported(tmp_path, text, cause):
    loaded = examine(tmp_path, text)

    assert faulty_keys(loaded) == [cause]
    assert not loaded.config.schedules


def test_a_command_with_a_fault_of_its_own_is_reported_beside_that_of_its_project(tmp_path):
    loaded = examine(tmp_path, SITE + "wait = 1\n" + LIVE + schedule("a", "deploy site to nowhere"))

    assert faulty_keys(loaded) == ["projects.site.wait", "schedules.a.command"]
