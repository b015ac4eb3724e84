"""How values are spelled on a page."""

from typing import Any

from flask import url_for
from markupsafe import Markup

from relay.base.excerpt import of_end, of_failure
from relay.cli import terminal
from relay.contracts.cost import Cost, CostSummary, dollars, spending
from relay.contracts.values import clip, listing, tail
from relay.engine.views import Document
from relay.proof.display import question
from relay.store import artifacts
from relay.workflows.display import applied_by_hand, delivery_remarks

TONES = {
    "good": (
        "COMPLETED",
        "PASS",
        "approve",
        "completed",
        "verified",
        "ready",
        "COMPLETE",
        "enabled",
        "proven",
    ),
    "bad": (
        "FAILED",
        "FAIL",
        "request_changes",
        "failed",
        "critical",
        "high",
        "unhealthy",
        "CONFLICT",
        "altered",
    ),
    "busy": ("RUNNING", "VERIFYING", "WAITING_FOR_EXECUTOR", "running", "queued", "QUEUED"),
    "quiet": (
        "CANCELLED",
        "cancelled",
        "NOT RUN",
        "SKIP",
        "low",
        "info",
        "gone",
        "unsupported",
        "PENDING",
        "disabled",
    ),
}
LABELS = {
    "WAITING_FOR_EXECUTOR": "Queued",
    "WAITING_FOR_CAPABILITY": "Needs a runner",
    "WAITING_FOR_APPROVAL": "Needs approval",
    "WAITING_FOR_HUMAN": "Needs you",
    "needs_user": "Needs you",
    "request_changes": "Changes asked",
    "approve": "Approved",
}


def finalize(value: object) -> object:
    """Prepare a value for a template, showing control codes and text direction marks as escapes."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return terminal.plain(value)
    return "" if value is None else value


def tone(word: str) -> str:
    return next((name for name, words in TONES.items() if word in words), "warn")


def proof_tone(proof: Document) -> str:
    return tone(proof["grade"] or ("FAIL" if proof["failures"] else "NOT RUN"))


def label(word: str) -> str:
    return LABELS.get(word) or word.replace("_", " ").capitalize()


def headline(text: str, length: int = 160) -> str:
    return clip(text.strip().partition("\n")[0].rstrip(), length)


def count(number: int | None, noun: str = "") -> str:
    return f"{number or 0:,} {noun}{'s' if noun and number != 1 else ''}".rstrip()


def cost_figure(cost: Document | CostSummary | None) -> str:
    return CostSummary.model_validate(cost).figure if cost else ""


def cost_note(cost: Document | CostSummary | None) -> str:
    return CostSummary.model_validate(cost).note if cost else ""


def event_spending(payload: Document) -> str:
    cost = Cost.model_validate(payload.get("cost", {}))
    return spending(payload["tokens"], cost.summary(payload["tokens"]))


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def artifact_url(reference: str) -> str:
    return url_for("api.artifact", **artifact_keys(reference))


def artifact_keys(reference: str) -> dict[str, Any]:
    return artifacts.keys(reference)


FILTERS = {
    f.__name__: f
    for f in (
        *(
            tone,
            proof_tone,
            label,
            headline,
            count,
            duration,
            artifact_url,
            artifact_keys,
            clip,
            tail,
        ),
        *(dollars, spending, cost_figure, cost_note, event_spending, question),
        *(listing, of_end, of_failure, applied_by_hand, delivery_remarks),
    )
}
