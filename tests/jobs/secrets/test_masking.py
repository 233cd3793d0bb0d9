"""What counts as a secret, and how it is hidden in text and in streams."""

import html
import json
import os
import random
import shlex
import string
import subprocess
import time
import tracemalloc
from base64 import b64encode, encodebytes, urlsafe_b64encode
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onelane.jobs.secrets.known import KnownSecrets, is_env_file, keeps_secrets
from onelane.jobs.secrets.mask import Masker, credential_in
from tests.support.credentials import GITHUB_TOKEN, KEY_LINES, PLACEHOLDERS, PRIVATE_KEY, RANDOM
from tests.support.processes import wait_for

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
        *PLACEHOLDERS,
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert streamed(Masker([SECRET]), bytewise(text)) == text


def test_overlapping_secrets_leave_nothing_of_either():
    assert Masker(["abcdef", "defghi", "cd"]).mask("<abcdefghi>") == "<[secret]>"


def in_bash(line):
    def printed(secret):
        return subprocess.check_output(["bash", "-c", line], env={"V": secret}, stderr=subprocess.STDOUT, text=True)

    return printed


ENCODINGS = {
    "set -x": in_bash('set -x; : "$V"'),
    "export -p": in_bash("export -p | grep V="),
    "printf %q": in_bash('printf %q "$V"'),
    "shlex": shlex.quote,
    "encodeURIComponent": lambda secret: quote(secret, safe="!*'()"),
    "encodeURI": lambda secret: quote(secret, safe="!*'();/?:@&=+$,#"),
    "form": quote_plus,
    "a URL in a URL": lambda secret: quote(quote(secret, safe=""), safe=""),
    "JSON in JSON": lambda secret: json.dumps(json.dumps(secret)),
    "PHP's JSON": lambda secret: json.dumps(secret).replace("/", "\\/"),
    "bytes": lambda secret: repr(secret.encode()),
    "HTML": html.escape,
}
AWKWARD = ["it's-a-Vq7kite93", "Hn4moss$fern61z", "Vq7/kite lamp!93@x", 'Vq7"é\\kite`&<😀z']


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("secret", AWKWARD)
def test_a_secret_is_hidden_however_it_is_escaped(secret, encoding):
    shown = streamed(Masker([secret]), bytewise(ENCODINGS[encoding](secret)))
    assert "[secret]" in shown
    assert not any(part in shown for part in ("Vq7", "kite", "moss", "fern"))


@pytest.mark.parametrize("encode", [b64encode, urlsafe_b64encode, encodebytes])
@pytest.mark.parametrize("around", ["{}", "{}\n", "user:{}", "ann:{}", "me:{} and more"])
@pytest.mark.parametrize("secret", [*AWKWARD, "hunter", RANDOM * 5])
def test_a_secret_is_hidden_in_base64(secret, around, encode):
    encoded = encode(around.format(secret).encode()).decode().strip()
    shown = streamed(Masker([secret]), bytewise(f"auth {encoded} sent"))
    assert shown.replace("[secret]\n", "") == "auth [secret] sent"


def test_random_tokens_are_not_taken_for_placeholders():
    chance, alphabet = random.Random(1), string.ascii_letters + string.digits
    kinds = [("gh" + "p_", alphabet, 36), ("AK" + "IA", string.ascii_uppercase + "234567", 16)]
    kinds += [("xox" + "b-1234567890-1234567890-", alphabet, 24), ("sk-" + "ant-api03-", alphabet + "-_", 95)]
    tokens = [start + "".join(chance.choices(letters, k=size)) for start, letters, size in kinds for _ in range(500)]
    assert [token for token in tokens if not credential_in(token)] == []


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
def folder(tmp_path, monkeypatch):
    """A repository, on a machine with no secret in its environment."""
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"]})
    subprocess.run(["git", "init", "-q", tmp_path / "site"], check=True)
    return tmp_path / "site"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def learned(folder, files=(), listed=()):
    """What is known once these files are written. `../.env` is onelane's own."""
    write(folder, dict(files))
    known = KnownSecrets(folder.parent, listed)
    known.learn([folder])
    return known


