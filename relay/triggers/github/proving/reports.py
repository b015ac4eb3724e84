"""What the status and the comment say about a commit."""

from dataclasses import dataclass

from relay.base.markdown import as_code, as_text
from relay.contracts.github import Pull
from relay.contracts.proof import Grade, Proof
from relay.contracts.values import clip
from relay.proof.standalone import formats
from relay.proof.standalone.result import GradedChange
from relay.triggers.github.posting import State
from relay.triggers.github.proving.requests import ACCEPT, COMMAND

LONGEST_REASON = 1000
ISOLATED = "A fork's code runs without secrets, mounts or the network."
WITHHELD = "Its output and its tests' names are left out. `relay prove --pr {}` shows them."


@dataclass(frozen=True)
class Report:
    commit: str
    state: State
    description: str
    """The status, in plain text."""
    text: str
    """The comment below its heading, in Markdown."""
    final: bool = True
    """Otherwise another report must follow, whatever becomes of the pull request."""
    overrides: bool = True
    """Whether it may replace a status that another pull request of the same commit has set."""
    needs_comment: bool = True

    @property
    def comment(self) -> str:
        return f"## Relay's proof of {self.commit}\n\n{self.text}"


def ask_first(pull: Pull, word: str, *, in_vain: bool) -> Report:
    commit = pull.head.sha
    origin = "comes from a fork" if pull.from_fork else "is by someone without write access"
    text = _paragraphs(
        f"**Not run.** This pull request {origin}, so its code runs only once someone with "
        "write access has read it and comments:",
        _command(word, commit),
        "No request so far names this commit in full." if in_vain else "",
        "That holds for this commit alone. Make sure that it is the one you have read.",
    )
    description = f"To run, someone with write access comments: {word} {COMMAND} {commit}"
    return Report(commit, "pending", description, text, final=False, overrides=False)


def running(pull: Pull) -> Report:
    text = f"**Pending.** The checks are queued or running, against {_base(pull)}."
    return Report(pull.head.sha, "pending", "The checks are queued or running.", text, final=False)


def held_up(pull: Pull, reason: str) -> Report:
    text = f"**Not graded yet.** {reason} `relay status` on Relay's machine says more."
    return Report(pull.head.sha, "error", f"Not graded yet. {reason}", text, final=False)


def not_graded(pull: Pull, reason: str, word: str) -> Report:
    text = _paragraphs(
        f"**Not graded.** {as_text(clip(reason, LONGEST_REASON))}",
        ISOLATED if pull.from_fork else "",
        *_again(pull, word),
    )
    return Report(pull.head.sha, "error", f"Not graded. {reason}", text)


def withdrawn(commit: str, reason: str) -> Report:
    text = f"**Not graded.** {reason}"
    return Report(commit, "error", f"Not graded. {reason}", text, overrides=False)


def own(pull: Pull, proof: Proof) -> Report:
    text = f"Relay made and proved each of these commits. {as_text(proof.summary)}"
    return Report(pull.head.sha, "success", proof.summary, text, needs_comment=False)


def graded(pull: Pull, result: GradedChange, word: str, accepted_by: str | None) -> Report:
    state, description, verdict = _verdict(pull, result, word, accepted_by)
    text = _paragraphs(
        formats.markdown(result, flags=False),
        *verdict,
        f"Graded against {_base(pull)} at {result.base_commit}.",
        f"{ISOLATED} {WITHHELD.format(pull.number)}" if pull.from_fork else "",
        *(() if state == "success" else _again(pull, word)),
    )
    return Report(pull.head.sha, state, description, text)


def _verdict(
    pull: Pull, result: GradedChange, word: str, accepted_by: str | None
) -> tuple[State, str, list[str]]:
    """The status's state and description, and the paragraphs that explain them."""
    proof = result.proof
    if result.ok:
        return "success", proof.summary, []
    if proof.grade is None:
        return "failure", proof.summary, []
    if result.doubt or proof.problem:
        return "error", f"Not accepted: {result.doubt or proof.problem}", []
    if proof.grade is not Grade.ALTERED:
        advice = "Not accepted: `proven` is required. Add a test that fails without this change."
        return "failure", f"A proven change is required. {proof.summary}", [advice]
    if accepted_by:
        accepted = f"The altered tests are accepted by {as_text(accepted_by)}."
        return "success", f"Accepted by {accepted_by}. {proof.summary}", [accepted]
    advice = (
        "Not accepted: old tests must still hold. If this is meant, someone with write access "
        "comments:"
    )
    return "failure", proof.summary, [advice, _command(word, f"{pull.head.sha} {ACCEPT}")]


def _again(pull: Pull, word: str) -> tuple[str, str]:
    return "To run it again, someone with write access comments:", _command(word, pull.head.sha)


def _command(word: str, arguments: str) -> str:
    return as_code(f"{word} {COMMAND} {arguments}")


def _base(pull: Pull) -> str:
    return as_text(clip(pull.base.ref, 200))


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
