"""Reads from GitHub which findings Relay has posted on a pull request."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from sqlalchemy import Connection

from relay.contracts.github import Comment, Review
from relay.contracts.review import Citation, Finding, Severity
from relay.reviews import identity, reports
from relay.reviews import store as review_store
from relay.triggers.context import SystemJob
from relay.triggers.github import api
from relay.triggers.github.reviewing import text
from relay.workspace import patches

# As the first release wrote them, with no ids.
RUN = re.compile(r"<!-- relay:(run_\w+) -->\s*\Z")
CLAIM = r"\*\*[a-z]+:\*\* (?P<claim>[^\n]+)"
IN_BODY = re.compile(
    rf"^### (?P<file>[^\n]+):[\d-]+\n\n(`{{3,}})\n(?P<quote>.*?)\n\2\n\n{CLAIM}",
    re.MULTILINE | re.DOTALL,
)
ESCAPE = re.compile(r"\\(.)|\u200b")


@dataclass(frozen=True)
class Posted:
    ids: frozenset[str]
    released: tuple[Finding, ...]
    """What the first release posted."""

    def __contains__(self, finding: Finding) -> bool:
        return finding.id in self.ids or any(identity.likeness(finding, f) for f in self.released)


def own_reviews(github: api.GitHub, number: int) -> list[Review]:
    listed = map(Review.model_validate, github.each(f"pulls/{number}/reviews"))
    return list(filter(github.wrote, listed))


def read(job: SystemJob, github: api.GitHub, number: int) -> Posted:
    own = own_reviews(github, number)
    ids = {name for review in own for name in text.findings_in(review.body)}
    old = {
        run[1]: review
        for review in own
        if not text.findings_in(review.body) and (run := RUN.search(review.body or ""))
    }
    stored = job.query(lambda connection: _of_runs(connection, list(old))) if old else {}
    unknown = {review.id: review for run_id, review in old.items() if run_id not in stored}
    released = (*chain(*stored.values()), *_from_text(github, number, unknown))
    return Posted(frozenset(ids), released)


def _of_runs(connection: Connection, run_ids: list[str]) -> dict[str, tuple[Finding, ...]]:
    return {
        run.progress.id: reports.of_review(connection, [run], ()).findings
        for run in review_store.reviews_among(connection, run_ids)
    }


def _from_text(github: api.GitHub, number: int, reviews: dict[int, Review]) -> Iterator[Finding]:
    """The findings of reviews whose runs this database lacks."""
    for review in reviews.values():
        for found in IN_BODY.finditer((review.body or "").replace("\r\n", "\n")):
            yield _finding(ESCAPE.sub(r"\1", found["file"]), found["quote"], found["claim"])
    listed = github.each(f"pulls/{number}/comments") if reviews else ()
    for comment in map(Comment.model_validate, listed):
        said = re.match(CLAIM, comment.body or "")
        if said and comment.path and comment.pull_request_review_id in reviews:
            for line in patches.read(comment.diff_hunk.split("\n")):
                is_there = line.marker in (" ", "+") and line.line == comment.original_line
                if is_there and line.text.strip():
                    yield _finding(comment.path, line.text, said["claim"])


def _finding(file: str, quote: str, claim: str) -> Finding:
    return Finding.model_construct(
        severity=Severity.INFO,
        claim=ESCAPE.sub(r"\1", claim).strip(),
        evidence=Citation(file=file, line_start=1, line_end=1, quote=quote),
        remediation="",
        confidence=0,
        evidence_status="verified",
    )
