"""What counts as a secret, and how it is hidden in text and in streams."""

import os
import time
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onelane.jobs.masking import Masker
from onelane.jobs.secrets import is_env_file, known_secrets
from tests.deploys.samples import GITHUB_TOKEN, KEY_LINES, PRIVATE_KEY, RANDOM

SECRET = "s3cr€t/value+42"


def streamed(masker, pieces):
    stream = masker.stream()
    return "".join(map(stream.feed, pieces)) + stream.close()


def bytewise(text):
    return [bytes([byte]) for byte in text.encode()]


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"a {SECRET} b{SECRET}\n", "a [secret] b[secret]\n"),
        ("?key=s3cr%E2%82%ACt%2Fvalue%2B42", "?key=[secret]"),
        ('{"key": "s3cr\\u20act/value+42"}', '{"key": "[secret]"}'),
        ("s3cr€t/\x1b[1;31mvalue\x1b[0m+42", "[secret]"),
        ("s3cr€t\x1b]0;title\x07/val\0ue\x1b(B+42", "[secret]"),
        ("\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\\t1%\r2%\r\n\x07\u202e", "link\t1%\r2%\r\n"),
        ("postgres://ann:p@ss@db:5432/app", "postgres://[secret]@db:5432/app"),
        ("redis://:hunter2@cache", "redis://[secret]@cache"),
        ("fatal: 'http://abc123@host/r.git'", "fatal: 'http://[secret]@host/r.git'"),
        (f"https://{RANDOM}@host/r.git", "https://[secret]@host/r.git"),
        (f"> Authorization: Bearer {RANDOM}\n", "> Authorization: Bearer [secret]\n"),
        (f"token={GITHUB_TOKEN}.", "token=[secret]."),
        ("xox" + f"b-1234-{RANDOM}", "[secret]"),
        ("id " + "AK" + "IA" + "Q7" * 8, "id [secret]"),
        ("sk-" + f"ant-api03-{RANDOM}", "[secret]"),
        (".".join(["ey" + f"J{RANDOM}"] * 3), "[secret]"),
        (f"before\n{PRIVATE_KEY}after\n", "before\n[secret]\nafter\n"),
        ("".join(f"web | {line}\n" for line in PRIVATE_KEY.splitlines()), "web | [secret]\n"),
        ("".join(f"-{line}\n" for line in PRIVATE_KEY.splitlines()), "-[secret]\n"),
        (PRIVATE_KEY.replace("\n", "\\n"), "[secret]\\n"),
    ],
)
def test_secrets_are_hidden_however_the_text_arrives(text, masked):
    masker = Masker([SECRET])
    assert masker.mask(text) == masked
    assert masker.mask(masked) == masked
    assert streamed(masker, [text.encode()]) == masked
    assert streamed(masker, bytewise(text)) == masked


@pytest.mark.parametrize(
    "text",
    [
        "deployed 3f2a9c1d8e7b6a5f4c3d2e1f0a9b8c7d6e5f4a3b to production on port 8080\n",
        "https://example.com:8443/a@b https://registry.example/@scope/name ssh://git@host/r.git git@host:r.git",
        "task-proj-0123456789012345678901234567890123456789 npm_config_cache",
        "AK" + "IAIOSFODNN7EXAMPLE",
        "café ✓ 日本語",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert streamed(Masker([SECRET]), bytewise(text)) == text


def test_overlapping_secrets_leave_nothing_of_either():
    assert Masker(["abcdef", "defghi", "cd"]).mask("<abcdefghi>") == "<[secret]>"


def test_a_value_of_several_lines_is_hidden_when_its_lines_are_prefixed():
    masker = Masker(["first part\nsecond part"])
    assert streamed(masker, bytewise("1 first part\r\n2 second part\r\n")) == "1 [secret]\r\n2 [secret]\r\n"


def test_a_key_that_is_cut_short_is_hidden_and_what_follows_is_not():
    header = PRIVATE_KEY.splitlines()[0]
    stream = Masker([]).stream()
    shown = stream.feed(f"{header}\n{KEY_LINES[0]}\n".encode()) + stream.feed(b"building\n" * 3000)
    assert shown == f"{header}\n[secret]\n" + "building\n" * 3000


def test_a_line_is_passed_on_as_soon_as_it_ends():
    stream = Masker([SECRET]).stream()
    assert [stream.feed(piece) for piece in (b"one\ns3c", b"ond\r", b"end")] == ["one\n", "s3cond\r", ""]
    assert stream.close() == "end"


def test_bytes_that_are_not_utf8_are_replaced():
    assert streamed(Masker([SECRET]), [b"\xff\xfe" + SECRET.encode() + b"\xe2"]) == "��[secret]�"


PIECES = [SECRET, SECRET[:5], SECRET[5:], "\x1b[32m", "\x1b", "\n", "\r", " ", "é", PRIVATE_KEY, "http://a:b@c"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES)), st.integers(1, 50))
def test_the_size_of_reads_makes_no_difference(pieces, size):
    masker, data = Masker([SECRET]), "".join(pieces).encode()
    reads = [data[start : start + size] for start in range(0, len(data), size)]
    assert streamed(masker, reads) == masker.mask(data.decode())


