"""Have one of onelane's repositories behave as the project's folder does: settings, hooks, and filters' keys."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from onelane.jobs.git.command import GitError
from onelane.jobs.git.repository import Repository, write_whole

Settings = dict[str, list[str]]  # a key can have several values

_FILE = "onelane.config"
_END_OF_RULES = b"\n# onelane copies the lines above from the project's folder.\n"
# These describe one repository, its file system or the work that goes on in it.
_NOT_INHERITED = re.compile(
    r"core\.(bare|worktree|repositoryformatversion|filemode|ignorecase|symlinks|precomposeunicode|fsmonitor"
    r"|sparsecheckout.*|splitindex)|(extensions|include|includeif|index|branch)\..*|submodule\.(.*\.)?active"
    r"|remote\..*\.(promisor|partialclonefilter|mirror)"
)
_MAY_BE_RELATIVE = re.compile(
    r"(remote|submodule)\..*\.(push)?url|core\.(excludesfile|attributesfile)|user\.signingkey|gpg\.ssh\..*file"
)
_GITS_OWN = re.compile(
    r"[A-Z_]+|(onelane|index|config|sharedindex|rebase-|gc\.|fsmonitor).*|.*\.(lock|new)|objects|refs|packed-refs"
    r"|reftable|logs|hooks|info|branches|remotes|modules|worktrees|lfs|rr-cache|sequencer|shallow|description"
    r"|commondir|gitdir|locked"
)
_LFS = {"filter.lfs.process": "git-lfs filter-process", "lfs.fetchinclude": "", "lfs.fetchexclude": ""}


def inherit_settings(source: Repository, heir: Repository, origin: str = "") -> dict[str, str]:
    """Give `heir` every setting that holds in `source`, unless it has its own. Return the last value of each.

    Git resolves `includeIf` for the source. `origin` is the address of an heir that clones some other repository.
    """
    wanted: Settings = defaultdict(list)
    for _, _, key, value in source.first_settings:
        if not _NOT_INHERITED.fullmatch(key) and not (origin and re.match(r"remote\.|core\.hookspath|lfs\.url", key)):
            wanted[key].append(_absolute(source, key, value))
    if origin:
        wanted["remote.origin.url"] = [origin]
    elif source.remote:
        wanted.setdefault("remote.lfsdefault", [source.remote])
    shared: Settings = defaultdict(list)
    own = {}
    for scope, file, key, value in heir.traced_settings():
        if scope in ("system", "global"):
            shared[key].append(value)
        elif not file.endswith(_FILE):
            own[key] = value
    # The heir reads the user's files itself, and a header or a credential helper must not be given twice.
    missing = {
        key: values[len(shared[key]) :] if values[: len(shared[key])] == shared[key] else values
        for key, values in wanted.items()
        if key not in own
    }
    _update(heir.common_directory / _FILE, os.fsencode("".join(_lines(missing))))
    if own.get("include.path") != _FILE:
        heir.output("config", "--replace-all", "--fixed-value", "include.path", _FILE, _FILE)
    return {key: values[-1] for key, values in wanted.items()} | own


def strict_filters(settings: dict[str, str]) -> dict[str, str]:
    """Settings under which a filter that fails is an error. By default git writes the file unfiltered, and goes on."""
    strict = dict(_LFS)
    for name in {key.rpartition(".")[0] for key in (*settings, *_LFS) if key.startswith("filter.")}:
        strict |= {f"{name}.{way}": settings.get(f"{name}.{way}") or "cat" for way in ("smudge", "clean")}
        strict[f"{name}.required"] = "true"
    return strict


def inherit_keys(source: Repository, heir: Repository) -> None:
    """Share what tools such as git-crypt keep inside `.git`."""
    for name in os.listdir(source.common_directory):
        if not _GITS_OWN.fullmatch(name) and not (link := heir.git_directory / name).exists():
            link.unlink(missing_ok=True)  # the project's folder may have moved
            link.symlink_to(source.common_directory / name)


def inherit_rules(source: Repository, heir: Repository, *, keep_own: bool) -> None:
    """Copy the rules in `.git/info`. The heir's own follow them, since the last rule wins."""
    (heir.git_directory / "info").mkdir(exist_ok=True)
    for name in ("info/exclude", "info/attributes"):
        theirs, ours = (_content(folder / name) for folder in (source.common_directory, heir.git_directory))
        own = ours.rpartition(_END_OF_RULES)[2] if keep_own else b""
        _update(heir.git_directory / name, (theirs + _END_OF_RULES if theirs else b"") + own)


def inherit_hooks(source: Repository, heir: Repository, *, keep_own: bool) -> None:
    """Copy `.git/hooks`, which `setup` may write to. With `keep_own`, only link to copies of those that it lacks."""
    hooks = heir.git_directory / "hooks"
    copies = heir.git_directory / "onelane-hooks" if keep_own else hooks
    _copy_hooks(source, heir, copies)
    if keep_own and not hooks.is_symlink():  # which leads to a folder of the commit's
        hooks.mkdir(exist_ok=True)
        for hook in hooks.iterdir():
            if hook.is_symlink() and hook.readlink().parent.name == copies.name:
                hook.unlink()
        for name in set(os.listdir(copies)) - set(os.listdir(hooks)):
            (hooks / name).symlink_to(Path("..", copies.name, name))


def require_hooks(source: Repository, heir: Repository, names: Iterable[str]) -> None:
    """Fail if a hook of the folder's is not in the checkout, which git would take for having none."""
    theirs, ours = source.hooks_folder(), heir.hooks_folder()
    for name in names:
        if os.access(theirs / name, os.X_OK) and not os.access(ours / name, os.X_OK):
            file = (theirs / name).resolve()
            if not source.tracks(file):  # or the commit decides
                raise GitError(
                    f"The {name} hook cannot run in onelane's checkout, because {file} is not committed. "
                    "Have the project's `setup` install it, or list its folder in `copy`."
                )


def _copy_hooks(source: Repository, heir: Repository, ours: Path) -> None:
    """Copy the source's hooks to `ours`. A link into the source's folder then leads to the heir's own file."""
    shutil.rmtree(ours, ignore_errors=True)
    ours.mkdir()
    for hook in source.common_directory.glob("hooks/*"):
        real = hook.resolve()
        if real.is_relative_to(source.root) and not real.is_relative_to(source.common_directory):
            (ours / hook.name).symlink_to(Path(heir.root, real.relative_to(source.root)))
        elif hook.is_symlink() or hook.is_dir():
            (ours / hook.name).symlink_to(real)
        elif hook.suffix != ".sample":
            shutil.copy(hook, ours)


def _absolute(source: Repository, key: str, value: str) -> str:
    path = os.path.join(source.root, value)
    if value and _MAY_BE_RELATIVE.fullmatch(key) and (os.path.exists(path) or os.path.exists(f"{path}.git")):
        return os.path.normpath(path)
    return os.path.normpath(path) if key == "core.hookspath" and value.startswith("..") else value


def _lines(settings: Settings) -> Iterator[str]:
    for key, values in settings.items():
        (section, _, subsection), name = key.rpartition(".")[0].partition("."), key.rpartition(".")[2]
        heading = f"{section} {_quoted(subsection)}" if subsection else section
        yield from (f"[{heading}]\n\t{name} = {_quoted(value)}\n" for value in values)


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def _update(file: Path, content: bytes) -> None:
    if _content(file) != content:
        write_whole(file, content)
