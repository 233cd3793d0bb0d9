"""Write text and an agent's Markdown as mrkdwn, Slack's own markup. Only here is text escaped for Slack."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from urllib.parse import quote

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node

from onelane.jobs.text import shorten

MAX_SECTION = 2900
_MAX_PROSE = 5000  # tables and links grow when laid out, and past this would crowd out a diff and its buttons
_MAX_ADDRESS = 2000
_SURE_TO_FIT = re.compile(r".{1,500}", re.DOTALL)  # a section, however much of it has to be escaped
_INVISIBLE = "\u200d"
_EMPHASIS = re.compile(r"(?<![^\W_])([*_~])(?=\S[^\n]{0,200}?\1)")
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_MARKS = {"strong": "*", "em": "_", "s": "~"}
_ADDRESS = re.compile(r"(https?://[^\s<>]*[^\s<>.,;:!?'\")\]])")

_Piece = list[str] | str  # a line in spans of mrkdwn that each fit a section, or preformatted text to be escaped


def escape(text: str) -> str:
    """Make Slack show a text as it is. Backticks in ones and twos are left, since they only change the typeface."""
    return _EMPHASIS.sub(rf"{_INVISIBLE}\1{_INVISIBLE}", _literal(text))


def fit(text: str, length: int) -> str:
    """Escape, then shorten without cutting through an entity."""
    return re.sub(r"&\w*…$", "…", shorten(escape(text[: length + 1]), length))


def link(label: str, url: str) -> str:
    address = quote(url[:_MAX_ADDRESS], safe="%/:?#[]@!$&'()*+,;=~").replace("&", "&amp;")
    if not re.match(r"https?://", url) or len(address) >= _MAX_ADDRESS:
        return fit(url, _MAX_ADDRESS)
    return f"<{address}|{fit(label, 300)}>"


def _literal(text: str) -> str:
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Slack looks for a bare @channel in the fallback text too, which has no `verbatim`.
    unpinged = re.sub(r"@(?=channel|here|everyone)", f"@{_INVISIBLE}", escaped)
    return re.sub(r"`{3,}", lambda fence: _INVISIBLE.join(fence[0]), unpinged)


def fenced(text: str) -> list[str]:
    """Fence all of a preformatted text, in as many sections as it takes."""
    lines = [_literal(piece) for line in text.split("\n") for piece in _SURE_TO_FIT.findall(line) or [""]]
    return [f"```\n{section}\n```" for section in pack(lines)]


def pack(lines: list[str], between: str = "\n") -> list[str]:
    """Join lines into as few sections as they fit in."""
    sections: list[str] = []
    for text in lines:
        if sections and len(sections[-1]) + len(text) < MAX_SECTION:
            sections[-1] += between + text
        else:
            sections.append(text)
    return [section.strip("\n") for section in sections if section.strip()]


def fenced_tail(text: str) -> str:
    escaped = _literal(text[-MAX_SECTION:])
    if len(escaped) > MAX_SECTION:
        escaped = "…" + re.sub(r"^\w*;", "", escaped[-MAX_SECTION:])
    return "```" + re.sub(r"^(?=`)|(?<=`)\Z", _INVISIBLE, escaped) + "```"


def from_markdown(markdown: str) -> list[str]:
    """Lay out Markdown in sections. What cannot be laid out is fenced as it stands."""
    pieces: list[_Piece] = []
    try:
        for node in Node(_PARSER.parse(markdown)).children:
            pieces += [[], *_block(node)]
    except RecursionError:  # the parser does not limit how deep emphasis nests
        return fenced(markdown)
    lines: list[str] = []
    for piece in pieces[1:]:
        lines += fenced(piece) if isinstance(piece, str) else pack(piece, between="") or [""]
    sections = pack(lines)
    return sections if len("".join(sections)) <= _MAX_PROSE else fenced(markdown)


def _block(node: Node) -> Iterator[_Piece]:
    match node.type:
        case "fence" | "code_block":
            yield node.content
        case "table":
            yield _table(node)
        case "hr":
            yield ["———"]
        case "heading":  # Slack cannot nest bold in bold
            yield ["*", *_text(_plain(node)), "*"]
        case "inline":
            yield from _lines(node)
        case "blockquote":
            for piece in _children(node):
                yield piece if isinstance(piece, str) else ["> ", *piece]
        case "bullet_list" | "ordered_list":
            for number, item in enumerate(node.children, int(node.attrs.get("start", 1))):
                bullet = "• " if node.type == "bullet_list" else f"{number}. "
                for index, piece in enumerate(_children(item)):
                    yield piece if isinstance(piece, str) else ["    " if index else bullet, *piece]
        case _:
            yield from _children(node)


def _children(node: Node) -> Iterator[_Piece]:
    return (piece for child in node.children for piece in _block(child))


def _lines(inline: Node) -> list[list[str]]:
    """Split a paragraph at every line break, since a program's plain output comes this way too."""
    lines: list[list[str]] = [[]]
    for child in inline.children:
        if child.type.endswith("break"):
            lines.append([])
        else:
            lines[-1] += _spans(child)
    return lines


def _spans(node: Node) -> Iterator[str]:
    url = str(node.attrs.get("href") or node.attrs.get("src") or "")
    if mark := _MARKS.get(node.type):
        yield mark
        yield from (span for child in node.children for span in _spans(child))
        yield mark
    elif node.type == "code_inline":
        yield from (f"`{_literal(text)}`" for text in _SURE_TO_FIT.findall(node.content))
    elif _ADDRESS.match(url):
        yield link(_plain(node) or url, url)
    else:
        for index, text in enumerate(_ADDRESS.split(_plain(node))):
            yield from [link(text, text)] if index % 2 else _text(text)


def _text(text: str) -> list[str]:
    return [escape(span) for span in _SURE_TO_FIT.findall(text)]


def _plain(node: Node) -> str:
    if node.children or node.is_nested:
        return "".join(map(_plain, node.children))
    return " " if node.type.endswith("break") else node.content


def _table(table: Node) -> str:
    rows = [[_plain(cell) for cell in row.children] for part in table.children for row in part.children]
    widths = [min(max(map(len, column)), 30) for column in zip_longest(*rows, fillvalue="")]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