@pytest.mark.parametrize("file", [".env.local", "../.env"])
@pytest.mark.parametrize(
    ("name", "value", "secret", "sure"),
    [
        ("API_TOKEN", "hunter", "hunter", False),
        ("DB_PASSWORD", "12345678", "12345678", False),
        ("DB_PASSWORD", "password123", "password123", False),
        ("DB_PASSWORD", "your-Vq7kite93", "your-Vq7kite93", True),
        ("SECRET_KEY_BASE", "more than two words", "more than two words", True),
        ("AWS_SECRET_ACCESS_KEY", f"/{RANDOM}", f"/{RANDOM}", True),
        ("MAPS_KEY", RANDOM, RANDOM, True),
        ("VAULT_SECRET_ID", RANDOM, RANDOM, True),
        ("DATABASE_URL", "postgres://app:tiger99@db/app", "tiger99", True),
        ("DATABASE_PUBLIC_URL", "postgres://app:tiger99@db/app", "tiger99", True),
        ("WAREHOUSE", "Server=db;User Id=sa;Password=Tr0ub4dor&3;", "Tr0ub4dor&3", True),
        ("DB", "host=db password=Wq3lemon9tree user=app", "Wq3lemon9tree", True),
        ("DB_URL", "jdbc:postgresql://db/app?user=app&password=Kk5plum2pie&ssl=true", "Kk5plum2pie", True),
        ("FEED", f"https://api.example/news?api_key={RANDOM}", RANDOM, True),
        ("BASIC_AUTH", "deploy:Mm7grape3vine", "Mm7grape3vine", False),
        ("SESSION_SECRET", "test_session_secret", "test_session_secret", False),
        ("JWT_SECRET", "thisisasamplesecret", "thisisasamplesecret", False),
        ("SECRET_KEY", "supersecretkey123", "supersecretkey123", False),
        ("SMTP_PASSWORD", "email-server-password", "email-server-password", False),
        ("DB_PASSWORD", "greatest-devil-of-all", "greatest-devil-of-all", True),
        ("DEPLOY_HOOK", f"https://ci.example/{RANDOM}", f"https://ci.example/{RANDOM}", True),
    ],
)
def test_a_likely_secret_is_masked_and_a_sure_one_is_named(folder, file, name, value, secret, sure):
    known = learned(folder, {file: f'\ufeffexport {name}="{value}"\r\n'})
    assert known.masker.mask(f"<{secret}>") == "<[secret]>"
    assert (name in (known.describe_secret_in(f"<{secret}>") or "")) == sure


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_projects_file_is_read_as_any_program_might_read_it(folder, ending):
    lines = ["A_TOKEN = first-1 # note", "not a setting", r"B_TOKEN='k7\\Qp2x9'", "# C_TOKEN=retired-3"]
    lines.append('# or run: "export D_TOKEN=quoted-4" first')
    assert learned(folder, {".env": ending.join(lines)}).sure.keys() == {
        "first-1",
        r"k7\\Qp2x9",
        r"k7\Qp2x9",
        "retired-3",
        "quoted-4",
    }


def test_a_value_that_only_looks_random_is_masked_and_refuses_nothing(folder):
    known = learned(folder, {".env": f"WHATEVER={RANDOM}"})
    assert (known.masker.mask(RANDOM), known.sure) == ("[secret]", {})


@pytest.mark.parametrize(
    ("line", "files"),
    [
        *(
            (line, [".env", "../.env"])
            for line in (
                *("NODE_ENV=production", "STAGE=canary", "PORT=8080", "REGION=eu-central-1", "USE_AUTH=true"),
                *("DEPLOY_HOST=web1", "HEROKU_APP=acme-shop-staging", "DEPLOY_PATH=apps/web", "PRIMARY=db-02"),
                *("DEPLOY_TO=deploy@web1.example.com:/srv/site", "SSH_KEY=/home/ann/.ssh/id_ed25519"),
                *("SITE_URL=https://example.com/blog/2024", "DATABASE_URL=postgres://postgres:postgres@localhost/app"),
                *(f"NEXT_PUBLIC_API_KEY={RANDOM}", f"VERCEL_PROJECT_ID=prj_{RANDOM}", f"IMAGE_TAG={RANDOM}"),
                *("API_KEY=your-key-here", "SECRET_KEY=changethis", "STRIPE_SECRET_KEY=sk_test_***", "API_TOKEN="),
                *("MAX_TOKENS=100000", "NPM_TOKEN=${NPM_TOKEN}", "API_TOKEN=$(pass show api)"),
                *("DB_PASSWORD=!!!SET DB_PASSWORD!!!", "DB=host=db user=app sslmode=require"),
                *("NO_PROXY=localhost,127.0.0.1,.corp.example,10.0.0.0/8", "no_proxy=localhost,db"),
                f"CLIENT_SECRET=Kq3{'x' * 24}j58mQ",
            )
        ),
        *((line, [".env"]) for line in ("SESSION_KEY=session", "CACHE_KEY=users", "SORT_KEY=last_seen_at")),
        (f"BUILT_FROM={'3f2a9c1d8e' * 4}", [".env"]),
    ],
)
def test_ordinary_values_are_not_secret_even_when_listed(folder, line, files):
    known = learned(folder, dict.fromkeys(files, line), [line.partition("=")[0]])
    assert (known.masker.mask(line), known.sure) == (line.replace("postgres:postgres", "[secret]"), {})


