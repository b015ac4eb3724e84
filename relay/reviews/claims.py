"""Tells from their words whether two claims about the same code say the same thing."""

import re

KINDS = {
    "zero division": r"(divi\w+|modulo) by (zero|0)|zerodivision",
    "precision": r"round|truncat|precision|\bcents?\b|remainder|floating|fraction",
    "injection": r"inject|unescaped|unsanitiz|\bxss\b",
    "null": r"\bnull|\bnone\b|nonetype|\bnil\b|undefined",
    "race": r"\brace\b|concurren|thread.safe|atomic",
    "leak": r"\bleak|never closed|not closed",
    "bounds": r"off.by.one|out.of.(bounds|range)|indexerror",
}


def kind(claim: str) -> str:
    """The kind of defect that a claim names, or "" if it names none that is known."""
    return next((name for name, words in KINDS.items() if re.search(words, claim.lower())), "")
