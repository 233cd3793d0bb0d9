"""Where to open a pull request for a branch that was pushed."""

import re
from urllib.parse import quote

from onelane.jobs.model.job import Link
from onelane.jobs.steps.git.repository import Repository

_ADDRESS = re.compile(
    r"(?:(?P<web>https?)://(?:[^/]*@)?(?P<site>[\w.-]+(?::\d+)?)/"
    r"|ssh://(?:[^/]*@)?(?P<host>[\w.-]+)(?::\d+)?/"
    r"|(?:[^/:]*@)?(?P<alias>[\w.-]+):(?!//)/?)"
    r"(?P<path>[\w./~%-]+?)(?:\.git)?/?"
)
_PAGES = {
    "github": "compare/{base}...{branch}?expand=1",
    "gitlab": "-/merge_requests/new?merge_request%5Bsource_branch%5D={branch}&merge_request%5Btarget_branch%5D={base}",
    "bitbucket": "pull-requests/new?source={branch}&dest={base}",
}
_PRINTED = re.compile(r"^remote:.*?(https?://)(?:[^/\s]*@)?([^/\s]+/\S*(?:pull|merge|compare)\S*)", re.MULTILINE)


def pull_request_link(repository: Repository, branch: str, printed: str = "") -> Link | None:
    """A link to ask for `branch` to be merged into the project's. `printed` is what `push_commit` returned."""
    address = repository.find("config", f"remote.{repository.remote}.url") or ""
    url = pull_request_url(address, repository.branch, branch, printed)
    return Link("Open a pull request", url) if url else None


def pull_request_url(address: str, base: str, branch: str, printed: str = "") -> str | None:
    """The page on a host of a known kind, else the one that the remote printed. It never holds credentials."""
    if found := _ADDRESS.fullmatch(address):
        host = found["site"] or re.sub(r"^(alt)?ssh\.", "", found["host"] or found["alias"])
        # `github-work` and `github.com-work` are names from ~/.ssh/config, which no browser knows.
        host = re.sub(r"^(github|gitlab)(\.com)?([-_]\w+)?$", r"\1.com", host)
        for kind, page in _PAGES.items():
            if kind in host.split(".") and (kind != "bitbucket" or host == "bitbucket.org"):
                query = page.format(base=quote(base), branch=quote(branch))
                return f"{found['web'] or 'https'}://{host}/{found['path']}/{query}"
    offered = _PRINTED.search(printed)
    return offered[1] + offered[2] if offered else None
