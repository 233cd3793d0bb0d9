"""A project with a target, and a web server on loopback that serves whatever was deployed to it."""

import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import ProxyHandler, build_opener

from tests.support.world import Repository, wait_for

COPY = 'cp index.html "$LIVE/index.html" && echo "$ONELANE_COMMIT" >> "$LIVE/commits"'


def toml(**keys):
    def value(item):
        if isinstance(item, dict):
            return "{ " + ", ".join(f"{name} = {value(each)}" for name, each in item.items()) + " }"
        return f"[{', '.join(map(value, item))}]" if isinstance(item, list) else json.dumps(item)

    return "".join(f"{name} = {value(item)}\n" for name, item in keys.items())


class Site:
    def __init__(self, world):
        self.world = world
        self.folder = world.project("site")
        self.live = world.root / "live"
        self.live.mkdir()
        self.requests = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._stack = ExitStack()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02]).start()
        self._stack.enter_context(self._server)
        self._stack.callback(self._server.shutdown)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def configure(self, *, project=None, more="", stored=None, **target):
        """The target `production` gets these keys. `more` is further tables, and `stored` is onelane's `.env`."""
        self.world.configure(
            f"[projects.site]\n{toml(path=str(self.folder), **project or {})}"
            f"{self.target('production', **target)}{more}",
            stored,
        )

    def target(self, name, **keys):
        return f"[projects.site.targets.{name}]\n" + toml(**{"steps": COPY, "env": {"LIVE": str(self.live)}} | keys)

    def push(self, page):
        return self.folder.commit({"index.html": page}, f"Say {page}", push=True)

    def release(self, page):
        """Push a page and deploy it from the terminal, however that ends."""
        commit = self.push(page)
        self.world.onelane("deploy site production --yes")
        return commit

    def failure(self, line):
        """What the terminal says of a command that must fail."""
        done = self.world.onelane(line)
        assert done.returncode == 1, done
        return done.stdout + done.stderr

    @property
    def checkout(self):
        """The one that onelane keeps for `production`."""
        return Repository(self.world.home / "checkouts/site/targets/production/site", self.world.env)

    @property
    def deployed(self):
        """Every commit that went out, in order."""
        file = self.live / "commits"
        return file.read_text().split() if file.exists() else []

    @property
    def page(self):
        with build_opener(ProxyHandler({})).open(self.url) as answer:
            return answer.read().decode()

    def asked(self, number, times=1):
        """Wait until a job has asked so many times, and return its card."""
        store, slack = self.world.store, self.world.slack
        wait_for(
            lambda: (job := store.jobs.get(number)) and (job.finished or len(job.approvals) == times - 1),
            explain=slack.transcript,
        )
        job = self.world.wait_for_job(number, "asking", "succeeded", "failed", "skipped")
        assert job.state == "asking", job

        def card():
            asking = (card for card in slack.messages() if "Decline" in card.buttons)
            return next((card for card in asking if card.buttons["Decline"].endswith(job.question.ref)), None)

        return slack.wait_for(card)

    def _handler(self):
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                site.requests.append(self.headers)
                page = (site.live / "index.html").read_bytes()
                self.send_response(503 if self.path == "/healthz" and b"broken" in page else 200)
                self.end_headers()
                self.wfile.write(page)

            def log_message(self, *_):
                pass

        return Handler
