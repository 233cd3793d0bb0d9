"""Hold a program to the rules of access: with bubblewrap on Linux, and with sandbox-exec on macOS."""

import json
import os
import platform
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from onelane.jobs.agents.access import Rules, decide, simplest
from onelane.jobs.agents.presets import PRESETS
from onelane.jobs.process.executor import Executor, ProgramCall

_PACKAGES = {"bwrap": "bubblewrap"}
_OPT_OUT = "To let the agent do whatever the machine's user can, set `sandbox = false` on it in onelane.toml."
_PROBE = '! cat "$1/onelane.toml" >/dev/null 2>&1 && echo confined'


def launcher(rules: Rules) -> list[str]:
    """The arguments that go before a program's own, to run it under the rules."""
    if platform.system() == "Darwin":
        return ["sandbox-exec", "-p", "\n".join(_seatbelt(rules))]
    return ["bwrap", *_bubblewrap(rules), "--"]


def fault(preset: str | None, allow: Iterable[str | Path], home: Path, executor: Executor) -> str | None:
    """Try out an agent's sandbox, and say what keeps it from working. The presets' own use the same program."""
    if absent := [str(path) for path in allow if not os.path.exists(path)]:
        return f"The agent's `allow` lists {', '.join(absent)}, which is not there. Make it, or take it off the list."
    env = executor.environment()
    start = launcher(decide(hidden=[home], read=[], write=[], programs=[], env=env))
    programs = [start[0], *(PRESETS[preset].needs if preset and start[0] == "bwrap" else ())]
    if missing := [_PACKAGES.get(name, name) for name in programs if not shutil.which(name, path=env.get("PATH"))]:
        return (
            f"The agent's sandbox needs {' and '.join(missing)}. Install {'them' if missing[1:] else 'it'}, "
            f"as with `sudo apt install {' '.join(missing)}`. {_OPT_OUT}"
        )
    code, stdout, stderr = executor.capture(ProgramCall([*start, "/bin/sh", "-c", _PROBE, "probe", str(home)], "/"))
    if code == 0 and stdout == "confined\n":
        return None
    reason = " ".join(stderr.split()).rstrip(".") or f"it does not hide {home}"
    cause = (
        " bubblewrap needs user namespaces, which a container or AppArmor may forbid." if start[0] == "bwrap" else ""
    )
    return f"The agent's sandbox does not work here: {reason}.{cause} {_OPT_OUT}"


def _bubblewrap(rules: Rules) -> Iterator[str]:
    """bwrap's options. The program stays in onelane's session, by which it is stopped and which has no terminal."""
    yield from ("--unshare-all", "--share-net", "--cap-drop", "ALL")  # root could otherwise undo the mounts
    yield from ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
    for path, access in simplest(rules).items():
        if access != "deny":
            yield from ("--bind" if access == "write" else "--ro-bind", str(path), str(path))
        elif path.is_dir():
            yield from ("--tmpfs", str(path))
        else:
            yield from ("--dev-bind", "/dev/null", str(path))


def _seatbelt(rules: Rules) -> Iterator[str]:
    """The lines of a sandbox-exec profile, in which the last rule that matches holds."""
    yield "(version 1) (deny default)"
    yield "(allow process-exec process-fork file-read* sysctl-read ipc-posix* pseudo-tty user-preference-read)"
    yield "(allow signal process-info* (target same-sandbox))"
    yield '(allow file-write-data file-ioctl (regex #"^/dev/(null|zero|ptmx|dtracehelper|fd/[0-9]+)$"))'
    # Names, certificates and the network, but neither the keychain nor a way to have launchd start a program.
    services = ("system.opendirectoryd.libinfo", "trustd.agent", "SystemConfiguration.configd", "dnssd.service")
    yield from (f'(allow mach-lookup (global-name "com.apple.{name}"))' for name in (*services, "FSEvents"))
    yield '(allow system-socket) (allow network-bind network-inbound (local ip "*:*"))'
    yield '(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))'
    for path, access in rules.items():
        place = f"(subpath {json.dumps(str(path), ensure_ascii=False)})"
        yield f"({'deny' if access == 'deny' else 'allow'} file-read-data {place})"
        yield f"({'allow' if access == 'write' else 'deny'} file-write* {place})"
        yield f"({'allow' if access == 'write' else 'deny'} network-bind network-outbound {place})"
