"""Read `ask` and `revise`, whose prose may follow the last word with nothing to mark where it starts."""

import re

from msgspec.structs import replace

from onelane.jobs.commands.format import offer
from onelane.jobs.commands.grammar import job_number
from onelane.jobs.commands.suggest import target_names
from onelane.jobs.commands.tokenize import DASHES, Scanner
from onelane.jobs.commands.verbs import VERBS
from onelane.jobs.config.names import find, nearest
from onelane.jobs.config.schema import Config
from onelane.jobs.model.command import Command, Refusal, unique
from onelane.jobs.text import excerpt

_SWITCH = re.compile(rf"[{DASHES}]{{1,2}}(yes|y|reentrant)(?![^\s:])", re.IGNORECASE)
# A name or a number that opens the text. There is no `rest` if it is only part of a word, as in "site's".
_OPENING = re.compile(r"[`*]?(?P<word>#?\w(?:[\w.-]*[\w-])?)(?:[`*]?[,.!?]?(?![^\s:])(?P<rest>.*))?", re.DOTALL)

_EMOJI = re.compile(r":[\w+-]+:")  # as Slack delivers them
_VERDICT = re.compile(
    "approved?|lgtm|sgtm|ok(ay)?|k|yes|yep|yeah|yup|sure|go|do|done|good|great|perfect|nice|fine|cool|awesome|excellent"
    "|amazing|beautiful|brilliant|lovely|love|works|thanks?|thx|ty|cheers|confirm(ed)?|accept(ed)?|ready|alright"
    "|like|happy|spot|neat|sweet|superb|wonderful|fantastic|exactly"
    "|ship(it)?|deploy|land|merge|commit|sync|push|publish|release|propose|discard|diff"
)
_SMALL_TALK = re.compile(
    "a|ahead|all|and|can|changes?|could|for|i|is|it|job|let|lets|live|looking|looks?|lot|me|much|now|out|please|prod"
    "|really|right|s|seems|so|sounds|that|thats|the|then|this|to|us|very|we|well|with|work|you"
    r"|am|enough|into|just|m|main|master|on|one|show|stuff|wanted|what|\d+"
)


def is_verdict(text: str, config: Config) -> bool:
    """Whether a text only approves of a change or says what to do with it, and so holds no request for an agent."""
    names = {name.casefold() for name in (*config.projects, *target_names(config))}
    words = set(re.findall(r"\w(?:[\w.-]*\w)?", _EMOJI.sub(" ", text).casefold()))
    others = {word for word in words if not _VERDICT.fullmatch(word)}
    says_one = others != words or words <= {"1"}  # an emoji or +1 is one too
    return says_one and all(word in names or _SMALL_TALK.fullmatch(word) for word in others)


def draft_prompt(verb: str, text: str, config: Config, here: str | None) -> Command:
    """The command that `text` completes. Its project is None if the line names none."""
    whole, marked = _with_prose(Command(verb), text)
    opening = _OPENING.match(whole.text or "")
    if "job" in VERBS[verb].takes:  # after a colon, a number is prose
        command = replace(whole, job=job_number(verb, "")) if marked else _revision(whole, opening)
    else:
        command = _request(whole, opening, config, here) if opening and not marked else whole
    if not command.text:
        raise Refusal(f"What should the agent do? Write `{VERBS[verb].usage}`, with your request for TEXT.")
    return command


def _revision(whole: Command, opening: re.Match[str] | None) -> Command:
    if not opening or opening["rest"] is None:
        return replace(whole, job=job_number(whole.verb, whole.text or ""))
    return replace(_with_prose(whole, opening["rest"])[0], job=job_number(whole.verb, opening["word"]))


def _request(whole: Command, opening: re.Match[str], config: Config, here: str | None) -> Command:
    """Take the opening word as the project or as prose, and ask when the two readings lead to different projects."""
    word, rest = opening.groups()
    named, marked = (whole, False) if rest is None else _with_prose(whole, rest)
    project = find(word, config.projects)
    if project and rest is not None and (marked or here in (None, project) or not named.text):
        return replace(named, project=project)
    meant = project or nearest(word, config.projects)
    if meant in (None, here) or not named.text:
        return whole
    as_prose = [replace(whole, project=name) for name in ([here] if here else config.projects)]
    raise Refusal(
        f'Is this for the project {meant}, or is "{excerpt(word)}" only part of your request?',
        *unique([offer(each) for each in (replace(named, project=meant), *as_prose)]),
    )


def _with_prose(command: Command, text: str) -> tuple[Command, bool]:
    """Add the switches that open a text and the prose after them, and tell whether a colon marked its start."""
    scanner = Scanner(text)
    while scanner.more() and (switch := scanner.take(_SWITCH)):
        command = replace(command, reentrant=True) if switch[1].lower() == "reentrant" else replace(command, yes=True)
    marked = scanner.colon()
    return replace(command, text=scanner.rest().strip()), marked
