"""stubborn.py FOLDER: work that has let go of its tickets, ignores SIGTERM, and goes on until it is told to end."""

import os
import signal
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    os.closerange(3, 1024)
    signal.signal(signal.SIGTERM, lambda *_: (folder / "warned").touch())
    (folder / "stubborn.at").write_text(str(os.getpid()))
    while not (folder / "stubborn.open").exists():
        time.sleep(0.05)
