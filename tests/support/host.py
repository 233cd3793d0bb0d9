"""A stand-in for a web host: a folder that deploys copy to, and a server on loopback that serves its page."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import ProxyHandler, build_opener

COPY = 'cp index.html "$LIVE/index.html" && echo "$ONELANE_COMMIT" >> "$LIVE/commits"'


@contextmanager
def serving(server):
    """Run an HTTP server in a thread until the block ends."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()


class Host(ThreadingHTTPServer):
    """`/healthz` answers 503 while the page says "broken". `requests` has the headers of each request."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        folder.mkdir()
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []

    @property
    def deployed(self):
        """Every commit that went out, in order."""
        file = self.folder / "commits"
        return file.read_text().split() if file.exists() else []

    @property
    def page(self):
        with build_opener(ProxyHandler({})).open(self.url) as answer:
            return answer.read().decode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        page = (self.server.folder / "index.html").read_bytes()
        self.send_response(503 if self.path == "/healthz" and b"broken" in page else 200)
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_):
        pass
