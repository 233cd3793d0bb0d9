"""What the docs show must work. Pages with recipes of their own are run beside the tests of their topic."""

import re
import subprocess
import sys
import textwrap

import pytest

from onelane.bot.config import load
from onelane.jobs.commands import VERBS, parse
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "CHANGELOG.md"]


def examples(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found, f"{page} has no {language} example"
    return found


@pytest.fixture
def reference(world):
    """The configuration page's example, on real repositories."""
    text = examples("docs/configuration.md", "toml")[0]
    for number, path in enumerate(re.findall(r'path = "(~/[^"]+)"', text)):
        text = text.replace(path, str(world.project(f"checkout{number}")))
    world.configure(text)
    return load(world.home)


@pytest.mark.parametrize("page", ["docs/commands.md", "docs/approvals.md", "docs/automation.md"])
def test_every_line_that_a_page_shows_is_understood(reference, page):
    lines = "".join(examples(page, "onelane")).splitlines()

    assert [parse(line, reference).verb for line in lines] == [line.split()[0].lower() for line in lines]


def test_the_commands_page_lists_every_command():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/commands.md").read_text(), re.MULTILINE)

    assert set(VERBS) <= set(re.findall(r"`(\w+)", " ".join(rows)))


def test_the_documented_schedule_runs_at_three_on_weekdays(world):
    project = f'[projects.site]\npath = "{world.project()}"\ntargets.staging.steps = "true"\n'
    world.configure('timezone = "Europe/Berlin"\n' + examples("docs/automation.md", "toml")[0] + project)

    assert world.json("schedules --from 2030-02-01T09:00")[0]["next"][0] == "2030-02-04T03:00:00+01:00"


def test_the_readmes_lock_examples_run(world):
    options = {"env": world.env, "capture_output": True, "text": True, "check": True}

    library = subprocess.run([sys.executable, "-c", examples("README.md", "python")[0]], **options)
    command = subprocess.run(examples("README.md", "sh")[-1], shell=True, **options)

    assert (library.stdout, command.stdout[:11]) == ("nobody else is in the lane\n", "git version")


def test_the_locking_pages_examples_run(world):
    (world.user / "deploy.sh").write_text("#!/bin/sh\nonelane lock site --reentrant --wait 0s -- echo inside\n")
    (world.user / "publish.sh").write_text("#!/bin/sh\necho published\n")
    for script in world.user.glob("*.sh"):
        script.chmod(0o755)
    given = "import asyncio, subprocess\npages, index = ['indexed'], print\nasync def main():\n"
    # The page's own lock folder is outside the scratch machine.
    shown = "".join(examples("docs/locking.md", "python")).replace("/var/lib", str(world.root))
    used = "publish()\nwith AppLock('site'): print('own defaults')\n"
    program = given + textwrap.indent(shown + used, "    ") + "asyncio.run(main())"
    options = {"env": world.env, "cwd": world.user, "text": True}

    assert subprocess.check_output([sys.executable, "-uc", program], **options) == "indexed\ninside\nown defaults\n"
    assert subprocess.check_output(examples("docs/locking.md", "sh")[0], shell=True, **options) == "published\n"


def test_the_git_pages_commands_bring_back_what_was_shelved(world):
    site = world.project()
    world.configure(f'projects.site.path = "{site}"')
    site.commit({"index.html": "committed\n"})
    site.write("FILE", "untracked\n")
    shelf = f"shelf-{world.job('shelve site')['id']}"
    look, take_all, take_one = examples("docs/git.md", "sh")[0].replace("shelf-42", shelf).splitlines()

    def run(line):
        return subprocess.check_output(line, shell=True, env=world.env, cwd=site.path, text=True)

    assert {"+committed", "+untracked"} <= set(run(look).splitlines())
    run(take_all)
    assert (site.read("index.html"), site.read("FILE")) == ("committed\n", "untracked\n")
    site.git("reset", "--hard")
    run(take_one)
    assert (site.read("index.html"), site.read("FILE")) == ("first\n", "untracked\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_between_pages_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()] == []
