"""An aiohttp server on one loopback port, in a thread of its own, that can go away and come back."""

import asyncio
import socket
import threading
from contextlib import suppress

from aiohttp import web


def _reserve(port):
    """Bound but not listening: callers are refused, and a parallel test is not given the port."""
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", port))
    return reserved


class Server:
    def __init__(self, tls=None):
        self._tls = tls
        self._socket = _reserve(0)
        self._port = self._socket.getsockname()[1]
        self._listener = None
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._port}"

    def start(self, routes):
        app = web.Application(client_max_size=2**30)
        app.add_routes(routes)
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, name="slack-stand-in", daemon=True)
        self._thread.start()
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        self.run(self._runner.setup())

    def stop(self):
        self.run(self._finish())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()
        self._socket.close()

    def spawn(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def run(self, coroutine):
        return self.spawn(coroutine).result(timeout=30)

    async def listen(self):
        if not self._listener:
            self._listener = await self.loop.create_server(
                self._runner.server, sock=self._socket, backlog=1024, ssl=self._tls
            )

    async def hang_up(self):
        if self._listener:
            # Closing is not enough: a child that another thread has just forked would keep it listening.
            with suppress(OSError):  # macOS cannot
                self._socket.shutdown(socket.SHUT_RD)
            self._listener.close()
            self._listener, self._socket = None, _reserve(self._port)
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()

    async def _finish(self):
        await self.hang_up()
        await self._runner.cleanup()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
