"""A terminal's arguments as a line, with the quoting that the shell removed put back."""

import re
from collections.abc import Collection, Sequence

from onelane.jobs.commands.tokenize import DASHES, INNER_COLON, LINK, in_quotes, quote, split_verb
from onelane.jobs.commands.verbs import VERBS, Verb

_SWITCHES = ("--yes", "-y", "--reentrant")
_OPTIONS = (*_SWITCHES, "--json", "--help", "-h")
_MESSAGE_OPTIONS = ("-m", "--message")


def from_arguments(argv: Sequence[str]) -> str:
    """The line that means what these arguments mean. One argument alone is a whole line."""
    switches, arguments = take_options(argv, _SWITCHES)
    if not arguments:
        return " ".join(switches)
    end = _colon(arguments) + 1
    (first, *rest), prose = arguments[:end], arguments[end:]
    verb = VERBS.get(first.lower())
    if verb and verb.prompts:
        rest = rest if prose else _with_prompt(rest)
    elif verb and "message" in verb.takes:
        rest = _with_message(rest)
    elif verb:
        rest = [quote(argument) if "lock" in verb.takes else _word(argument) for argument in rest]
    joined = " ".join([first, *rest, *prose])
    # Switches move to just after the verb, since at the end of a prompt they would be read as part of it.
    return re.sub(r"[^\s:]+", lambda word: " ".join([word[0], *switches]), joined, count=1)


def take_options(argv: Sequence[str], names: Collection[str]) -> tuple[list[str], list[str]]:
    """The arguments that are options with these names, and all the others. Nothing in prose is an option."""
    arguments = list(argv)
    end = _colon(arguments)
    option, _, prose = "".join(arguments[end : end + 1]).partition(":")
    if option in names:  # `--json:`
        arguments[end : end + 1] = [option, ":", *filter(None, [prose])]
        end += 1
    taken = {
        index
        for index in range(end)
        if arguments[index] in names and not _is_message(arguments, index) and not _in_prompt(arguments, index)
    }
    others = [argument for index, argument in enumerate(arguments) if index not in taken]
    return [arguments[index] for index in sorted(taken)], others


def _colon(arguments: list[str]) -> int:
    """Which argument has the colon that starts the prose, or one past the last. In quotes it is only text."""
    words = _without_options(arguments)
    verb = _verb(words)
    for index, argument in enumerate(arguments if not verb or verb.heeds_colon else []):
        quoted = _is_phrase(argument) and argument != words[0]
        colons = argument if verb and verb.prompts else INNER_COLON.sub("", LINK.sub("", argument))
        if ":" in colons and not quoted and not _is_message(arguments, index):
            return index
    return len(arguments)


def _is_message(arguments: list[str], index: int) -> bool:
    return arguments[index].startswith("--message=") or (index > 0 and arguments[index - 1] in _MESSAGE_OPTIONS)


def _in_prompt(arguments: list[str], index: int) -> bool:
    """Whether an argument is a word of a prompt that has no colon. Unless it is in quotes, that runs to the end."""
    before, after = _without_options(arguments[:index]), _without_options(arguments[index + 1 :])
    verb = _verb(before)
    if not (verb and verb.prompts):
        return False
    match before[1:]:
        case []:
            return False
        case [_]:  # a project or a number, unless it is the first word of `ask add --json output`
            return bool(after) and not ("job" in verb.takes or after[0] == ":" or _is_phrase(after[0]))
        case [_, prompt] if not after:
            return not _is_phrase(prompt)
    return True


def _without_options(arguments: list[str]) -> list[str]:
    return [argument for argument in arguments if argument not in _OPTIONS]


def _verb(words: list[str]) -> Verb | None:
    return VERBS.get(split_verb(" ".join(words))[0])


def _with_prompt(arguments: list[str]) -> list[str]:
    """In `ask site "…"` the quotes show where the prompt starts, and a colon is how a line says that."""
    *head, prompt = arguments or [""]
    subjects = [word for word in head if word not in _SWITCHES]
    was_quoted = _is_phrase(prompt) or prompt.startswith((":", *DASHES))
    # A colon may be there already, as in `ask site: "…"` or `ask "site: …"`.
    is_marked = re.match(r"[\w.-]*:" if subjects else r"[\w.-]+:", " ".join([*subjects, prompt]))
    if was_quoted and len(subjects) <= 1 and not is_marked and not any(map(_is_phrase, subjects)):
        return [" ".join(head) + ":", prompt]
    return arguments


def _with_message(arguments: list[str]) -> list[str]:
    words: list[str] = []
    for argument in arguments:
        previous = words[-1] if words else ""
        if argument.startswith("--message="):
            words.append(in_quotes(argument.partition("=")[2]))
        elif previous in _MESSAGE_OPTIONS or (_is_phrase(argument) and previous.lower() not in ("for", "until")):
            words.append(in_quotes(argument))
        else:
            words.append(argument)
    return words


def _word(argument: str) -> str:
    if named := re.fullmatch(r"([\w-]+=)(.*)", argument, re.DOTALL):
        return named[1] + quote(named[2])
    return in_quotes(argument) if _is_phrase(argument) else argument


def _is_phrase(argument: str) -> bool:
    return argument.split() != [argument]
