"""Stand-ins for the forges, on loopback. Each serves a project's real bare remote, so its merges are real.

    def test_something(world, site, forge):   # GitHub's. `any_forge` is each of the three in turn.
        site.configure(site.target(), forge=forge.settings, dotenv=forge.dotenv)
        forge.set_check(site.head, "test", "failure", log="1 failed")
        number = forge.open("a-pushed-branch", "New prices")
        forge.fail("GET .*/status", 503)

`forge.py` has what people and CI can do, and `server.py` the failures and the record of calls.
"""

from tests.support.forge_stand_in.gitea import Gitea
from tests.support.forge_stand_in.github import GitHub
from tests.support.forge_stand_in.gitlab import GitLab

STAND_INS = {each.kind: each for each in (GitHub, Gitea, GitLab)}
