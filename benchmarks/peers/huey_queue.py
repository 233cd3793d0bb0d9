"""huey on SQLite, at its defaults, with one task that runs a shell line."""

import os
import subprocess

from huey import SqliteHuey

huey = SqliteHuey(filename=os.environ["HUEY_FILE"])


@huey.task()
def shell(line: str) -> None:
    subprocess.run(["bash", "-c", line], check=True)
