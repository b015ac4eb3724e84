"""A pull request's title, description and status, which speak for all of its commits."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Any, Literal

from relay.base.markdown import as_text, inert, joined
from relay.contracts.proof import Grade, Proof
from relay.contracts.pull_request import FailedRun, PullTarget
from relay.contracts.result import Verdict
from relay.contracts.spec import Origin, is_agent
from relay.contracts.values import clip, listing
from relay.proof import markdown
from relay.store.redaction import Redactor
from relay.workflows import outcome
from relay.workflows.jobs.capture import TAKEN
from relay.workflows.outcome import Result
from relay.workflows.rules import evidence
from relay.workflows.store import Workflow

START, END = "<!-- relay:proof {} -->", "<!-- relay:end -->"
LAST_LINE = r"`relay verify \S+` recomputes the receipt\.(?: `relay receipt .*? to check\.)?"
SECTION = re.compile(rf"{START.format('[^ ]+')}(?:.*?{END}|.*?{LAST_LINE})", re.DOTALL)
UNMARKED = re.compile(rf"\A.*?Relay ran these checks itself.*?{LAST_LINE}", re.DOTALL)
"""What the first release wrote."""
LONGEST_BODY, LONGEST_SECTION, LONGEST_PART, LONGEST_TITLE = 65_536, 50_000, 2000, 200
PLAIN_URL = re.compile(r"https?://[\w.:/-]+", re.ASCII)


@dataclass(frozen=True)
class Commit:
    """What may be published of a workflow that has pushed."""

    run_id: str
    sha: str
    parent: str
    replaced: str | None
    """What the branch ended in before."""
    objective: str
    result: Result
    needs_proof: bool = False
    allows_known_failures: bool = False
    doubt: str | None = None
    """Why its passing checks may not have exercised it."""

    @property
    def proof(self) -> Proof:
        return self.result.proof

    @property
    def word(self) -> str:
        fails = any(test.status is Verdict.FAIL for test in self.result.tests)
        return self.proof.grade or ("failing" if fails else "not graded")


def commit_of(workflow: Workflow, redactor: Redactor) -> Commit:
    spec, delivered = workflow.spec, workflow.state.delivered
    assert delivered
    objective = public(spec.objective, spec.origin, redactor).strip().partition("\n")[0]
    result = public_result(workflow, redactor)
    sha, parent = str(delivered.commit), str(spec.origin.commit)
    replaced, policy = spec.origin.branch_tip, (spec.prove, spec.allow_known_failures)
    verified = evidence.verification_of(workflow.state)
    doubt = public(verified and verified.doubt, spec.origin, redactor)
    return Commit(spec.run_id, sha, parent, replaced, objective, result, *policy, doubt)


def public_result(workflow: Workflow, redactor: Redactor) -> Result:
    """It has a claim only if an agent made one."""
    spec, state = workflow.spec, workflow.state
    result = outcome.result(spec, state)
    if not (state.last and is_agent(state.last.executor)):
        result = result.but(claim=None)
    return Result.model_validate(public(result.model_dump(mode="json"), spec.origin, redactor))


def public(value: Any, origin: Origin, redactor: Redactor) -> Any:
    """Without secrets and this machine's paths. Escaping would hide both from a later search."""
    if isinstance(value, dict):
        return {key: public(each, origin, redactor) for key, each in value.items()}
    if isinstance(value, list):
        return [public(each, origin, redactor) for each in value]
    if not isinstance(value, str):
        return value
    text = redactor.text(value)
    for folder, short in ((origin.root, "."), (origin.user_home, "~")):
        text = (
            re.sub(rf"(?<![\w.]){re.escape(folder)}(?![\w-])", short, text) if folder[1:] else text
        )
    return text


def title(target: PullTarget, commits: Sequence[Commit]) -> str:
    """A squashed merge makes it a commit's subject, where a closing keyword would act."""
    return inert(clip(" ".join((target.title or commits[0].objective).split()), LONGEST_TITLE))


def headline(commits: Sequence[Commit]) -> str:
    """One sentence that is true of all the commits together. The worst grade leads."""
    if len(commits) == 1:
        return commits[0].proof.summary
    words = [commit.word for commit in commits]
    counts = ", ".join(f"{words.count(word)} {word}" for word in dict.fromkeys(words))
    if words[-1] == "failing":
        lead = "Failing"
    elif Grade.ALTERED in words:
        lead = "Altered"
    elif Grade.PROVEN in words:
        lead = "Proven" if len(set(words)) == 1 else "Partly proven"
    else:
        lead = "Unproven" if Grade.UNPROVEN in words else "Not graded"
    return f"{lead}: Relay's {len(commits)} commits, each against its parent: {counts}."


