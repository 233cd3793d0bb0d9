"""Tag a program, so that all it starts can be found after leaving its session and outliving its parent.

A tag is inherited in three ways, because a process may lose any one of them:

- a word in ONELANE_HELD, which `env -i` drops, and which macOS hides for system programs;
- an open file, which daemons and Python's `subprocess` close;
- on Linux, the value of a resource limit that the kernel no longer enforces.

`onelane lock` loads this for every program, so it imports little.
"""

import os
import resource
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from onelane.jobs import paths
from onelane.locking import syscalls
from onelane.locking.directory import TAG_SUFFIX

RLIMIT_LOCKS = 10


class Tag(NamedTuple):
    id: str  # 16 hexadecimal digits, like a ticket's
    file: str  # its name ends in the ID and TAG_SUFFIX

    @contextmanager
    def passed_on(self) -> Iterator[list[int]]:
        """Start the program in this block, with the descriptors that are yielded, and with `id` in ONELANE_HELD."""
        with ExitStack() as undo:
            if sys.platform == "linux":
                before = resource.getrlimit(RLIMIT_LOCKS)
                with suppress(ValueError):  # the hard limit is lower
                    resource.setrlimit(RLIMIT_LOCKS, (limit_for(self.id), before[1]))
                    undo.callback(resource.setrlimit, RLIMIT_LOCKS, before)
            descriptors = []
            with suppress(OSError):  # a full disk must not keep a job from cleaning it up
                undo.callback(os.close, file := syscalls.create(self.file))
                syscalls.try_flock(file)
                descriptors.append(syscalls.duplicate_high(file))
                undo.callback(os.close, descriptors[0])
            yield descriptors

    def remove(self) -> bool:
        """Remove its file, and say whether some process may still have the descriptors that came with it."""
        try:
            with open(self.file, "rb", buffering=0) as file:
                os.unlink(self.file)
                return not syscalls.try_flock(file.fileno())
        except OSError:
            return True


def limit_for(tag_id: str) -> int:
    """Return the resource limit that stands for a tag. It loses a bit, since Python takes a limit as signed."""
    return int(tag_id, 16) >> 1


def in_home(home: Path, tag_id: str = "") -> Tag:
    """Return the tag with this ID, or else a new one, with its file in the home."""
    tag_id = tag_id or os.urandom(8).hex()
    return Tag(tag_id, f"{paths.run(home)}/{tag_id}{TAG_SUFFIX}")
