"""Decide what a confined agent may read and write. Every sandbox is given these same rules.

A list of credential files would never be complete. So the user's home is hidden whole, and what tools need is shown.
"""

import os
import pwd
import re
import shutil
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from onelane.jobs.config.network import CA_FILES
from onelane.jobs.secrets.known import keeps_secrets

Access = Literal["deny", "read", "write"]
Rules = dict[Path, Access]  # outer paths first. The innermost rule holds, and what has none can only be read.

# These stay hidden where they are links out of the home, and when `allow` names a folder above them.
_CREDENTIALS = ".ssh .gnupg .aws .azure .config .docker .kube .netrc .npmrc .pypirc .git-credentials .gitconfig"
_PRIVATE_PLACES = "SSH_AUTH_SOCK GNUPGHOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_RUNTIME_DIR TMPDIR"
_TOOLCHAINS = """
    .asdf .bun/install .nvm .pyenv .rbenv .rustup .rvm .sdkman .volta anaconda3 miniconda3 miniforge3
    .cargo/git .cargo/registry .gem/ruby .m2/repository go/pkg .config/git/attributes .config/git/ignore
    .cache/Cypress .cache/ms-playwright .cache/node/corepack .cache/pypoetry/virtualenvs .tool-versions
    .local/share/fnm .local/share/gem/ruby .local/share/mise .local/share/pnpm .local/share/uv/python
    .local/share/virtualenvs Library/Caches/ms-playwright Library/pnpm
"""
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
_SETTINGS = {  # the first is made if it is missing
    "aider": ".aider .aider.conf.yml .aider.model.metadata.json .aider.model.settings.yml",
    "gemini": ".gemini",
}
_GIT_HISTORY = ("HEAD", "objects", "refs", "packed-refs", "reftable", "shallow", "info", "lfs")
_GIT_ALTERNATES = "objects/info/alternates"
# A URL's password, a user name that is as long as a token, or a setting that holds one.
_GIT_CREDENTIAL = re.compile(rb"https?://([^/\s]*:[^/\s]*|[^/\s]{24,})@|(extraheader|pass|password|token) *=", re.I)


def decide(
    *,
    hidden: Sequence[Path],
    read: Iterable[Path],
    write: Iterable[Path],
    programs: Iterable[str],
    env: Mapping[str, str],
) -> Rules:
    """The rules for one agent. They hide `hidden` and the user's own places, and let its `programs` start."""
    home = _real(Path.home())
    private = [home, *hidden, Path("/tmp"), Path("/run"), *(home / name for name in _CREDENTIALS.split())]
    private += [Path(env[name]) for name in _PRIVATE_PLACES.split() if os.path.isabs(env.get(name, ""))]
    with suppress(KeyError):  # ssh looks here, whatever HOME says
        private.append(Path(pwd.getpwuid(os.getuid()).pw_dir))
    denied: Rules = {path: "deny" for path in map(_real, private) if path != path.parent}

    search = [Path(folder) for folder in os.get_exec_path(env) if os.path.isabs(folder)]
    found = (shutil.which(os.path.expanduser(program), path=os.pathsep.join(map(str, search))) for program in programs)
    tools = list(_installations([*search, *(Path(file) for file in found if file and os.path.isabs(file))], denied))
    trusted = [*(env.get(name, "") for name in CA_FILES), *env.get("SSL_CERT_DIR", "").split(os.pathsep)]
    network = [Path(path) for path in ("/etc/resolv.conf", *trusted) if os.path.isabs(path)]
    needed = [*network, *tools, *(home / name for name in _TOOLCHAINS.split())]
    denied |= {_real(file): "deny" for folder in hidden for file in _env_files(folder)}  # they may be links
    rules = _each(needed, "read", denied) | denied | _each(read, "read", denied) | _each(write, "write", denied)
    return simplest(rules, keep={*map(_real, hidden)})