@pytest.mark.parametrize("name", ["SMTP_USERNAME", "SESSION_ID", "PING_ID"])
def test_a_random_name_or_id_that_is_kept_with_the_secrets_is_masked_and_refuses_nothing(folder, name):
    known = learned(folder, {"../.env": f"{name}={RANDOM}"})
    assert (known.masker.mask(RANDOM), known.sure) == ("[secret]", {})


def test_the_environment_counts_by_name(folder):
    os.environ.update(NPM_TOKEN="one-1111", LISTED="two-2222", SESSION=RANDOM, PWD="/srv/x9Y8z7W6v5U4t3")
    masker = learned(folder, listed=["LISTED"]).masker
    assert masker.mask(f"one-1111 two-2222 {RANDOM} /srv/x9Y8z7W6v5U4t3").count("[secret]") == 2
    assert masker.mask("one-1111 two-2222") == "[secret] [secret]"


ACCOUNT = {"type": "service_account", "client_secret": "of-the-client", "scopes": ["write"], "key": PRIVATE_KEY}


@pytest.mark.parametrize(
    "value",
    [
        json.dumps(ACCOUNT),
        json.dumps({"installed": ACCOUNT}, indent=2),
        b64encode(json.dumps(ACCOUNT).encode()).decode(),
        f"type: service_account\nclient_secret: of-the-client\nmode: write\nkey: |\n{PRIVATE_KEY}",
    ],
    ids=["JSON", "indented JSON", "JSON in base64", "YAML"],
)
def test_a_structured_secret_is_masked_by_its_values(folder, value):
    masker = learned(folder, {"../.env": f"ACCOUNT='{value}'"}).masker
    assert masker.mask(f"of-the-client {KEY_LINES[1]}") == "[secret] [secret]"
    assert not masker.holds_secret('"type": "service_account",\n"scopes": [\n"write"\n]\nmode: write')
    assert "of-the-client" not in streamed(masker, [value.encode()])
    assert masker.mask(b64encode(value.encode()).decode()) == "[secret]"


def test_a_value_of_several_lines_is_hidden_when_its_lines_are_prefixed(folder):
    masker = learned(folder, {"../.env": 'CODES="first part\\nsecond part"'}).masker
    assert streamed(masker, bytewise("1 first part\r\n2 second part\r\n")) == "1 [secret]\r\n2 [secret]\r\n"


def test_every_app_of_a_monorepo_counts_and_templates_and_packages_do_not(folder):
    read = ["packages/p399/src/deep/.env.local", "prod.env", ".deploy/.env", "ignored/prod/.env", ".envs/.live/.web"]
    passed_over = [".env.example", "node_modules/x/.env", ".git/.env", "src/settings.py", ".envs/py/lib/auth.py"]
    write(folder, {f"packages/p{number}/index.js": "" for number in range(400)} | {".gitignore": "ignored/"})
    write(folder, {name: f'BROKEN="no end\nTOKEN="value of {name}"\n' for name in (*read, *passed_over)})
    os.mkfifo(folder / ".env.pipe")
    known = learned(folder)
    known.learn([folder / "gone"])
    assert known.sure == {f"value of {name}": f"TOKEN in {name}" for name in read}


def test_a_folder_is_listed_once_until_it_changes_and_a_large_ignored_one_only_in_part(folder, monkeypatch):
    write(folder, {f"{top}/{number}/file": "" for top in ("src", "build") for number in range(100)})
    known, listed = learned(folder, {".gitignore": "build", ".env": "TOKEN=value-1"}), []
    for real in (os.scandir, os.listdir):
        monkeypatch.setattr(os, real.__name__, lambda path, real=real: listed.append(path) or real(path))

    def listings():
        listed.clear()
        known.learn_again()
        return listed

    wait_for(lambda: not listings())
    write(folder, {"src/7/.env": "TOKEN=value-2", ".env": "TOKEN=value-3", "build/99/.env": "TOKEN=value-4"})
    assert listings() == [str(folder / "src/7")]
    assert known.sure.keys() == {"value-1", "value-2", "value-3"}

    write(folder, {"src/8/was/a/leaf/.env": "TOKEN=value-5"})
    known.learn_again()
    assert "value-5" in known.sure


def test_env_files_are_told_from_templates():
    real = [".env", ".ENV", ".env.production", ".env.local.bak", ".env-local", "prod.env"]
    templates = [".env.example", ".env.local.sample", "example.env", "env.py", ".environment"]
    assert all(is_env_file(name) and keeps_secrets(f"app/{name}") for name in real)
    assert not any(is_env_file(name) or keeps_secrets(name) for name in templates)
    assert not is_env_file(".envrc")