def test_an_endless_line_flows_in_flat_memory_and_leaks_nothing():
    stream, data = Masker([SECRET]).stream(), f"{SECRET}....".encode() * 100_000
    dots = 0
    tracemalloc.start()
    for start in range(0, len(data), 4099):
        shown = stream.feed(data[start : start + 4099])
        assert set(shown.replace("[secret]", "")) <= {"."}
        dots += shown.count(".")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert dots + stream.close().count(".") == 400_000
    assert peak < 3_000_000


@pytest.mark.parametrize("unit", ["a", "://", "://a:", "eyJ", "\x1b]", "\x1b[1", "-", "sk-", PRIVATE_KEY[:40]])
def test_no_repeated_text_makes_masking_slow(unit):
    masker, started = Masker(["a" * 30 + "b"]), time.process_time()
    text = unit * (500_000 // len(unit))
    masker.mask(text)
    streamed(masker, [text.encode()])
    assert time.process_time() - started < 5


@pytest.fixture
def bare_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})


@pytest.mark.usefixtures("bare_environment")
class TestKnownSecrets:
    @pytest.mark.parametrize(
        ("name", "value", "secret"),
        [
            ("API_TOKEN", "hunter", "hunter"),
            ("DB_PASSWORD", "12345678", "12345678"),
            ("SECRET_KEY_BASE", "two words", "two words"),
            ("AWS_SECRET_ACCESS_KEY", f"/{RANDOM}", f"/{RANDOM}"),
            ("DATABASE_URL", "postgres://app:tiger99@db/app", "tiger99"),
            ("DEPLOY_HOOK", f"https://ci.example/{RANDOM}", f"https://ci.example/{RANDOM}"),
            ("WHATEVER", RANDOM, RANDOM),
        ],
    )
    def test_secret_values_are_known(self, tmp_path, name, value, secret):
        (tmp_path / ".env.local").write_text(f'\ufeffexport {name}="{value}"\r\n')
        assert known_secrets({}, [], [tmp_path]) == {secret}
        assert known_secrets({name: value}, [], []) == {secret}

    @pytest.mark.parametrize(
        ("name", "value"),
        [
            ("NODE_ENV", "production"),
            ("STAGE", "canary"),
            ("PORT", "8080"),
            ("REGION", "eu-central-1"),
            ("DEPLOY_TO", "deploy@web1.example.com:/srv/site"),
            ("SSH_KEY", "/home/ann/.ssh/id_ed25519"),
            ("SITE_URL", "https://example.com/blog/2024"),
            ("NEXT_PUBLIC_API_KEY", RANDOM),
            ("VERCEL_PROJECT_ID", f"prj_{RANDOM}"),
            ("IMAGE_TAG", RANDOM[1:]),
            ("DATABASE_URL", "postgres://postgres:postgres@localhost/app"),
            ("API_KEY", "your-key-here"),
            ("USE_AUTH", "true"),
            ("API_TOKEN", ""),
        ],
    )
    def test_ordinary_values_are_not_secret_even_when_listed(self, tmp_path, name, value):
        (tmp_path / ".env").write_text(f"{name}={value}\n")
        assert known_secrets({name: value}, [name], [tmp_path]) == set()

    def test_the_environment_counts_by_name(self):
        os.environ.update(NPM_TOKEN="one-1111", LISTED="two-2222", SESSION=RANDOM, PWD="/srv/x9Y8z7W6v5U4t3")
        assert known_secrets({}, ["LISTED"], []) == {"one-1111", "two-2222"}

    def test_the_apps_of_a_monorepo_count_and_templates_and_packages_do_not(self, tmp_path):
        files = ["apps/web/.env.local", "prod.env", ".env.example", "node_modules/x/.env", ".git/.env", ".env/bin/x"]
        for number, name in enumerate(files):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(b"\xff not a setting\nTOKEN=value-%d\n" % number)
        os.mkfifo(tmp_path / ".env.pipe")
        assert known_secrets({}, [], [tmp_path, tmp_path / "gone"]) == {"value-0", "value-1"}


def test_env_files_are_told_from_templates():
    assert all(map(is_env_file, [".env", ".ENV", ".env.production", ".env.local.bak", "prod.env"]))
    assert not any(map(is_env_file, [".env.example", ".env.local.sample", "example.env", ".envrc", "env.py"]))