def own_settings(programs: Iterable[str]) -> Iterator[Path]:
    """Where the agents that have a recipe keep their settings and their sign-in."""
    for program in programs:
        if paths := [_real(Path.home()) / name for name in _SETTINGS.get(os.path.basename(program), "").split()]:
            with suppress(OSError):
                paths[0].mkdir(mode=0o700)
            yield from paths


def split_repository(shared: Path) -> tuple[list[Path], list[Path]]:
    """Split a `.git` folder into what `git diff` and `git log` need, and the rest, which may hold keys or a token."""
    harmless = () if _GIT_CREDENTIAL.search((shared / "config").read_bytes()) else ("config",)
    history = [shared / name for name in (*_GIT_HISTORY, *harmless)]
    with suppress(FileNotFoundError):
        history += [shared / "objects" / line for line in (shared / _GIT_ALTERNATES).read_text().splitlines()]
    return history, [shared, *(entry for entry in shared.iterdir() if entry not in history)]


def simplest(rules: Rules, keep: Container[Path] = ()) -> Rules:
    """Drop the rules that change nothing. One to write always stays, since it keeps its folder from being renamed."""
    kept: Rules = {}
    for path in sorted(rules):
        if (path in keep or rules[path] == "write" or _access(path, kept) != rules[path]) and os.path.exists(path):
            kept[path] = rules[path]
    return kept


def by_grants(rules: Rules) -> Rules:
    """Restate rules for a sandbox that starts with only the system's folders, and cannot show part of what it denies.

    A hidden folder with something readable inside gets no rule there. All that lies around it is granted instead.
    """
    rules = simplest(rules)
    above = {folder for path in rules if rules[path] == "read" for folder in path.parents}
    opened = {path for path in above if rules.get(path) == "deny" and _access(path.parent, rules) == "read"}
    opened = {path for path in opened if path.parts[1] not in ("usr", "etc")}  # the system's, which need their rule
    around = {Path("/"), *(folder for path in opened for folder in path.parents if _access(folder, rules) == "read")}
    entries = {entry for folder in around for entry in _entries(folder) if not entry.is_symlink()}
    granted: Rules = {entry: "read" for entry in entries if _access(entry, rules) == "read"}
    left_out = {*opened, *around, Path("/dev"), Path("/proc")}
    return {path: access for path, access in sorted((granted | rules).items()) if path not in left_out}


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _access(path: Path, rules: Rules) -> Access:
    return next((rules[place] for place in (path, *path.parents) if place in rules), "read")


def _installations(paths: list[Path], denied: Rules) -> Iterator[Path]:
    """Yield what must be shown for these programs and folders of programs to work: libraries and links' targets."""
    seen = set()
    while paths:
        if (path := paths.pop()) in seen:
            continue
        seen.add(path)
        paths.append(_real(path))
        with suppress(OSError):  # a link may lead to another, and each must be in sight
            paths.append(Path(os.path.normpath(_real(path.parent) / path.readlink())))
        links = (entry for entry in _entries(path) if entry.is_symlink() and _access(_real(entry), denied) == "deny")
        if path.parent.name == "bin":
            paths.append(path.parent)
        if _access(path, denied) != "deny":
            paths += filter(shutil.which, links)  # a virtualenv in plain sight may run a Python in the home
            continue
        yield from filter(shutil.which, path.iterdir()) if _env_files(path) else [path]
        if "node_modules" in path.parts:
            yield Path(*path.parts[: path.parts.index("node_modules") + 1])
        if path.name == "bin":
            yield from (path.with_name(name) for name in _BESIDE_BIN)
        with suppress(OSError):
            paths += [link for link in path.iterdir() if link.is_symlink() and shutil.which(link)]


def _env_files(folder: Path) -> list[Path]:
    return [file for file in _entries(folder) if keeps_secrets(file.name) and os.path.isfile(file)]


def _each(paths: Iterable[Path], access: Access, denied: Rules) -> Rules:
    """One rule for each path's real place, and another for the path itself if it is a link in a hidden folder."""
    named = [Path(os.path.normpath(path)) for path in paths]
    return dict.fromkeys([*map(_real, named), *(path for path in named if _access(path, denied) == "deny")], access)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
