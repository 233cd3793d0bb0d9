"""Text in the shape of credentials. It is put together here, so that no file holds any."""

from base64 import b64encode
from hashlib import sha384

KEY_LINES = [b64encode(sha384(bytes([number])).digest()).decode() for number in range(4)]
RANDOM = "".join(filter(str.isalnum, KEY_LINES.pop()))[:40]
GITHUB_TOKEN = "gh" + "p_" + RANDOM[::-1][:36]
PRIVATE_KEY = "\n".join(["-----BEGIN RSA " + "PRIVATE KEY-----", *KEY_LINES, "-----END RSA " + "PRIVATE KEY-----", ""])
PLACEHOLDERS = [
    "ghp_" + "x" * 36,
    "ghp_" + "abcdefghijklmnopqrstuvwxyz0123456789",
    "sk-ant-api03-your-key-goes-here-replace-me",
    "sk-ant-api03-put-it-in-my-env-or-it-is-of-no-use",
    "xoxb-1234567890-your-bot-token-here",
    "xox" + f"b-17653672481-19874698323-{RANDOM[:24]}",
    "https://hooks.slack.com/services/" + "T00000000/B00000000/" + "X" * 24,
]
