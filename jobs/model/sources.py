"""What a request to an agent comes with, beside its words: files, and the thread that it was made in."""

from msgspec import Struct

MOST_FILES = 10
LARGEST_FILE = 20_000_000  # bytes
MOST_POSTS = 50
LONGEST_POST = 4000  # characters


class Attachment(Struct, frozen=True, forbid_unknown_fields=True):
    """A file that is still where it was sent."""

    name: str
    url: str = ""  # empty if Slack has yet to be asked for it, or has none
    size: int = 0
    id: str = ""


class Thread(Struct, frozen=True, forbid_unknown_fields=True):
    channel: str
    root: str
    until: str  # the request's own message, or the time of its tap
    since: str | None = None  # for a revision, how far its agent has read already


class Sources(Struct, frozen=True, forbid_unknown_fields=True):
    """What the bot is to fetch for a job. Only the bot has the token for that."""

    files: tuple[Attachment, ...] = ()
    thread: Thread | None = None


class HeldFiles(Struct, frozen=True):
    """Files that came with no request, and wait for their sender's next one in the same conversation."""

    key: str
    files: tuple[Attachment, ...]
    at: float


class Post(Struct, frozen=True):
    """A message in a thread."""

    author: str
    request: str = ""  # what was written by someone who may instruct the agent
    data: str = ""  # all else


class Fetched(Struct, kw_only=True):
    """What the bot has made of a job's sources."""

    files: list[str] = []  # their paths, below the change's folder of files
    left_out: list[tuple[str, str]] = []  # each other file's name, and why
    posts: list[Post] = []
    posts_left_out: int = 0
    thread_fault: str = ""  # why the thread was not read
