"""Read an agent's Markdown into what Slack can show: lines of spans, and preformatted text. Nothing is escaped here."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_MARKS = {"strong": "*", "em": "_", "s": "~"}
_ADDRESS = re.compile(r"(https?://[^\s<>]*[^\s<>.,;:!?'\")\]])")


class Span(NamedTuple):
    text: str
    kind: Literal["text", "markup", "code", "link"] = "text"
    url: str = ""


Piece = list[Span] | str  # a line, or preformatted text


def read(markdown: str) -> list[Piece]:
    pieces: list[Piece] = []
    try:
        for node in Node(_PARSER.parse(markdown)).children:
            pieces += [[], *_block(node)]
    except RecursionError:  # the parser does not limit how deep emphasis nests
        return [markdown]
    return pieces[1:]


def _block(node: Node) -> Iterator[Piece]:
    match node.type:
        case "fence" | "code_block":
            yield node.content
        case "table":
            yield _table(node)
        case "hr":
            yield [Span("———")]
        case "heading":  # Slack cannot nest bold in bold
            yield [Span("*", "markup"), Span(_plain(node)), Span("*", "markup")]
        case "inline":
            yield from _lines(node)
        case "blockquote":
            for piece in _children(node):
                yield piece if isinstance(piece, str) else [Span("> ", "markup"), *piece]
        case "bullet_list" | "ordered_list":
            for number, item in enumerate(node.children, int(node.attrs.get("start", 1))):
                bullet = "• " if node.type == "bullet_list" else f"{number}. "
                for index, piece in enumerate(_children(item)):
                    yield piece if isinstance(piece, str) else [Span("    " if index else bullet), *piece]
        case _:
            yield from _children(node)


def _children(node: Node) -> Iterator[Piece]:
    return (piece for child in node.children for piece in _block(child))


def _lines(inline: Node) -> list[list[Span]]:
    """Split a paragraph at every line break, since a program's plain output comes this way too."""
    lines: list[list[Span]] = [[]]
    for child in inline.children:
        if child.type.endswith("break"):
            lines.append([])
        else:
            lines[-1] += _spans(child)
    return lines


def _spans(node: Node) -> Iterator[Span]:
    url = str(node.attrs.get("href") or node.attrs.get("src") or "")
    if mark := _MARKS.get(node.type):
        yield Span(mark, "markup")
        yield from (span for child in node.children for span in _spans(child))
        yield Span(mark, "markup")
    elif node.type == "code_inline":
        yield Span(node.content, "code")
    elif _ADDRESS.match(url):
        yield Span(_plain(node) or url, "link", url)
    else:
        for index, text in enumerate(_ADDRESS.split(_plain(node))):
            yield Span(text, "link", text) if index % 2 else Span(text)


def _plain(node: Node) -> str:
    if node.children or node.is_nested:
        return "".join(map(_plain, node.children))
    return " " if node.type.endswith("break") else node.content


def _table(table: Node) -> str:
    rows = [[_plain(cell) for cell in row.children] for part in table.children for row in part.children]
    widths = [min(max(map(len, column)), 30) for column in zip_longest(*rows, fillvalue="")]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
