"""daemon.py FOLDER TRACE: leave an orphan in a session of its own, which keeps only one trace of where it came from."""

import os
import resource
import sys
import time

if __name__ == "__main__":
    folder, trace = sys.argv[1:]
    parent = os.getpid()
    if os.fork():
        os._exit(0)
    os.setsid()
    while os.getppid() == parent:
        time.sleep(0.01)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    if trace != "file":
        os.closerange(3, 1024)
    if trace != "limit" and sys.platform == "linux":
        resource.setrlimit(10, (resource.getrlimit(10)[1],) * 2)
    env = os.environ if trace == "variable" else {name: os.environ[name] for name in ("PATH", "TEST_WORLD")}
    os.execve("/bin/sh", ["sh", "-c", 'echo $$ > "$0/daemon.at"; exec sleep 600', folder], env)
