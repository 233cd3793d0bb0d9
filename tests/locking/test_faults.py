"""Lost tickets, junk in the folder, and disks that fail."""

import errno
import fcntl
import itertools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from onelane import Lock, LockError, LockLost, ReleaseFailed
from onelane.locking.directory import queues, stem_of
from onelane.locking.ticket import Ticket
from tests.locking.support import labels, python, stranger, ticket_files


@pytest.fixture
def fail(monkeypatch):
    """Make a system call fail, since a test cannot fill or break a real disk."""

    def fail(module, name, code, times=None):
        real, calls = getattr(module, name), itertools.count()

        def failing(*arguments, **options):
            if times is None or next(calls) < times:
                raise OSError(code, os.strerror(code))
            return real(*arguments, **options)

        monkeypatch.setattr(module, name, failing)
        return lambda: monkeypatch.setattr(module, name, real)

    return fail


def replace(ticket):
    ticket.with_name("copy").write_bytes(ticket.read_bytes())
    ticket.with_name("copy").replace(ticket)


@pytest.mark.parametrize("damage", [Path.unlink, replace, lambda ticket: shutil.rmtree(ticket.parents[1])])
def test_a_lost_ticket_cancels_the_work_and_raises(damage, locks):
    with pytest.raises(LockLost), Lock("k") as held:
        assert not held.cancelled
        damage(*ticket_files(locks))
        assert held.cancelled
    assert list(locks.glob("*")) == []


def test_a_holder_that_lost_its_ticket_does_not_release_its_successor(locks):
    held = Lock("k").acquire()
    ticket_files(locks)[0].unlink()
    with stranger():
        with pytest.raises(LockLost):
            held.release()
        assert labels() == ["stranger"]


def test_a_failed_release_raises_and_still_frees_the_lock(fail):
    with pytest.raises(ReleaseFailed, match="could not be removed"), Lock("k"):
        mend = fail(os, "unlink", errno.EROFS)
    mend()
    assert labels() == []


def test_a_failed_release_hides_no_exception(fail):
    with pytest.raises(KeyError) as caught, Lock("k"):
        mend = fail(os, "unlink", errno.EIO)
        raise KeyError
    mend()
    assert caught.value.__notes__[0].startswith("ReleaseFailed")


@pytest.mark.parametrize("call", [(os, "mkdir"), (os, "mkfifo"), (os, "listdir"), (os, "unlink"), (fcntl, "flock")])
def test_a_passing_error_is_retried(call, fail, locks):
    fail(*call, errno.EIO, times=2)
    with Lock("k", timeout=0) as held:
        assert not held.cancelled
    assert list(locks.iterdir()) == []


@pytest.mark.parametrize(
    ("call", "error", "code", "advice"),
    [
        ("write", errno.ENOSPC, "disk_full", "Free some space"),
        ("mkfifo", errno.EDQUOT, "disk_full", "Free some space"),
        ("mkdir", errno.EACCES, "unwritable", "that you can write to"),
        ("mkfifo", errno.EIO, "io_error", "healthy local disk"),
    ],
)
def test_a_lasting_error_names_its_remedy_and_leaves_nothing(call, error, code, advice, fail, locks):
    mend = fail(os, call, error)
    with pytest.raises(LockError, match=advice) as caught:
        Lock("k").acquire()
    mend()
    assert (caught.value.key, caught.value.code, list(locks.glob("*"))) == ("k", code, [])


def test_a_file_in_place_of_the_directory_is_refused_and_kept(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(LockError, match="a folder that you can write to"):
        Lock("k", directory=tmp_path / "file").acquire()
    assert (tmp_path / "file").read_text() == "mine"


def test_an_error_in_a_probe_never_means_dead(fail, locks):
    with stranger():
        waiter = Ticket.join(locks, "k", label="waiter")
        fail(fcntl, "flock", errno.ENOLCK, times=3)
        assert [waiter.holds() for _ in range(5)] == [False] * 5
        assert labels() == ["stranger", "waiter"]
        waiter.release()


@pytest.mark.parametrize("name", [".DS_Store", "7.x", f"{1:020}.{'a' * 16}", f"{'9' * 20}.{'a' * 16}", "x.bell"])
@pytest.mark.parametrize("make", [Path.touch, Path.mkdir, os.mkfifo, lambda path: path.symlink_to(path)])
def test_junk_blocks_nobody(name, make, locks):
    locks.mkdir(parents=True)
    make(Path(f"{stem_of(locks, 'k')}.{name}"))
    make(locks / f"junk-{name}")
    with Lock("k", timeout=0, label="me"):
        assert {key: len(places) for key, places in queues(locks).items()} == {"k": 1}


def test_what_a_crash_left_is_cleared(locks):
    locks.mkdir(parents=True)
    for number in (1, 10**19):
        Path(f"{stem_of(locks, 'k')}.{number:020}.{'a' * 16}").write_text("{")
        os.mkfifo(f"{stem_of(locks, 'k')}.{number:020}.{'b' * 16}.bell")
    Lock("k", timeout=0).acquire().release()
    assert list(locks.iterdir()) == []


@pytest.mark.parametrize("text", [b"", b"\xff\x00", b"[1]", b"3", b'{"format": 2}', b'{"format": 1, "pid": "x"}'])
def test_a_holder_with_a_corrupt_description_still_holds(text, locks):
    with stranger():
        ticket_files(locks)[0].write_bytes(text)
        assert Lock("k").try_acquire() is None
        assert labels() == ["an unknown process"]


def test_a_corrupt_history_starts_afresh(locks):
    Lock("k", history=3).acquire().release()
    next(locks.iterdir()).write_bytes(b"\xff[")
    Lock("k", history=3, label="after").acquire().release()
    assert [record.label for record in Lock("k").history()] == ["after"]


@pytest.mark.parametrize("name", ["history", "draft"])
@pytest.mark.parametrize("make", [Path.mkdir, os.mkfifo])
def test_junk_in_place_of_the_history_blocks_nobody(name, make, locks):
    locks.mkdir(parents=True)
    make(Path(f"{stem_of(locks, 'k')}.{name}"))
    Lock("k", history=3).acquire().release()
    assert (len(Lock("k").history()), labels()) == (make is os.mkfifo, [])


def test_a_system_without_flock_gets_a_clear_error():
    code = 'import sys; sys.modules["fcntl"] = sys.modules["resource"] = None; from onelane import Lock'
    assert "needs Linux or macOS" in subprocess.run(python(code, bare=True), capture_output=True, text=True).stderr
