"""Reads what people with write access have asked for one commit of a pull request.

Only a whole commit id says which code a person has read. A push can race their comment, a commit's
date is its author's word, and a short id can be forged.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from relay.contracts.github import OWN_BRANCHES, Comment, Pull
from relay.triggers.github import api, mentions

COMMAND = "prove"
ACCEPT = "accept-altered"
COMMIT = re.compile(r"\b[0-9a-f]{40}\b")


@dataclass(frozen=True)
class Request:
    comment_id: int
    login: str
    commit: str | None
    accepts_altered: bool


@dataclass(frozen=True)
class Asked:
    may_run: bool
    in_vain: bool
    """Someone has asked, but not for this commit."""
    run: int
    """The newest comment that asks for a run, or 0. Another number means another run."""
    accepted_by: str | None


def lines(body: str | None, word: str) -> list[str]:
    """What follows each `prove` command in a comment."""
    return [each.text.lower() for each in mentions.each(body, word) if each.command == COMMAND]


def read(github: api.GitHub, pull: Pull, word: str) -> Asked:
    every, trusted = list(_requests(github, pull, word)), _is_by_a_writer(github, pull)
    named = [each for each in every if each.commit == pull.head.sha]
    counted = [*named, *(each for each in every if trusted and each.commit is None)]
    return Asked(
        may_run=trusted or bool(named),
        in_vain=bool(every and not counted),
        run=max((each.comment_id for each in counted if not each.accepts_altered), default=0),
        accepted_by=next((each.login for each in named if each.accepts_altered), None),
    )


def _requests(github: api.GitHub, pull: Pull, word: str) -> Iterator[Request]:
    for comment in map(Comment.model_validate, github.each(f"issues/{pull.number}/comments")):
        for line in lines(comment.body, word):
            if comment.user and github.can_write(comment.user.login):
                commit = found[0] if (found := COMMIT.search(line)) else None
                accepts = line.rstrip(". ").split()[-1:] == [ACCEPT]
                yield Request(comment.id, comment.user.login, commit, accepts)


def _is_by_a_writer(github: api.GitHub, pull: Pull) -> bool:
    """Anyone can open a pull request from a branch of the repository, against a base they pick."""
    if pull.from_fork or pull.user is None:
        return False
    by_relays_app = pull.user.type == "Bot" and pull.head.ref.startswith(OWN_BRANCHES)
    return by_relays_app or github.can_write(pull.user.login)
