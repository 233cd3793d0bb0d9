"""On PYTHONPATH, this makes named pipes behave as on macOS, where a reader never learns that the writer has died.

A reader that is also a writer sees no hang-up on Linux either.
"""

import os

_open = os.open


def open_without_hang_up(path, flags, *args, **kwargs):
    return _open(path, flags | os.O_RDWR if str(path).endswith(".bell") else flags, *args, **kwargs)


if __name__ == "sitecustomize":
    os.open = open_without_hang_up
