"""Tell what a shell line would run, as far as that is possible without running it."""

import re
import shlex
from collections.abc import Iterator
from itertools import dropwhile, groupby

_BEFORE_PROGRAM = re.compile(r"\w+=.*|-.*|if|then|elif|else|while|until|do|time|exec|env|nohup|[!{]")
_PROGRAM = re.compile(r"[\w./~][\w./+@ -]*")
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
# After these, a word in a program's place may be none, or may be found where only the shell knows.
_UNPREDICTABLE = re.compile(r"<<|\[\[|\(\(|=\(|[\w-]+\s*\(\s*\)|PATH=|(?<![\w./-])(?:case|eval|function|source)\s")


def programs(line: str) -> Iterator[str]:
    """Yield the programs that a line is sure to look for, on the PATH or from the folder that it starts in."""
    line = _UNPREDICTABLE.split(line)[0]
    substituted = ["".join(groups) for groups in _SUBSTITUTION.findall(line)]
    changed_folder = False
    for command in commands("\n".join([_SUBSTITUTION.sub("$_", line), *substituted])):
        program = next(dropwhile(_BEFORE_PROGRAM.fullmatch, command), "")
        if program == ".":
            return
        changed_folder = changed_folder or program in ("cd", "pushd")
        relative = "/" in program and not program.startswith(("/", "~"))
        if _PROGRAM.fullmatch(program) and not (changed_folder and relative):
            yield program


def commands(line: str) -> list[list[str]]:
    """Split a line into its simple commands, without their redirections."""
    line = re.sub(r'"(\$\(.*?\))"', r"\1", line.replace("\\\n", " "))
    line = re.sub(r"(?m)(?:^|\s)(?:#.*|[\d&]?>>?\s*&?[^\s;|&)]+)", " ", line)
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()`\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        return [list(words) for is_word, words in groupby(lexer, lambda word: bool(word.strip(";&|()`\n"))) if is_word]
    except ValueError:  # quoting that only bash understands, as in a here-document
        return [part.split() for part in re.split(r"[;&|()`\n]", line)]