def status(commits: Sequence[Commit]) -> Literal["success", "failure", "error"] | None:
    """The state of `relay/proof`. A person's acceptance does not lift it.

    None where `success` would speak for unchecked code: without checks, or with commits by others.
    """
    last, words = commits[-1], [commit.word for commit in commits]
    excused = last.allows_known_failures and last.proof.only_known_failures
    lacks_proof = Grade.PROVEN not in words and any(commit.needs_proof for commit in commits)
    altered = any(commit.proof.unallowed for commit in commits)
    if altered or lacks_proof or (last.word == "failing" and not excused):
        return "failure"
    if any(commit.doubt for commit in commits):
        return "error"
    return "success" if last.result.tests and not foreign(commits) else None


def foreign(commits: Sequence[Commit]) -> list[str]:
    """Each range of commits that someone else pushed between two of Relay's."""
    return [f"{a.sha[:12]}..{b.parent[:12]}" for a, b in pairwise(commits) if a.sha != b.parent]


def section(target: PullTarget, commits: Sequence[Commit], head: str) -> str:
    """Relay's part of the description. `head` is the commit that the pull request ends in."""
    run_id = commits[-1].run_id
    return "\n\n".join(
        [
            START.format(commits[0].run_id),
            joined(_blocks(target, commits, head), LONGEST_SECTION).replace("<!--", "<\u200b!--"),
            f"`relay verify {run_id}` recomputes the receipt. "
            f"`relay receipt {run_id}` prints it signed, for anyone to check.",
            END,
        ]
    )


def merged_into(body: str | None, own: str) -> str:
    """Put `own` in the place of Relay's earlier text, and keep what a person wrote around it."""
    body = body or ""
    if found := SECTION.search(body) or UNMARKED.search(body):
        before, after = body[: found.start()], body[found.end() :]
    else:
        before, after = "", f"\n\n{body}" if body.strip() else ""
    if (room := LONGEST_BODY - len(before) - len(after)) < len(own):
        start, *blocks, end = own.split("\n\n")
        prose = takewhile(lambda block: not block.startswith("#"), blocks)
        own = "\n\n".join([start, joined(prose, room - len(start) - len(end) - 4), end])
    return before + own + after


def _blocks(target: PullTarget, commits: Sequence[Commit], head: str) -> Iterator[str]:
    last = commits[-1]
    grade, colon, reason = headline(commits).partition(":")
    yield f"**{_text(grade)}{colon}** {_text(reason)}".rstrip()
    if head != last.sha:
        yield (
            f"> **The head has changed.** This is about {last.sha}. The pull request now ends in "
            f"{head}, which these results do not cover."
        )
    if ranges := foreign(commits):
        yield f"> **Commits by others.** No grade here covers {listing(ranges)}."
    if target.issue:
        yield f"Closes #{target.issue}."
    if target.failed_run:
        yield _failed_run(target.failed_run)
    if len(commits) == 1:
        yield from _details(last)
    else:
        yield "\n".join(f"1. {c.sha[:12]} **{c.word}**: {_text(c.objective)}" for c in commits)
    yield "### Checks"
    yield f"Relay ran these checks itself, on a clean copy of {last.sha}:"
    yield "\n".join(f"- **{t.status}** {_text(t.name)}" for t in last.result.tests) or "None."
    # If there is no room for all, the altered and the failing ones are kept.
    for commit in sorted(commits, key=_need) if len(commits) > 1 else ():
        yield f"## Commit {commit.sha[:12]}, by `{commit.run_id}`"
        yield _text(commit.proof.summary)
        yield from _details(commit)


def _need(commit: Commit) -> bool:
    return commit.word not in (Grade.ALTERED, "failing")


def _details(commit: Commit) -> Iterator[str]:
    result = commit.result
    if result.claim:
        yield f"The agent says: {_text(result.claim.summary)}"
    # The claim may count on these. The name of a hidden test stays hidden.
    if dropped := [f"{e.path} ({e.reason})" for e in result.dropped if e.reason != TAKEN]:
        yield f"Relay discarded the changes to {_text(listing(dropped))}."
    if flagged := [f"{entry.path} {entry.reason}" for entry in result.flagged_files]:
        yield f"Of the changed files, {_text(listing(flagged))}."
    if commit.doubt and commit.doubt != result.proof.problem:
        yield f"> **The checks may not have exercised this change.** {_text(commit.doubt)}"
    if details := markdown.render(result.proof).partition("\n\n")[2]:
        yield details


def _failed_run(run: FailedRun) -> str:
    name = _text(run.name)
    named = f"[{name}]({run.url})" if PLAIN_URL.fullmatch(run.url) else name
    return f"{named} failed at {run.commit}."


def _text(text: str) -> str:
    return as_text(clip(text, LONGEST_PART))
