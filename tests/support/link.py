"""The network between one machine and a server on loopback: a TCP proxy that can withhold, delay and reset."""

import socket
import struct
import threading
import time
from contextlib import suppress
from queue import SimpleQueue


class Link:
    def __init__(self, server_port):
        self.round_trip = 0  # seconds that are added to each
        self.sent = 0  # how many times the machine has sent something
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = set()
        self._flowing = threading.Event()
        self._flowing.set()
        self._trap = None

    def __enter__(self):
        _start(self._accept)
        return self

    def __exit__(self, *_):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self.reset()
        self.repair()

    def cut(self):
        """Withhold everything in both directions, as a partition does. Neither end is told."""
        self._flowing.clear()

    def repair(self):
        """Deliver what was withheld, and all that follows."""
        self._flowing.set()

    def reset(self):
        """Break every open connection. New ones can be made."""
        _reset(*self._sockets)

    def break_at(self, *words, delivered=True, then=lambda: None):
        """Break the next connection that sends these words, in this order, as it sends the last.

        If that is `delivered`, the server acts on it and only its answer is lost. `then` runs just before the break.
        Return an event that is set after it.
        """
        sprung = threading.Event()
        self._trap = ([word.encode() for word in words], delivered, then, sprung)
        return sprung

    def _accept(self):
        with suppress(OSError):
            while True:
                _start(self._connect, self._listener.accept()[0])

    def _connect(self, machine):
        with machine, suppress(OSError), socket.create_connection(("127.0.0.1", self._server_port)) as server:
            ends = {machine, server}
            self._sockets |= ends
            seen, doomed = [], []

            def spring():
                _, _, then, sprung = doomed[0]
                then()
                _reset(*ends)
                sprung.set()

            def may_send(data):
                self.sent += 1
                if trap := self._trap:
                    words, delivered, _, _ = trap
                    while len(seen) < len(words) and words[len(seen)] in data:
                        seen.append(words[len(seen)])
                    if seen == words:
                        self._trap = None
                        doomed.append(trap)
                        return delivered or spring()
                return True

            answering = _start(self._carry, server, machine, lambda _: not doomed or spring())
            self._carry(machine, server, may_send)
            answering.join()
            self._sockets -= ends

    def _carry(self, source, sink, passes):
        on_the_way = SimpleQueue()

        def deliver():
            with suppress(OSError):
                while True:
                    due, data = on_the_way.get()
                    if (early := due - time.monotonic()) > 0:
                        time.sleep(early)
                    self._flowing.wait()
                    if not data:
                        return sink.shutdown(socket.SHUT_RDWR)
                    sink.sendall(data)

        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        delivering = _start(deliver)
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and passes(data):
                on_the_way.put((time.monotonic() + self.round_trip / 2, data))
        on_the_way.put((0, b""))
        delivering.join()


def _start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _reset(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            each.shutdown(socket.SHUT_RDWR)
