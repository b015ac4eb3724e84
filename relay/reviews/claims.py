"""Tells from their words whether two claims about the same code say the same thing.

A wrong yes hides a defect and a wrong no only repeats one, so a doubt is a no.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

# Findings' ids are made from these names, so a change here changes ids.
KINDS = {
    "zero division": r"(divi\w+|modulo)[ -]by[ -](zero|0)|zero ?division"
    r"|(divisor|denominator)\b.{0,30}\b(zero|0)\b",
    "precision": r"\bround(s|ed|ing)\b|truncat|precision|\b(cents?|penn(y|ies))\b|remainder"
    r"|floating.point|fractional|(integer|floor) division",
    "injection": r"injection|unescaped|unsaniti[sz]|\bxss\b|cross.site script|arbitrary (sql|comm)",
    "traversal": r"(path|directory) traversal|zip.slip",
    "request forgery": r"\b[sc]srf\b|request forgery",
    "timing": r"timing (attack|side)|constant.time",
    "certificate": r"\b(tls|ssl|certificates?)\b.{0,30}(verif|validat)|man.in.the.middle",
    "authorization": r"\bidor\b|unauthori[sz]ed|authori[sz]ation|(permission|ownership) check",
    "null": r"\b(null|none|nil|undefined(?! behav))\b|nonetype|nullpointer|nilclass|\bnpe\b",
    "race": r"\braces?\b|concurrent|thread.(un)?safe|\b(non.?|not )atomic|toctou",
    "deadlock": r"deadlock",
    "leak": r"(resource|memory|handle|descriptor|connection) leak|(never|not) (closed|released)"
    r"|leak\w* (an? |the )?(file|memory|handle|descriptor|connection|socket)|unclosed",
    "bounds": r"out.of.(bounds|range)|indexerror",
    "overflow": r"overflow|underflow",
    "timeout": r"(no|without( a)?|missing|lacks a) timeout",
    "endless": r"(infinite|endless) (loop|recursion)|never (ends|terminates)|recurs\w+ infinitely",
    "await": r"(not|never|without|missing|n't) (be |being )?`?await|un-?awaited|fire.and.forget",
    "swallowed error": r"swallow|(error|exception)s?\b.{0,20}\b(ignored|discarded)",
    "time zone": r"time.?zone|\bnaive\b|\butc\b",
    "letter case": r"case.(in)?sensitiv",
    "mutable default": r"mutable default",
}
SYNONYMS = """
fail crash throw raise panic error exception
check validate validation verify guard
lose loss lost drop discard
skip omit
item element entry
wrong incorrect invalid
allow permit accept
reject refuse deny
"""
FILLER = """
a about after all also an and any are as at be because been before being but by call called can
cause caused causes causing code could do does each even every for from function has have here if
in instead into is it its lead leading leads line make makes may means method might missing never
no not nothing of on once only or possible potential potentially rather result results should since
so such than that the their then there these they this those to use used uses using value via was
when where which while will with without would
"""
OPPOSITES = """
first/last lower/upper min/max minimum/maximum start/end read/write left/right high/low
large/small long/short early/late positive/negative input/output request/response
"""

LEAST_SHARE = 0.4
"""How many of their words two claims must share, unless they name the same kinds of defect."""
LONGEST_CLAIM = 2000
WORD = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*|\d+")
ENDING = re.compile(r"(?<=\w{3})(ations?|ions?|ing|ed|es|ly|e|(?<!s)s)$")


def _stem(word: str) -> str:
    return ENDING.sub("", word.lower())


_FILLER = frozenset(FILLER.split())
_CANONICAL = {_stem(w): _stem(row.split()[0]) for row in SYNONYMS.split("\n") for w in row.split()}
_OPPOSITES = [frozenset(map(_stem, pair.split("/"))) for pair in OPPOSITES.split()]


@dataclass(frozen=True)
class _Reading:
    kinds: frozenset[str]
    names: frozenset[str]
    """The names of the code that it speaks of. Any two claims about one line share some."""
    words: frozenset[str]


def kind(claim: str) -> str:
    """The kind of defect that a claim names, or "" if it names none that is known."""
    return next(iter(_kinds(claim)), "")


def conflict(one: str, other: str) -> bool:
    """Whether each claim names a kind of defect, and they name none in common."""
    a, b = set(_kinds(one)), set(_kinds(other))
    return bool(a and b) and not a & b


def says_more(one: str, other: str) -> bool:
    """Whether `one` names a kind of defect besides those that `other` names."""
    return not set(_kinds(one)) <= set(_kinds(other))


def likeness(one: str, other: str, code: str) -> float:
    """From 0 to 1, and above 0 only if the claims say the same thing about `code`."""
    if one.casefold().split() == other.casefold().split():
        return 1
    a, b = _read(one, code), _read(other, code)
    if conflict(one, other) or _differ_in_subject(a, b):
        return 0
    common = a.words & b.words
    share = 2 * len(common) / (len(a.words) + len(b.words) or 1)
    same_kind = a.kinds and a.kinds == b.kinds
    same_words = share >= LEAST_SHARE and (len(common) > 1 or common in (a.words, b.words))
    return (1 + share) / 2 if same_kind or same_words else 0


def _differ_in_subject(a: _Reading, b: _Reading) -> bool:
    """Whether they could be one sentence about two things, such as the first and the last item."""
    only_a, only_b = a.words - b.words, b.words - a.words
    return (
        bool(a.names and b.names and not a.names & b.names)
        or all(any(word.isdecimal() for word in only) for only in (only_a, only_b))
        or any(pair & only_a and pair & only_b for pair in _OPPOSITES)
    )


@lru_cache(maxsize=4096)
def _kinds(claim: str) -> tuple[str, ...]:
    text = claim[:LONGEST_CLAIM].lower()
    return tuple(name for name, pattern in KINDS.items() if re.search(pattern, text))


@lru_cache(maxsize=4096)
def _read(claim: str, code: str) -> _Reading:
    in_code = {part for name in WORD.findall(code[:LONGEST_CLAIM]) for part in name.split(".")}
    names, words = set(), set()
    for word in WORD.findall(claim[:LONGEST_CLAIM]):
        if word.lower() in _FILLER:
            continue
        if not word.isdecimal() and word.split(".")[0] in in_code:
            names.add(word)
        else:
            words.add(_CANONICAL.get(_stem(word), _stem(word)))
    return _Reading(frozenset(_kinds(claim)), frozenset(names), frozenset(words))
