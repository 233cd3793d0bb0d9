"""Guess what loose words mean, for an offer. People tap one unread, so it must keep all that they asked for."""

import re
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from onelane.jobs.commands.times import MONTH
from onelane.jobs.commands.tokenize import DASHES
from onelane.jobs.commands.verbs import SYNONYMS, VERBS
from onelane.jobs.config.schema import Config
from onelane.jobs.config.values import is_name, is_ref
from onelane.jobs.model import Command
from onelane.jobs.text import find, nearest

# The only words that an offer may leave out.
FILLER = ("", "it", "this", "the", "now", "again", "please", "thanks")

_LONGEST_SEARCHED = 500
_LINKS = ("to", "at", "on")
_REF = re.compile(r".*/.*|v\d+(\..*)?|\d+\.\d.*|[0-9a-f]{7,40}|main|master", re.IGNORECASE)
_CONDITION = re.compile(
    r"\W*(after|at|before|but|by|during|except|for|from|if|in|into|next|not|on|once|only|over|through|thru|to|unless"
    r"|when|while|without|and|then|also|just|all|everything|no|skip|force)\b",
    re.IGNORECASE,
)
# It limits the command or adds another, wherever it stands.
_PROVISO = re.compile(rf"\b(only|except|dry.?run|(and|then) ({'|'.join(VERBS)}))\b", re.IGNORECASE)
_TIME = re.compile(
    r"\b(until|till?|later|today|tonight|tomorrow|noon|midnight|morning|afternoon|evening|overnight|weekend"
    r"|(mon|tues|wednes|thurs|fri|satur|sun)day|(second|minute|hour|day|week|month)s?"
    rf"|{MONTH} \d+\w*|\d+\w* {MONTH}"
    r"|(at|in|for|after) \d+|\d+ ?([smhdw]|[ap]m|mins?|hrs?)|\d+:\d\d)\b",
    re.IGNORECASE,
)
_OPTION = re.compile(rf"(?<!\S)[{DASHES}]{{1,2}}[A-Za-z]|\w=\w")
_NEGATION = re.compile(r"\b(not|never|no|don['’]?t)\b", re.IGNORECASE)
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


def verb_meant(word: str) -> str:
    """Empty if there is none. `undeploy` is spelled much like `deploy`, and means its opposite."""
    verb = SYNONYMS.get(word) or nearest(word, VERBS) or ""
    return "" if word.startswith("un") and word not in SYNONYMS and not verb.startswith("un") else verb


def mentions_time(text: str) -> bool:
    return bool(_TIME.search(text))


def looks_like_ref(word: str) -> bool:
    return is_ref(word) and bool(_REF.fullmatch(word))


def could_be_branch(word: str) -> bool:
    """Whether a word before `to` may be a branch, since it says neither when nor how."""
    says_more = word.lower() in (*FILLER, *_LINKS) or _TIME.fullmatch(word) or _CONDITION.fullmatch(word)
    return is_ref(word) and not says_more and not _OPTION.search(word)


def rearranged(command: Command, words: Sequence[str], config: Config) -> Command | None:
    """The command with each stray word in its place, as for `deploy staging site v1.2`. None if one has none."""
    takes = VERBS[command.verb].takes
    for before, word in pairwise(["", *words]):
        if find(word, config.projects):
            place = "project"
        elif find(word, config.target_names()):
            place = "target"
        elif word.lower() in (*FILLER, *_LINKS):
            continue
        elif looks_like_ref(word) and "ref" in takes and not command.pr:
            place = "ref"
        elif before.lower() == "to" and is_name(word):
            place = "target"
        else:
            return None
        if place not in takes or getattr(command, place) is not None:
            return None
        command = replace(command, **{place: word})
    return command


def with_message(command: Command, stray: str, config: Config) -> Command | None:
    """The command with the stray text as a message that lacked its colon. None if it may say where, what or when."""
    takes = VERBS[command.verb].takes
    if "message" not in takes or command.text or _names_something(stray, config) or _CONDITION.match(stray):
        return None
    if _PROVISO.search(stray) or ("target" in takes and "to" in stray.lower().split()):
        return None
    # Once a freeze has its length, a time is its reason: `freeze 2h demo at 3`.
    says_when = _TIME.match(stray) if command.seconds else _TIME.search(stray)
    return None if says_when else replace(command, text=stray)


def is_greeting(text: str, config: Config) -> bool:
    """Whether the words before a mention, such as "hey", leave the command after it as it is."""
    return not (
        _names_something(text, config) or _CONDITION.match(text) or _TIME.search(text) or _NEGATION.search(text)
    )


def is_verdict(text: str, config: Config) -> bool:
    """Whether a text only approves of a change or says what to do with it, and so holds no request for an agent."""
    names = {name.casefold() for name in (*config.projects, *config.target_names())}
    words = set(re.findall(r"\w(?:[\w.-]*\w)?", _EMOJI.sub(" ", text).casefold()))
    others = {word for word in words if not _VERDICT.fullmatch(word)}
    says_one = others != words or words <= {"1"}  # an emoji or +1 is one too
    return says_one and all(word in names or _SMALL_TALK.fullmatch(word) for word in others)


def _names_something(text: str, config: Config) -> bool:
    """Whether a text may hold a project, a target, a ref or an option, even misspelled."""
    if len(text) > _LONGEST_SEARCHED or _OPTION.search(text):
        return True
    names = {*config.projects, *config.target_names()}
    words = (word.strip(".,:;!?\"'`*()") for word in text.split())
    return any(nearest(word, names) or looks_like_ref(word) for word in words)
