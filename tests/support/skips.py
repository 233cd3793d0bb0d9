"""Marks that skip a test on a machine that lacks something."""

import os
import shutil

import pytest


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root and setpriv, to act as another user"
)
